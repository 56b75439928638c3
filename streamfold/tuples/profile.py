"""The profile: what each column of a stream is, and how it becomes features."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec.structs import replace

from streamfold.tuples.limits import FEW_TUPLES, MAX_CATEGORIES
from streamfold.tuples.settings import DateOrder

if TYPE_CHECKING:
    import pyarrow as pa

#: The name of the one column of tuples that are plain arrays.
VECTOR = "vector"

#: The column of what fits no other: an object's fields that have none of their own, or a vector's odd values.
OTHER = "_other"

Role = Literal["vector", "number", "category", "time", "kept"]

#: So many values of a categorical column are listed, unless they are ordered.
_LISTED = 256


class Levels(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a data frame declares about a categorical column."""

    #: All its values in their order, as text; or none, if they are too many.
    values: tuple[str, ...] = ()
    ordered: bool = False
    #: The type of its codes.
    index: Literal["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"] = "int32"

    def holding(self, values: tuple[str, ...]) -> Levels:
        if not 0 < len(values) <= (MAX_CATEGORIES if self.ordered else _LISTED):
            return Levels()
        return replace(self, values=values, index="int16" if len(values) > 127 and "8" in self.index else self.index)

    def merged(self, later: Levels) -> Levels:
        if not self.values or not later.values:
            return Levels()
        return self.holding(tuple(dict.fromkeys(self.values + later.values)))


class Asked(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The settings by which the user chose roles."""

    keep: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    grid_columns: tuple[str, ...] = ()

    @property
    def features(self) -> tuple[str, ...]:
        return self.columns + self.grid_columns

    def leaves_out(self, name: str) -> bool:
        return name in self.keep or (bool(self.columns) and name not in self.features + self.categories)

    def updated(self, new: Asked) -> Asked:
        """Each setting that `new` gives replaces its earlier value, and wins against the other earlier ones."""
        named = new.features + new.categories
        categories = (name for name in self.categories if not new.columns or name in new.columns)
        return Asked(
            keep=new.keep or tuple(name for name in self.keep if name not in named),
            categories=new.categories or tuple(categories),
            columns=new.columns or self.columns,
            grid_columns=new.grid_columns or (() if new.columns else self.grid_columns),
        )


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
    #: A tolerance in the column's own units, where a profile file or format 1 gives one. The setting overrides it.
    precision: float | None = None
    #: Where the feature lay in the first tuples, and how widely. The grid uses these to see all partitions alike.
    center: float = 0.0
    scale: float = 1.0
    #: It has whole numbers that float64 would round, or times that nanoseconds do not reach, so it widens to string.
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
    #: In a text file 1.50 is the number 1.5, although the column's role is not number.
    by_value: bool = False
    #: It is one half of a position on the globe.
    degrees: Literal["latitude", "longitude"] | None = None
    levels: Levels | None = None
    #: Its JSON comes back as lists of this shape.
    lists: str | None = None
    #: It holds objects whose keys are data, as JSON.
    map: bool = False
    #: It holds the messages' key, or one of their headers.
    envelope: bool = False
    #: The role that it would have if the user had not asked for another.
    guess: Role | None = None
    #: It became a number after its first values had passed, so `center` and `scale` are still to be found.
    unmeasured: bool = False
    #: The type that a frame gave it while it was blank.
    blank_type: str = "string"

    @property
    def numeric(self) -> bool:
        return self.role in ("vector", "number")

    @property
    def blank(self) -> bool:
        """Whether it only holds the place of a column that has had no value yet."""
        return self.type == "null"

    @property
    def reads_by_value(self) -> bool:
        return self.by_value or self.role in ("number", "time") or self.precision == 0

    @property
    def arrow_type(self) -> pa.DataType:
        return _arrow_type(self.blank_type if self.blank else self.type)

    def declared_as(self, levels: Levels | None, is_map: bool) -> Column:
        """With what a source says about it. A column that did not begin as categorical does not become so."""
        if levels is None and not is_map:
            return self
        own = levels if self.blank else self.levels
        own = own.merged(levels) if own and levels else own
        return replace(self, levels=own, map=self.map or is_map)

    def judged_as(self, other: Column) -> Column:
        """This column's values, in the role and with the scale of `other`."""
        judgement = ("role", "guess", "transform", "knee", "center", "scale", "degrees", "unmeasured")
        by_value = self.by_value or (self.role == "number" and other.role != "number")
        unit = self.unit or other.unit
        return replace(self, by_value=by_value, unit=unit, **{name: getattr(other, name) for name in judgement})

    def merged(self, later: Column) -> Column:
        """This column, widened to hold what `later` holds too."""
        if self == later or later.blank:
            return self
        if self.blank:
            return later
        if "vector" in (self.role, later.role):
            if self.role != later.role:
                return self
            width = max(self.width, later.width) if self.sparse and later.sparse else self.width
            return replace(self, width=width, type=self.type if self.type == later.type else "float64")
        from streamfold.tuples.values.types import common_type, type_name

        large = self.large or later.large
        kind = type_name(common_type(self.arrow_type, later.arrow_type, large))
        levels = self.levels and self.levels.merged(later.levels or Levels())
        lists, is_map = self.lists if self.lists == later.lists else None, self.map or later.map
        return replace(self, type=kind, large=large and kind != "string", levels=levels, lists=lists, map=is_map)


class Profile(msgspec.Struct, frozen=True, kw_only=True, dict=True, omit_defaults=True, forbid_unknown_fields=True):
    """A stream's columns in the user's order.

    Within a revision a profile only grows: a later field is appended, a sparse vector gets wider, or a type widens
    (ids that were whole numbers turn out to be text). A blank column gets its role from its first values. If that
    makes it a feature, it moves to the end, so that no other feature shifts. No column is ever removed.
    """

    columns: tuple[Column, ...]
    grid_columns: tuple[str, ...] = ()
    #: Values that mean missing.
    missing: tuple[str, ...] = ()
    #: Patterns of the fields that are never stored.
    drop: tuple[str, ...] = ()
    asked: Asked = Asked()
    #: It rises whenever columns get other roles or scales, and the grid must then start again.
    revision: int = 0
    #: While the profile is provisional, the number of tuples that it was judged from; else 0.
    judged: int = 0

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
    def vectors(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.role == "vector")

    @property
    def doubtful(self) -> bool:
        """Whether it was judged from so few tuples that all may have been tests."""
        return 0 < self.judged < FEW_TUPLES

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
        """A profile that holds the tuples of both; the same object if nothing is new.

        The higher revision gives the roles. Within one, the first role of a column wins.
        """
        if later is self:
            return self
        if later.revision > self.revision:
            return later.merged(self)
        pairs = ((column, column.merged(later.by_name.get(column.name, column))) for column in self.columns)
        known = {old.name: new for old, new in pairs if new.role == old.role}
        columns = (*known.values(), *(column for column in later.columns if column.name not in known))
        judged = (
            self.judged
            if later.revision < self.revision
            else self.judged and later.judged and max(self.judged, later.judged)
        )
        newer = self if later.revision < self.revision else later
        same = (columns, judged, newer.drop, newer.asked) == (self.columns, self.judged, self.drop, self.asked)
        return self if same else replace(self, columns=columns, judged=judged, drop=newer.drop, asked=newer.asked)


@lru_cache(256)
def _arrow_type(name: str) -> pa.DataType:
    from streamfold.tuples.values.types import named_type

    return named_type(name)


def other_name(vector: str) -> str:
    """The kept column that holds, as JSON, the values which this vector cannot."""
    return f"{vector}.{OTHER}"


def element_names(column: Column, profile: Profile, elements: Iterable[int] | None = None) -> list[str]:
    """A number's name, or those of a vector's `elements`, or of all. Those of a plain array are 0, 1 and so on."""
    if column.role == "number":
        return [column.name]
    plain = column.name == VECTOR and not any(name.isdigit() for name in profile.by_name)
    indices = (element + (column.first_index or 0) for element in elements or range(column.width))
    return [str(index) if plain else f"{column.name}[{index}]" for index in indices]
