"""Real tables, beside version 0.1.0: the automatic grid in Python, and `streamfold run` from start to end.

The older version is installed from this repository's history, and uses the same libraries.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks import table_sets, workloads
from benchmarks.commands import CLI, cost
from benchmarks.measure import Row

COMMIT, PEER = "1515626", "version 0.1.0"
#: It prints the least CPU seconds of a few runs. An array goes in batches, and a table at once.
GRID = """
import json, sys, time, numpy, pyarrow.parquet, streamfold
file, settings, least = sys.argv[1], json.loads(sys.argv[2]), float("inf")
batches = numpy.split(numpy.load(file), 100) if file.endswith("npy") else [pyarrow.parquet.read_table(file)]
for _ in range(4):
    grid, start = streamfold.GridClusterer(**settings), time.process_time()
    for batch in batches:
        grid.update(batch)
    least = min(least, time.process_time() - start)
print(least)
"""


def rows(quick):
    names = ["flights", "KDD, 160,000 tuples", "500 devices", "Uber", "weather", "covertype"]
    tables = {name: table_sets.TUNED[name] for name in names[: 1 if quick else None]}
    tables |= {} if quick else {"KDD, all 494,021 tuples": table_sets.kdd}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        versions = [{}, {"PYTHONPATH": str(installed(folder))}]
        for data, read in tables.items():
            table = read()
            pq.write_table(table, folder / "table.parquet")
            pyarrow.csv.write_csv(table, folder / "table.csv")
            large = len(table) >= 100_000
            ours, theirs = (len(table) / grid_seconds(folder / "table.parquet", "{}", each) for each in versions)
            yield Row("Grid, automatic mode", data, ours, "tuples/s", PEER, theirs, ">= 4" * large)
            ours, theirs = (len(table) / run_seconds(folder / "table.csv", each) for each in versions)
            yield Row("run, from CSV", data, ours, "tuples/s", PEER, theirs, ">= 2.5" * large, CLI)
        np.save(folder / "shapes.npy", workloads.shapes_stream(1_000_000)[0])
        for mode, settings in ("automatic", "{}"), ("fixed", '{"cell_size": 0.015, "min_density": 20}'):
            ours, theirs = (1e6 / grid_seconds(folder / "shapes.npy", settings, each) for each in versions)
            yield Row(f"Grid, {mode} mode", "Shapes stream", ours, "tuples/s", PEER, theirs)


def installed(folder):
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", Path(__file__).parents[1], folder / "git"], check=True)
    subprocess.run(["git", "-C", folder / "git", "checkout", "--quiet", COMMIT], check=True)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder / "site"]
    subprocess.run([*install, folder / "git"], check=True, stdout=subprocess.DEVNULL)
    return folder / "site"


def grid_seconds(file, settings, variables):
    command = [sys.executable, "-P", "-c", GRID, file, settings]
    return float(subprocess.check_output(command, env=os.environ | variables))


def run_seconds(file, variables):
    program = "from importlib.metadata import entry_points as e; e(group='console_scripts')['streamfold'].load()()"
    command = sys.executable, "-P", "-c", program, "run", file, "--out", f"{file}.{len(variables)}", "--overwrite"
    return cost(*command, repeats=3, **variables).cpu
