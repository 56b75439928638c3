"""Two ways to move factored rows onto a new, smaller dictionary (sections 3.4.1 and 3.4.2 of the paper).

Both get it by clustering the old centroids. `rebuild` codes every row afresh. `factor` codes only the old centroids,
and multiplies their loadings into the rows': that is quicker, but it leaves Z denser.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from streamfold.factors import dictionary
from streamfold.factors.coders import Demands, greedy, nearest
from streamfold.factors.dictionary import Work
from streamfold.factors.factored import Factored
from streamfold.factors.factoring import paper_centroids, shared_out
from streamfold.factors.matrices import squared_norms
from streamfold.factors.packing import Quanta
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import Matrix, stack


@dataclass
class Recoder:
    #: Each old section's rows in the new frame, and their weights.
    parts: Sequence[Factored]
    weights: Sequence[np.ndarray]
    #: The size of the new dictionary.
    count: int
    #: The squared error that a row can take on without much harm.
    typical: float
    settings: FactorSettings

    @cached_property
    def old(self) -> Work:
        """The old centroids, weighted by their squared loadings."""
        rows = stack([part.centroids for part in self.parts])
        return Work(rows, squared_norms(rows), self._summed(2) + 1e-9)

    @cached_property
    def centroids(self) -> Quanta:
        old = self.old
        if self.settings.coder == "nearest":
            return paper_centroids(old, self.count)
        learned, code, sample = dictionary.learn(old, self.count, self._demands(), 0.0, whole=True)
        scale = sum(weights.sum() for weights in self.weights) / old.weights.sum()
        return dictionary.packed(learned, code, sample, self.typical * scale)

    @cached_property
    def matrix(self) -> Matrix:
        return self.centroids.matrix(sp.issparse(self.old.rows)).astype(np.float32)

    @cached_property
    def translations(self) -> list[Matrix]:
        """For each part, its old centroids as loadings on the new ones."""
        if self.settings.coder == "nearest":
            loadings = nearest(self.old.rows, self.matrix, self.settings.loadings or 3)
        else:
            loadings = greedy(self.old.rows, self.old.norms, self.matrix, self._demands()).loadings
        ends = np.cumsum([part.centroids.shape[0] for part in self.parts])
        return [loadings[end - part.centroids.shape[0] : end] for part, end in zip(self.parts, ends, strict=True)]

    def factored(self, part: int) -> Matrix:
        return self.parts[part].loadings @ self.translations[part]

    def rebuilt(self, part: int, average: float) -> Matrix:
        """New loadings for the rows of a part: so many a row on `average`."""
        rows, settings = self.parts[part], self.settings
        if settings.coder == "nearest":
            return nearest(rows, self.matrix, settings.loadings or 3)
        norms, nothing = rows.squared_norms(), np.zeros(rows.shape[0])
        demands = Demands(1e-7 * norms + 1e-3 * self.typical / self.weights[part], nothing, nothing, settings.loadings or 12)
        demands = shared_out(Work(rows, norms, self.weights[part]), self.matrix, demands, average)
        return greedy(rows, norms, self.matrix, demands).loadings

    def _demands(self) -> Demands:
        """A loading of an old centroid becomes one of every row that uses it, so it must help them all enough."""
        old = self.old
        floors = 0.02 * self.typical * (self._summed(0) + 1e-9) / old.weights
        return Demands(1e-7 * old.norms, np.minimum(floors, 0.1 * old.norms), np.zeros(len(floors)), 8)

    def _summed(self, power: int) -> np.ndarray:
        """For each old centroid, the weighted sum of this power of its loadings."""
        sums = []
        for part, weights in zip(self.parts, self.weights, strict=True):
            Z = part.loadings
            terms = np.repeat(weights, np.diff(Z.indptr)) * Z.data.astype(np.float64) ** power
            sums.append(np.bincount(Z.indices, terms, Z.shape[1]))
        return np.concatenate(sums)
