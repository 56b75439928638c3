"""Approximated features without some of their tuples. The others' values do not change."""

import numpy as np
from msgspec.structs import replace

from streamfold.factors.coding.elements import Elements
from streamfold.factors.coding.factorize import without_unused
from streamfold.factors.coding.fold import assemble
from streamfold.factors.coding.guarantee import Fit
from streamfold.factors.matrices import entries, find, with_entries
from streamfold.factors.section.approximated import Approximated
from streamfold.factors.section.packing import Magnitudes, narrow, shared
from streamfold.factors.section.ranges import Ranges
from streamfold.tuples.batch import Matrix

#: A centroid that owes more than this share of its squared loadings to removed tuples would still show them.
_TELLING = 0.25


def remaining(old: Approximated, kept: np.ndarray) -> Approximated:
    """Only the tuples of the mask `kept`. A row that leaned on what the others leave behind is stored verbatim."""
    of_tuples, contents = old.copies.rows_of(), old.contents
    rows = np.unique(of_tuples[kept])
    values, Z = old.distinct_values(rows), contents.approximation.loadings.sparse_part(np.arange(old.copies.rows))
    squares = with_entries(Z, Z.data**2)
    removed = np.bincount(of_tuples[~kept], minlength=old.copies.rows) @ squares
    telling = removed > _TELLING * (old.copies.counts() @ squares)
    verbatim = (squares @ telling.astype(np.float64) > 0)[rows]
    verbatim[find(rows, contents.verbatim_rows)[0]] = True
    # The centre is a median, which the majority decides.
    verbatim |= 2 * kept.sum() < len(kept)
    new = _rebuilt(old, kept, rows, values, verbatim)
    moved = _differ(new.distinct_values(np.arange(len(rows))), values)
    return _rebuilt(old, kept, rows, values, verbatim | moved) if moved.any() else new


def _rebuilt(
    old: Approximated, kept: np.ndarray, rows: np.ndarray, values: Matrix, verbatim: np.ndarray
) -> Approximated:
    contents, approximation = old.contents, old.contents.approximation
    loadings, residuals, missing = (
        part.only_rows(rows).cleared(verbatim)
        for part in (approximation.loadings, approximation.residuals, approximation.missing)
    )
    centroids, loadings = without_unused(approximation.centroids, loadings)
    approximation = replace(approximation, centroids=centroids, loadings=loadings, residuals=residuals, missing=missing)
    if verbatim.all():
        approximation = replace(approximation, centre=np.zeros_like(approximation.centre))
    copies, parts = old.copies.only(kept)
    fit = Fit(approximation, np.zeros(len(rows)), np.flatnonzero(verbatim))
    described = Ranges.of(values, old.profile), contents.scales, contents.tolerances[parts]
    new = assemble(old.profile, copies, *described, values[fit.verbatim_rows], fit)
    refinement = contents.refinement
    if refinement:
        unmarked = old.with_contents(refinement=replace(refinement, markers=refinement.markers * np.nan))
        limits = Elements(unmarked.distinct_features(rows), np.ones(len(rows)), old.profile, 0)
        refinement = replace(
            refinement,
            least=shared(limits.least.astype(old.dtype)),
            greatest=shared(limits.greatest.astype(old.dtype)),
            corrections=refinement.corrections.only_rows(rows).cleared(verbatim),
        )
    errors = Magnitudes(contents.errors.top, narrow(contents.errors.rungs[rows]))
    return new.with_contents(errors=errors, refinement=refinement)


def _differ(matrix: Matrix, other: Matrix) -> np.ndarray:
    """Which rows do, where NaN equals NaN."""
    first, second = (with_entries(each, np.nan_to_num(entries(each))) for each in (matrix, other))
    return np.asarray((first != second).sum(axis=1)).reshape(-1) > 0
