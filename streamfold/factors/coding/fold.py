"""From a section's tuples to what is stored of them."""

import numpy as np
import scipy.sparse as sp

from streamfold.factors.coding.factorize import factor
from streamfold.factors.coding.frame import Measures, frame
from streamfold.factors.coding.guarantee import SLACK, Fit
from streamfold.factors.coding.residuals import top_step
from streamfold.factors.matrices import take_columns
from streamfold.factors.section.contents import Contents, Section, own_precision_columns
from streamfold.factors.section.copies import Copies
from streamfold.factors.section.exact import Exact, snapped
from streamfold.factors.section.packing import Magnitudes, narrow
from streamfold.factors.section.ranges import Ranges
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import Matrix
from streamfold.tuples.features import to_features
from streamfold.tuples.profile import Profile

#: Under a bound, a section of fewer tuples waits for its neighbours, and tuples of so few numbers are stored exactly.
FEW_TUPLES, _FEW_NUMBERS = 256, 4


def fold_section(values: Matrix, profile: Profile, settings: FactorSettings, *, provisional: bool = False) -> Section:
    """Factor `values`. A `provisional` section is stored exactly, and is factored when compaction merges it."""
    wait = provisional or (settings.max_error is not None and values.shape[0] < FEW_TUPLES)
    return provisional_section(values, profile) if wait else final_section(values, profile, settings)


def provisional_section(values: Matrix, profile: Profile) -> Section:
    copies, rows = Copies.of(values)
    measures = Measures.of(to_features(rows, profile), copies.counts(), profile)
    return _bare(copies, rows, measures, profile).with_contents(provisional=True, exact=Exact.of(rows))


def final_section(values: Matrix, profile: Profile, settings: FactorSettings) -> Section:
    """A section whose tolerance is fixed, however few its tuples."""
    copies, rows = Copies.of(values)
    features, bounded = to_features(rows, profile), settings.max_error is not None
    measures = Measures.of(features, copies.counts(), profile)
    bare = _bare(copies, rows, measures, profile).with_contents(tolerances=np.array([0.0 if bounded else np.inf]))
    exactly = settings.max_error == 0 or (bounded and profile.width <= _FEW_NUMBERS)
    framed = None if exactly else frame(bare, features, measures, centred=bounded or settings.coder == "greedy")
    if framed is None:
        return bare.with_contents(exact=Exact.of(_snapped(rows, profile)))
    target, work, far, spread = framed
    tolerance = np.array([spread * (settings.max_error or np.inf) * (1 - SLACK)])
    tolerances = np.repeat(tolerance, copies.rows) if bounded else None
    fit = target.fit(work, *factor(work, tolerances, settings), far, tolerances, top_step(tolerance))
    own = own_precision_columns(profile)
    exact = take_columns(_snapped(rows, profile), own) if len(own) else None
    return assemble(bare.with_contents(tolerances=tolerance * target.unit), exact, rows[fit.verbatim_rows], fit)


def assemble(bare: Section, exact: Matrix | None, verbatim: Matrix, fit: Fit) -> Section:
    """Put `fit` into `bare`, with the values of the columns that have their own precision and of the verbatim rows."""
    approximation = fit.approximation
    if bare.profile.sparse:
        approximation = approximation.trimmed(take_columns(verbatim, approximation.columns.astype(np.int64)).indices)
    return bare.with_contents(
        errors=Magnitudes.above(fit.errors),
        exact=Exact.of(np.zeros((0, 0), bare.dtype) if exact is None else exact),
        approximation=approximation,
        verbatim_rows=narrow(fit.verbatim_rows),
        verbatim=Exact.of(take_columns(verbatim, approximation.columns.astype(np.int64))),
    )


def _bare(copies: Copies, rows: Matrix, measures: Measures, profile: Profile) -> Section:
    """A section that describes the rows, but does not yet hold them."""
    nothing = Exact.of(np.zeros((0, 0), rows.dtype))
    contents = Contents(
        provisional=False,
        copies=copies,
        ranges=Ranges.of(rows, profile),
        scales=measures.scales,
        tolerances=np.zeros(1),
        errors=Magnitudes.zeros(copies.rows),
        exact=nothing,
        approximation=None,
        verbatim_rows=np.zeros(0, np.uint8),
        verbatim=nothing,
    )
    return Section(profile, contents)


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
