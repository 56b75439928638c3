"""`streamfold run`."""

import sys

import click

from streamfold.archive.settings import ArchiveSettings
from streamfold.factors.settings import FactorSettings
from streamfold.grid.settings import GridSettings
from streamfold.tuples.settings import InputSettings

from ...options import Command, given_now, json_option, with_settings


@click.command(cls=Command)
@click.argument("files", nargs=-1, metavar="FILE...")
@click.option("--out", required=True, metavar="DIR", help="The folder for the archive and the cluster updates.")
@click.option("--append", is_flag=True, help="Add to the archive in DIR. Its settings carry over.")
@click.option("--overwrite", is_flag=True, help="Replace the archive in DIR.")
@json_option
@with_settings(reading=InputSettings, factoring=FactorSettings, kept_for=ArchiveSettings, grid=GridSettings)
def run(files: tuple[str, ...], out: str, append: bool, overwrite: bool, as_json: bool, **_: object) -> None:
    """Archive and cluster files, with no broker.

    Reads CSV, JSON, Parquet, npy and svmlight, plain or compressed; - is standard input. The cluster updates go to
    DIR/clusters.jsonl. Bad rows go to DIR/rejected.jsonl, and the exit status is then 3. If it is interrupted, the
    same command resumes.

    \b
    Examples:
      streamfold run flows.csv.gz --keep label --out flows
      streamfold run trips.csv --time-column when --window 1d --slide 1h --out trips
      tail -f events.jsonl | streamfold run - --out events
    """
    if not files and sys.stdin.isatty():
        raise click.UsageError("Name a file to read, or - for standard input.")
    import msgspec

    from streamfold.archive.folder import Folder, existing_policy

    from ...local.ingest import LocalInput, ingest
    from ...local.outcome import conclude
    from ...terminal.overviews import show_summary

    folder = Folder(out)
    outcome = ingest(LocalInput.of_files(files or ["-"]), folder, existing_policy(append, overwrite), given_now())
    show_summary(folder, as_json, **msgspec.to_builtins(outcome))
    remedy = "Check the times." if files and "-" not in files else "Name the file, which is then sorted by time."
    conclude(outcome, folder, remedy)
