"""Which sections can hold a match, by what their summaries say.

Arrow does the logic, as it does for Parquet's statistics: each section stands as a fragment of a dataset, with a
guarantee that is true of all its tuples, and Arrow drops the fragments whose guarantee contradicts the filter.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.compute import Expression, field
from pyarrow.fs import LocalFileSystem

from streamfold.archive.query.conditions import all_of, value_type
from streamfold.archive.read.arrow import ADDED, free_name
from streamfold.archive.read.parts import Part, Parts

#: A category's values are tried against the filter one by one if the sections that are left have at most so many.
_MOST_KEYS = 2048


def possible(parts: Parts, expression: Expression, needed: pa.Schema) -> list[Part]:
    """`needed` has the columns that the `expression` names."""
    added = {free_name(name, parts.layout.profile.by_name): name for name in ADDED}
    guarantees = [
        all_of([test for column in needed for test in _guarantees(part, column, added.get(column.name))])
        for part in parts
    ]
    left = [parts[place] for place in _satisfiable(expression, needed, guarantees)]
    for column in needed:
        left = _with_keys(left, expression, needed, column)
        if filtered := [part for part in left if column.name in part.stored.summary.keys and _same_type(part, column)]:
            keys = _only_value(expression, column)
            lacking = {p for p in filtered if keys is not None and not p.stored.summary.may_hold(column.name, keys)}
            left = [part for part in left if part not in lacking]
    return left


def _guarantees(part: Part, column: pa.Field, added: str | None) -> list[Expression]:
    own, extent = field(column.name), part.stored.entry.extent
    stored, kind = part.stored.summary.profile.by_name.get(column.name), value_type(column.type)
    if added == "time" or (stored and stored.role == "time" and pa.types.is_timestamp(kind)):
        # Up to the next microsecond, since the column may have nanoseconds.
        limits = extent.times and pa.array([extent.times.first, extent.times.last + 1], ADDED["time"]).cast(kind, False)
    elif added:
        known = {"partition": (part.stored.partition,) * 2, "offset": (extent.first.offset, extent.last.offset)}
        limits = known.get(added)
    elif stored is None:
        return [own.is_null()]
    else:
        limits = part.stored.summary.ranges.get(column.name) if _same_type(part, column) else None
    if not limits:
        return []
    least, greatest = pa.array(limits, kind)
    return [(own >= least) | own.is_null(), (own <= greatest) | own.is_null()]


def _with_keys(parts: list[Part], expression: Expression, needed: pa.Schema, column: pa.Field) -> list[Part]:
    """Without the parts in which no value of a category can match."""
    listed = {
        part: {value for value, _ in pairs}
        for part in parts
        if (pairs := part.stored.summary.categories.get(column.name)) and _same_type(part, column)
    }
    keys: list[Any] = list(set().union(*listed.values()))
    if (only := ds.get_partition_keys(expression).get(column.name)) is not None and only in keys:
        keys = [only]
    if not keys or len(keys) > _MOST_KEYS:
        return parts
    own = field(column.name)
    tests = [own == key for key in pa.array(keys, value_type(column.type))]
    found = _satisfiable(expression, needed, [*tests, own.is_null()])
    if len(keys) in found:
        return parts  # a missing value may match, and summaries do not list those
    wanted = {keys[place] for place in found}
    return [part for part in parts if part not in listed or not wanted.isdisjoint(listed[part])]


def _only_value(expression: Expression, column: pa.Field) -> pa.Array | None:
    """The value that the `expression` requires of a column, if there is just one."""
    only = ds.get_partition_keys(expression).get(column.name)
    with suppress(pa.ArrowException, OverflowError):
        return None if only is None else pa.array([only], value_type(column.type))
    return None


def _same_type(part: Part, column: pa.Field) -> bool:
    """Once a column has widened, as from numbers to text, what an earlier summary says of its order is void."""
    return value_type(part.stored.summary.profile.by_name[column.name].arrow_type) == value_type(column.type)


def _satisfiable(expression: Expression, schema: pa.Schema, guarantees: Sequence[Expression]) -> list[int]:
    """The places of the `guarantees` that do not rule the `expression` out. No file is opened."""
    names = list(map(str, range(len(guarantees))))
    plain = pa.schema({column.name: value_type(column.type) for column in schema})
    fragments = ds.FileSystemDataset.from_paths(names, plain, ds.IpcFileFormat(), LocalFileSystem(), guarantees)
    return sorted(int(fragment.path) for fragment in fragments.get_fragments(expression))
