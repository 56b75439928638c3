"""From the values that are to be approximated to what is stored of them."""

import sys

import numpy as np

from streamfold.factors.coding import frame
from streamfold.factors.coding.elements import Elements
from streamfold.factors.coding.factorize import factor
from streamfold.factors.coding.guarantee import FAR, SLACK, Fit
from streamfold.factors.coding.markers import without_markers
from streamfold.factors.coding.residuals import top_step
from streamfold.factors.matrices import take_columns
from streamfold.factors.section.approximated import Approximated, Contents
from streamfold.factors.section.copies import Copies
from streamfold.factors.section.exact import Exact
from streamfold.factors.section.packing import Magnitudes, Quanta, narrow, shared
from streamfold.factors.section.ranges import Ranges
from streamfold.factors.section.share import Share
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import Matrix
from streamfold.tuples.features import to_features
from streamfold.tuples.profile import Profile


def approximate(
    values: Matrix, share: Share, max_error: float | None, settings: FactorSettings
) -> tuple[Share, Approximated | None]:
    """Factor the `share` of `values`. The share that comes back lacks any vector that has no spread to err within."""
    if not share:
        return share, None
    profile, (copies, rows) = share.profile, Copies.of(share.taken(values))
    weights, ranges = copies.counts(), Ranges.of(rows, share.profile)
    if max_error is None:
        framed = frame.for_pure_factors(to_features(rows, profile), weights, profile, settings.coder == "greedy")
        target, work = framed.target(ranges, rows.dtype), framed.work
        nothing = Quanta.empty(0, len(target.columns)), Quanta.empty(copies.rows, 0)
        fit = target.fit(work, *(factor(work, None, settings) if work.norms.any() else nothing), framed.far)
        return share, assemble(profile, copies, ranges, framed.scales, np.array([np.inf]), rows[fit.verbatim_rows], fit)

    max_error = min(max_error, FAR)  # no row that is approximated lies farther out
    elements = Elements(rows, weights, profile, max_error)
    features, markers, gaps = without_markers(rows, elements.least, elements.greatest)
    elements = Elements(features, weights, profile, max_error) if len(markers) else elements
    framed, spreads = frame.for_a_bound(features, weights, profile)
    if framed is None:
        spreading = {name: own for name, own in share.elements.items() if spreads[name]}
        return approximate(values, Share(share.whole, spreading), max_error, settings)
    # An infinite tolerance would stand for pure factors.
    tolerance = min(max(spreads.values()) * max_error, sys.float_info.max / 2) * (1 - SLACK)
    target = framed.target(ranges, rows.dtype)
    tolerances = np.full(copies.rows, tolerance / target.unit)
    factors = factor(framed.work, tolerances, settings)
    fit = target.fit(framed.work, *factors, framed.far, tolerances, top_step(tolerances), gaps, elements)
    bounded = assemble(profile, copies, ranges, framed.scales, np.array([tolerance]), rows[fit.verbatim_rows], fit)
    return share, elements.refined(bounded, markers)


def assemble(
    profile: Profile,
    copies: Copies,
    ranges: Ranges,
    scales: np.ndarray,
    tolerances: np.ndarray,
    verbatim: Matrix,
    fit: Fit,
) -> Approximated:
    """`verbatim` has the values of the rows that `fit` leaves out."""
    approximation = fit.approximation
    if not isinstance(verbatim, np.ndarray):
        approximation = approximation.trimmed(take_columns(verbatim, approximation.columns.astype(np.int64)).indices)
    exact = Exact.of(take_columns(verbatim, approximation.columns.astype(np.int64)))
    described = copies, ranges, shared(scales), tolerances, Magnitudes.above(fit.errors)
    return Approximated(profile, Contents(*described, approximation, narrow(fit.verbatim_rows), exact, None))
