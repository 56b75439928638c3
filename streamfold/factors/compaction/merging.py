"""Pure factors made into one. The originals are gone, so each row's new error is added to the one that it had."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import scipy.sparse as sp

from streamfold.factors.coding.dictionary import Work
from streamfold.factors.coding.factorize import Grain
from streamfold.factors.coding.fold import assemble
from streamfold.factors.coding.frame import feature_scales
from streamfold.factors.coding.guarantee import FAR, Fit, Target
from streamfold.factors.factored import Factored
from streamfold.factors.matrices import blocks, dense, differences, scaled_columns, scaled_rows, take_columns
from streamfold.factors.section.approximated import Approximated
from streamfold.factors.section.approximation import Approximation
from streamfold.factors.section.copies import Copies
from streamfold.factors.section.packing import Quanta
from streamfold.factors.section.ranges import Ranges
from streamfold.tuples.batch import Matrix, stack


@dataclass
class Merger:
    """Brings `sections` into one frame, and measures their new loadings."""

    sections: Sequence[Approximated]

    def __post_init__(self) -> None:
        self.profile, old = self.sections[0].profile, [section.contents for section in self.sections]
        # A section whose rows are all verbatim has no frame to speak of.
        framed = [each for each in old if len(each.verbatim_rows) < each.copies.rows] or old
        approximation = max(framed, key=lambda each: each.copies.tuples).approximation
        self.columns = np.unique(np.concatenate([each.approximation.columns.astype(np.int64) for each in old]))
        self.centre = np.zeros(len(self.columns))
        self.centre[np.searchsorted(self.columns, approximation.columns[approximation.centre_columns])] = (
            approximation.centre
        )
        self.unit = max(each.approximation.unit for each in framed)
        # No scale shrinks, so the errors measured so far stay upper bounds.
        self.column_scales = np.max([each.scales for each in old], axis=0)
        self.scales = feature_scales(self.column_scales, self.profile, self.columns) * self.unit
        self.ranges = Ranges.joined([each.ranges for each in old])
        self.weights = [each.copies.counts().astype(np.float64) for each in old]
        #: Each section's rows' errors so far.
        self.errors = [each.errors.take() for each in old]

    @cached_property
    def typical(self) -> float:
        """The squared error that a row can take on without much harm."""
        sizes = np.concatenate(self.errors) / self.unit
        return max(float(np.average(sizes**2, weights=np.concatenate(self.weights))), 1e-10)

    @cached_property
    def rows(self) -> Factored:
        """All rows in the frame, as float32. Each section's first centroid is how far its own centre is off."""
        return Factored.stacked([self._framed(section) for section in self.sections])

    def merged(self, centroids: Quanta, loadings: sp.csr_array, grain: Grain) -> tuple[Approximated, list[np.ndarray]]:
        """The section with these `centroids` and `loadings`; and the error that each row has gained."""
        fits, verbatim, added, first = [], [], [[] for _ in self.sections], 0
        for part, section in enumerate(self.sections):
            for rows, target, work, far in self._blocks(part):
                fit = target.fit(work, centroids, grain.packed(loadings[first : first + len(rows)]), far)
                verbatim.append(section.distinct_values(rows[fit.verbatim_rows]))
                added[part].append(fit.errors)
                errors = self.errors[part][rows] + added[part][-1]
                fits.append(Fit(fit.approximation, errors, fit.verbatim_rows + first))
                first += len(rows)
        whole = Fit(
            Approximation.stacked([fit.approximation for fit in fits]),
            np.concatenate([fit.errors for fit in fits]),
            np.concatenate([fit.verbatim_rows for fit in fits]),
        )
        copies = Copies.joined([section.copies for section in self.sections])
        described = copies, self.ranges, self.column_scales, np.full(len(copies.part_tuples), np.inf)
        return assemble(self.profile, *described, stack(verbatim), whole), [np.concatenate(each) for each in added]

    def _blocks(self, part: int) -> Iterator[tuple[np.ndarray, Target, Work[Matrix], np.ndarray]]:
        """A section's rows, formed a block at a time, and which of them must be stored verbatim."""
        section = self.sections[part]
        for block in blocks(section.copies.rows, section.contents.approximation.row_size(section.sparse), 1 << 21):
            rows = np.arange(block.start, block.stop)
            features = take_columns(section.distinct_features(rows), self.columns)
            frame = self.centre, self.scales, self.unit
            target = Target(self.profile, self.ranges, section.dtype, self.columns, features, *frame)
            work = Work(*differences(features, self.centre[None], self.scales), self.weights[part][rows])
            yield rows, target, work, np.isin(rows, section.contents.verbatim_rows) | ~(work.norms <= FAR**2)

    @np.errstate(all="ignore")
    def _framed(self, section: Approximated) -> Factored:
        old = section.factored()
        centroids, residuals, block = (
            take_columns(matrix, self.columns) for matrix in (old.centroids, old.residuals, old.block)
        )
        offset = dense(centroids[:1]) - self.centre
        centroids = stack([sp.csr_array(offset) if sp.issparse(centroids) else offset, centroids[1:]])
        near = np.ones(old.shape[0])
        near[section.contents.verbatim_rows] = 0
        framed = [
            scaled_columns(matrix, 1 / self.scales).astype(np.float32)
            for matrix in (centroids, scaled_rows(residuals, near), block)
        ]
        for matrix in framed:
            stored = matrix.data if sp.issparse(matrix) else matrix
            stored[~(np.abs(stored) <= FAR)] = 0
        return Factored(
            old.loadings.astype(np.float32), framed[0], cast(sp.csr_array, framed[1]), old.block_rows, dense(framed[2])
        )
