"""CSV and its kin. Arrow reads a chunk whose rows are its lines; the csv module reads any other."""

import csv
import re
from collections.abc import Callable, Collection, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamfold.errors import InputError
from streamfold.tuples.cells import pc, present
from streamfold.tuples.layout import HEAD, Layout, sniff
from streamfold.tuples.limits import MAX_RECORD_BYTES
from streamfold.tuples.numbers import decimal_marks
from streamfold.tuples.records import Hints, Records
from streamfold.tuples.settings import Decimal, InputSettings
from streamfold.tuples.streams import Piece
from streamfold.tuples.tables import unique_names
from streamfold.tuples.vectors import Faults

NOT_TEXT = "it is not UTF-8 text: give its encoding, such as --encoding cp1252 or --encoding utf-16"

_arrow_csv: Any = pyarrow.csv


class Parsed(NamedTuple):
    """A chunk's rows, blank and bad ones too."""

    columns: list[pa.Array]
    faults: Faults
    #: The line at which each row starts, from 0, and then the first line that was not read.
    starts: np.ndarray


def from_delimited(
    text: Iterator[Piece], settings: InputSettings, numbers: Callable[[], Collection[str]]
) -> Iterator[Records]:
    """`numbers` gives the columns known by now to be numbers, in lower case. All others are read as text."""
    first = next(text)
    while len(first.data.split(None, 1)) < 2 or first.data.strip().count(b"\n") < 1:
        if (more := next(text, None)) is None:
            break
        first = Piece(first.data + more.data, more.paused)
    layout = _layout(first.data, settings)
    names = unique_names(layout.names)
    first = Piece(first.data.split(b"\n", layout.skipped)[-1], first.paused, layout.skipped + 1)
    decimal, unread, started = settings.decimal, b"", False
    for piece in chain([first], text, [None]):
        if piece is not None:
            line, paused = piece.line - unread.count(b"\n"), piece.paused
        data = unread + (piece.data if piece else b"")
        if not data:
            continue
        known = numbers() if started else ()
        typed = [name.casefold() in known for name in names]
        parsed = _by_arrow(data, layout, typed, decimal) or _by_rows(data, layout, final=piece is None)
        if not started:
            decimal, started = decimal or _decimal(parsed.columns, layout), True
        chunk = _Chunk(data, line, parsed, layout)
        unread, line = chunk.unread(), line + int(parsed.starts[-1])
        yield chunk.records(names, Hints(decimal), paused)


class _Chunk:
    def __init__(self, data: bytes, line: int, parsed: Parsed, layout: Layout) -> None:
        self.data, self.line, self.parsed, self.layout = data, line, parsed, layout
        self.lines: list[bytes] = []

    def text(self, row: int) -> bytes:
        self.lines = self.lines or self.data.split(b"\n")
        return b"\n".join(self.lines[self.parsed.starts[row] : self.parsed.starts[row + 1]])

    def unread(self) -> bytes:
        """The lines of a row whose quoted text goes on in the next chunk."""
        whole = b'"' not in self.data or self.parsed.starts[-1] == self.data.count(b"\n")
        return b"" if whole else self.data.split(b"\n", int(self.parsed.starts[-1]))[-1]

    def records(self, names: list[str], hints: Hints, paused: bool) -> Records:
        """Without the blank rows and comments, and without columns that have neither a name nor a value."""
        columns, faults = self.parsed.columns, self.parsed.faults
        rows = np.arange(len(self.parsed.starts) - 1)
        if all(column.null_count for column in columns):
            empty = np.flatnonzero(~np.any(list(map(present, columns)), axis=0)).tolist()
            rows = np.delete(rows, [row for row in empty if self._is_blank(self.text(row))])
            columns = [column.take(rows) for column in columns]
            faults = {int(np.searchsorted(rows, row)): faults[row] for row in np.intersect1d(rows, list(faults))}
        used = [
            bool(name) or column.null_count < len(rows) for name, column in zip(self.layout.names, columns, strict=True)
        ]
        if not self.layout.headed:
            used = [*[True] * (len(used) - 1), used[-1]]

        def source(row: int) -> tuple[int, str | bytes]:
            return self.line + int(self.parsed.starts[rows[row]]), _decoded(text := self.text(rows[row])) or text

        table = {name: column for name, column, use in zip(names, columns, used, strict=True) if use}
        return Records(len(rows), table, faults, hints, source=source, paused=paused)

    def _is_blank(self, text: bytes) -> bool:
        return text.startswith((b"# ", b"##")) or not text.strip(b' \t"\x1a' + self.layout.delimiter.encode())


def _layout(data: bytes, settings: InputSettings) -> Layout:
    head = data[: 1 << 20].split(b"\n", HEAD)[:-1][:HEAD] or [data[: data.find(b"\n")]]
    lines = [_decoded(line + b"\n") for line in head]
    if lines[0] is None or "\0" in lines[0]:
        raise InputError(f"it is in no format that streamfold reads, or {NOT_TEXT}.")
    layout = sniff([line or "\n" for line in lines], settings)
    if None in lines[: layout.skipped]:
        raise InputError(f"{NOT_TEXT}.")
    return layout


def _decimal(columns: list[pa.Array], layout: Layout) -> Decimal | None:
    """The file's decimal mark, where its numbers show one."""
    rows = max(40_000 // len(columns), 20)
    marks = decimal_marks(pa.concat_arrays([column[:rows] for column in columns]).unique())
    if proven := marks & {".", ","}:
        return None if len(proven) > 1 else "." if "." in proven else ","
    if "?," in marks or ("?." in marks and layout.delimiter == ";"):
        example = "1,234" if "?," in marks else "1.234"
        raise InputError(
            f"it has numbers like {example}, and none shows whether that mark is for decimals or for thousands. "
            "Give --decimal . or --decimal ,"
        )
    return None


def _by_arrow(data: bytes, layout: Layout, typed: list[bool], decimal: Decimal | None) -> Parsed | None:
    if layout.spaced or not (data.isascii() or _decoded(data)):
        return None
    if data.count(b'"', data.rfind(b"\n", 0, -1) + 1) % 2 or len(data) > MAX_RECORD_BYTES + data.rfind(b"\n", 0, -1):
        return None
    if layout.delimiter == " ":
        data = _single_spaced(data)
    faults: Faults = {}

    def note(row: Any) -> str:
        faults[row.number - 1] = _miscounted(row.actual_columns, len(typed))
        return "skip"

    names = list(map(str, range(len(typed))))
    types = {name: pa.float64() if number else pa.string() for name, number in zip(names, typed, strict=True)}
    try:
        table = _arrow_csv.read_csv(
            pa.BufferReader(data),
            _arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            _arrow_csv.ParseOptions(delimiter=layout.delimiter, ignore_empty_lines=False, invalid_row_handler=note),
            _arrow_csv.ConvertOptions(
                column_types=types, null_values=["", "NA", "null"], check_utf8=False, decimal_point=decimal or "."
            ),
        )
    except pa.ArrowInvalid:
        return _by_arrow(data, layout, [False] * len(typed), decimal) if any(typed) else None
    length = len(table) + len(faults)
    if b'"' in data and length != data.count(b"\n"):
        return None
    if faults:
        bad = np.isin(np.arange(length), list(faults))
        table = table.take(pa.array(np.cumsum(~bad) - 1, mask=bad))
    return Parsed([_trimmed(column.combine_chunks()) for column in table.columns], faults, np.arange(length + 1))


def _by_rows(data: bytes, layout: Layout, final: bool) -> Parsed:
    """A stray quote costs its own line only: reading goes on with the next."""
    lines = [
        _decoded(line + b"\n") for line in (_single_spaced(data) if layout.delimiter == " " else data).split(b"\n")
    ]
    end, width = len(lines) - 1, len(layout.names)
    rows, faults, starts = [], {}, [0]
    while (start := starts[-1]) < end:
        ahead = (lines[at] or "\n" for at in range(start, end))
        reader = csv.reader(ahead, delimiter=layout.delimiter, skipinitialspace=layout.delimiter != "\t", strict=True)
        try:
            cells = next(reader)
            cause = None if len(cells) == width else _miscounted(len(cells), width)
        except csv.Error as error:
            if "end of data" in str(error) and not final and len(data) < 4 * MAX_RECORD_BYTES:
                break
            cells, cause = _lenient(lines[start] or "", layout), f"its quotes do not match, or it is too long ({error})"
            cause, reader = None if len(cells) == width else cause, None
        taken = reader.line_num if reader and not cause else 1
        if cause := NOT_TEXT if None in lines[start : start + taken] else cause:
            faults[len(rows)] = cause
        rows.append([None] * width if cause else cells)
        starts.append(start + taken)
    columns = [_trimmed(pa.array([row[at] for row in rows], pa.string())) for at in range(width)]
    return Parsed(columns, faults, np.array(starts))


def _lenient(line: str, layout: Layout) -> list[str]:
    """Text after a closing quote is let pass, as Arrow lets it."""
    if line.count('"') % 2 or len(line) > csv.field_size_limit():
        return []
    return next(csv.reader([line], delimiter=layout.delimiter, skipinitialspace=layout.delimiter != "\t"))


def _single_spaced(data: bytes) -> bytes:
    """Columns that are lined up with runs of spaces."""
    if not any(gap in data for gap in (b"  ", b"\t", b"\n ", b" \n")) and not data.startswith(b" "):
        return data
    return re.sub(rb"(?m)^ | $", b"", re.sub(rb"[ \t]+", b" ", data))


def _trimmed(column: pa.Array) -> pa.Array:
    if column.type != pa.string():
        return column
    column = pc.ascii_trim_whitespace(column)
    empty = pc.equal(column, "")
    return pc.if_else(empty, None, column) if pc.any(empty).as_py() else column


def _miscounted(cells: int, width: int) -> str:
    return f"it has {cells:,} cell{'s' * (cells != 1)}, but the table has {width:,} columns"


def _decoded(data: bytes) -> str | None:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None
