"""`streamfold cluster`, `components`, `neighbors` and `outliers`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import click
import msgspec

from streamfold.errors import SettingError

from ...options import Command, json_option
from ...terminal.browsing import (
    as_vector,
    events,
    leading,
    on_features,
    overwrite_option,
    print_json,
    print_table,
    show_records,
    values_option,
    watched,
)
from ...terminal.progress import say

if TYPE_CHECKING:
    from streamfold.api.archive import Archive


@click.command(cls=Command)
@on_features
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
        told = found.explain()
    if out:
        say(f"Wrote {out}")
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
            each |= msgspec.structs.asdict(told[each["id"]])
        figures = {"tuples": len(archive), "method": method, "scatter": found.scatter, "entropy": entropy}
        print_json(figures | {"columns": _columns(archive), "clusters": clusters})
        return
    measures = f"scatter {found.scatter:.6g}" + ("" if entropy is None else f", entropy {entropy:.4f}")
    click.echo(f"{len(clusters):,} clusters of {len(archive):,} tuples: {measures}")
    for each in clusters:
        position = list(examples.get(each["id"], {}).values())[-3:]
        each |= {"example": ":".join(map(str, position)).removesuffix(":0"), "description": told[each["id"]]}
    print_table(clusters)


@click.command(cls=Command)
@on_features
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
    if out:
        say(f"Wrote {out}")
    rows = [{"component": i + 1, "variance": found.variances[i], "share": found.shares[i]} for i in range(k)]
    if as_json:
        rows = [row | {"direction": as_vector(archive, found.directions, i)} for i, row in enumerate(rows)]
        print_json({"tuples": len(archive), "columns": _columns(archive), "components": rows})
    else:
        features = leading(archive, found.directions)
        print_table([row | {"mostly": names} for row, names in zip(rows, features, strict=True)])


@click.command(cls=Command)
@on_features
@click.option("--like", metavar="JSON", help="A raw record, of which only the given fields count; or a vector.")
@click.option("--at", metavar="PARTITION:OFFSET[:ROW]", help="A stored tuple, wherever in the archive it is.")
@click.option("-k", "--k", "k", type=int, help="How many neighbours.  [default: 10, or all within --radius]")
@click.option("--radius", type=float, help="Only neighbours within this distance.")
@click.option("--metric", type=click.Choice(["euclidean", "cosine"]), default="euclidean", show_default=True)
@values_option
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
        every = archive.selected(archive.whole.parts)
        query = every.reconstruct([every.row_at(*map(int, at.split(":")))])[0]
    else:
        raise SettingError(f"--at cannot be {at!r}: write PARTITION:OFFSET, such as 0:1234. A file is partition 0.")
    with watched(archive, "Searching"):
        distances, rows = archive.neighbors(query, k, radius=radius, metric=metric)
    show_records("neighbors", events(archive, rows, whole, distance=distances), as_json)


@click.command(cls=Command)
@on_features
@click.option("-n", "--n", "--top", "n", type=int, default=10, show_default=True, help="How many outliers.")
@values_option
@json_option
def outliers(archive: Archive, n: int, whole: bool, as_json: bool) -> None:
    """Find the most unusual tuples, and say what sets each apart.

    \b
    Examples:
      streamfold outliers flows -n 20 --values
      streamfold outliers flows --from 2024-05-01 --json
    """
    from streamfold.archive.read.arrow import free_name
    from streamfold.mining.explaining import explain_groups

    with watched(archive, "Searching"):
        rows, scores = archive.outliers(n)
        told = explain_groups(archive.mined, list(rows[:, None]))
    records = events(archive, rows, whole, score=scores)
    for record, each in zip(records, told, strict=True):
        added = msgspec.structs.asdict(each) if as_json else {"description": each}
        record |= {free_name(name, record): value for name, value in added.items()}
    show_records("outliers", records, as_json)


def _columns(archive: Archive) -> list[str] | None:
    """Sparse features may be millions, and go by their indices."""
    return None if archive.profile.sparse else archive.columns
