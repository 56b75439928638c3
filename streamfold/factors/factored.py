"""A matrix in factored form, Z·C + R, as plain numpy and scipy arrays. Mining and PDDP work on this."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from streamfold.factors.matrices import as_type, blocks, find, place_rows, squared_norms
from streamfold.kernels import kernel
from streamfold.tuples.batch import Matrix, stack


@dataclass(frozen=True)
class Factored:
    #: Z, in CSR.
    loadings: sp.csr_array
    #: C: dense, or CSR for sparse data.
    centroids: Matrix
    #: R is the sum of these, in CSR, and a dense `block` for the `block_rows`, which rise. Sparse data has no block.
    residuals: sp.csr_array
    block_rows: np.ndarray
    block: np.ndarray

    @classmethod
    def plain(cls, matrix: Matrix) -> Factored:
        """A dense or sparse matrix, as all residual."""
        height, width = matrix.shape
        loadings, nothing = sp.csr_array((height, 0)), np.zeros((0, width), np.float32)
        if sp.issparse(matrix):
            return cls(loadings, sp.csr_array((0, width)), matrix, np.arange(0), nothing)
        return cls(loadings, nothing, sp.csr_array((height, width)), np.arange(height), matrix)

    @classmethod
    def without_residuals(cls, loadings: sp.csr_array, centroids: Matrix) -> Factored:
        height, width = loadings.shape[0], centroids.shape[1]
        return cls(loadings, centroids, sp.csr_array((height, width)), np.arange(0), np.zeros((0, width)))

    @classmethod
    def stacked(cls, parts: Sequence[Factored]) -> Factored:
        """The rows of all `parts`, which have one width: their centroids side by side, and Z block-diagonal."""
        firsts = np.cumsum([0] + [part.shape[0] for part in parts])
        offsets = np.cumsum([0] + [part.centroids.shape[0] for part in parts]).tolist()
        shifted = [
            sp.csr_array((Z.data, Z.indices + offset, Z.indptr), shape=(Z.shape[0], offsets[-1]))
            for Z, offset in zip((part.loadings for part in parts), offsets, strict=False)
        ]
        return cls(
            stack(shifted),
            stack([part.centroids for part in parts]),
            stack([part.residuals for part in parts]),
            np.concatenate([part.block_rows + first for part, first in zip(parts, firsts, strict=False)]),
            np.concatenate([part.block for part in parts]),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.residuals.shape

    def __getitem__(self, rows: np.ndarray) -> Factored:
        found, places = find(rows, self.block_rows)
        return Factored(self.loadings[rows], self.centroids, self.residuals[rows], found, self.block[places])

    def plus(self, residuals: sp.csr_array) -> Factored:
        return Factored(self.loadings, self.centroids, self.residuals + residuals, self.block_rows, self.block)

    def all_residuals(self) -> sp.csr_array:
        """R as one CSR matrix."""
        return self.residuals + place_rows(self.block, self.block_rows, self.shape[0])

    def product(self, part: slice = slice(None), dtype: Any = np.float64) -> Matrix:
        """Form a `part` of the rows. Dense sums are made in one order, so all machines agree on them."""
        if sp.issparse(self.centroids):
            return as_type(self.loadings[part] @ self.centroids + self.residuals[part], dtype)
        start, stop, _ = part.indices(self.shape[0])
        out = np.empty((stop - start, self.shape[1]), dtype)
        centroids = np.ascontiguousarray(self.centroids, dtype)
        _expand(*_rows(self.loadings, start, stop, dtype), centroids, *_rows(self.residuals, start, stop, dtype), out)
        found, places = find(np.arange(start, stop), self.block_rows)
        if len(found) == len(out) > 0:
            out += self.block[places[0] : places[-1] + 1]
        else:
            out[found] += self.block[places]
        return out

    def squared_norms(self) -> np.ndarray:
        height, width = self.shape
        if not self.loadings.nnz and not self.residuals.nnz and len(self.block) == height:
            return squared_norms(self.block)
        width = min(width, 256) if sp.issparse(self.centroids) else width
        wide = Factored(self.loadings, self.centroids.astype(np.float64), self.residuals, self.block_rows, self.block)
        return np.concatenate([np.zeros(0), *(squared_norms(wide.product(part)) for part in blocks(height, width))])


def _rows(matrix: sp.csr_array, start: int, stop: int, dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts = matrix.indptr[start : stop + 1].astype(np.int64)
    span = slice(starts[0], starts[-1])
    return starts - starts[0], matrix.indices[span].astype(np.int64), matrix.data[span].astype(dtype)


@kernel
def _expand(
    starts: np.ndarray,
    picks: np.ndarray,
    weights: np.ndarray,
    centroids: np.ndarray,
    residual_starts: np.ndarray,
    columns: np.ndarray,
    residuals: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(out)):
        result = out[row]
        for column in range(len(result)):
            result[column] = 0.0
        for place in range(starts[row], starts[row + 1]):
            weight, centroid = weights[place], centroids[picks[place]]
            for column in range(len(result)):
                result[column] += weight * centroid[column]
        for place in range(residual_starts[row], residual_starts[row + 1]):
            result[columns[place]] += residuals[place]
