"""Cutting lines into rows of cells. Arrow does it where each line is a row; the csv module does it elsewhere."""

import csv
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamfold.tuples.files.dialect import Dialect
from streamfold.tuples.limits import MAX_RECORD_BYTES, MAX_ROW_LINES
from streamfold.tuples.values.objects import TOO_LARGE
from streamfold.tuples.values.raw import pc, text_bytes
from streamfold.tuples.values.vectors import Faults

NOT_TEXT = "it is not UTF-8 text: give its encoding, such as --encoding cp1252 or --encoding utf-16"

_arrow_csv: Any = pyarrow.csv


class Parsed(NamedTuple):
    """A chunk's rows, blank and bad ones too."""

    columns: list[pa.Array]
    faults: Faults
    #: The line at which each row starts, from 0, and then the first line that was not read.
    starts: np.ndarray


def parse(data: bytes, layout: Dialect, final: bool) -> Parsed:
    """Unless `final`, a row whose quotes are still open is left unread."""
    data = _single_spaced(data) if layout.delimiter == " " else data
    return _by_arrow(data, layout) or _by_rows(data, layout, final)


def _by_arrow(data: bytes, layout: Dialect) -> Parsed | None:
    if layout.spaced or not (data.isascii() or decoded(data)):
        return None
    if data.count(b'"', data.rfind(b"\n", 0, -1) + 1) % 2 or data.find(b"\n") > MAX_RECORD_BYTES:
        return None
    faults: Faults = {}

    def note(row: Any) -> str:
        faults[row.number - 1] = _miscounted(row.actual_columns, len(layout.names))
        return "skip"

    names = list(map(str, range(len(layout.names))))
    try:
        table = _arrow_csv.read_csv(
            pa.BufferReader(data),
            _arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            _arrow_csv.ParseOptions(delimiter=layout.delimiter, ignore_empty_lines=False, invalid_row_handler=note),
            _arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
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
    return Parsed([_trimmed(column.combine_chunks()) for column in table.columns], faults, np.arange(length + 1))


def _by_rows(data: bytes, layout: Dialect, final: bool) -> Parsed:
    """A stray quote costs its own line only: reading goes on with the next."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_BYTES))
    lines = [decoded(line + b"\n") for line in data.split(b"\n")[:-1]]
    width, rows, faults, starts = len(layout.names), [], {}, [0]
    while (start := starts[-1]) < len(lines):
        stop = min(start + MAX_ROW_LINES, len(lines))
        reader = _reader((lines[at] or "\n" for at in range(start, stop)), layout, strict=True)
        try:
            cells, taken = next(reader), reader.line_num
        except csv.Error as error:
            more_may_come = not final and stop == len(lines) and len(data) < 4 * MAX_RECORD_BYTES
            if more_may_come and "end of data" in str(error):
                break
            # Text after a closing quote is let pass, as Arrow lets it.
            line = lines[start] or ""
            cells, taken = None if line.count('"') % 2 else next(_reader([line[:MAX_RECORD_BYTES]], layout), []), 1
        if cause := _fault(lines[start : start + taken], cells, width):
            faults[len(rows)], cells, taken = cause, [None] * width, 1
        rows.append(cells)
        starts.append(start + taken)
    columns = [_trimmed(pa.array([row[at] for row in rows], pa.string())) for at in range(width)]
    return Parsed(columns, faults, np.array(starts))


def _reader(lines: Any, layout: Dialect, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=layout.delimiter != "\t", strict=strict)


def _fault(lines: list[Any], cells: list[str] | None, width: int) -> str | None:
    if None in lines:
        return NOT_TEXT
    if len(lines[0]) > MAX_RECORD_BYTES // 4 and len(lines[0].encode()) > MAX_RECORD_BYTES:
        return TOO_LARGE.cause
    if cells is None:
        return "its quotes do not match"
    return None if len(cells) == width else _miscounted(len(cells), width)


def _single_spaced(data: bytes) -> bytes:
    """Columns that are lined up with runs of spaces."""
    if not any(gap in data for gap in (b"  ", b"\t", b"\n ", b" \n")) and not data.startswith(b" "):
        return data
    return re.sub(rb"(?m)^ | $", b"", re.sub(rb"[ \t]+", b" ", data))


def _trimmed(column: pa.Array) -> pa.Array:
    data, starts, ends = text_bytes(column)
    filled = starts < ends
    padded = len(data) and (np.minimum(data[starts[filled]], data[ends[filled] - 1]) <= ord(" ")).any()
    if not padded and np.count_nonzero(filled) == len(column) - column.null_count:
        return column
    column = pc.ascii_trim_whitespace(column)
    empty = pc.equal(column, "")
    return pc.if_else(empty, None, column) if pc.any(empty).as_py() else column


def _miscounted(cells: int, width: int) -> str:
    return f"it has {cells:,} cell{'s' * (cells != 1)}, but the table has {width:,} columns"


def decoded(data: bytes) -> str | None:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None
