"""An archive as an Arrow dataset, through which DuckDB and polars push down columns and filters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.compute import Expression, scalar

from streamfold.archive.query.conditions import comparable, projected
from streamfold.archive.query.filtering import Filter, matching
from streamfold.archive.read import arrow
from streamfold.archive.read.parts import Parts
from streamfold.errors import StreamfoldError


class ArchiveDataset(ds.FileSystemDataset):
    """Arrow's methods for reading all go through `scanner`. Joins and sorts are left to the table that it gives."""

    def __init__(self, parts: Parts, coded: bool = False) -> None:
        """If `coded`, categories of text are dictionary arrays."""
        profile, schema = parts.layout.profile, comparable(parts)
        texts = {each.name for each in profile.categories if coded and schema.field(each.name).type == pa.string()}
        schema = pa.schema([each.with_type(arrow.CODED) if each.name in texts else each for each in schema])
        # Arrow has no base for datasets written in Python. With an unreadable fragment, native code that bypasses
        # `scanner` fails, and does not find an empty dataset.
        files = ds.IpcFileFormat()
        super().__init__([files.make_fragment(pa.py_buffer(b""))], schema, files)
        self._parts = parts
        #: What stopped a scan. An engine passes on only its text.
        self.fault: StreamfoldError | None = None

    def scanner(self, columns: Any = None, filter: Expression | None = None, *_: Any, **__: Any) -> ds.Scanner:
        computed = isinstance(columns, dict) or columns == []
        wanted = projected(self.schema, None if isinstance(columns, dict) else columns or None)
        if columns == []:
            wanted = pa.schema([self.schema.field(-3)])  # the partition, which costs no reading
        batches = self._batches(Filter(scalar(True) if filter is None else filter, self.schema), wanted)
        return ds.Scanner.from_batches(batches, schema=wanted, columns=columns if computed else None, use_threads=False)

    def filter(self, expression: Expression) -> ArchiveDataset:
        return ArchiveDataset(matching(self._parts, expression))

    def _batches(self, test: Filter, wanted: pa.Schema) -> Iterator[pa.RecordBatch]:
        try:
            for table in test.tables(self._parts, wanted):
                yield from table.to_batches()
        except StreamfoldError as error:
            self.fault = error
            raise
