"""`Archive`: what `sf.fold` and `sf.open` return. Each method hands its work to the module of that job."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

from streamfold.archive.folder import Folder
from streamfold.archive.format.manifest import Position
from streamfold.archive.format.store import Store
from streamfold.archive.query import conditions
from streamfold.archive.read import arrow, describe, factorization, selection
from streamfold.archive.read.parts import Part, Parts, Source
from streamfold.archive.read.sections import SectionInfo
from streamfold.archive.write.upkeep import compact_store
from streamfold.errors import SettingError
from streamfold.factors.matrices import dense
from streamfold.factors.settings import Method
from streamfold.mining import neighbors, outliers
from streamfold.mining.clustering import result
from streamfold.tuples.batch import Matrix
from streamfold.tuples.profile import Profile

if TYPE_CHECKING:
    from pyarrow.compute import Expression
    from pyarrow.dataset import Dataset
    from scipy.sparse.linalg import LinearOperator

    from streamfold.grid.publish.updates import Update
    from streamfold.mining.linear import Components
    from streamfold.mining.live import Group

Names = str | Sequence[str] | None


class Archive:
    """A stream's tuples as they were when it was opened: partition by partition, each in source order.

    Wherever a method takes `rows`, those are a slice, indices or a mask. Sections are read when they are needed, and a
    damaged one raises an `ArchiveError` then, unless `skip_damaged` leaves it out.
    """

    def __init__(self, store: Store, folder: Folder | None = None, *, skip_damaged: bool = False) -> None:
        self.folder = folder
        self._store: Any = store
        self._skip_damaged = skip_damaged
        self._whole: Archive | None = None
        source = Source(store, skip_damaged)
        self.parts = Parts(source, [Part(source, stored) for stored in source.sections])

    def __len__(self) -> int:
        return self.parts.tuples

    @property
    def whole(self) -> Archive:
        """The archive that a selection came from, or else this one."""
        return self if self._whole is None else self._whole

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.parts.layout.width

    @property
    def columns(self) -> list[str]:
        """The names of the features: numbers and vectors, and then `NAME=VALUE` for each category's values."""
        return list(self.parts.layout.columns)

    @property
    def profile(self) -> Profile:
        return self.parts.layout.profile

    @property
    def scales(self) -> np.ndarray:
        """What mining divides each feature by: a number's deviation over the whole archive, or else 1."""
        return self.parts.layout.scales

    @property
    def nbytes(self) -> int:
        """The memory that the sections take, in the form in which they are held for mining, kept columns aside."""
        return sum(part.nbytes for part in self.parts)

    @property
    def cache_bytes(self) -> int:
        """The most that is held between calls: an eighth of the memory, unless it is set. The rest is read anew."""
        return self.parts.source.cache.limit

    @cache_bytes.setter
    def cache_bytes(self, limit: int) -> None:
        self.parts.source.cache.clear()
        self.parts.source.cache.limit = limit

    @property
    def errors(self) -> np.ndarray:
        """A bound on each tuple's error, in the `scales` of its section."""
        return np.concatenate([np.zeros(0), *(part.of(part.section().errors) for part in self.parts)])

    @property
    def sections(self) -> list[SectionInfo]:
        return list(map(SectionInfo.of, self.parts, self.parts.starts.tolist()))

    @property
    def skipped(self) -> list[str]:
        """What is wrong with each section that `skip_damaged` left out."""
        return list(self.parts.source.skipped)

    def reconstruct(self, rows: Any = None) -> Matrix:
        """The features: for an array, the array. CSR if they are sparse, and NaN where a number is missing."""
        return self.parts.features(rows)

    def table(self, rows: Any = None, columns: Names = None, *, numeric: bool = True) -> pa.Table:
        """The user's own columns, with time and source position. Only the `columns` that are named are read.

        With no `columns` and without `numeric`, it has no numbers or vectors.
        """
        wanted = conditions.projected(arrow.schema(self.parts, numeric=numeric or columns is not None), columns)
        return arrow.table(self.parts, wanted, rows)

    def to_pandas(self, rows: Any = None, columns: Names = None) -> Any:
        return self.table(rows, columns).to_pandas()

    def to_polars(self) -> Any:
        """A lazy frame, which reads only the columns and sections that its query needs."""
        import polars

        return polars.scan_pyarrow_dataset(self.dataset())

    def dataset(self) -> Dataset:
        """An Arrow dataset, for an engine of your own to push columns and filters into."""
        from streamfold.archive.query.dataset import ArchiveDataset

        return ArchiveDataset(self.parts)

    def sql(self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None) -> pa.Table:
        """The result of a query in DuckDB's SQL on the table `archive`. `parameters` fill its `?` or `$name`."""
        from streamfold.archive.query.sql import answer

        with answer(self.parts, query, parameters) as reader:
            return reader.read_all()

    def batches(self, size: int | None = None) -> Iterator[Matrix]:
        """`reconstruct`, `size` tuples at a time: for any `partial_fit`."""
        return (batch.features() for batch in self.parts.batches(size))

    def tables(self, size: int | None = None, columns: Names = None) -> Iterator[pa.Table]:
        """`table`, `size` tuples at a time."""
        return arrow.tables(self.parts, conditions.projected(arrow.schema(self.parts), columns), size)

    def export(
        self, path: Any, format: str | None = None, *, overwrite: bool = False, label: str | None = None
    ) -> None:
        """Write the `table` as Parquet or CSV, or the features as npy or svmlight, whose `label` is a kept column."""
        from streamfold.archive.export.target import ExportTarget

        ExportTarget.of(path, format, overwrite=overwrite).write(self.parts, label)

    def factors(self) -> tuple[Matrix, Matrix]:
        """The centroids C and the loadings Z (CSR). `Z @ C + residuals()` equals `reconstruct()`."""
        return factorization.factors(self.parts)

    def residuals(self) -> Matrix:
        return factorization.residuals(self.parts)

    def between(self, start: Any = None, end: Any = None) -> Archive:
        """The tuples from the time `start` up to but not including `end`. A time with no zone is UTC."""
        return self.selected(selection.between(self.parts, start, end))

    def where(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Archive:
        """The tuples whose columns have these values: `where(device="a7", port=[80, 443])`. None is missing."""
        if not isinstance(values, Mapping | None):
            raise SettingError("`where` takes values, as in where(port=80). Other tests go to `filter`.")
        pairs = [*(values or {}).items(), *named.items()]
        return self.filter(*([conditions.equalities(pairs, arrow.schema(self.parts))] if pairs else []))

    def filter(self, *tests: Expression | str) -> Archive:
        """The tuples that pass all `tests`: Arrow expressions, or conditions as `--where` takes them, "delay>60"."""
        if not tests:
            return self.selected(self.parts)
        from streamfold.archive.query.filtering import matching

        return self.selected(matching(self.parts, conditions.combined(tests, arrow.schema(self.parts))))

    def select(self, rows: Any) -> Archive:
        """The tuples at `rows`, in the archive's order."""
        return self.selected(self.parts.take(rows)[0])

    def row_at(self, partition: int, offset: int, row: int = 0) -> int:
        """The row of the tuple at a source position."""
        return selection.row_at(self.parts, partition, Position(offset, row))

    def members(self, cluster: int, seq: int | None = None, run: str | None = None, group: Group = None) -> Archive:
        """The tuples of a live cluster at the update `seq`; by default, at the last update that had the cluster."""
        from streamfold.mining import live

        return self.selected(live.members(self.parts, *live.find(self.folder, cluster, seq, run, group), cluster))

    def regrid(self, group: Group = None, **settings: Any) -> Iterator[Update]:
        """The updates of the grid, run over these tuples with `settings` such as `window` and `cell_size`."""
        from streamfold.mining import live

        return live.regrid(self.parts, settings, group)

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

        return cluster(self.parts, k, method, refine, init, iterations, seed)

    def neighbors(
        self, queries: Any, k: int | None = None, *, radius: float | None = None, metric: neighbors.Metric = "euclidean"
    ) -> tuple[Any, Any]:
        """The distances and rows of the `k` (10) nearest tuples, or of those within `radius`, nearest first.

        A query is a vector of features or a raw record (a dict). For several, each result has a row for each query,
        or with `radius` is a list of arrays.
        """
        return neighbors.neighbors(self.parts, queries, k, radius, metric)

    def outliers(self, n: int = 10) -> tuple[np.ndarray, np.ndarray]:
        """The rows and scores of the `n` tuples that lie farthest from their neighbours, farthest first."""
        return outliers.outliers(self.parts, n)

    def outlier_scores(self, data: Any = None) -> np.ndarray:
        """The score of every tuple, or of new vectors or records. Ordinary ones have about 1 or less."""
        return outliers.outlier_scores(self.parts, data)

    def components(self, k: int = 2) -> Components:
        """The `k` leading principal components."""
        from streamfold.mining.linear import components

        return components(self.parts, k)

    def as_operator(self, *, scaled: bool = False) -> LinearOperator:
        """The features, or the features divided by `scales`, for scipy's solvers. Missing values are filled in."""
        from streamfold.mining.linear import Operator

        return Operator(self.parts, scaled)

    def compact(self, method: Method = "hybrid", **settings: Any) -> None:
        """Merge sections where that makes the archive smaller, in place. Selections made before are closed."""
        if self._whole is not None:
            raise SettingError("A selection cannot be compacted. Compact the archive that it came from.")
        self.parts.source.require_open()
        if self.folder is None:
            compact_store(self._store, time.time_ns() // 1000, method, **settings)
            self.parts.source.close()
        else:
            with self.folder.write("append") as store:
                compact_store(store, time.time_ns() // 1000, method, **settings)
                self.close()
        self.__init__(self.folder.read() if self.folder else self._store, self.folder, skip_damaged=self._skip_damaged)

    def close(self) -> None:
        """Let go of the files and the memory. A selection leaves that to the archive that it came from."""
        if self._whole is None:
            self.parts.source.close()
            if self.folder:
                self._store.close()

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.parts.layout.sparse:
            raise TypeError("These tuples are sparse: call reconstruct(), which gives CSR.")
        return np.asarray(dense(self.reconstruct()), dtype)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """What `polars.DataFrame(archive)` and DuckDB read."""
        batches = (batch for table in self.tables() for batch in table.to_batches())
        return pa.RecordBatchReader.from_batches(arrow.schema(self.parts), batches).__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return describe.as_text(self.parts, self.folder)

    def _repr_html_(self) -> str:
        return describe.as_html(self.parts, self.folder)

    def selected(self, parts: Parts) -> Archive:
        """Some of this archive's `parts`, as an archive."""
        chosen = copy.copy(self)
        chosen.parts, chosen._whole = parts, self.whole
        return chosen
