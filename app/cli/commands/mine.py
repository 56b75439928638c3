"""`streamfold cluster`, `components`, `neighbors`, `outliers`, `members` and `regrid`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import click
import msgspec

from streamfold.errors import SettingError
from streamfold.grid.settings import GridSettings

from ...options import Command, json_option, with_settings
from ...terminal.browsing import (
    as_vector,
    events,
    leading,
    on_archive,
    overwrite_option,
    print_json,
    print_table,
    watched,
)
from ...terminal.progress import printable, say

if TYPE_CHECKING:
    from streamfold.api.archive import Archive

_whole_option = click.option("--values", "whole", is_flag=True, help="Show each tuple's numbers and vectors too.")
_group_option = click.option("--group", metavar="NAME=VALUE", help="With --group-by, which group is meant.")


@click.command(cls=Command)
@on_archive
@click.option("-k", "--k", "--clusters", "k", type=int, help="How many clusters. By default, a stopping test decides.")
@click.option("--method", type=click.Choice(["pddp", "kmeans"]), default="pddp", show_default=True)
@click.option("--refine/--no-refine", default=True, help="End PDDP by moving each tuple to its nearest centroid.")
@click.option("--seed", type=click.IntRange(0), default=0, help="For the start of k-means.")
@click.option("--label", metavar="NAME", help="A kept column of known classes, to measure entropy against.")
@click.option("--out", metavar="FILE", help="Write each tuple's cluster, time and position as Parquet or CSV.")
@overwrite_option
@json_option
def cluster(
    archive: Archive,
    k: int | None,
    method: Any,
    refine: bool,
    seed: int,
    label: str | None,
    out: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Cluster an archive's tuples, by PDDP or k-means.

    \b
    Examples:
      streamfold cluster flows -k 36 --label attack
      streamfold cluster flows --method kmeans -k 8 --from 2024-05-01 --out clusters.parquet
    """
    import numpy as np

    from streamfold.archive.export.target import ExportTarget
    from streamfold.archive.query.filtering import column_of

    target = ExportTarget.of(out, overwrite=overwrite, tabular=True) if out else None
    classes = column_of(archive.parts, label) if label else None
    with watched(archive, "Clustering"):
        found = archive.cluster(k, method, refine=refine, seed=seed)
        if target:
            target.write_beside(archive.parts, {"cluster": found.labels})
    present, firsts = np.unique(found.labels, return_index=True)
    examples = dict(zip(present.tolist(), events(archive, firsts), strict=True))
    clusters = [
        {"id": number, "tuples": int(size), "scatter": float(scatter)}
        for number, (size, scatter) in enumerate(zip(found.sizes, found.scatters, strict=True))
    ]
    entropy = None if classes is None else found.entropy(classes)
    if as_json:
        for each in clusters:
            each |= {"centroid": as_vector(archive, found.centroids, each["id"]), "example": examples.get(each["id"])}
        figures = {"tuples": len(archive), "method": method, "scatter": found.scatter, "entropy": entropy}
        print_json(figures | {"columns": _columns(archive), "clusters": clusters})
        return
    measures = f"scatter {found.scatter:.6g}" + ("" if entropy is None else f", entropy {entropy:.4f}")
    click.echo(f"{len(clusters):,} clusters of {len(archive):,} tuples: {measures}")
    for each, features in zip(clusters, leading(archive, found.centroids, found.sizes), strict=True):
        position = list(examples.get(each["id"], {}).values())[-3:]
        each |= {"example": ":".join(map(str, position)).removesuffix(":0"), "stands out in": features}
    print_table(clusters)


@click.command(cls=Command)
@on_archive
@click.option("-k", "--k", "k", type=int, default=2, show_default=True, help="How many components.")
@click.option("--out", metavar="FILE", help="Write each tuple's coordinates, time and position as Parquet or CSV.")
@overwrite_option
@json_option
def components(archive: Archive, k: int, out: str | None, overwrite: bool, as_json: bool) -> None:
    """Find an archive's principal components.

    \b
    Examples:
      streamfold components flows -k 5
      streamfold components flows --out plane.csv
    """
    from streamfold.archive.export.target import ExportTarget

    target = ExportTarget.of(out, overwrite=overwrite, tabular=True) if out else None
    with watched(archive, "Finding components"):
        found = archive.components(k)
        if target:
            target.write_beside(archive.parts, {f"pc{i}": scores for i, scores in enumerate(found.scores().T, 1)})
    rows = [{"component": i + 1, "variance": found.variances[i], "share": found.shares[i]} for i in range(k)]
    if as_json:
        rows = [row | {"direction": as_vector(archive, found.directions, i)} for i, row in enumerate(rows)]
        print_json({"tuples": len(archive), "columns": _columns(archive), "components": rows})
    else:
        features = leading(archive, found.directions)
        print_table([row | {"mostly": names} for row, names in zip(rows, features, strict=True)])


@click.command(cls=Command)
@on_archive
@click.option("--like", metavar="JSON", help="A raw record, of which only the given fields count; or a vector.")
@click.option("--at", metavar="PARTITION:OFFSET[:ROW]", help="A stored tuple, wherever in the archive it is.")
@click.option("-k", "--k", "k", type=int, help="How many neighbours.  [default: 10, or all within --radius]")
@click.option("--radius", type=float, help="Only neighbours within this distance.")
@click.option("--metric", type=click.Choice(["euclidean", "cosine"]), default="euclidean", show_default=True)
@_whole_option
@json_option
def neighbors(
    archive: Archive,
    like: str | None,
    at: str | None,
    k: int | None,
    radius: Any,
    metric: Any,
    whole: bool,
    as_json: bool,
) -> None:
    """Find the tuples nearest to a record, a vector or a stored tuple.

    \b
    Examples:
      streamfold neighbors flows --like '{"bytes": 5400, "protocol": "tcp"}'
      streamfold neighbors flows --at 2:88123 -k 20 --where device=a7
    """
    if (like is None) == (at is None):
        raise click.UsageError("Give one of --like and --at.")
    if at is None:
        try:
            query = msgspec.json.decode(like or "", type=dict | list[float | None])
        except msgspec.DecodeError as error:
            raise SettingError(f"--like must be a JSON object or an array of numbers: {error}.") from None
    elif re.fullmatch(r"\d{1,18}(:\d{1,18}){1,2}", at):
        query = archive.whole.reconstruct([archive.whole.row_at(*map(int, at.split(":")))])[0]
    else:
        raise SettingError(f"--at cannot be {at!r}: write PARTITION:OFFSET, such as 0:1234. A file is partition 0.")
    with watched(archive, "Searching"):
        distances, rows = archive.neighbors(query, k, radius=radius, metric=metric)
    _show("neighbors", events(archive, rows, whole, distance=distances), as_json)


@click.command(cls=Command)
@on_archive
@click.option("-n", "--n", "--top", "n", type=int, default=10, show_default=True, help="How many outliers.")
@_whole_option
@json_option
def outliers(archive: Archive, n: int, whole: bool, as_json: bool) -> None:
    """Find the tuples that lie farthest from their neighbours.

    \b
    Examples:
      streamfold outliers flows -n 20 --values
      streamfold outliers flows --from 2024-05-01 --json
    """
    with watched(archive, "Searching"):
        rows, scores = archive.outliers(n)
    _show("outliers", events(archive, rows, whole, score=scores), as_json)


@click.command(cls=Command)
@on_archive
@click.option("--cluster", "number", type=int, required=True, metavar="ID", help="The cluster's id in the updates.")
@click.option("--seq", type=int, help="The update. By default, the last that has the cluster.")
@click.option("--run", help="The update's run, if the archive has several. By default, the last.")
@_group_option
@click.option("-n", "--limit", type=click.IntRange(0), help="Show only so many.  [default: 20; with --json, all]")
@click.option("--out", metavar="FILE", help="Export them all, as `streamfold export` does.")
@overwrite_option
@_whole_option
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
    counted = next(each.tuples for each in update.clusters if each.id == number)
    if out:
        found.export(out, overwrite=overwrite)
    if not as_json:
        click.echo(
            f"Cluster {number} at update {update.seq}: {len(found):,} tuples here; the update counted {counted:,}"
        )
    shown = events(found, slice(20 if limit is None and not as_json else limit), whole)
    _show("members", shown, as_json, cluster=number, run=update.run, seq=update.seq, tuples=len(found), counted=counted)


@click.command(cls=Command)
@on_archive
@_group_option
@json_option
@with_settings(settings=GridSettings)
def regrid(archive: Archive, settings: GridSettings, group: str | None, as_json: bool) -> None:
    """Run the grid again over the archive, with new settings.

    It needs no source topic, and changes nothing. With --json it prints each update as a line, as in clusters.jsonl.

    \b
    Examples:
      streamfold regrid trips --from 2014-04-07 --to 2014-04-14 --window 1d --slide 1h
      streamfold regrid trips --cell-size 0.002 --min-density 50 --json > finer.jsonl
    """
    if not len(archive):
        say("No tuples.")
    with watched(archive, "Clustering"):
        for update in archive.regrid(group, **msgspec.structs.asdict(settings)):
            window, happened = update.window, sorted({event.type for event in update.events})
            line = f"{len(update.clusters):,} clusters, {window.tuples:,} tuples, {window.noise:,} noise"
            parts = f"{update.seq:>5}", printable(update.key), window.end, line, ", ".join(happened)
            click.echo(msgspec.json.encode(update) if as_json else "  ".join(filter(None, parts)))


def _show(name: str, records: list[dict[str, Any]], as_json: bool, **figures: Any) -> None:
    if as_json:
        print_json(figures | {name: records})
    else:
        print_table(records)


def _columns(archive: Archive) -> list[str] | None:
    """Sparse features may be millions, and go by their indices."""
    return None if archive.profile.sparse else archive.columns
