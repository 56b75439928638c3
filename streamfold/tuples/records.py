"""Records: consecutive tuples as their source gave them, column by column, before any profile is applied.

Every reader of files, objects and messages makes these, and `convert` alone turns them into batches.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import msgspec
import numpy as np

from streamfold.tuples.profile import VECTOR, Levels
from streamfold.tuples.settings import DateOrder, Decimal, InputSettings
from streamfold.tuples.values.raw import RawColumn, is_matrix, present, take, to_json, to_objects


@dataclass(frozen=True)
class Reject:
    """A record that is not a tuple of the stream."""

    cause: str
    #: A message's bytes, a line's text, or the row as JSON where the source is a table or a block.
    original: str | bytes
    offset: int
    #: The row within a block; None where the whole message or record is rejected.
    row: int | None = None
    file: str | None = None
    #: Counted from 1; None in a file that has no lines.
    line: int | None = None
    #: Those of its message.
    key: bytes | None = None
    headers: tuple[tuple[str, bytes], ...] = ()

    def __str__(self) -> str:
        place = f"record {self.offset}" if self.line is None else f"line {self.line}"
        place += "" if self.row is None else f", row {self.row}"
        return f"{self.file}, {place}: {self.cause}" if self.file else f"{place.capitalize()}: {self.cause}"


class Hints(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a whole file shows and a part of it may not. Blocks carry these, so a worker reads them as `run` would."""

    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    first_index: Literal[0, 1] | None = None
    missing: tuple[str, ...] = ()
    time_column: str | None = None
    time_format: str | None = None
    #: Columns that the format itself sets apart from the features.
    labels: tuple[str, ...] = ()
    #: Columns that the source declares to be categories, so that their values are no quantities.
    codes: tuple[str, ...] = ()
    #: The same, where it also lists their values.
    levels: dict[str, Levels] = {}
    #: The records come with no time, unlike messages, so a column that looks like their time is taken for it.
    untimed: bool = False
    #: The shapes of the columns that it declares to be lists.
    lists: dict[str, str] = {}
    #: The source has a type for everything, so its text is nothing but text.
    typed: bool = False
    #: The source has none but text, which may spell numbers, except in the columns that it marks as `strings`.
    text: bool = False
    strings: tuple[str, ...] = ()
    #: Columns of objects whose keys are data, and columns that hold a message's key or one of its headers.
    maps: tuple[str, ...] = ()
    envelope: tuple[str, ...] = ()

    def is_untyped(self, name: str) -> bool:
        return self.text and name not in self.strings

    def joined(self, later: Hints) -> Hints:
        """These hints, with the columns that `later` marks."""
        marks = ("labels", "codes", "strings", "maps", "envelope")
        both = {name: tuple(dict.fromkeys(getattr(self, name) + getattr(later, name))) for name in marks}
        return msgspec.structs.replace(self, levels=later.levels | self.levels, lists=later.lists | self.lists, **both)


@dataclass(frozen=True)
class Records:
    length: int
    columns: dict[str, RawColumn]
    #: Why a row could not be read. Such rows keep their place, with no values, so that offsets count them.
    faults: dict[int, str] = field(default_factory=dict)
    hints: Hints = field(default_factory=Hints)
    #: Microseconds since 1970, where the source gives times outside its columns.
    times: np.ndarray | None = None
    file: str | None = None
    #: The position of that file, or of the zip that holds it, among the files that are read together.
    origin: int = 0
    #: The line number and the text of a row.
    source: Callable[[int], tuple[int | None, str | bytes]] | None = None
    #: The source has nothing more for now, so nobody should wait for a larger sample.
    paused: bool = False
    #: Fields of objects that are null throughout, and so have no column.
    empty: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        """About how many values there are."""
        matrices = [cells for cells in self.columns.values() if is_matrix(cells)]
        return self.length * len(self.columns) + sum(matrix.size for matrix in matrices)

    def plain_rows(self) -> np.ndarray:
        """Which are just an array, perhaps with labels, rather than objects with a field that is named VECTOR."""
        plain = np.ones(self.length, bool)
        for name in self.columns.keys() - {VECTOR, *self.hints.labels, *self.hints.envelope}:
            plain &= ~present(self.columns[name])
        return plain

    def take(self, rows: slice | np.ndarray) -> Records:
        """Some of the rows, for their values alone: faults and line numbers stay behind."""
        length = len(range(self.length)[rows]) if isinstance(rows, slice) else len(rows)
        columns = {name: take(cells, rows) for name, cells in self.columns.items()}
        return Records(length, columns, hints=self.hints, times=None if self.times is None else self.times[rows])

    def without(self, faults: dict[int, str]) -> tuple[Records, np.ndarray]:
        """The other rows, and their numbers."""
        rows = np.arange(self.length)
        if not faults:
            return self, rows
        rows = np.delete(rows, list(faults))
        return self.take(rows), rows

    def hinted(self, **hints: object) -> Records:
        return replace(self, hints=msgspec.structs.replace(self.hints, **hints))

    def completed(self, settings: InputSettings) -> InputSettings:
        """The settings, with the hints in place of those that the user left open."""
        hints, named = self.hints, settings.named
        time_column = hints.time_column if hints.time_column in self.columns.keys() - named else None
        return msgspec.structs.replace(
            settings,
            decimal=settings.decimal or hints.decimal,
            date_order=settings.date_order or hints.date_order,
            first_index=hints.first_index,
            missing=tuple(dict.fromkeys(settings.missing + hints.missing)),
            time_column=settings.time_column or time_column,
            time_format=settings.time_format or hints.time_format,
        )

    def as_json(self, row: int) -> str:
        values = {name: to_objects(cells[row : row + 1])[0] for name, cells in self.columns.items()}
        values = {name: value for name, value in values.items() if name not in self.hints.envelope}
        return to_json(values[VECTOR] if list(values) == [VECTOR] else values)

    def rejects(self, faults: dict[int, str], first_offset: int) -> Iterator[Reject]:
        for row in sorted(faults):
            line, original = self.source(row) if self.source else (None, self.as_json(row))
            yield Reject(faults[row], original, first_offset + row, file=self.file, line=line)
