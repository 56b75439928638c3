"""`streamfold report`."""

import click
import msgspec

from ...options import Command, json_option


@click.command(cls=Command)
@click.argument("path", metavar="DIR")
@click.option(
    "--outliers",
    type=click.IntRange(0, 1000),
    default=10,
    show_default=True,
    metavar="N",
    help="How many outliers to list, with their values. 0 saves a pass over all tuples.",
)
@click.option(
    "--records/--no-records",
    default=None,
    help="Whether it holds any tuples: the outliers, and a few of each cluster. Yes, unless --outliers is 0.",
)
@json_option
def report(path: str, outliers: int, records: bool | None, as_json: bool) -> None:
    """Write DIR/report.html: the clusters over time, the errors, the archive's size and the top outliers.

    It is one file, which needs no server and no network.

    \b
    Examples:
      streamfold report flows
      streamfold report flows --outliers 50
      streamfold report flows --no-records
    """
    from streamfold.archive.folder import REPORT, Folder

    from ...page.report import write_report
    from ...terminal.progress import printable

    folder = Folder(path)
    size, written = (
        write_report(folder, outliers, records=outliers > 0 if records is None else records),
        folder.path_of(REPORT),
    )
    if as_json:
        click.echo(msgspec.json.encode({"report": written, "bytes": size}))
    else:
        click.echo(printable(f"Wrote {written}. Open it in a browser."))
