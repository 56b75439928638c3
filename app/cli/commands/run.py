"""`streamfold run`."""

import sys

import click

from streamfold.archive.settings import ArchiveSettings
from streamfold.factors.settings import FactorSettings
from streamfold.grid.settings import GridSettings
from streamfold.tuples.settings import InputSettings

from ...options import Command, given_now, json_option, with_settings

#: The exit status when the archive is complete but for records that were rejected, or left out of the clusters.
INCOMPLETE = 3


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

    from streamfold.archive.folder import REJECTED, Folder, existing_policy

    from ...local.ingest import LocalInput, ingest
    from ...terminal.overviews import counted, show_summary
    from ...terminal.progress import say

    folder = Folder.at(out)
    outcome = ingest(LocalInput.of_files(files or ["-"]), folder, existing_policy(append, overwrite), given_now())
    show_summary(folder, as_json, **msgspec.to_builtins(outcome))
    if outcome.rejected:
        saved = folder.path_of(REJECTED)
        say(f"Rejected {counted(outcome.rejected, 'record')}, saved in {saved}. {outcome.first_reject}")
    if outcome.unclustered:
        remedy = "Check the times." if files and "-" not in files else "Name the file, which is then sorted by time."
        say(
            f"Archived but in no window, being too late or far ahead: {counted(outcome.unclustered, 'tuple')}. {remedy}"
        )
    if outcome.rejected or outcome.unclustered:
        sys.exit(INCOMPLETE)
