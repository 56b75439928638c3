"""Whole commands, timed from outside: start-up, the first compile, `run` on large files, and two cores."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

import streamfold as sf
from benchmarks import workloads
from benchmarks.measure import Row, timed

STREAMFOLD = [sys.executable, "-m", "streamfold.app"]
CLI = "command line"
#: A small parent for the command: a child's peak memory is never reported below that of the process it forked from.
WATCHER = (
    "import os, subprocess, sys, time; start = time.perf_counter();"
    "child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL); _, status, used = os.wait4(child.pid, 0);"
    "print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024); sys.exit(bool(status))"
)


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak_mb: float


def cost(*command, repeats=1, cores=None, **variables):
    """The quickest of `repeats` runs. With `cores`, the command gets that many and is told nothing of threads."""
    environment = {name: value for name, value in os.environ.items() if not (cores and name.endswith("_NUM_THREADS"))}
    pin = (lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])) if cores else None
    costs = []
    for _ in range(repeats):
        watched = [sys.executable, "-c", WATCHER, *map(str, command)]
        done = subprocess.run(watched, env=environment | variables, preexec_fn=pin, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        costs.append(Cost(*map(float, done.stdout.split())))
    return min(costs)


def run(file, *flags, **options):
    return cost(*STREAMFOLD, "run", file, "--out", f"{file}.out", "--overwrite", *flags, **options)


def readings(tuples, columns=16, seed=1):
    """Named sensor readings round twenty centres, with no repeats."""
    random = np.random.default_rng(seed)
    X = random.normal(0, 4, (20, columns))[random.integers(20, size=tuples)] + random.normal(0, 0.5, (tuples, columns))
    return X.round(3)


def write_csv(path, X):
    pyarrow.csv.write_csv(pa.table({f"sensor_{i}": X[:, i] for i in range(X.shape[1])}), path)
    return path


def rows(quick):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from start_up(folder, quick)
        yield from large_csv(folder, 300_000 if quick else 1_000_000, quick)
        if not quick:
            yield from other_files(folder)
            yield from two_cores(folder)
            yield from ten_times_kdd(folder)


def start_up(folder, quick):
    seconds = cost(sys.executable, "-c", "import streamfold", repeats=3).wall
    yield Row("import streamfold", "", seconds, "s", target="<= 0.3")
    yield Row("--help", "", cost(*STREAMFOLD, "--help", repeats=3).wall, "s", target="<= 0.3", interface=CLI)
    file = write_csv(folder / "small.csv", readings(1000))
    small = run(file, repeats=3)
    yield Row("run", "CSV, 1,000 × 16", small.wall, "s", target="<= 2", interface=CLI, peak_mb=small.peak_mb)
    if not quick:
        first = run(file, NUMBA_CACHE_DIR=str(folder / "kernels"))
        yield Row("first run, which compiles", "CSV, 1,000 × 16", first.wall, "s", target="<= 30", interface=CLI)


def large_csv(folder, tuples, quick):
    """`run` beside its parts: Arrow reading the file, then `sf.fold` and the grid on the array."""

    def parts(file):
        table = pyarrow.csv.read_csv(file, pyarrow.csv.ReadOptions(use_threads=False))
        X = np.column_stack([column.to_numpy() for column in table.columns])
        sf.fold(X)
        sf.GridClusterer().update(X)

    parts(folder / "small.csv")
    for count in [tuples] if quick else [tuples, 10 * tuples]:
        file = write_csv(folder / "large.csv", readings(count))
        ours, theirs = run(file), timed(lambda file=file: parts(file), repeats=1)[0]
        target = "<= 1.5" if count >= 10**7 else ""
        peer = "Arrow, sf.fold and the grid"
        yield Row("run", f"CSV, {count:,} × 16", ours.cpu, "CPU s", peer, theirs, target, CLI, ours.peak_mb)


def other_files(folder):
    np.save(folder / "wide.npy", np.tile(workloads.embeddings()[0], (8, 2)) + workloads.noise(8 * 5568, 768) / 100)
    files = {
        "KDD's CSV, 494,021 × 42": (workloads.KDD_FILE, 494_021, "--keep", 41),
        "Uber's CSV, 564,516, daily windows": (
            *(workloads.DATA / "uber" / "uber-raw-data-apr14.csv.zip", 564_516),
            *("--time-column", "Date/Time", "--window", "1d", "--slide", "1h"),
        ),
        "npy, 44,544 × 768": (folder / "wide.npy", 44_544),
        "Reuters' svmlight, 18,172 sparse": (workloads.DATA / "reuters" / "reuters21578.svm.gz", 18_172),
    }
    for data, (file, tuples, *flags) in files.items():
        spent = cost(*STREAMFOLD, "run", file, "--out", folder / "out", "--overwrite", *flags, repeats=2)
        yield Row("run, start-up included", data, tuples / spent.cpu, "tuples/s", interface=CLI, peak_mb=spent.peak_mb)


def two_cores(folder):
    inputs = {
        "npy, 10M × 32": lambda: readings(10_000_000, 32).astype(np.float32),
        "npy, KDD ten times over": lambda: np.tile(workloads.kdd()[0], (10, 1)),
        "npy, 300,000 × 768 noise": lambda: workloads.noise(300_000, 768),
    }
    for data, make in inputs.items():
        np.save(file := folder / "long.npy", make())
        tuples = len(np.load(file, mmap_mode="r"))
        one, two = (tuples / run(file, cores=cores, repeats=2).wall for cores in (1, 2))
        yield Row("run on two cores, by the clock", data, two, "tuples/s", "one core", one, ">= 1.7", CLI)


def ten_times_kdd(folder):
    """`sf.fold` to disk from a generator that repeats the array, so that only the writer's own memory can grow."""
    np.save(folder / "kdd.npy", workloads.kdd()[0])
    spent = {}
    for times in (1, 10):
        program = f"from benchmarks.commands import fold_repeated; fold_repeated({str(folder)!r}, {times})"
        peak = cost(sys.executable, "-c", program).peak_mb
        spent[times] = float((folder / "seconds").read_text()) / times / 494_021 * 1e6, peak
    job, peer = "sf.fold to disk", "at KDD's own length"
    yield Row(f"{job}, time", "KDD ten times over", spent[10][0], "µs a tuple", peer, spent[1][0], "<= 1.15")
    yield Row(f"{job}, peak memory", "KDD ten times over", spent[10][1], "MB", peer, spent[1][1], "<= 1.25")


def fold_repeated(folder, times):
    def batches(times, stop=None):
        for _ in range(times):
            for start in range(0, stop or 494_021, 10_000):
                yield np.load(f"{folder}/kdd.npy", mmap_mode="r")[start : start + 10_000]

    sf.fold(batches(1, 40_000))
    start = time.process_time()
    sf.fold(batches(times), f"{folder}/out", overwrite=True)
    Path(folder, "seconds").write_text(str(time.process_time() - start))
