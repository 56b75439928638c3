"""Rows as a table: in the terminal, and on the benchmark page."""

import re
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
HEADINGS = ["Job", "Through", "Data", "streamfold", "Peer", "Peer's figure", "Ratio", "Target", "Peak MB"]


def show(measured):
    table = Table(*HEADINGS, box=box.SIMPLE_HEAD)
    for rows in measured.values():
        for row in rows:
            table.add_row(*map(Text, _cells(row)), style="red" if row.met is False else None)
        table.add_section()
    Console(width=None if Console().is_terminal else 240).print(table)


def publish(measured):
    """An area's table stands between two comments that name it, if the page has it.

    After the name may come a pattern. Then only the rows are shown whose "JOB: DATA" it is found in.
    """
    page = PAGE.read_text()
    for area, rows in measured.items():
        if not (mark := re.search(f"<!-- {area}(?: (.*))? -->\n", page)):
            continue
        cells = [HEADINGS, *(_cells(row) for row in rows if re.search(mark[1] or "", f"{row.job}: {row.data}"))]
        used = [column for column in zip(*cells, strict=True) if any(column[1:])]
        lines = ["| " + " | ".join(line) + " |" for line in zip(*used, strict=True)]
        lines.insert(1, "|---" * len(used) + "|")
        before, start, rest = page.partition(mark[0])
        page = before + start + "\n".join(lines) + "\n" + rest[rest.index("<!-- end -->") :]
    PAGE.write_text(page)


def _cells(row):
    target = row.target.replace(">=", "≥").replace("<=", "≤") + (" MISSED" if row.met is False else "")
    ours = f"{_figure(row.ours)} {row.unit}".strip()
    return [
        row.job,
        row.interface,
        row.data,
        ours,
        row.peer,
        *map(_figure, (row.theirs, row.ratio)),
        target,
        _figure(row.peak_mb),
    ]


def _figure(value):
    if value is None:
        return ""
    value = float(f"{value:.3g}")
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= max(size, 1e4):
            return f"{value / size:g}{suffix}"
    return f"{value:,g}"
