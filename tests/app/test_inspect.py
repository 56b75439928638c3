"""`inspect` previews the trade between bytes and error."""

import re
import tomllib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamfold as sf
from tests.support import cli


def test_the_preview_gives_the_bytes_and_steps_that_an_archive_then_has(tmp_path):
    random = np.random.default_rng(0)
    table = pa.table({"volts": random.normal(230, 15, 6000).round(3), "count": random.integers(100, size=6000)})
    pq.write_table(table, path := tmp_path / "meter.parquet")
    done = cli("inspect", path)
    assert [column["name"] for column in tomllib.loads(done.stdout)["columns"]] == ["volts", "count"]
    rows = {cells[0]: cells[1:] for cells in (re.split(r"\s{2,}", line) for line in done.stderr.splitlines())}
    assert rows["max_error"] == ["0", "auto", "0.01", "0.03", "0.1"] and "count" not in rows
    assert rows["volts"] == ["exact", "exact", "step 0.2", "step 0.5", "step 2"]
    for place, error in (1, "auto"), (4, 0.1):
        with sf.fold(table, out := tmp_path / str(place), max_error=error) as archive:
            assert (archive.table()["volts"].to_numpy() % 2 == 0).all() == (error == 0.1)
        stored = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
        assert abs(stored - 6000 * float(rows["bytes a tuple"][place])) < 1000
