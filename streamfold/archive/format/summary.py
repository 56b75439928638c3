"""A section's description of itself: enough to name an archive's features and skip sections without reading them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any, TypeAlias, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamfold.archive.format.journal import pack, unpack
from streamfold.archive.format.keys import key_filter, may_be_in
from streamfold.factors.coding.spread import moments
from streamfold.factors.matrices import dense, take_columns
from streamfold.factors.rule import own_precision
from streamfold.factors.section.ranges import number_columns
from streamfold.factors.settings import EXACT, Promise
from streamfold.tuples.batch import Batch, Matrix, columns_of, values_of
from streamfold.tuples.features import to_features
from streamfold.tuples.profile import Column, Profile
from streamfold.tuples.values.raw import WHOLE_LIMIT, pc

#: A value that `pyarrow.array` takes for its column's type. Times and durations are counts of their unit.
Plain: TypeAlias = Any
Value = TypeVar("Value")

#: A range whose ends are longer than this is left out.
_LONGEST_ENDS = 200


class Statistics(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Of one number's feature, without its missing values."""

    count: int
    mean: float
    deviation: float
    least: float
    greatest: float

    @staticmethod
    def pooled(parts: Sequence[Statistics]) -> Statistics:
        if len(parts) == 1:
            return parts[0]
        count, mean, deviation, least, greatest = np.array([msgspec.structs.astuple(part) for part in parts]).T
        share, unit = count / count.sum(), max(-least.min(), greatest.max()) or 1.0
        center = share @ (mean / unit)
        spread = np.sqrt(share @ ((deviation / unit) ** 2 + (mean / unit - center) ** 2))
        figures = center * unit, spread * unit, least.min(), greatest.max()
        return Statistics(int(count.sum()), *map(float, figures))


class Summary(msgspec.Struct, frozen=True, array_like=True):
    profile: Profile
    #: For each number that has any value.
    numbers: dict[str, Statistics] = {}
    #: For each category, how often each value occurs.
    categories: dict[str, list[tuple[Plain, int]]] = {}
    #: The least and greatest value of each column that is stored exactly, has an order, and holds no NaN.
    ranges: dict[str, tuple[Plain, Plain]] = {}
    #: Filters of the kept columns' values, as far as there is room.
    keys: dict[str, bytes] = {}
    #: For each approximated number and vector, how far off its feature can be in any tuple, in the feature's units.
    bounds: dict[str, float] = {}
    #: For each rounded column, how far off a value can be, in its own units.
    rounding: dict[str, float] = {}
    #: What the section was stored under. A provisional one is exact until compaction brings it there.
    promise: Promise = EXACT

    @staticmethod
    def of(batch: Batch, features: Matrix | None = None, room: int = 0) -> Summary:
        """`features` are the batch's, if they are at hand. Filters of keys may take `room` bytes."""
        features = to_features(batch.values, batch.profile) if features is None else features
        return _described(batch.profile, batch.table, features, room)

    def describing(self, changed: Sequence[Column], table: pa.Table) -> Summary:
        """With what it says of the `changed` columns worked out anew from `table`, which has just those."""
        only = replace(self.profile, columns=tuple(changed))
        new = _described(only, table, to_features(values_of(table, only, len(table)), only), 0)
        same = self.profile.by_name.keys() - only.by_name.keys()
        numbers = {name: each for name, each in self.numbers.items() if name in same} | new.numbers
        categories = {name: each for name, each in self.categories.items() if name in same} | new.categories
        return replace(self, numbers=numbers, categories=categories, ranges=self.ranges | new.ranges)

    def may_hold(self, name: str, keys: pa.Array) -> bool:
        """False if the column's filter shows that it has none of `keys`, which are of its type and not null."""
        return name not in self.keys or bool(may_be_in(self.keys[name], keys).any())

    def rounded_by_max_error(self) -> tuple[dict[str, float], float]:
        """The numbers that `max_error` rounded, each with the scale in which its feature is within that; and that."""
        share, named = self.promise.max_error, self.profile.by_name
        if not isinstance(share, int | float) or not share:
            return {}, 0.0
        free = [named[name] for name in self.rounding if own_precision(named[name], self.promise) is None]
        slopes = {column.name: 1 / column.knee if column.transform == "asinh" else 1 for column in free}
        return {name: self.rounding[name] * slope / share * (1 + 1e-6) for name, slope in slopes.items()}, share

    def to_bytes(self) -> bytes:
        return pack(self)

    @staticmethod
    def from_bytes(data: bytes) -> Summary:
        summary = unpack(data, Summary)
        # msgpack holds decimals as text.
        for name in (column.name for column in summary.profile.columns if column.type.startswith("decimal")):
            if name in summary.ranges:
                summary.ranges[name] = Decimal(summary.ranges[name][0]), Decimal(summary.ranges[name][1])
            if name in summary.categories:
                summary.categories[name] = [(Decimal(value), count) for value, count in summary.categories[name]]
        return summary

    @staticmethod
    def merged(parts: Sequence[Summary]) -> Summary:
        """The profile, the numbers' statistics and the errors of all `parts` together."""
        profile = parts[0].profile
        for before, part in pairwise(parts):
            profile = profile if part.profile == before.profile else profile.merged(part.profile)
        return Summary(
            profile,
            {name: Statistics.pooled(found) for name, found in _by_name(part.numbers for part in parts).items()},
            bounds={name: max(found) for name, found in _by_name(part.bounds for part in parts).items()},
            rounding={name: max(found) for name, found in _by_name(part.rounding for part in parts).items()},
        )


def _by_name(mappings: Iterable[Mapping[str, Value]]) -> dict[str, list[Value]]:
    found = defaultdict(list)
    for mapping in mappings:
        for name, value in mapping.items():
            found[name].append(value)
    return found


def _described(profile: Profile, table: pa.Table, features: Matrix, room: int) -> Summary:
    summary = Summary(profile, _numbers(features, profile), {}, {}, {})
    for name, column in columns_of(table).items():
        role, distinct = profile.by_name[name].role, column
        if role == "category":
            counts = _ordered(column).drop_null().value_counts()
            distinct = counts.field("values")
            summary.categories[name] = list(zip(distinct.to_pylist(), counts.field("counts").to_pylist(), strict=True))
        elif role == "kept" and room and (keys := key_filter(column.combine_chunks(), room)):
            summary.keys[name], room = keys, room - len(keys)
        if limits := _known_range(column, profile.by_name[name], summary.numbers.get(name)) or _range(
            _ordered(distinct)
        ):
            summary.ranges[name] = limits
    return summary


def _numbers(features: Matrix, profile: Profile) -> dict[str, Statistics]:
    names = [column.name for column in profile.numeric if column.role == "number"]
    if not names:
        return {}
    block = dense(take_columns(features, number_columns(profile))).astype(np.float64, copy=False)
    rows = zip(names, np.array(moments(block, np.ones(len(block)))).T.tolist(), strict=True)
    return {name: Statistics(int(count), *rest) for name, (count, *rest) in rows if count}


def _ordered(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The column in a type of the same order whose values are `Plain`."""
    if pa.types.is_temporal(column.type):
        return column.cast(pa.int64() if column.type.bit_width == 64 else pa.int32())
    return column.cast(pa.float32()) if pa.types.is_float16(column.type) else column


def _known_range(cells: pa.ChunkedArray, column: Column, known: Statistics | None) -> tuple[Plain, Plain] | None:
    """The range of a number's feature, where that is the range of its values too."""
    if known is None or column.transform != "none" or known.count + cells.null_count < len(cells):
        return None
    if pa.types.is_integer(cells.type) and max(-known.least, known.greatest) < WHOLE_LIMIT:
        return int(known.least), int(known.greatest)
    return (known.least, known.greatest) if pa.types.is_floating(cells.type) else None


def _range(column: pa.Array | pa.ChunkedArray) -> tuple[Plain, Plain] | None:
    if pa.types.is_nested(column.type) or (pa.types.is_floating(column.type) and pc.any(pc.is_nan(column)).as_py()):
        return None
    low, high = pc.min_max(column).as_py().values()
    too_long = isinstance(low, str | bytes) and len(low) + len(high) > _LONGEST_ENDS
    return None if low is None or too_long else (low, high)
