"""What the commands that read an archive share: the flags that choose tuples, and how tuples are printed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click
import msgspec

from .progress import printable, progress, say

if TYPE_CHECKING:
    import pyarrow as pa

    from streamfold.api.archive import Archive

_WIDEST_CELL = 40

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace the file if it is there already.")
values_option = click.option("--values", "whole", is_flag=True, help="Show each tuple's numbers and vectors too.")


def on_archive(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the argument DIR and the flags that choose tuples, and pass it those tuples as `archive`."""

    @click.argument("path", metavar="DIR")
    @click.option("--from", "start", metavar="TIME", help="Only tuples from this time on. With no zone, it is UTC.")
    @click.option("--to", "end", metavar="TIME", help="Only tuples before this time.")
    @click.option("--between", nargs=2, metavar="START END", help="The same as --from START --to END.")
    @click.option(
        "--where",
        metavar="CONDITION",
        multiple=True,
        help="Only tuples where NAME=VALUE, or != < <= > >=. Repeat it for more; NAME= repeated is any of the values.",
    )
    @click.option("--skip-damaged", is_flag=True, help="Leave out damaged sections.")
    @functools.wraps(command)
    def call(
        path: str, start: Any, end: Any, between: Any, where: Sequence[str], skip_damaged: bool, **arguments: Any
    ) -> None:
        from streamfold.api.archive import Archive
        from streamfold.archive.folder import Folder

        folder = Folder(path)
        with Archive(folder.read(skip_damaged=skip_damaged), folder, skip_damaged=skip_damaged) as archive:
            # One pass gains nothing from a cache, and this way an archive of any size takes little memory.
            archive.cache_bytes = 0
            for fault in archive.skipped:
                say(f"Left out. {fault}")
            command(archive=archive.between(start, end).between(*between or ()).filter(*where), **arguments)

    return call


def on_features(command: Callable[..., None]) -> Callable[..., None]:
    """As `on_archive`, with the flags that choose what the tuples are mined on."""

    @on_archive
    @click.option("--columns", metavar="A,B", multiple=True, help="Mine on these columns only.")
    @click.option("--keep", metavar="A,B", multiple=True, help="Columns to leave out of the features.")
    @click.option("--categories", metavar="A,B", multiple=True, help="Columns to treat as categories.")
    @functools.wraps(command)
    def call(archive: Archive, **arguments: Any) -> None:
        roles = {name: ",".join(arguments.pop(name)) or None for name in ("columns", "keep", "categories")}
        command(archive=archive.features(**roles), **arguments)

    return call


@contextmanager
def watched(archive: Archive, doing: str) -> Iterator[None]:
    """Show how far a pass over the archive's tuples has come."""
    with progress(doing, len(archive)) as shown:
        archive.parts.report = archive.mined.report = lambda done: shown.show(done, done)
        try:
            yield
        finally:
            archive.parts.report = archive.mined.report = lambda done: None


def events(archive: Archive, rows: Any, whole: bool = False, **figures: Any) -> list[dict[str, Any]]:
    """The tuples at `rows`, each after its `figures`: their `whole` records, or all but their numbers and vectors."""
    from streamfold.archive.read.arrow import led_by

    return as_records(led_by(archive.table(rows, numeric=whole), figures))


def as_records(table: pa.Table) -> list[dict[str, Any]]:
    from streamfold.archive.export.plain import plain_values

    names, columns = table.column_names, map(plain_values, table.columns)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def as_vector(archive: Archive, matrix: Any, row: int) -> Any:
    """A row of features, for JSON; if they are sparse, as a sparse message spells it."""
    import scipy.sparse as sp

    if not archive.profile.sparse:
        return matrix[row]
    own = sp.csr_array(matrix[row : row + 1])
    return {"indices": own.indices, "values": own.data, "dim": matrix.shape[1]}


def leading(archive: Archive, matrix: Any) -> list[str]:
    """Each row's three greatest features, with signs."""
    import numpy as np
    import scipy.sparse as sp

    from streamfold.factors.matrices import take_columns

    matrix = sp.csr_array(matrix)
    used, names = np.unique(np.append(matrix.indices, 0)), []
    rows = take_columns(matrix, used).toarray()
    for row in rows:
        places = [place for place in np.argsort(-abs(row))[:3] if abs(row[place]) > abs(row).max() / 4]
        names.append(
            " ".join("+-"[int(row[place] < 0)] + archive.mined.layout.name(int(used[place])) for place in places)
        )
    return names


def show_records(name: str, records: list[dict[str, Any]], as_json: bool, **figures: Any) -> None:
    if as_json:
        print_json(figures | {name: records})
    else:
        print_table(records)


def print_json(result: Any) -> None:
    click.echo(
        msgspec.json.encode(result, enc_hook=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    )


def print_table(records: Sequence[Mapping[str, Any]]) -> None:
    if not records:
        click.echo("No tuples.")
        return
    lines = [list(map(_cell, records[0])), *([_cell(value) for value in record.values()] for record in records)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def _cell(value: Any) -> str:
    if hasattr(value, "traits"):  # an explanation, which comes last and is shown whole
        return printable(str(value))
    text = "" if value is None else str(value)
    if isinstance(value, float):
        text = f"{value:.0f}" if 1e6 <= abs(value) < 1e16 else f"{value:.6g}"
    text = printable(text[: _WIDEST_CELL + 1].replace("\n", " "))
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 1] + "…"
