"""Two ways to move factored rows onto a new, smaller dictionary (sections 3.4.1 and 3.4.2 of the paper).

`rebuild` codes every row afresh. `factor` codes only the old centroids, and multiplies their loadings into the rows':
that is quicker and loses less, but it leaves Z denser. Neither forms the rows, except for a sample.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from streamfold.factors.coding import dictionary
from streamfold.factors.coding.coders import Demands, greedy, nearest
from streamfold.factors.coding.dictionary import Work
from streamfold.factors.coding.factorize import PAPER_LOADINGS, paper_centroids, shared_out
from streamfold.factors.factored import Factored
from streamfold.factors.matrices import squared_norms
from streamfold.factors.section.packing import Quanta
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import Matrix

#: The most loadings that a row, or an old centroid, is given.
_MOST = 8


@dataclass
class Recoder:
    """Each method returns the new C and Z."""

    #: The rows of all the old sections, in one frame.
    rows: Factored
    weights: np.ndarray
    #: The size of the new dictionary.
    count: int
    #: The squared error that a row can take on without much harm.
    typical: float
    settings: FactorSettings

    def factor(self) -> tuple[Quanta, sp.csr_array]:
        centroids, old = self._from_old_centroids, self._old
        if self.settings.coder == "nearest":
            translation = nearest(old.rows, self._matrix(centroids), self.settings.loadings or PAPER_LOADINGS)
        else:
            translation = greedy(old.rows, old.norms, self._matrix(centroids), self._old_demands).loadings
        return centroids, self.rows.loadings @ translation

    def rebuild(self, average: float) -> tuple[Quanta, sp.csr_array]:
        """With so many loadings a row on `average`."""
        if self.settings.coder == "nearest":
            centroids = self._from_old_centroids
            return centroids, nearest(self.rows, self._matrix(centroids), self.settings.loadings or PAPER_LOADINGS)
        work, nothing = Work(self.rows, self.rows.squared_norms(), self.weights), np.zeros(len(self.weights))
        goals = 1e-7 * work.norms + 1e-3 * self.typical / self.weights
        demands = Demands(goals, nothing, nothing, max(round(average), 1))
        sparse, most = sp.issparse(self.rows.centroids), self.settings.loadings or _MOST
        matrix = self._matrix(self._from_old_centroids) if sparse else dictionary.learn(work, self.count, demands)[0]
        demands = demands._replace(most=most)
        code = greedy(work.rows, work.norms, matrix, shared_out(work, matrix, demands, average))
        if sp.issparse(matrix):
            return self._from_old_centroids, code.loadings
        refitted = dictionary.refit(work, code.loadings, matrix)
        return dictionary.packed(refitted, code, work, self.typical / 2), code.loadings

    @cached_property
    def _old(self) -> Work[Matrix]:
        """The old centroids, weighted by their squared loadings."""
        return Work(self.rows.centroids, squared_norms(self.rows.centroids), self._summed(2))

    @cached_property
    def _old_demands(self) -> Demands:
        """A loading of an old centroid becomes one of every row that uses it, so it must help them all enough."""
        old = self._old
        floors = np.minimum(0.1 * self.typical * self._summed(0) / old.weights, 0.1 * old.norms)
        return Demands(1e-7 * old.norms, floors, np.zeros(len(floors)), _MOST)

    @cached_property
    def _from_old_centroids(self) -> Quanta:
        old = self._old
        if self.settings.coder == "nearest":
            return paper_centroids(old, self.count)
        learned = dictionary.learn(old, self.count, self._old_demands, every_row=True)
        return dictionary.packed(*learned, self.typical * self.weights.sum() / old.weights.sum())

    def _matrix(self, centroids: Quanta) -> Matrix:
        return centroids.matrix(sp.issparse(self.rows.centroids)).astype(np.float32)

    def _summed(self, power: int) -> np.ndarray:
        """For each old centroid, the weighted sum of this power of its loadings."""
        Z = self.rows.loadings
        terms = np.repeat(self.weights, np.diff(Z.indptr)) * Z.data.astype(np.float64) ** power
        return np.bincount(Z.indices, terms, Z.shape[1]) + 1e-9
