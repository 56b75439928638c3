"""Factored sections made into one. The originals are gone, so each row's new error is added to the one that it had."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from streamfold.factors.coding.dictionary import Work
from streamfold.factors.coding.factorize import Grain
from streamfold.factors.coding.fold import assemble
from streamfold.factors.coding.guarantee import FAR, Fit, Target
from streamfold.factors.coding.residuals import top_step
from streamfold.factors.factored import Factored
from streamfold.factors.matrices import blocks, dense, differences, scaled_columns, scaled_rows, take_columns
from streamfold.factors.section.approximation import Approximation
from streamfold.factors.section.contents import Section, own_precision_columns
from streamfold.factors.section.copies import Copies
from streamfold.factors.section.packing import Quanta
from streamfold.factors.section.ranges import Ranges
from streamfold.tuples.batch import Matrix, stack


def joined(sections: Sequence[Section]) -> Section:
    """What describes all `sections` as one. It does not yet hold their rows."""
    return sections[0].with_contents(
        provisional=False,
        copies=Copies.joined([section.copies for section in sections]),
        ranges=Ranges.joined([section.contents.ranges for section in sections]),
        # No scale shrinks, so the errors measured so far stay upper bounds.
        scales=np.max([section.contents.scales for section in sections], axis=0),
        tolerances=np.concatenate([section.contents.tolerances for section in sections]),
    )


@dataclass
class Merger:
    """Brings `sections`, at least one of which is approximated, into one frame, and measures their new loadings."""

    sections: Sequence[Section]

    def __post_init__(self) -> None:
        self.bare, profile = joined(self.sections), self.sections[0].profile
        approximated = [(len(s), s, s.contents.approximation) for s in self.sections if s.contents.approximation]
        _, _, approximation = max(approximated, key=lambda item: item[0])
        self.columns = approximation.columns.astype(np.int64)
        if profile.sparse:
            used = [s.contents.exact.columns for s in self.sections] + [item[2].columns for item in approximated]
            used = np.concatenate([columns.astype(np.int64) for columns in used if columns is not None])
            self.columns = np.setdiff1d(used, own_precision_columns(profile))
        self.centre = np.zeros(len(self.columns))
        self.centre[np.searchsorted(self.columns, approximation.columns[approximation.centre_columns])] = (
            approximation.centre
        )
        self.unit = max(old.unit for _, _, old in approximated)
        self.scales = self.bare.scales[self.columns] * self.unit
        self.weights = [section.copies.counts().astype(np.float64) for section in self.sections]

    @cached_property
    def errors(self) -> list[np.ndarray]:
        """Each section's rows' errors so far."""
        return [np.minimum(s.contents.errors.take(), _tolerances(s)) for s in self.sections]

    @cached_property
    def budgets(self) -> list[np.ndarray] | None:
        """What is left of each row's tolerance, in the frame's unit; None for pure factors."""
        if self.bare.tolerance is None:
            return None
        pairs = zip(self.sections, self.errors, strict=True)
        return [(_tolerances(section) - errors) / self.unit * (1 - 1e-9) for section, errors in pairs]

    @cached_property
    def typical(self) -> float:
        """The squared error that a row can take on without much harm."""
        sizes = np.concatenate(self.budgets or self.errors) / (1 if self.budgets else self.unit)
        return max(float(np.average(sizes**2, weights=np.concatenate(self.weights))), 1e-10)

    @cached_property
    def rows(self) -> Factored:
        """All rows in the frame, as float32. Each section's first centroid is how far its own centre is off."""
        return Factored.stacked([self._framed(section) for section in self.sections])

    def merged(self, centroids: Quanta, loadings: Matrix, grain: Grain) -> tuple[Section, list[np.ndarray]]:
        """The section with these `centroids` and `loadings`; and the error that each row has gained."""
        top = top_step(np.concatenate(self.budgets)) if self.budgets else 0.0
        fits, verbatim, added, first = [], [], [[] for _ in self.sections], 0
        for part, section in enumerate(self.sections):
            for rows, target, work, far in self._blocks(part):
                budgets = self.budgets[part][rows] if self.budgets else None
                fit = target.fit(work, centroids, grain.packed(loadings[first : first + len(rows)]), far, budgets, top)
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
        own = own_precision_columns(self.bare.profile)
        exact = [take_columns(s.exact_values(np.arange(s.copies.rows)), own) for s in self.sections if len(own)]
        merged = assemble(self.bare, stack(exact) if exact else None, stack(verbatim), whole)
        return merged, [np.concatenate(errors) for errors in added]

    def _blocks(self, part: int) -> Iterator[tuple[np.ndarray, Target, Work, np.ndarray]]:
        """A section's rows, formed a block at a time, and which of them must be stored verbatim."""
        section, bare = self.sections[part], self.bare
        old = section.contents.approximation
        for block in blocks(section.copies.rows, old.row_size(bare.profile.sparse) if old else 1024, cells=1 << 21):
            rows = np.arange(block.start, block.stop)
            features = take_columns(section.distinct_features(rows), self.columns)
            frame = self.centre, self.scales, self.unit
            target = Target(bare.profile, bare.contents.ranges, bare.dtype, self.columns, features, *frame)
            work = Work(*differences(features, self.centre[None], self.scales), self.weights[part][rows])
            yield rows, target, work, np.isin(rows, section.contents.verbatim_rows) | ~(work.norms <= FAR**2)

    @np.errstate(all="ignore")
    def _framed(self, section: Section) -> Factored:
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
        return Factored(old.loadings.astype(np.float32), framed[0], framed[1], old.block_rows, framed[2])


def _tolerances(section: Section) -> np.ndarray:
    """For each row."""
    return np.repeat(section.contents.tolerances, section.copies.part_rows)
