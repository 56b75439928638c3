"""How `run`, `info` and their like describe an archive, as text or as JSON."""

from collections import deque
from typing import Any

import click
import msgspec

from streamfold.archive.folder import Folder
from streamfold.archive.history import read_updates
from streamfold.archive.read.bounds import ColumnBound
from streamfold.archive.read.overview import Overview, overview
from streamfold.grid.publish.updates import Update, group_words

from .progress import printable

_FEW_COLUMNS = 12
_FEW_CLUSTERS = 8


def show_summary(folder: Folder, as_json: bool, *, in_full: bool = False, **more: Any) -> Overview:
    """Print it, with `more` fields in the JSON. `in_full` lists every column and checks every record."""
    figures = figures_of(folder, verify=in_full)
    updates, last = (deque(enumerate(read_updates(folder), 1), maxlen=1) or [(0, None)])[0]
    if as_json:
        clusters = {"updates": updates, "clusters": len(last.clusters) if last else None}
        click.echo(msgspec.json.encode({"path": str(folder.path)} | msgspec.to_builtins(figures) | clusters | more))
    else:
        lines = [f"Archive {folder.path}", *_archive(figures), *_clusters(updates, last), *_columns(figures, in_full)]
        click.echo(printable("\n".join(lines)))
    return figures


def figures_of(folder: Folder, *, verify: bool = False) -> Overview:
    with folder.read() as store:
        return overview(store, verify=verify)


def size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _archive(figures: Overview) -> list[str]:
    lines = [f"  tuples    {figures.tuples:,} in {counted(figures.sections, 'section')}"]
    if figures.partitions > 1:
        lines[0] += f" of {figures.partitions} partitions"
    if figures.provisional_tuples:
        lines[0] += f"; {figures.provisional_tuples:,} are in small sections until more come"
    if figures.start:
        lines.append(f"  times     {figures.start} to {figures.end}")
    lines.append(f"  size      {size(figures.bytes)}, {figures.bytes_per_tuple:.1f} bytes a tuple")
    if not figures.approximated:
        return [*lines, "  error     none" + " but the rounding below" * any(each.within for each in figures.columns)]
    if 0.05 < figures.kept_bytes / figures.bytes < 0.95:
        lines[-1] += f" ({figures.kept_bytes / figures.tuples:.1f} for the columns beside the factors)"
    bound = "with no bound" if figures.tolerance is None else f"bound {figures.tolerance:.3g}"
    return [*lines, f"  error     mean {figures.mean_error:.3g}, greatest {figures.greatest_error:.3g}, {bound}"]


def _clusters(updates: int, last: Update | None) -> list[str]:
    if last is None:
        return []
    sizes = sorted((cluster.tuples for cluster in last.clusters), reverse=True)
    line = f"  clusters  {len(sizes):,} in the last of {counted(updates, 'update')}"
    if last.group:
        line += f" ({','.join(group_words(last.group))})".replace("\n", " ")
    if sizes:
        shown = ", ".join(f"{tuples:,}" for tuples in sizes[:_FEW_CLUSTERS])
        line += f", of {shown}{', ...' * (len(sizes) > _FEW_CLUSTERS)} tuples"
    return [line]


def _columns(figures: Overview, in_full: bool) -> list[str]:
    """What the bound means for each column. It is the worst case: all of a tuple's error in that one column."""
    exact = [column.name for column in figures.columns if not column.within]
    bounded = [column for column in figures.columns if column.within]
    shown = bounded if in_full or len(bounded) <= 4 * _FEW_COLUMNS else bounded[:_FEW_COLUMNS]
    width = max((len(column.name) for column in shown), default=0)
    entries = [f"{column.name:<{width}}  {_within(column)}" for column in shown]
    lines = ["Each column comes back, at worst, within"] if entries else []
    step = max((len(entry) + 4 for entry in entries), default=1)
    across = max(1, 100 // step)
    for start in range(0, len(entries), across):
        lines.append("  " + "".join(entry.ljust(step) for entry in entries[start : start + across]).rstrip())
    if len(shown) < len(bounded):
        lines.append(f"  and {len(bounded) - len(shown):,} more, which `streamfold info` lists")
    listed = ", ".join(exact) if in_full or bounded or len(exact) <= _FEW_COLUMNS else f"all {len(exact):,} columns"
    return lines + ([f"Stored exactly: {listed}"] if exact else [])


def _within(column: ColumnBound) -> str:
    if column.relative:
        return f"±{100 * column.relative:,.3g}% ±{column.within:.2g}"
    return f"±{column.within:.3g}" + (" as a distance" if column.role == "vector" and not column.each else "")
