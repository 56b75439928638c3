"""`streamfold export`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from ...options import Command, json_option
from ...terminal.browsing import on_archive, overwrite_option, print_json, watched

if TYPE_CHECKING:
    from streamfold.api.archive import Archive


@click.command(cls=Command)
@on_archive
@click.argument("file", required=False)
@click.option("--out", metavar="FILE", help="The same as FILE.")
@click.option("--format", "kind", metavar="FORMAT", help="parquet, csv, npy or svmlight. By default, as FILE ends.")
@click.option("--label", metavar="NAME", help="For svmlight: the kept column of numbers that starts each line.")
@click.option("--columns", metavar="A,B", multiple=True, help="Write only these columns.")
@overwrite_option
@json_option
def export(
    archive: Archive,
    file: str | None,
    out: str | None,
    kind: str | None,
    label: str | None,
    columns: tuple[str, ...],
    overwrite: bool,
    as_json: bool,
) -> None:
    """Write an archive's tuples to a file.

    Parquet and CSV get your own columns, with time and source position; npy and svmlight get the features. A name that
    ends in .gz or .zst is compressed, and - is standard output. The archive may be larger than memory.

    \b
    Examples:
      streamfold export flows flows.parquet
      streamfold export flows may.csv --from 2024-05-01 --to 2024-06-01 --where device=a7
      streamfold export flows - --format csv | head
    """
    target = file or out
    if target is None or (file and out):
        raise click.UsageError("Name one file to write, such as tuples.parquet.")
    names = [name.strip() for each in columns for name in each.split(",")] or None
    with watched(archive, "Exporting"):
        if target == "-":
            archive.export(sys.stdout.buffer, kind or "csv", columns=names, label=label)
            return
        archive.export(target, kind, columns=names, overwrite=overwrite, label=label)
    if as_json:
        print_json({"tuples": len(archive), "file": target})
    else:
        click.echo(f"Wrote {len(archive):,} tuples to {target}")
