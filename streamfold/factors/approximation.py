"""The lossy part of a section: features ≈ centre + (Z·C + R) × scales, in the columns that it covers."""

from __future__ import annotations

from typing import Any

import msgspec
import numpy as np
import scipy.sparse as sp

from streamfold.factors.factored import Factored
from streamfold.factors.matrices import blocks, csr, scaled_columns, with_entries
from streamfold.factors.packing import Packed, Quanta, narrow, shared
from streamfold.tuples.batch import Matrix, stack


class Approximation(Packed, frozen=True):
    #: Which features it covers. Of sparse data, only those that occur, so that no array is as long as all columns.
    columns: np.ndarray
    centre: np.ndarray
    scales: np.ndarray
    centroids: Quanta
    loadings: Quanta
    residuals: Quanta
    #: 1 where a value is missing.
    missing: Quanta

    def factored(self, rows: np.ndarray, sparse: bool, dtype: Any = np.float64, missing: float = 0.0) -> Factored:
        """The `rows` in the features' own units, with the centre as the first centroid, and `missing` added to gaps."""
        centre = self.centre[None].astype(np.float64)
        Z = self.loadings.sparse_part(rows)
        used = np.arange(self.centroids.shape[0])
        centroids = scaled_columns(self.centroids.matrix(sparse, used), self.scales)
        firsts = Z.indptr[:-1]
        loadings = np.insert(Z.data, firsts, 1.0), np.insert(Z.indices + 1, firsts, 0), np.diff(Z.indptr) + 1
        residuals = scaled_columns(self.residuals.sparse_part(rows), self.scales)
        if missing and self.missing.size:
            gaps = self.missing.matrix(True, rows)
            residuals = residuals + with_entries(gaps, np.full(gaps.nnz, missing))
        block_rows, block = self.residuals.dense_part(rows, dtype)
        block *= self.scales.astype(dtype) if len(block_rows) else 1
        centroids = stack([sp.csr_array(centre) if sparse else centre, centroids])
        return Factored(csr(*loadings, len(used) + 1), centroids, residuals, block_rows, block)

    @np.errstate(over="ignore", invalid="ignore")
    def features(self, rows: np.ndarray, sparse: bool, dtype: Any, skipped: np.ndarray) -> Matrix:
        """Form the `rows`, with zeros for any that are among the `skipped`."""
        factored, blank = self.factored(rows, sparse, dtype, np.nan), np.isin(rows, skipped)
        if sparse:
            features = factored.product().astype(dtype)
            features.data[np.repeat(blank, np.diff(features.indptr))] = 0
            features.eliminate_zeros()
            return features
        features = np.empty(factored.shape, dtype)
        for part in blocks(*factored.shape, cells=1 << 16):
            features[part] = factored.product(part)
        features[blank] = 0
        return features

    def trimmed(self, also: np.ndarray) -> Approximation:
        """Sparse data without the columns that nothing uses, but for those `also` named."""
        quanta = self.centroids, self.residuals, self.missing
        used = self.centre != 0
        for columns in (also, *(part.columns for part in quanta)):
            used[columns] = True
        places, kept = np.cumsum(used) - 1, np.flatnonzero(used)
        block = np.zeros((0, len(kept)), np.int8)
        centroids, residuals, missing = (
            msgspec.structs.replace(part, columns=narrow(places[part.columns]), block=block) for part in quanta
        )
        parts = narrow(self.columns[kept]), shared(self.centre[kept]), shared(self.scales[kept])
        return Approximation(*parts, centroids, self.loadings, residuals, missing)
