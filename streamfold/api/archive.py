"""`Archive`: what `sf.fold` and `sf.open` return. Each method hands its work to the module of that job."""

from __future__ import annotations

from collections.abc import Iterator, Sized
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import scipy.sparse as sp

from streamfold.api.tuples import Names, StoredTuples
from streamfold.archive.read import describe, factorization, roles
from streamfold.errors import SettingError
from streamfold.factors.matrices import dense
from streamfold.mining import neighbors, outliers
from streamfold.mining.clustering import result
from streamfold.tuples.batch import Matrix
from streamfold.tuples.profile import Profile

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

    from streamfold.grid.publish.updates import Update, WantedGroup
    from streamfold.mining.explaining import Explanation
    from streamfold.mining.linear import Components


class Archive(StoredTuples):
    """A stream's tuples as they were when it was opened: partition by partition, each in source order.

    Wherever a method takes `rows`, those are a slice, indices or a mask. Sections are read when they are needed, and a
    damaged one raises an `ArchiveError` then, unless `skip_damaged` leaves it out.
    """

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.mined.layout.width

    @property
    def columns(self) -> list[str]:
        """The names of the features: numbers and vectors, and then `NAME=VALUE` for each category's values."""
        return list(self.mined.layout.columns)

    @property
    def profile(self) -> Profile:
        return self.mined.layout.profile

    @property
    def scales(self) -> np.ndarray:
        """What mining divides each feature by: a number's deviation over the whole archive, or else 1."""
        return self.mined.layout.scales

    @property
    def nbytes(self) -> int:
        """The memory that the sections take, in the form in which they are held for mining, kept columns aside."""
        return sum(part.nbytes for part in self.mined)

    def reconstruct(self, rows: Any = None) -> Matrix:
        """The features: for an array, the array. CSR if they are sparse, and NaN where a number is missing."""
        return self.mined.features(rows)

    def batches(self, size: int | None = None) -> Iterator[Matrix]:
        """`reconstruct`, `size` tuples at a time: for any `partial_fit`."""
        return (batch.features() for batch in self.mined.batches(size))

    def export(
        self,
        path: Any,
        format: str | None = None,
        *,
        columns: Names = None,
        overwrite: bool = False,
        label: str | None = None,
    ) -> None:
        """Write the `table` as Parquet or CSV, or the features as npy or svmlight, whose `label` is a column."""
        from streamfold.archive.export.target import ExportTarget

        target = ExportTarget.of(path, format, overwrite=overwrite)
        if target.tabular:
            target.write(self.parts, label, columns)
        else:
            target.write(self.features(columns).mined, label)

    def factors(self) -> tuple[Matrix, sp.csr_array]:
        """The centroids C and the loadings Z (CSR). `Z @ C + residuals()` equals `reconstruct()`."""
        return factorization.factors(self.mined)

    def residuals(self) -> sp.csr_array:
        return factorization.residuals(self.mined)

    def features(
        self, columns: Names = None, *, keep: Names = None, categories: Names = None, grid_columns: Names = None
    ) -> Archive:
        """The same tuples, to be mined on these `columns` only, or with the others as the settings of `fold`."""
        given = {"columns": columns, "keep": keep, "categories": categories, "grid_columns": grid_columns}
        if isinstance(columns, Sized) and not len(columns):
            raise SettingError("columns must name one column or more.")
        chosen = self.selected(self.parts)
        if given := {name: names for name, names in given.items() if names is not None}:
            chosen.mined = roles.same_tuples(self.parts, roles.in_roles(self.mined.source, given))
        return chosen

    def explain(self, rows: Any) -> Explanation:
        """What sets the tuples at `rows`, or those of a selection, apart from the rest."""
        from streamfold.mining.explaining import explain

        return explain(self.mined, rows.parts if isinstance(rows, Archive) else rows)

    def members(
        self, cluster: int, seq: int | None = None, run: str | None = None, group: WantedGroup = None
    ) -> Archive:
        """The tuples of a live cluster at the update `seq`; by default, at the last update that had the cluster."""
        from streamfold.mining import live

        return self.selected(live.members(self.parts, *live.find(self.folder, cluster, seq, run, group), cluster))

    def regrid(self, group: WantedGroup = None, **settings: Any) -> Iterator[Update]:
        """The updates of the grid, run over these tuples with `settings` such as `window` and `cell_size`."""
        from streamfold.mining import live

        return live.regrid(self.mined, settings, group)

    def cluster(
        self,
        k: int | None = None,
        method: Literal["pddp", "kmeans"] = "pddp",
        *,
        refine: bool = True,
        init: Any = None,
        iterations: int = 300,
        seed: int = 0,
    ) -> result.Clustering:
        """Split the tuples into `k` clusters; with no `k`, a stopping test decides.

        PDDP ends by moving each tuple to its nearest centroid, unless `refine` is off.
        `init`, `iterations` and `seed` steer k-means.
        """
        from streamfold.mining.clustering.methods import cluster

        return cluster(self.mined, k, method, refine, init, iterations, seed)

    def neighbors(
        self, queries: Any, k: int | None = None, *, radius: float | None = None, metric: neighbors.Metric = "euclidean"
    ) -> tuple[Any, Any]:
        """The distances and rows of the `k` (10) nearest tuples, or of those within `radius`, nearest first.

        A query is a vector of features or a raw record (a dict). For several, each result has a row for each query,
        or with `radius` is a list of arrays.
        """
        return neighbors.neighbors(self.mined, queries, k, radius, metric)

    def outliers(self, n: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """The rows and scores of the `n` most unusual tuples, greatest first."""
        return outliers.outliers(self.mined, n)

    def outlier_scores(self, data: Any = None) -> np.ndarray:
        """The score of every tuple, or of new vectors or records. Ordinary ones have about 1 or less."""
        return outliers.outlier_scores(self.mined, data)

    def components(self, k: int = 2) -> Components:
        """The `k` leading principal components."""
        from streamfold.mining.linear import components

        return components(self.mined, k)

    def as_operator(self, *, scaled: bool = False) -> LinearOperator:
        """The features, or the features divided by `scales`, for scipy's solvers. Missing values are filled in."""
        from streamfold.mining.linear import Operator

        return Operator(self.mined, scaled)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.mined.layout.sparse:
            raise TypeError("These tuples are sparse: call reconstruct(), which gives CSR.")
        return np.asarray(dense(self.reconstruct()), dtype)

    def __repr__(self) -> str:
        return describe.as_text(self.parts, self.folder)

    def _repr_html_(self) -> str:
        return describe.as_html(self.parts, self.folder)
