"""Questions to an archive from a cold open, beside DuckDB on the same table as Parquet with zstd.

Times are the CPU time of all threads. Each side opens its files and a new DuckDB for each question.
"""

import io
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamfold as sf
from benchmarks.measure import Row, timed
from benchmarks.table_sets import TUNED

QUESTIONS = {
    "aggregate over two columns": "select origin, count(*), sum(dep_delay) from archive group by 1 order by 1",
    "selective, by range": "select carrier, flight, dep_delay from archive where year = 2020 and month = 2 "
    "and day = 7 and dep_delay > 60 order by all",
    "selective, in every section": "select carrier, flight, dep_delay from archive where dep_delay > 400 "
    "and origin = 'JFK' order by all",
}


def rows(quick):
    table = _years(10 if quick else 25)
    data = f"flights, {len(table):,} tuples"
    with tempfile.TemporaryDirectory() as folder:
        stored, parquet = Path(folder, "archive"), Path(folder, "table.parquet")
        sf.fold(table, stored).close()
        pq.write_table(table, parquet, compression="zstd", row_group_size=122_880)  # as DuckDB writes them
        for job, query in QUESTIONS.items():
            ours, answer = timed(lambda query=query: _ask_archive(stored, query), 5)
            theirs, expected = timed(lambda query=query: _ask_parquet(parquet, query), 5)
            assert len(answer) and answer.to_pylist() == expected.to_pylist()
            yield Row(job, data, 1000 * ours, "ms", "DuckDB on Parquet", 1000 * theirs, "<= 3")
    yield _wide(2000 if quick else 20_000)


def _years(count):
    """The flights again for each of so many years, with each year's delays dealt out anew."""
    table, random, years = TUNED["flights"](), np.random.default_rng(0), []
    for year in range(2013, 2013 + count):
        moved = table["dep_delay"].take(random.permutation(len(table)))
        own = table.set_column(table.column_names.index("year"), "year", pa.array(np.full(len(table), year)))
        years.append(own.set_column(table.column_names.index("dep_delay"), "dep_delay", moved))
    return pa.concat_tables(years)


def _ask_archive(path, query):
    with sf.open(path) as archive:
        return archive.sql(query)


def _ask_parquet(path, query):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        return connection.read_parquet(str(path)).query("archive", query).to_arrow_table()


def _wide(columns):
    values = np.random.default_rng(0).normal(size=(columns, 200)).round(2)
    table = pa.table({f"c{place}": column for place, column in enumerate(values)})
    archive = sf.fold(table)
    ours = timed(lambda: archive.export(io.BytesIO(), "parquet"), 1)[0]
    theirs = timed(lambda: pq.write_table(table, io.BytesIO(), compression="zstd"), 1)[0]
    data = f"200 tuples of {columns:,} columns"
    return Row("export to Parquet", data, 200 / ours, "tuples/s", "pyarrow, from the raw table", 200 / theirs)
