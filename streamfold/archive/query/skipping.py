"""Which sections can hold a match, by what their summaries say.

Arrow does the logic, as it does for Parquet's statistics: each section stands as a fragment of a dataset, with a
guarantee that is true of all its tuples, and Arrow drops the fragments whose guarantee contradicts the filter.
"""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.compute import Expression, field, scalar
from pyarrow.fs import LocalFileSystem

from streamfold.archive.format.summary import Plain
from streamfold.archive.query.conditions import all_of, value_type
from streamfold.archive.read.arrow import ADDED, free_name
from streamfold.archive.read.opening import summaries_of
from streamfold.archive.read.parts import Part, Parts

#: A category's values are tried against the filter one by one if the sections that are left have at most so many.
_MOST_KEYS = 2048


def possible(parts: Parts, expression: Expression, needed: pa.Schema) -> list[Part]:
    """`needed` has the columns that the `expression` names. Summaries are read only where the manifest leaves doubt."""
    profile, left = parts.layout.profile, list(parts)
    roles = {free_name(name, profile.by_name): name for name in ADDED}
    # Once roles have changed, a section's times may have come from another column.
    if (time := profile.time) and not profile.revision and pa.types.is_timestamp(time.arrow_type):
        roles |= {} if time.time_of_day else {time.name: "time"}
    listed, others = ([each for each in needed if (each.name in roles) == known] for known in (True, False))
    guarantees = [all_of([_by_extent(part, column, roles[column.name]) for column in listed]) for part in left]
    places = _satisfiable(expression, needed, guarantees)
    left, guarantees = [left[place] for place in places], [guarantees[place] for place in places]
    if not others:
        return left
    summaries_of([part.stored for part in left])  # side by side; each is then at hand
    guarantees = [
        all_of([known, *(_by_summary(part, column) for column in others)])
        for part, known in zip(left, guarantees, strict=True)
    ]
    left = [left[place] for place in _satisfiable(expression, needed, guarantees)]
    required = required_values(expression)
    for column in others:
        if (key := required.get(column.name)) is not None:
            left = _with_key(left, column, key)
        left = _with_values(left, expression, needed, column, key)
    return left


def required_values(expression: Expression) -> dict[str, object]:
    """Some of the columns that it wants equal to one value, each with that value."""
    try:
        return ds.get_partition_keys(expression)
    except (ValueError, OverflowError):  # a time that Python cannot hold, such as one with nanoseconds
        return {}


def _by_extent(part: Part, column: pa.Field, role: str) -> Expression:
    extent = part.stored.entry.extent
    if role == "time" and extent.times:
        # Up to the next microsecond, since the column may have nanoseconds.
        times = pa.array([extent.times.first, extent.times.last + 1], ADDED["time"])
        return _between(column, times.cast(column.type, safe=False))
    known = {"partition": (part.stored.partition,) * 2, "offset": (extent.first.offset, extent.last.offset)}
    return _between(column, known.get(role))


def _by_summary(part: Part, column: pa.Field) -> Expression:
    summary = part.stored.summary
    if column.name not in summary.profile.by_name:
        return field(column.name).is_null()
    return _between(column, summary.ranges.get(column.name) if _same_type(part, column) else None)


def _between(column: pa.Field, limits: pa.Array | tuple[Plain, Plain] | None) -> Expression:
    kind, own = value_type(column.type), field(column.name)
    if limits is None:
        return scalar(True)
    least, greatest = pa.array(limits, kind)
    return ((own >= least) | own.is_null()) & ((own <= greatest) | own.is_null())


def _with_key(parts: list[Part], column: pa.Field, key: object) -> list[Part]:
    """Without the parts whose filter of a kept column shows that they lack the `key`."""
    try:
        keys = pa.array([key], value_type(column.type))
    except (pa.ArrowException, OverflowError):
        return parts
    return [
        part
        for part in parts
        if column.name not in part.stored.summary.keys
        or not _same_type(part, column)
        or part.stored.summary.may_hold(column.name, keys)
    ]


def _with_values(
    parts: list[Part], expression: Expression, needed: pa.Schema, column: pa.Field, key: object
) -> list[Part]:
    """Without the parts in which no value of a category can match. The expression may require one `key`."""
    listed = {
        part: {value for value, _ in pairs}
        for part in parts
        if (pairs := part.stored.summary.categories.get(column.name)) and _same_type(part, column)
    }
    keys: list[Plain] = list(set().union(*listed.values()))
    if keys and isinstance(key, str | int) and type(key) is type(keys[0]):
        return [part for part in parts if part not in listed or key in listed[part]]
    if not keys or len(keys) > _MOST_KEYS:
        return parts
    own = field(column.name)
    tests = [own == key for key in pa.array(keys, value_type(column.type))]
    found = _satisfiable(expression, needed, [*tests, own.is_null()])
    if len(keys) in found:
        return parts  # a missing value may match, and summaries do not list those
    wanted = {keys[place] for place in found}
    return [part for part in parts if part not in listed or not wanted.isdisjoint(listed[part])]


def _same_type(part: Part, column: pa.Field) -> bool:
    """Once a column has widened, as from numbers to text, what an earlier summary says of its order is void."""
    return value_type(part.stored.summary.profile.by_name[column.name].arrow_type) == value_type(column.type)


def _satisfiable(expression: Expression, schema: pa.Schema, guarantees: Sequence[Expression]) -> list[int]:
    """The places of the `guarantees` that do not rule the `expression` out. No file is opened."""
    names = list(map(str, range(len(guarantees))))
    plain = pa.schema({column.name: value_type(column.type) for column in schema})
    fragments = ds.FileSystemDataset.from_paths(names, plain, ds.IpcFileFormat(), LocalFileSystem(), guarantees)
    return sorted(int(fragment.path) for fragment in fragments.get_fragments(expression))
