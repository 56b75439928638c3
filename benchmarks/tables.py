"""Tables on disk, factors included: exact against Parquet and pcodec, and rounded against SZ3 and pcodec."""

import shutil
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamfold as sf
from benchmarks import table_peers, table_sets
from benchmarks.measure import Row, size_on_disk, timed
from streamfold.factors.columns.rounding import choose_steps


def rows(quick):
    pa.set_cpu_count(1)
    groups = {"tuned": table_sets.TUNED} | ({} if quick else {"held-out": table_sets.HELD_OUT})
    with tempfile.TemporaryDirectory() as folder:
        out, found = Path(folder) / "archive", []
        for group, sets in groups.items():
            tables = {name: load().combine_chunks() for name, load in sets.items()}
            found += [*_exact(tables, group, out), *_rounded(tables, group, out)]
            for name, table in tables.items():
                found += _speeds(name, table, out) if len(table) >= 100_000 else []
    return sorted(found, key=lambda row: ["exact", "rounded", "fold", "table()"].index(row.job.split(",")[0]))


def _fold(table, out, **settings):
    shutil.rmtree(out, ignore_errors=True)
    sf.fold(table, out=out, **settings).close()


def _read(out):
    with sf.open(out) as archive:
        return archive.table()


def _exact(tables, group, out):
    to_parquet, to_better = [], []
    for name, table in tables.items():
        _fold(table, out)
        found = _read(out)
        assert all(found[c].cast(table[c].type).equals(table[c]) for c in table.column_names), f"{name} has changed"
        peers = {"Parquet, zstd": table_peers.parquet_size(table), "pcodec": table_peers.pcodec_size(table)}
        yield (row := _beside_the_better("exact", name, table, out, peers))
        to_parquet.append(size_on_disk(out) / peers["Parquet, zstd"])
        to_better.append(row.ratio)
    yield _mean("exact, over Parquet", group, to_parquet, "<= 0.6")
    yield _mean("exact, over the better peer", group, to_better, "<= 0.85")


def _rounded(tables, group, out):
    """Each column's bound is half of the step that `max_error=0.1` gives it, for streamfold and the peers alike."""
    ratios = []
    for name, table in tables.items():
        if errors := {column: step / 2 * (1 + 1e-9) for column, step in choose_steps(table, 0.1).items()}:
            _fold(table, out, precision=errors)
            found = _read(out)
            assert all(np.nanmax(np.abs(found[c].to_numpy() - table[c].to_numpy())) <= errors[c] for c in errors)
            peers = {
                "SZ3": table_peers.sz3_size(table, errors),
                "rounding, pcodec": table_peers.rounded_size(table, errors),
            }
            yield (row := _beside_the_better("rounded", name, table, out, peers))
            ratios.append(row.ratio)
    yield _mean("rounded, over the better peer", group, ratios, "<= 0.85")


def _beside_the_better(job, name, table, out, peers):
    peer = min(peers, key=peers.get)
    return Row(job, name, size_on_disk(out) / len(table), "bytes/tuple", peer, peers[peer] / len(table), "<= 1")


def _mean(job, group, ratios, target):
    return Row(job, f"geometric mean of {len(ratios)} {group} tables", geometric_mean(ratios), "×", target=target)


def _speeds(name, table, out):
    file = out.with_suffix(".parquet")
    jobs = {
        "fold": (lambda: _fold(table, out), lambda: pq.write_table(table, file, compression="zstd"), "<= 4"),
        "table()": (lambda: _read(out), lambda: pq.read_table(file, use_threads=False), "<= 1.5"),
    }
    for job, (ours, theirs, target) in jobs.items():
        seconds = np.min([(timed(ours, 1)[0], timed(theirs, 1)[0]) for _ in range(5)], axis=0)
        yield Row(job, name, 1e3 * seconds[0], "ms", "Parquet, zstd", 1e3 * seconds[1], target)
