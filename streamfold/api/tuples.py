"""The half of `Archive` that opens it, chooses tuples, and reads them in the user's own columns."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from streamfold.archive.folder import Folder
from streamfold.archive.format.manifest import Position
from streamfold.archive.format.store import Store
from streamfold.archive.query import conditions
from streamfold.archive.read import arrow, roles, selection
from streamfold.archive.read.parts import Part, Parts, Source
from streamfold.archive.read.sections import SectionInfo
from streamfold.archive.write.upkeep import compact_store
from streamfold.errors import SettingError
from streamfold.factors.settings import Method

if TYPE_CHECKING:
    from pyarrow.compute import Expression
    from pyarrow.dataset import Dataset


Names = str | Sequence[str] | None


class StoredTuples:
    def __init__(self, store: Store, folder: Folder | None = None, *, skip_damaged: bool = False) -> None:
        self.folder = folder
        self._store: Any = store
        self._skip_damaged = skip_damaged
        self._whole: Self | None = None
        source = Source(store, skip_damaged)
        self.parts = Parts(source, [Part(source, stored) for stored in source.sections])
        #: The same tuples in the roles that they are mined in.
        self.mined = self.parts

    def __len__(self) -> int:
        return self.parts.tuples

    @property
    def whole(self) -> Self:
        """The archive that a selection came from, or else this one."""
        return self if self._whole is None else self._whole

    @property
    def cache_bytes(self) -> int:
        """The most that is held between calls: an eighth of the memory, unless it is set. The rest is read anew."""
        return self.parts.source.cache.limit

    @cache_bytes.setter
    def cache_bytes(self, limit: int) -> None:
        self.parts.source.cache.clear()
        self.parts.source.cache.limit = limit

    @property
    def hold_exact(self) -> bool:
        """Set it to hold a table's exact values between calls, within `cache_bytes`: for many single searches."""
        return self.parts.source.cache.exact

    @hold_exact.setter
    def hold_exact(self, exact: bool) -> None:
        self.parts.source.cache.clear()
        self.parts.source.cache.exact = exact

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
        from streamfold.archive.query.lazy_frame import lazy_frame

        return lazy_frame(self.parts)

    def dataset(self) -> Dataset:
        """An Arrow dataset, for an engine of your own to push columns and filters into."""
        from streamfold.archive.query.dataset import ArchiveDataset

        return ArchiveDataset(self.parts)

    def sql(self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None) -> pa.Table:
        """The result of a query in DuckDB's SQL on the table `archive`. `parameters` fill its `?` or `$name`."""
        from streamfold.archive.query.sql import answer

        with answer(self.parts, query, parameters) as reader:
            return reader.read_all()

    def tables(self, size: int | None = None, columns: Names = None) -> Iterator[pa.Table]:
        """`table`, `size` tuples at a time."""
        return arrow.tables(self.parts, conditions.projected(arrow.schema(self.parts), columns), size)

    def between(self, start: Any = None, end: Any = None) -> Self:
        """The tuples from the time `start` up to but not including `end`. A time with no zone is UTC."""
        return self.selected(selection.between(self.parts, start, end))

    def where(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Self:
        """The tuples whose columns have these values: `where(device="a7", port=[80, 443])`. None is missing."""
        if not isinstance(values, Mapping | None):
            raise SettingError("`where` takes values, as in where(port=80). Other tests go to `filter`.")
        pairs = [*(values or {}).items(), *named.items()]
        return self.filter(*([conditions.equalities(pairs, conditions.comparable(self.parts))] if pairs else []))

    def filter(self, *tests: Expression | str) -> Self:
        """The tuples that pass all `tests`: Arrow expressions, or conditions as `--where` takes them, "delay>60"."""
        if not tests:
            return self.selected(self.parts)
        from streamfold.archive.query.filtering import matching

        return self.selected(matching(self.parts, conditions.combined(tests, conditions.comparable(self.parts))))

    def select(self, rows: Any) -> Self:
        """The tuples at `rows`, in the archive's order."""
        return self.selected(self.parts.take(rows)[0])

    def row_at(self, partition: int, offset: int, row: int = 0) -> int:
        """The row of the tuple at a source position."""
        return selection.row_at(self.parts, partition, Position(offset, row))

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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """What `polars.DataFrame(archive)` and DuckDB read."""
        batches = (batch for table in self.tables() for batch in table.to_batches())
        return pa.RecordBatchReader.from_batches(arrow.schema(self.parts), batches).__arrow_c_stream__(requested_schema)

    def selected(self, parts: Parts) -> Self:
        """Some of this archive's `parts`, as an archive."""
        chosen = copy.copy(self)
        chosen.parts, chosen._whole = parts, self.whole
        chosen.mined = roles.same_tuples(parts, self.mined.source)
        return chosen
