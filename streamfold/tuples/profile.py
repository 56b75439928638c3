"""The profile: what each column of a stream is, and how it becomes features."""

from __future__ import annotations

from functools import cached_property
from typing import Literal

import msgspec

Role = Literal["vector", "number", "category", "time", "kept"]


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
    precision: float | None = None
    #: Where the feature lay in the first tuples, and how widely. The grid uses these to see all partitions alike.
    center: float = 0.0
    scale: float = 1.0

    @property
    def numeric(self) -> bool:
        return self.role in ("vector", "number")


class Profile(msgspec.Struct, frozen=True, kw_only=True, dict=True, forbid_unknown_fields=True):
    """A stream's columns in the user's order. Later fields are appended; none is ever removed or given a new role."""

    columns: tuple[Column, ...]
    grid_columns: tuple[str, ...] = ()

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
    def sparse(self) -> bool:
        return any(column.sparse for column in self.numeric)

    def merged(self, later: Profile) -> Profile:
        """This profile with the columns that only `later` has. Of two definitions of a column, the first wins."""
        known = {column.name for column in self.columns}
        added = tuple(column for column in later.columns if column.name not in known)
        return msgspec.structs.replace(self, columns=self.columns + added) if added else self
