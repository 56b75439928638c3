"""The lossy part of a section: features ≈ centre + (Z·C + R) × scales, in the columns that it covers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from streamfold.factors.factored import Factored
from streamfold.factors.matrices import as_type, blocks, csr, find, scaled_columns
from streamfold.factors.section.packing import Packed, Quanta, narrow, shared
from streamfold.kernels import kernel
from streamfold.tuples.batch import Matrix, stack


class Approximation(Packed, frozen=True):
    #: Which features it covers. Of sparse data, only those that occur, so that no array is as long as all columns.
    columns: np.ndarray
    #: Of those, the ones where the centre is not 0, and its values there.
    centre_columns: np.ndarray
    centre: np.ndarray
    #: The section's scales times `unit`, a power of two near its spread.
    scales: np.ndarray
    unit: float
    centroids: Quanta
    loadings: Quanta
    residuals: Quanta
    #: 1 where a value is missing, and from 2 up where it is a marker.
    missing: Quanta

    @classmethod
    def stacked(cls, parts: Sequence[Approximation]) -> Approximation:
        """The rows of all `parts`, which have one frame and one dictionary."""
        names = "loadings", "residuals", "missing"
        return replace(parts[0], **{name: Quanta.stacked([getattr(part, name) for part in parts]) for name in names})

    def row_size(self, sparse: bool) -> int:
        """About how many values a row has once it is formed."""
        terms = int(self.loadings.counts.max(initial=0)) * int(self.centroids.counts.max(initial=0))
        return min(len(self.columns), terms + len(self.centre) + 64) if sparse else len(self.columns)

    def factored(
        self, rows: np.ndarray, sparse: bool, dtype: np.dtype, only_used: bool = False, block: bool = True
    ) -> Factored:
        """The `rows` in the features' own units, with the centre as the first centroid."""
        centre = csr(self.centre, self.centre_columns, np.array([len(self.centre)]), len(self.columns))
        Z = self.loadings.sparse_part(rows)
        used, picks = np.arange(Z.shape[1]), Z.indices
        if only_used and Z.nnz < Z.shape[1]:
            used, picks = np.unique(picks, return_inverse=True)
        centroids = scaled_columns(self.centroids.matrix(sparse, used), self.scales)
        loadings = np.empty(Z.nnz + len(rows)), np.empty(Z.nnz + len(rows), np.int32), np.diff(Z.indptr) + 1
        _after_centre(Z.indptr.astype(np.int64), Z.data, picks.astype(np.int32, copy=False), *loadings[:2])
        residuals = scaled_columns(self.residuals.sparse_part(rows), self.scales)
        block_rows, values = self.residuals.dense_part(rows if block else rows[:0], dtype)
        values *= self.scales.astype(dtype) if len(block_rows) else 1
        centroids = stack([centre if sparse else centre.toarray(), centroids])
        return Factored(csr(*loadings, len(used) + 1), centroids, residuals, block_rows, values)

    @np.errstate(over="ignore", invalid="ignore")
    def features(self, rows: np.ndarray, sparse: bool, dtype: np.dtype) -> Matrix:
        """Form the `rows`."""
        factored = self.factored(rows, sparse, dtype, only_used=True)
        if sparse:
            return as_type(factored.product(), dtype)
        features = np.empty(factored.shape, dtype)
        for part in blocks(*factored.shape, cells=1 << 16):
            features[part] = factored.product(part)
        return features

    def only_columns(self, places: np.ndarray) -> Approximation:
        """Just those of its columns at `places`, which rise. They are formed to the same bits."""
        moved, among = find(self.centre_columns.astype(np.int64), places)
        frame = self.columns[places], among, self.centre[moved], self.scales[places], self.unit
        centroids, residuals = (part.only_columns(places) for part in (self.centroids, self.residuals))
        return Approximation(*frame, centroids, self.loadings, residuals, Quanta.empty(residuals.shape[0], len(places)))

    def trimmed(self, also: np.ndarray) -> Approximation:
        """Sparse data without the columns that nothing uses, but for those `also` named."""
        quanta = self.centroids, self.residuals, self.missing
        used = np.zeros(len(self.columns), bool)
        for columns in (also, self.centre_columns, *(part.columns for part in quanta)):
            used[columns] = True
        places, kept = np.cumsum(used) - 1, np.flatnonzero(used)
        centroids, residuals, missing = (part.renumbered(places, len(kept)) for part in quanta)
        parts = (
            narrow(self.columns[kept]),
            narrow(places[self.centre_columns]),
            self.centre,
            shared(self.scales[kept]),
            self.unit,
        )
        return Approximation(*parts, centroids, self.loadings, residuals, missing)


@kernel
def _after_centre(
    starts: np.ndarray, weights: np.ndarray, picks: np.ndarray, all_weights: np.ndarray, all_picks: np.ndarray
) -> None:
    """Copy each row's loadings, behind a loading of 1 on a new centroid 0."""
    for row in range(len(starts) - 1):
        all_weights[starts[row] + row], all_picks[starts[row] + row] = 1.0, 0
        for entry in range(starts[row], starts[row + 1]):
            all_weights[entry + row + 1], all_picks[entry + row + 1] = weights[entry], picks[entry] + 1
