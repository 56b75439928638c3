"""The tuples for which an Arrow expression is true. Only the columns that it names are read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import acero
from pyarrow.compute import Expression, field, scalar

from streamfold.archive.format.store import map_requests
from streamfold.archive.query.conditions import comparable, projected
from streamfold.archive.query.skipping import possible, required_values
from streamfold.archive.read import arrow
from streamfold.archive.read.parts import Part, Parts
from streamfold.errors import SettingError
from streamfold.tuples.values.raw import pc, to_mask

_AT_ONCE = 8

Found = TypeVar("Found")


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
        #: The text that it requires of some of them.
        self._keys = {name: key for name, key in required_values(expression).items() if isinstance(key, str)}
        keyed = {each.name for each in fields if each.name in self._keys and each.type == pa.string()}
        self._read_as = pa.schema([each.with_type(arrow.CODED) if each.name in keyed else each for each in fields])

    def mask(self, table: pa.Table) -> np.ndarray:
        """Which rows match. Where the expression is null, as for a missing value, none does."""
        mask, rest = np.ones(len(table), bool), [field(name) for name in self.schema.names]
        for place, name in enumerate(self.schema.names):
            if name in self._keys and table[name].type == arrow.CODED and table[name].num_chunks == 1:
                # Compared by its codes, the column is a constant in all rows that are left.
                coded, rest[place] = table[name].chunk(0), scalar(self._keys[name])
                mask &= to_mask(pc.equal(coded.indices, coded.dictionary.index(self._keys[name]).cast(pa.int32())))
        steps = [
            acero.Declaration("table_source", acero.TableSourceNodeOptions(table)),
            acero.Declaration("project", acero.ProjectNodeOptions(rest or [scalar(0)], self.schema.names or [""])),
            acero.Declaration("project", acero.ProjectNodeOptions([self.expression])),
        ]
        try:
            return mask & to_mask(acero.Declaration.from_sequence(steps).to_table(use_threads=False)[0])
        except pa.ArrowException as error:
            raise SettingError(f"The filter {self.expression} cannot be evaluated: {error}.") from None

    def matches(self, parts: Parts) -> Iterator[Part]:
        """What matches of each part that has a match."""

        def matched(part: Part) -> Part:
            # With no columns it is a constant, which `possible` has found true.
            return part.take(np.flatnonzero(self.mask(_read(part, self._read_as)))) if self.schema.names else part

        return filter(len, _in_turn(matched, possible(parts, self.expression, self.schema)))

    def tables(self, parts: Parts, wanted: pa.Schema) -> Iterator[pa.Table]:
        """The `wanted` columns of each part's matches."""
        rest = pa.schema([column for column in wanted if self.schema.get_field_index(column.name) < 0])
        both, likely = pa.schema([*self._read_as, *rest]), not self.schema.names

        def matched(part: Part) -> pa.Table:
            nonlocal likely
            # Columns are predicted from each other, so one read is cheaper than two where there will be a match.
            table = _read(part, both if likely else self._read_as)
            if self.schema.names and len(rows := np.flatnonzero(self.mask(table))) < len(table):
                part, table = part.take(rows), table.take(rows)
            likely = len(table) > 0
            if len(table) and table.num_columns < len(both):
                table = pa.table([*table.columns, *_read(part, rest).columns], schema=both)
            return table

        found = _in_turn(matched, possible(parts, self.expression, self.schema))
        return (_as(table.select(wanted.names), wanted) for table in found if len(table))

    def _fault(self, fields: list[pa.Field]) -> str | None:
        try:
            ds.dataset(pa.schema(fields).empty_table()).scanner(filter=self.expression).to_table()
        except pa.ArrowException as error:
            return str(error).split(" in ")[0].replace("No match for FieldRef.Name", "there is no column ")
        return None


def _in_turn(job: Callable[[Part], Found], parts: list[Part]) -> Iterator[Found]:
    """In a bucket, several parts are fetched at once."""
    remote = bool(parts) and parts[0].stored.store.remote
    size = _AT_ONCE if remote else 1
    for start in range(0, len(parts), size):
        yield from map_requests(remote, job, parts[start : start + size])


def _as(table: pa.Table, schema: pa.Schema) -> pa.Table:
    return table if table.schema == schema else table.cast(schema)


def _read(part: Part, columns: pa.Schema) -> pa.Table:
    return arrow.table(Parts(part.source, [part]), columns)


def matching(parts: Parts, expression: Expression) -> Parts:
    return Parts(parts.source, list(Filter(expression, comparable(parts)).matches(parts)))


def column_of(parts: Parts, name: str) -> pa.ChunkedArray:
    return arrow.table(parts, projected(arrow.bare_schema(parts), name))[0]
