"""How a table in text is laid out: its delimiter, its header, and where its rows begin."""

import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from streamfold.errors import InputError
from streamfold.tuples.limits import MAX_COLUMNS
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.numbers import MISSING

#: The lines that are looked at.
HEAD = 200

#: What starts like a number or a date, as names of columns hardly do.
_VALUE = re.compile(r"(?i)[$€£¥]?[-+−]?(\.?\d|inf(inity)?$)|true$|false$")
#: A number with letters after it: a name such as 5min or 4xx, unless its column has more of the kind.
_LETTERED = re.compile(r"\d.*[^\W\deE]")


class Dialect(NamedTuple):
    delimiter: str
    #: A name for each cell of a row; empty where the file gives none.
    names: list[str]
    headed: bool
    #: The lines before the first row.
    skipped: int
    #: Whether spaces stand before opening quotes, which Arrow would take as part of the text.
    spaced: bool
    #: Lines below the header that hold words where numbers belong, such as units.
    wordy: tuple[int, ...] = ()
    #: It is an export's table, in which just the text is quoted.
    exported: bool = False


class Row(NamedTuple):
    cells: list[str]
    #: The number of lines up to its end.
    end: int


def sniff(lines: list[str], settings: InputSettings) -> Dialect:
    if lines[0].startswith("#separator") and (zeek := _zeek(lines)):
        return zeek
    excel = re.fullmatch(r'"?sep=(.)"?', lines[0].strip("\n"))
    delimiter = settings.separator or (excel[1] if excel else _delimiter(lines))
    rows = [row for row in _rows(lines, delimiter) if row.end > bool(excel)]
    if not rows:
        return Dialect(delimiter, [""], False, 0, False)
    width = _usual_width(rows)[0]
    if width > MAX_COLUMNS:
        raise InputError(f"it has {width:,} columns, and a table may have {MAX_COLUMNS:,}. Save it as npy or svmlight.")
    spaced = delimiter != " " and any(f'{delimiter} "' in line for line in lines)
    above = [] if settings.header is False else _above_data(rows, width, forced=bool(settings.header))
    # Of these the header names most columns: it is not a title, a row of groups or one of units.
    header = max((row for row in above if _is_filled(row, width)), key=_distinct, default=None)
    if header is None:
        return Dialect(delimiter, [""] * width, False, int(bool(excel)), spaced, tuple(row.end for row in above))
    names = [re.sub(r"^# *(?=\S)", "", header.cells[0]), *header.cells[1:]]
    if len(names) == width - 1 and any(row.cells[-1] for row in rows if len(row.cells) == width):
        # R writes no name for the column of row names.
        names = ["", *names]
    wordy = tuple(row.end for row in above if row.end > header.end)
    return Dialect(delimiter, (names + [""] * width)[:width], True, header.end, spaced, wordy)


def _zeek(lines: list[str]) -> Dialect | None:
    """Zeek's logs name their columns in one of the comments at their top."""
    comments = list(takewhile(lambda line: line.startswith("#"), lines))
    names = next((line.split()[1:] for line in comments if line.startswith("#fields")), None)
    return Dialect("\t", names, True, len(comments), False) if names else None


def _rows(lines: list[str], delimiter: str) -> list[Row]:
    """The rows that are not blank. A stray quote may hide the rest, which the majority makes up for."""
    lines = [" ".join(line.removeprefix("# ").split()) for line in lines] if delimiter == " " else lines
    reader, rows = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True), []
    with suppress(csv.Error):
        for cells in reader:
            # A row whose quotes are still open has swallowed the end.
            if reader.line_num <= len(lines) and any(cells := [cell.strip() for cell in cells]):
                rows.append(Row(cells, reader.line_num))
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells, and its share. Later rows win a tie, since titles come first."""
    widths = Counter(len(row.cells) for row in reversed(rows) if not row.cells[0].startswith("# "))
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    return width, count / max(widths.total(), 1)


def _delimiter(lines: list[str]) -> str:
    """The one that cuts most rows alike. Commas come late, since they also stand inside numbers."""
    shares = {}
    for delimiter in "\t;|,":
        width, share = _usual_width(_rows(lines, delimiter) if any(delimiter in line for line in lines) else [])
        shares[delimiter] = share if width > 1 else 0
    best = max(shares, key=lambda delimiter: shares[delimiter])
    if shares[best]:
        return best
    rows = _rows(lines, " ")
    last = rows[-1].cells if rows else []
    values = sum(bool(_VALUE.match(cell)) and ":" not in cell for cell in last)
    return " " if values > 1 and _usual_width(rows)[1] > 0.6 else ","


def _above_data(rows: list[Row], width: int, forced: bool) -> list[Row]:
    """The first rows, as far as they hold words in the columns of numbers. If `forced`, one is taken in any case."""
    full = [row for row in rows if len(row.cells) == width]
    body = full[len(full) // 2 :]
    numeric = [at for at in range(width) if _holds_values([row.cells[at] for row in body])]
    above = []
    for row in rows[:60]:
        shift = len(row.cells) == width - 1 and any(other.cells[-1] for other in body)
        if not _fits(row, width) or (shift and width < 3):
            continue
        cells = [cell for at in numeric if (cell := ([""] * shift + row.cells + [""])[at]).lower() not in MISSING]
        words = sum(not _VALUE.match(cell) for cell in cells)
        named = any(_is_filled(other, width) for other in above)
        dashes = named and not cells and "-" in row.cells and not any(map(_VALUE.match, row.cells))
        heads = not named and (forced or words or _counts_columns(row, body) or _is_lettered(row, body, numeric))
        if 2 * words > len(cells) or dashes or heads:
            above.append(row)
        elif 2 * sum(map(bool, row.cells)) > width or named:
            break
    if not numeric and not above and full:
        # All is text. A header's words do not come again below it.
        again = any(cell == row.cells[at] for row in full[1:] for at, cell in enumerate(full[0].cells))
        return [] if again else full[:1]
    return above


def _fits(row: Row, width: int) -> bool:
    return len(row.cells) >= width - 1 and not any(row.cells[width:])


def _is_filled(row: Row, width: int) -> bool:
    return 2 * sum(map(bool, row.cells)) >= width


def _distinct(row: Row) -> int:
    return len(set(row.cells) - {""})


def _holds_values(cells: list[str]) -> bool:
    cells = [cell for cell in cells if cell.lower() not in MISSING]
    return 2 * sum(bool(_VALUE.match(cell)) for cell in cells) > len(cells)


def _is_lettered(row: Row, body: list[Row], numeric: list[int]) -> bool:
    """Whether only this row has letters in its numbers, and in all of them."""
    own = [at for at in numeric if at < len(row.cells) and _LETTERED.match(row.cells[at])]
    return own == numeric != [] and not any(_LETTERED.match(other.cells[at]) for other in body for at in own)


def _counts_columns(row: Row, body: list[Row]) -> bool:
    """Columns named by years, or 0, 1, 2, ... as pandas does. Among small whole numbers, that may well be a tuple."""
    numbers = _run(row)
    if len(numbers) > 2 and 1900 < numbers[0] < 2100:
        return not any(map(_run, body))
    indexed = not row.cells[0]
    fractions = any("." in cell for other in body for cell in other.cells)
    clear = indexed or (len(numbers) > 1 and fractions) or (len(numbers) > 4 and not any(map(_run, body)))
    return clear and numbers == list(range(len(row.cells) - indexed))


def _run(row: Row) -> list[int]:
    """The row's whole numbers, if each is one more than the last."""
    numbers = [int(cell) for cell in row.cells if cell.isdecimal() and len(cell) < 10]
    return numbers if numbers and numbers == list(range(numbers[0], numbers[0] + len(numbers))) else []
