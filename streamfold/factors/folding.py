"""From a section's tuples to what is stored of them."""

import numpy as np
import scipy.sparse as sp
from msgspec.structs import replace

from streamfold.factors import spread
from streamfold.factors.copies import Copies
from streamfold.factors.dictionary import Work
from streamfold.factors.exact import Exact, snapped
from streamfold.factors.factoring import factor
from streamfold.factors.fitting import FAR, SLACK, Fit, Target
from streamfold.factors.matrices import dense, differences, repeated_row, scaled_columns, take_columns
from streamfold.factors.packing import Magnitudes, narrow
from streamfold.factors.ranges import Ranges, number_columns
from streamfold.factors.residuals import top_step
from streamfold.factors.section import Contents, Section, own_precision_columns
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import Matrix
from streamfold.tuples.features import to_features
from streamfold.tuples.profile import Profile

#: Under a bound, a section of fewer tuples waits for its neighbours, and tuples of so few numbers are stored exactly.
FEW_TUPLES, _FEW_NUMBERS = 256, 4


def fold_section(values: Matrix, profile: Profile, settings: FactorSettings, *, provisional: bool = False) -> Section:
    """Factor `values`. A `provisional` section is stored exactly, and is factored when compaction merges it."""
    bounded = settings.max_error is not None
    wait = provisional or (bounded and values.shape[0] < FEW_TUPLES)
    return exact_section(values, profile) if wait else factored_section(values, profile, settings)


def exact_section(values: Matrix, profile: Profile) -> Section:
    """A provisional section."""
    copies, rows = Copies.of(values)
    contents = _bare(copies, rows, to_features(rows, profile), profile)
    return Section(profile, replace(contents, provisional=True, exact=Exact.of(rows)))


def factored_section(values: Matrix, profile: Profile, settings: FactorSettings) -> Section:
    """A final section, however few its tuples."""
    copies, rows = Copies.of(values)
    features, bounded = to_features(rows, profile), settings.max_error is not None
    bare = Section(profile, _bare(copies, rows, features, profile, 0.0 if bounded else np.inf))
    framed = None
    if settings.max_error != 0 and not (bounded and profile.width <= _FEW_NUMBERS):
        framed = frame(bare, features, settings)
    if framed is None:
        return Section(profile, replace(bare.contents, exact=Exact.of(_snapped(rows, profile))))
    target, work, far, unit, size = framed
    tolerance = size * (settings.max_error or np.inf) * (1 - SLACK)
    tolerances = np.full(copies.rows, tolerance) if bounded else None
    fit = target.fit(work, *factor(work, tolerances, settings), far, tolerances, top_step(np.array([tolerance])))
    bare = Section(profile, replace(bare.contents, tolerances=np.array([tolerance * unit])))
    own = own_precision_columns(profile)
    exact = take_columns(_snapped(rows, profile), own) if len(own) else None
    return assemble(bare, exact, rows[fit.verbatim_rows], fit._replace(errors=fit.errors * unit))


@np.errstate(all="ignore")
def frame(
    bare: Section, features: Matrix, settings: FactorSettings
) -> tuple[Target, Work, np.ndarray, float, float] | None:
    """Centre and scale the rows' `features`; None if there is nothing to approximate.

    Also returns which rows are far out, the unit of the work in scaled units, and the spread in that unit.
    """
    profile, weights, bounded = bare.profile, bare.copies.counts(), bare.tolerance is not None
    used = np.unique(features.indices) if sp.issparse(features) else np.arange(profile.width)
    columns = np.setdiff1d(used, own_precision_columns(profile), assume_unique=True)
    if not len(columns) or len(weights) < 2:
        return None
    features, scales = take_columns(features, columns), bare.scales[columns]
    sample = slice(None, None, len(weights) // 1024 + 1)
    if bounded:
        centre = spread.medians(features, weights)
    elif settings.coder == "greedy":
        centre = spread.medians(features[sample], np.minimum(weights[sample], 8))
    else:
        centre = np.zeros(len(columns))
    # A constant number has no deviation to measure an error in, so it must have no error.
    constant = np.isin(columns, number_columns(profile)[bare.contents.deviations == 0])
    if constant.any():
        centre[constant] = spread.medians(take_columns(features, np.flatnonzero(constant)), weights)
    offsets = features[sample] - (repeated_row(centre, len(weights[sample])) if profile.sparse else centre)
    unit = spread.unit(scaled_columns(offsets, 1 / scales))
    rows, norms = differences(features, centre[None], scales * unit)
    size = spread.spread(norms, weights)
    if not bounded and not size and norms.any():
        size = float(np.sqrt(np.median(norms[norms > 0])))
    if not 1e-12 < size < 1e12:
        return None
    far = ~(norms <= (FAR * size) ** 2)
    norms[far] = 0
    if profile.sparse:
        rows.data[np.repeat(far, np.diff(rows.indptr))] = 0
    else:
        rows[far] = 0
    target = Target(profile, bare.contents.ranges, bare.dtype, columns, features, centre, scales * unit, unit)
    return target, Work(rows, norms, weights.astype(np.float64)), far, unit, size


def assemble(bare: Section, exact: Matrix | None, verbatim: Matrix, fit: Fit) -> Section:
    """Put `fit` into `bare`, with the values of the columns that have their own precision and of the verbatim rows."""
    approximation, columns = fit.approximation, fit.approximation.columns.astype(np.int64)
    if bare.profile.sparse:
        approximation = approximation.trimmed(take_columns(verbatim, columns).indices)
    contents = replace(
        bare.contents,
        errors=Magnitudes.above(fit.errors),
        exact=Exact.of(np.zeros((0, 0), bare.dtype) if exact is None else exact),
        approximation=approximation,
        verbatim_rows=narrow(fit.verbatim_rows),
        verbatim=Exact.of(take_columns(verbatim, approximation.columns.astype(np.int64))),
    )
    return Section(bare.profile, contents)


def _bare(copies: Copies, rows: Matrix, features: Matrix, profile: Profile, tolerance: float = 0.0) -> Contents:
    """Contents that describe the rows, but do not yet hold them."""
    numbers = dense(take_columns(features, number_columns(profile)))
    nothing = Exact.of(np.zeros((0, 0), rows.dtype))
    return Contents(
        provisional=False,
        copies=copies,
        ranges=Ranges.of(rows, profile),
        deviations=spread.deviations(numbers, copies.counts()) if numbers.size else np.zeros(numbers.shape[1]),
        tolerances=np.array([tolerance]),
        errors=Magnitudes(0.0, np.broadcast_to(np.uint8(0), copies.rows)),
        exact=nothing,
        approximation=None,
        verbatim_rows=np.zeros(0, np.uint8),
        verbatim=nothing,
    )


def _snapped(rows: Matrix, profile: Profile) -> Matrix:
    """`rows` with each column that has a precision of its own rounded to it."""
    coarse = [(profile.spans[column.name], column.precision) for column in profile.numeric if column.precision]
    rows = rows.copy() if coarse else rows
    for span, precision in coarse:
        if sp.issparse(rows):
            inside = (rows.indices >= span.start) & (rows.indices < span.stop)
            rows.data[inside] = snapped(rows.data[inside], precision)
        else:
            rows[:, span] = snapped(rows[:, span], precision)
    return rows
