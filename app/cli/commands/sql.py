"""`streamfold sql`."""

from __future__ import annotations

import sys
from itertools import chain
from typing import TYPE_CHECKING

import click

from ...options import Command, json_option
from ...terminal.browsing import as_records, on_archive, overwrite_option, print_json, print_table
from ...terminal.progress import say

if TYPE_CHECKING:
    from streamfold.api.archive import Archive

#: The rows that are shown as a table.
_SHOWN = 1000


@click.command(cls=Command)
@on_archive
@click.argument("query")
@click.option("--out", metavar="FILE", help="Write the result as Parquet or CSV; - is CSV on standard output.")
@overwrite_option
@json_option
def sql(archive: Archive, query: str, out: str | None, overwrite: bool, as_json: bool) -> None:
    """Ask an archive in DuckDB's SQL. Its tuples are the table `archive`.

    With --json it prints each row as a line.

    \b
    Examples:
      streamfold sql flights "select origin, avg(dep_delay) from archive group by 1"
      streamfold sql flights "select * from archive where dep_delay > 60" --out late.parquet
    """
    import pyarrow as pa

    from streamfold.archive.export.target import ExportTarget
    from streamfold.archive.query.sql import answer
    from streamfold.archive.read.arrow import named_apart

    place = (sys.stdout.buffer, "csv") if out == "-" else (out, None)
    target = ExportTarget.of(*place, overwrite=overwrite, tabular=True) if out else None
    with answer(archive.parts, query) as reader:
        tables = (named_apart(pa.Table.from_batches([batch])) for batch in reader)
        first = next(tables, named_apart(reader.schema.empty_table()))
        if target:
            target.write_tables(chain([first], tables))
            if out != "-":
                say(f"Wrote {out}")
        elif as_json:
            for table in chain([first], tables):
                for record in as_records(table):
                    print_json(record)
        else:
            while len(first) <= _SHOWN and (more := next(tables, None)) is not None:
                first = pa.concat_tables([first, more])
            print_table(as_records(first[:_SHOWN]))
            if len(first) > _SHOWN:
                say(f"Only the first {_SHOWN:,} rows are shown. --out or --json gives all.")
