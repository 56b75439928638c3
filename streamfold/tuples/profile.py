"""The profile: what each column of a stream is, and how it becomes features."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec.structs import replace

from streamfold.tuples.settings import DateOrder

if TYPE_CHECKING:
    import pyarrow as pa

#: The name of the one column of tuples that are plain arrays.
VECTOR = "vector"

Role = Literal["vector", "number", "category", "time", "kept"]


def type_name(kind: pa.DataType) -> str:
    """An Arrow type as `Column.type` spells it."""
    return str(kind).replace("double", "float64")


class Column(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    role: Role
    #: The Arrow type in which a value, or a vector's element, comes back.
    type: str = "float64"
    #: The length of a vector.
    width: int = 1
    sparse: bool = False
    #: With "asinh", the feature is asinh(value / knee): linear below the knee, logarithmic above.
    transform: Literal["none", "asinh"] = "none"
    knee: float = 1.0
    #: The column's own tolerance in its own units; 0 stores it exactly. None leaves it to `max_error`.
    #: In a kept column or a category, 0 means that numbers count by value, so that 1.50 does not make it text.
    precision: float | None = None
    #: Where the feature lay in the first tuples, and how widely. The grid uses these to see all partitions alike.
    center: float = 0.0
    scale: float = 1.0
    #: Kept whole numbers that float64 would round, so that their type widens straight to string.
    large: bool = False
    #: What is written beside a number, such as "W" or "%".
    unit: str = ""
    #: How times are spelled, where a value cannot show it: as the settings of these names.
    date_order: DateOrder | None = None
    time_format: str | None = None
    #: The column whose time of day completes this column's date.
    time_of_day: str | None = None
    #: The index by which svmlight files name this vector's first element.
    first_index: int | None = None

    @property
    def numeric(self) -> bool:
        return self.role in ("vector", "number")

    @property
    def blank(self) -> bool:
        """Whether it only holds the place of a column that has had no value yet."""
        return self.type == "null"

    @property
    def arrow_type(self) -> pa.DataType:
        import pyarrow as pa

        zoned = re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", self.type)
        return pa.timestamp(zoned[1], zoned[2]) if zoned else pa.type_for_alias("int64" if self.blank else self.type)

    def merged(self, later: Column) -> Column:
        """This column, widened to hold what `later` holds too. Types only widen: whole, then float64, then string."""
        if self.blank:
            return later
        if later.role != self.role or later.blank:
            return self
        width = max(self.width, later.width) if self.sparse and later.sparse else self.width
        types, large = {self.type, later.type}, self.large or later.large
        if len(types) > 1:
            types = {"float64" if self.role == "vector" or (types == {"int64", "float64"} and not large) else "string"}
        return replace(self, width=width, type=types.pop(), large=large)


class Profile(msgspec.Struct, frozen=True, kw_only=True, dict=True, forbid_unknown_fields=True):
    """A stream's columns in the user's order.

    A profile only grows: a later field is appended, a sparse vector gets wider, or a type widens (ids that were
    whole numbers turn out to be text). No column is ever removed or given a new role, but a blank one gets its
    role from its first values. If that makes it a feature, it moves to the end, so that no other feature shifts.
    """

    columns: tuple[Column, ...]
    grid_columns: tuple[str, ...] = ()
    #: Values that mean missing.
    missing: tuple[str, ...] = ()

    @cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each number and vector lies in `Batch.values`."""
        spans, start = {}, 0
        for column in self.numeric:
            spans[column.name] = slice(start, start + column.width)
            start += column.width
        return spans

    @cached_property
    def numeric(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.numeric)

    @cached_property
    def categories(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.role == "category")

    @cached_property
    def width(self) -> int:
        return sum(column.width for column in self.numeric)

    @cached_property
    def row_size(self) -> int:
        """The values that a tuple takes in a batch, however few its message has."""
        return sum(1 if column.sparse else column.width for column in self.columns)

    @cached_property
    def sparse(self) -> bool:
        return any(column.sparse for column in self.numeric)

    @cached_property
    def scalars(self) -> tuple[Column, ...]:
        """The columns of `Batch.table`: all but the vectors."""
        return tuple(column for column in self.columns if column.role != "vector")

    @cached_property
    def kept(self) -> tuple[Column, ...]:
        """The columns that are not in `Batch.values`: categories, the time column and kept columns."""
        return tuple(column for column in self.columns if not column.numeric)

    @cached_property
    def time(self) -> Column | None:
        return next((column for column in self.columns if column.role == "time"), None)

    @cached_property
    def dtype(self) -> str:
        """The type of `Batch.values`: float32 only where that holds every value exactly."""
        narrow = ("float32", "float16", "int8", "uint8", "int16", "uint16", "bool")
        fits = self.numeric and all(column.role == "vector" and column.type in narrow for column in self.numeric)
        return "float32" if fits else "float64"

    def merged(self, later: Profile) -> Profile:
        """This profile, grown as `later` has; the same object if nothing is new. The first role of a column wins."""
        if later is self:
            return self
        pairs = ((column, column.merged(later.by_name.get(column.name, column))) for column in self.columns)
        known = {old.name: new for old, new in pairs if new.role == old.role}
        columns = (*known.values(), *(column for column in later.columns if column.name not in known))
        return self if columns == self.columns else replace(self, columns=columns)


def element_names(column: Column, profile: Profile, elements: Iterable[int] | None = None) -> list[str]:
    """A number's name, or those of a vector's `elements`, or of all. Those of a plain array are 0, 1 and so on."""
    if column.role == "number":
        return [column.name]
    plain = column.name == VECTOR and not any(name.isdigit() for name in profile.by_name)
    indices = (element + (column.first_index or 0) for element in elements or range(column.width))
    return [str(index) if plain else f"{column.name}[{index}]" for index in indices]
