"""The tuples for which an Arrow expression is true. Only the columns that it names are read."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.compute import Expression

from streamfold.archive.query.conditions import projected
from streamfold.archive.query.skipping import possible
from streamfold.archive.read import arrow
from streamfold.archive.read.parts import Part, Parts
from streamfold.errors import SettingError


class Filter:
    """An `expression` over tables of this `schema`."""

    def __init__(self, expression: Expression, schema: pa.Schema) -> None:
        self.expression, text = expression, str(expression)
        fields = list(schema) if "FieldPath(" in text else [each for each in schema if each.name in text]
        if fault := self._fault(fields):
            raise SettingError(f"The filter {text} cannot be used on this archive: {fault}.")
        if "FieldPath(" not in text:
            # Arrow does not list an expression's columns. They are those without which it cannot be evaluated.
            fields = [each for each in fields if self._fault([other for other in fields if other is not each])]
        #: The columns that it needs.
        self.schema = pa.schema(fields)

    def mask(self, table: pa.Table) -> np.ndarray:
        """Which rows match. Where the expression is null, as for a missing value, none does."""
        try:
            found = ds.dataset(table).to_table(columns={"": self.expression}, use_threads=False)[0]
        except pa.ArrowException as error:
            raise SettingError(f"The filter {self.expression} cannot be evaluated: {error}.") from None
        return found.fill_null(False).to_numpy()

    def matches(self, parts: Parts) -> Iterator[Part]:
        """What matches of each part that has a match."""
        for part in possible(parts, self.expression, self.schema):
            if not self.schema.names:  # a constant, which `possible` has found true
                yield part
            elif len(rows := np.flatnonzero(self.mask(_read(part, self.schema)))):
                yield part.take(rows)

    def tables(self, parts: Parts, wanted: pa.Schema) -> Iterator[pa.Table]:
        """The `wanted` columns of each part's matches."""
        rest = pa.schema([column for column in wanted if self.schema.get_field_index(column.name) < 0])
        both, likely = pa.schema([*self.schema, *rest]), False
        for part in possible(parts, self.expression, self.schema):
            # Columns are predicted from each other, so one read is cheaper than two where there will be a match.
            table = _read(part, both if likely or not self.schema.names else self.schema)
            if self.schema.names and len(rows := np.flatnonzero(self.mask(table))) < len(table):
                part, table = part.take(rows), table.take(rows)
            if likely := len(table) > 0:
                if table.num_columns < len(both):
                    table = pa.table([*table.columns, *_read(part, rest).columns], schema=both)
                yield table.select(wanted.names)

    def _fault(self, fields: list[pa.Field]) -> str | None:
        try:
            ds.dataset(pa.schema(fields).empty_table()).scanner(filter=self.expression).to_table()
        except pa.ArrowException as error:
            return str(error).split(" in ")[0].replace("No match for FieldRef.Name", "there is no column ")
        return None


def _read(part: Part, columns: pa.Schema) -> pa.Table:
    return arrow.table(Parts(part.source, [part]), columns)


def matching(parts: Parts, expression: Expression) -> Parts:
    return Parts(parts.source, list(Filter(expression, arrow.schema(parts)).matches(parts)))


def column_of(parts: Parts, name: str) -> pa.ChunkedArray:
    return arrow.table(parts, projected(arrow.schema(parts), name))[0]
