"""`streamfold members` and `regrid`: from the live clusters back to the archive."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click
import msgspec

from streamfold.grid.settings import GridSettings

from ...options import Command, json_option, with_settings
from ...terminal.browsing import (
    events,
    on_archive,
    on_features,
    overwrite_option,
    show_records,
    values_option,
    watched,
)
from ...terminal.progress import printable, say

if TYPE_CHECKING:
    from streamfold.api.archive import Archive

_group_option = click.option("--group", metavar="NAME=VALUE", help="With --group-by, which group is meant.")


@click.command(cls=Command)
@on_archive
@click.option("--cluster", "number", type=int, required=True, metavar="ID", help="The cluster's id in the updates.")
@click.option("--seq", type=int, help="The update. By default, the last that has the cluster.")
@click.option("--run", help="The update's run, if the archive has several. By default, the last.")
@_group_option
@click.option("-n", "--limit", type=click.IntRange(0), help="Show only so many.  [default: 20; with --json, all]")
@click.option("--out", metavar="FILE", help="Export them all, as `streamfold export` does.")
@overwrite_option
@values_option
@json_option
def members(
    archive: Archive,
    number: int,
    seq: int | None,
    run: str | None,
    group: str | None,
    limit: int | None,
    out: str | None,
    overwrite: bool,
    whole: bool,
    as_json: bool,
) -> None:
    """List the tuples of a live cluster at an update, so that an alert leads to its events.

    \b
    Examples:
      streamfold members flows --cluster 7 --seq 812
      streamfold members flows --cluster 7 --out suspects.csv
    """
    from streamfold.mining import live

    update, cells = live.find(archive.folder, number, seq, run, group)
    found = archive.selected(live.members(archive.parts, update, cells, number))
    published = next(each for each in update.clusters if each.id == number)
    # An update from before clusters had traits is explained from the archive.
    told = published if published.description or not len(found) else archive.explain(found)
    counted = published.tuples
    if out:
        found.export(out, overwrite=overwrite)
    if not as_json:
        click.echo(
            f"Cluster {number} at update {update.seq}: {len(found):,} tuples here; the update counted {counted:,}"
        )
        click.echo(printable(told.description))
    shown = events(found, slice(20 if limit is None and not as_json else limit), whole)
    figures = {"cluster": number, "run": update.run, "seq": update.seq, "group": update.group, "tuples": len(found)}
    figures |= {"counted": counted, "description": told.description, "traits": told.traits}
    show_records("members", shown, as_json, **figures)


@click.command(cls=Command)
@on_features
@click.option("--grid-columns", metavar="A,B", multiple=True, help="The columns to cluster on.")
@_group_option
@json_option
@with_settings(settings=GridSettings)
def regrid(
    archive: Archive, settings: GridSettings, grid_columns: tuple[str, ...], group: str | None, as_json: bool
) -> None:
    """Run the grid again over the archive, with new settings.

    It needs no source topic, and changes nothing. With --json it prints each update as a line, as in clusters.jsonl.

    \b
    Examples:
      streamfold regrid trips --from 2014-04-07 --to 2014-04-14 --window 1d --slide 1h
      streamfold regrid trips --cell-size 0.002 --min-density 50 --json > finer.jsonl
    """
    archive = archive.features(grid_columns=",".join(grid_columns) or None)
    if not len(archive):
        say("No tuples.")
    with watched(archive, "Clustering"):
        for update in archive.regrid(group, **msgspec.structs.asdict(settings)):
            window, happened = update.window, sorted({event.type for event in update.events})
            line = f"{len(update.clusters):,} clusters, {window.tuples:,} tuples, {window.noise:,} noise"
            parts = f"{update.seq:>5}", printable(update.key), window.end, line, ", ".join(happened)
            click.echo(msgspec.json.encode(update) if as_json else "  ".join(filter(None, parts)))
