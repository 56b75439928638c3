"""Runs each area of benchmarks in a process of its own, prints one table and saves it as JSON."""

import importlib
import json
import os
import platform
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

import click

from benchmarks import table
from benchmarks.measure import Row
from benchmarks.workloads import DATA

AREAS = [
    *("factoring", "compression", "tables", "compaction", "forms", "grid", "alerts", "shapes"),
    *("mining", "mining_tables", "queries"),
    *("reading", "commands", "release", "worker", "transfer", "page"),
]
RESULTS = Path(__file__).parent / "results"
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PARLAY_NUM_THREADS"], "1")


@click.command()
@click.argument("areas", nargs=-1, type=click.Choice(AREAS))
@click.option("--quick", is_flag=True, help="Smaller inputs and fewer repeats.")
@click.option("--publish", is_flag=True, help="Rewrite these areas' tables in docs/benchmarks.md.")
@click.option("--here", is_flag=True, hidden=True)
def main(areas, quick, publish, here):
    """Measure streamfold beside its peers: all AREAS, or those named."""
    if here:
        for row in importlib.import_module(f"benchmarks.{areas[0]}").rows(quick):
            print("ROW", json.dumps(asdict(row), default=float), flush=True)
        return
    if not DATA.exists():
        raise click.ClickException(
            "The benchmarks need the public data sets in ../shared/data; see docs/benchmarks.md."
        )
    measured, failed = {}, []
    for area in areas or AREAS:
        start = time.monotonic()
        command = [sys.executable, "-m", "benchmarks", "--here", area, *["--quick"] * quick]
        done = subprocess.run(command, env=os.environ | ONE_THREAD, stdout=subprocess.PIPE, text=True)
        measured[area] = [Row(**json.loads(line[4:])) for line in done.stdout.splitlines() if line.startswith("ROW ")]
        failed += [area] * bool(done.returncode)
        click.echo(f"{area}: {len(measured[area])} rows in {time.monotonic() - start:.0f} s", err=True)
    table.show(measured)
    save(measured, quick)
    if failed:
        raise click.ClickException(f"These did not finish: {', '.join(failed)}")
    if publish:
        table.publish(measured)


def save(measured, quick):
    RESULTS.mkdir(exist_ok=True)
    path = RESULTS / f"{time.strftime('%Y%m%d-%H%M%S')}.json"
    rows = [
        {"area": area, **asdict(row), "ratio": row.ratio, "met": row.met}
        for area, found in measured.items()
        for row in found
    ]
    machine = {"platform": platform.platform(), "cores": os.cpu_count(), "python": platform.python_version()}
    path.write_text(json.dumps({"machine": machine, "quick": quick, "rows": rows}, indent=1))
    click.echo(f"Saved {path}", err=True)


main()
