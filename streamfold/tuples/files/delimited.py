"""CSV and its kin, a chunk at a time."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamfold.errors import InputError
from streamfold.tuples.files.dialect import HEAD, Dialect, sniff
from streamfold.tuples.files.exported import QUOTED_HEADER, WHOLE_HEADER, quoted_cells, restored
from streamfold.tuples.files.rows import NOT_TEXT, Parsed, decoded, parse
from streamfold.tuples.files.streams import Chunk, after_lines, with_lf
from streamfold.tuples.limits import MAX_QUOTED_BYTES, MAX_ROW_LINES
from streamfold.tuples.records import Hints, Records
from streamfold.tuples.settings import Decimal, InputSettings
from streamfold.tuples.values.frames import unique_names
from streamfold.tuples.values.numbers import decimal_marks
from streamfold.tuples.values.raw import pc, present, to_mask

#: A column costs as much as hundreds of its cells, so a table takes a chunk more at a time for so many columns.
_COLUMNS, _MOST_CHUNKS = 100, 6
_COMMENTS = (b"# ", b"##", b"#close\t")


def from_delimited(text: Iterator[Chunk], settings: InputSettings) -> Iterator[Records]:
    """Every cell is read as text, since only its spelling tells 007 from 7."""
    first = next(text)
    # A lone line does not show whether it is a header.
    while b"\n" not in (head := with_lf(first.data)).strip() and (more := next(text, None)):
        first = Chunk(first.data + more.data, more.paused)
    exported, defused = bool(WHOLE_HEADER.match(head)), bool(QUOTED_HEADER.match(head))
    if exported:
        settings = replace(settings, delimiter=",", header=True, decimal=".")
    dialect = _dialect(head, settings)._replace(exported=exported)
    dialect = dialect._replace(spaced=False, wordy=()) if exported else dialect
    names = unique_names(restored(pa.array(dialect.names)).to_pylist() if defused else dialect.names)
    first = Chunk(after_lines(first.data, dialect.skipped), first.paused)
    hints = None
    for chunk, paused in _chunks(chain([first], text), dialect):
        columns = chunk.parsed.columns
        hints = hints or Hints(settings.decimal or _decimal(columns, dialect), text=True)
        if defused and b"'" in chunk.data:
            columns[:] = map(restored, columns)
        if exported:
            rows = [row for row in quoted_cells(chunk.head()) if len(row) == len(names)]
            strings = (name for at, name in enumerate(names) if name in hints.strings or any(row[at] for row in rows))
            hints = replace(hints, strings=tuple(strings))
        yield chunk.records(names, hints, paused)


def _chunks(text: Iterator[Chunk], dialect: Dialect) -> Iterator[tuple["_Chunk", bool]]:
    """Whole rows, and whether the source has paused after them. A row whose quotes are open waits for more."""
    data, line = b"", dialect.skipped + 1
    for piece in chain(_joined(text, len(dialect.names) // _COLUMNS + 1), [None]):
        waiting, data = bool(data), data + (piece.data if piece else b"")
        paused = bool(piece and piece.paused)
        final = piece is None or (waiting and paused and data.count(b"\n") > MAX_ROW_LINES)
        if piece and waiting and not final and b'"' not in piece.data and len(data) < MAX_QUOTED_BYTES:
            continue
        while data and len((parsed := parse(plain := with_lf(data), data, dialect, final)).starts) > 1:
            chunk, read = _Chunk(plain, line, parsed, dialect), int(parsed.starts[-1])
            whole = b'"' not in plain or read == plain.count(b"\n")
            data, line = b"" if whole else after_lines(data, read), line + read
            yield chunk, paused


def _joined(text: Iterator[Chunk], count: int) -> Iterator[Chunk]:
    """So many chunks at a time, unless the source pauses."""
    held = []
    for piece in text:
        held.append(piece.data)
        if piece.paused or len(held) == min(count, _MOST_CHUNKS):
            yield Chunk(b"".join(held), piece.paused)
            held = []
    if held:
        yield Chunk(b"".join(held))


class _Chunk:
    def __init__(self, data: bytes, line: int, parsed: Parsed, dialect: Dialect) -> None:
        self.data, self.line, self.parsed, self.dialect = data, line, parsed, dialect
        self.lines: list[bytes] = []

    def text(self, row: int) -> bytes:
        self.lines = self.lines or self.data.split(b"\n")
        return b"\n".join(self.lines[self.parsed.starts[row] : self.parsed.starts[row + 1]])

    def head(self) -> bytes:
        """The first rows."""
        lines = int(self.parsed.starts[:HEAD][-1])
        return b"\n".join(self.data.split(b"\n", lines)[:lines]) + b"\n"

    def records(self, names: list[str], hints: Hints, paused: bool) -> Records:
        """Without the blank rows and comments, and without columns that have neither a name nor a value."""
        columns, faults = self.parsed.columns, self._headings() | self.parsed.faults
        rows = np.arange(len(self.parsed.starts) - 1)
        if all(column.null_count for column in columns):
            empty = np.flatnonzero(~np.any(list(map(present, columns)), axis=0)).tolist()
            rows = np.delete(rows, [row for row in empty if self._is_blank(self.text(row))])
            columns = [column.take(rows) for column in columns]
            faults = {int(np.searchsorted(rows, row)): faults[row] for row in np.intersect1d(rows, list(faults))}
        if len(rows) > 1 and not self.dialect.exported:
            faults = dict.fromkeys(_footer(columns), "it is a note below the table") | faults
            faults |= {len(rows) - 1: "it is a row of totals"} if _ends_with_totals(columns[0]) else {}
        used = [
            bool(name) or column.null_count < len(rows)
            for name, column in zip(self.dialect.names, columns, strict=True)
        ]
        if not self.dialect.headed:
            used = [*[True] * (len(used) - 1), used[-1]]

        def source(row: int) -> tuple[int, str | bytes]:
            return self.line + int(self.parsed.starts[rows[row]]), decoded(text := self.text(rows[row])) or text

        table = {name: column for name, column, use in zip(names, columns, used, strict=True) if use}
        return Records(len(rows), table, faults, hints, source=source, paused=paused)

    def _headings(self) -> dict[int, str]:
        rows = np.flatnonzero(np.isin(self.line + self.parsed.starts[:-1][:HEAD], self.dialect.wordy))
        faults = dict.fromkeys(rows.tolist(), "it has words where numbers belong, like a title or a row of units")
        named = [(name, column) for name, column in zip(self.dialect.names, self.parsed.columns, strict=True) if name]
        again = np.arange(len(self.parsed.starts) - 1 if named else 0)
        for name, column in named:
            again = again[to_mask(pc.equal(column if len(again) == len(column) else column.take(again), name))]
            if not len(again):
                return faults
        return faults | dict.fromkeys(again.tolist(), "it repeats the header")

    def _is_blank(self, text: bytes) -> bool:
        return text.startswith(_COMMENTS) or not text.strip(b' \t"\x1a' + self.dialect.delimiter.encode())


def _ends_with_totals(column: pa.Array) -> bool:
    last = column[-1].as_py()
    total = isinstance(last, str) and last.lower().rstrip(":") in ("total", "totals", "grand total", "sum")
    return total and pc.index(column, last).as_py() == len(column) - 1


def _footer(columns: list[pa.Array]) -> range:
    """The last rows, where they have words in a first column of numbers or dates, and nothing beside them."""
    start = length = len(columns[0])

    def is_note(row: int) -> bool:
        return str(columns[0][row])[:1].isalpha() and not any(column[row].is_valid for column in columns[1:])

    while len(columns) > 1 and start > max(length - 20, 1) and is_note(start - 1):
        start -= 1
    above = columns[0][:start].drop_null()[-20:].to_pylist() if start < length else []
    return range(start if above and all(cell[:1].isdigit() for cell in above) else length, length)


def _dialect(data: bytes, settings: InputSettings) -> Dialect:
    # Of a wide table a few lines are enough.
    head = data.split(b"\n", min(max(data.count(b"\n", 0, 1 << 17), 8), HEAD))[:-1]
    lines = [decoded(line + b"\n") for line in head]
    if lines[0] is None or "\0" in lines[0]:
        raise InputError(f"it is in no format that streamfold reads, or {NOT_TEXT}.")
    dialect = sniff([line or "\n" for line in lines], settings)
    if None in lines[: dialect.skipped]:
        raise InputError(f"{NOT_TEXT}.")
    return dialect


def _decimal(columns: list[pa.Array], dialect: Dialect) -> Decimal | None:
    """The file's decimal mark, where its numbers show one. Numbers that it leaves in doubt stop the run."""
    heads = [column[: max(40_000 // len(columns), 20)] for column in columns]
    values = pa.concat_arrays(heads).unique()
    marks = decimal_marks(values)
    proven = marks & {".", ","}
    if not proven and ("?," in marks or ("?." in marks and dialect.delimiter == ";")):
        raise InputError(
            f"it has numbers like {'1,234' if '?,' in marks else '1.234'}, and none shows whether that mark is for "
            "decimals or for thousands. Give --decimal . or --decimal ,"
        )
    if "," in proven and marks != proven:
        pads = "," in decimal_marks(values.filter(pc.match_substring_regex(values, r",\d*0\D*$")))
        for name, head in zip(unique_names(dialect.names), heads, strict=True):
            if example := _at_odds(head, "." in proven, pads):
                raise InputError(
                    f"other columns have decimal commas, but the mark in {example!r}, in the column {name!r}, may be "
                    "for decimals or for thousands. If the comma is the decimal mark throughout, give --decimal , "
                    "and otherwise save the file with one mark."
                )
    return "." if proven == {"."} else "," if proven == {","} else None


def _at_odds(column: pa.Array, points: bool, pads: bool) -> str | None:
    """A value like 1,360 that a file with decimal commas does not settle.

    It is no fraction if 980 stands beside it and no 1,36 does; nor, unless the file `pads` fractions, if it ends in 0.
    Where the file has decimal `points` too, only the column itself can tell.
    """
    own = decimal_marks(column.unique())
    signs = r"^\D*[1-9]\d{0,2}\D*$" + ("" if pads else r"|,\d\d0\D*$")
    if "?," in own and "," not in own and (points or pc.any(pc.match_substring_regex(column, signs)).as_py()):
        mark = ","
    elif "?." in own and "." not in own and points:
        mark = "."
    else:
        return None
    return column.filter(pc.match_substring(column, mark))[0].as_py()
