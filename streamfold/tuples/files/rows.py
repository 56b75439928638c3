"""Cutting lines into rows of cells. Arrow does it where each line is a row; the csv module does it elsewhere."""

import csv
import re
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamfold.errors import InputError
from streamfold.tuples.files.dialect import Dialect
from streamfold.tuples.files.exported import QUOTED, quoted_cells
from streamfold.tuples.files.streams import LINE_END
from streamfold.tuples.limits import MAX_QUOTED_BYTES, MAX_RECORD_BYTES, MAX_ROW_LINES
from streamfold.tuples.values.objects import TOO_LARGE
from streamfold.tuples.values.raw import pc, text_bytes
from streamfold.tuples.values.vectors import Faults

NOT_TEXT = "it is not UTF-8 text: give its encoding, such as --encoding cp1252 or --encoding utf-16"

_QUOTED_CELL = re.compile(rb'(?<!\S)((?:"[^"\n]*")+)')
_arrow_csv: Any = pyarrow.csv


class Parsed(NamedTuple):
    """A chunk's rows, blank and bad ones too."""

    columns: list[pa.Array]
    faults: Faults
    #: The line at which each row starts, from 0, and then the first line that was not read.
    starts: np.ndarray


def parse(data: bytes, written: bytes, dialect: Dialect, final: bool) -> Parsed:
    """`data` is what was `written`, with LF as line end. Unless `final`, a row with open quotes is left unread."""
    data = _single_spaced(data) if dialect.delimiter == " " else data
    parsed = _by_arrow(data, dialect) or _by_rows(data, written, dialect, final)
    return parsed if dialect.exported else parsed._replace(columns=_trimmed(parsed.columns, written))


def _by_arrow(data: bytes, dialect: Dialect) -> Parsed | None:
    if dialect.spaced or not (data.isascii() or decoded(data)):
        return None
    if data.count(b'"', data.rfind(b"\n", 0, -1) + 1) % 2 or data.find(b"\n") > MAX_RECORD_BYTES:
        return None
    if b'"' in data and _has_text_after_quotes(data, dialect.delimiter):
        return None
    faults: Faults = {}

    def note(row: Any) -> str:
        faults[row.number - 1] = _miscounted(row.actual_columns, len(dialect.names))
        return "skip"

    names = list(map(str, range(len(dialect.names))))
    try:
        table = _arrow_csv.read_csv(
            pa.BufferReader(data),
            _arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            _arrow_csv.ParseOptions(delimiter=dialect.delimiter, ignore_empty_lines=False, invalid_row_handler=note),
            _arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=not dialect.exported,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    length = len(table) + len(faults)
    if b'"' in data and length != data.count(b"\n"):
        return None
    if faults:
        bad = np.isin(np.arange(length), list(faults))
        table = table.take(pa.array(np.cumsum(~bad) - 1, mask=bad))
    return Parsed(
        [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns],
        faults,
        np.arange(length + 1),
    )


def _by_rows(data: bytes, written: bytes, dialect: Dialect, final: bool) -> Parsed:
    """A stray quote costs its own line only: reading goes on with the next."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_QUOTED_BYTES))
    ends = LINE_END.findall(written) if b"\r" in written else repeat(b"\n")
    lines = [decoded(line + end) for line, end in zip(data.split(b"\n")[:-1], ends, strict=False)]
    width, rows, faults, starts = len(dialect.names), [], {}, [0]
    searched = 0  # No row that starts before this line goes on in the next.
    while (start := starts[-1]) < len(lines):
        stop = start + 1 if start < searched else len(lines)
        reader = _reader((lines[at] or "\n" for at in range(start, stop)), dialect)
        try:
            cells, taken = next(reader), reader.line_num
        except csv.Error as error:
            unclosed = start >= searched and "end of data" in str(error)
            if unclosed and not final and (start or len(data) < MAX_QUOTED_BYTES):
                break
            line = lines[start] or ""
            cells, taken = _loose_cells(line, dialect), 1
            if unclosed and not _are_rows(lines[start + 1 : start + 200], dialect):
                if not final:
                    raise InputError(
                        f"a quote is still open {MAX_QUOTED_BYTES >> 20} MiB after {line[:60]!r}."
                    ) from None
                cells, taken = None, len(lines) - start
        taken = taken if cells is None or len(cells) == width else 1
        if cause := _fault(lines[start : start + taken], cells, width):
            faults[len(rows)], cells = cause, [None] * width
        elif cells and "" in cells:
            text = "".join(line or "" for line in lines[start : start + taken]).encode()
            marks = quoted_cells(text)[0] if dialect.exported else ()
            cells = [cell or ("" if at < len(marks) and marks[at] else None) for at, cell in enumerate(cells)]
        rows.append(cells)
        starts.append(start + taken)
        searched = max(searched, start + reader.line_num - 1)
        if taken == 1 and reader.line_num > MAX_ROW_LINES and _has_no_quote(lines[start + 1 : searched]):
            break  # Arrow can read the lines that were held back.
    return Parsed([pa.array([row[at] for row in rows], pa.string()) for at in range(width)], faults, np.array(starts))


def _has_text_after_quotes(data: bytes, delimiter: str) -> bool:
    """Whether a cell is like `"Big" one`, from which Arrow would take the quotes."""
    codes, gap = np.frombuffer(data, np.uint8), f"\\x{ord(delimiter):02x}"
    # Where quotes come in pairs, as they nearly always do, it is enough to look at what follows every second one.
    after = codes[1:][np.flatnonzero(codes == ord('"'))[1::2]]
    if ((after == ord(delimiter)) | (after == ord("\n")) | (after == ord('"'))).all():
        return False
    quoted, more = r'"([^"\n]|"")*"', rf'[^{gap}\n "]' + ("" if delimiter == " " else rf"| +[^{gap}\n ]")
    pattern = rf'(?m)^(({quoted} *|[^{gap}\n"][^{gap}\n]*)?{gap})*{quoted}({more})'
    return pc.match_substring_regex(pa.scalar(data), pattern).as_py()


def _loose_cells(line: str, dialect: Dialect) -> list[str] | None:
    """Quotes that end before their cell does are part of its text. None if one is never closed."""
    gap, cells = re.escape(dialect.delimiter), []
    for quoted, rest in re.findall(rf'( *"(?:[^"]++|"")*+")?([^{gap}]*){gap}', line.rstrip("\r\n") + dialect.delimiter):
        if not quoted and rest.lstrip(" ").startswith('"'):
            return None
        cells.append(quoted + rest if rest.strip(" ") else quoted.lstrip(" ")[1:-1].replace('""', '"'))
    return cells


def _has_no_quote(lines: list[str | None]) -> bool:
    return not any('"' in line for line in lines if line)


def _are_rows(lines: list[str | None], dialect: Dialect) -> bool:
    """Whether most of the lines after an open quote are rows of their own, and not more of its text."""
    fitting = sum(line.count(dialect.delimiter) >= len(dialect.names) - 1 for line in lines if line)
    return 2 * fitting >= sum(line not in ("\n", "\r\n", "\r") for line in lines)


def _reader(lines: Any, dialect: Dialect) -> Any:
    return csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=dialect.delimiter != "\t", strict=True)


def _fault(lines: list[Any], cells: list[str] | None, width: int) -> str | None:
    if None in lines:
        return NOT_TEXT
    if sum(map(len, lines)) > MAX_RECORD_BYTES // 4 and len("".join(lines).encode()) > MAX_RECORD_BYTES:
        return TOO_LARGE.cause
    if len(lines) > MAX_ROW_LINES:
        return f"its quoted text has more than {MAX_ROW_LINES:,} lines"
    if cells is None:
        return "its quotes do not match"
    return None if len(cells) == width else _miscounted(len(cells), width)


def _single_spaced(data: bytes) -> bytes:
    """Columns that are lined up with runs of spaces. Those inside quotes are text."""
    if not any(gap in data for gap in (b"  ", b"\t", b"\n ", b" \n")) and not data.startswith(b" "):
        return data
    parts = _QUOTED_CELL.split(data) if b'"' in data else [data]
    parts[::2] = [re.sub(rb"[ \t]+", b" ", part) for part in parts[::2]]
    return re.sub(rb"(?m)^ | $", b"", b"".join(parts))


def _trimmed(columns: list[pa.Array], data: bytes) -> list[pa.Array]:
    """Without the spaces around cells, unless they stand inside quotes."""
    padded = list(map(_is_padded, columns))
    if not any(padded):
        return columns
    quoted = (cell[1:-1].replace(b'""', b'"') for cell in set(QUOTED.findall(data)))
    spared = pa.array([cell.decode(errors="replace") for cell in quoted if cell != cell.strip()], pa.string())
    for at in np.flatnonzero(padded):
        bare = pc.ascii_trim_whitespace(columns[at])
        bare = pc.if_else(pc.is_in(columns[at], spared), columns[at], bare) if len(spared) else bare
        columns[at] = pc.if_else(pc.equal(bare, ""), None, bare)
    return columns


def _is_padded(column: pa.Array) -> bool:
    data, starts, ends = text_bytes(column)
    if not len(data) or data.min() > ord(" "):
        return False
    edges = np.minimum(data.take(starts, mode="clip"), data.take(ends - 1, mode="clip"))
    return bool((edges <= ord(" ")).any())


def _miscounted(cells: int, width: int) -> str:
    return f"it has {cells:,} cell{'s' * (cells != 1)}, but the table has {width:,} columns"


def decoded(data: bytes) -> str | None:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None
