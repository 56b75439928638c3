"""`streamfold compact`."""

import time

import click

from streamfold.archive.settings import ArchiveSettings
from streamfold.factors.settings import FactorSettings, Method

from ...options import Command, given_now, json_option, with_settings


@click.command(cls=Command)
@click.argument("path", metavar="DIR")
@click.option(
    "--method",
    type=click.Choice(["hybrid", "rebuild", "factor"]),
    default="hybrid",
    show_default=True,
    help="Factor the centroids, rebuild all factors, or factor until the loadings are too dense.",
)
@json_option
@with_settings(factoring=FactorSettings, kept_for=ArchiveSettings)
def compact(path: str, method: Method, as_json: bool, **_: object) -> None:
    """Merge an archive's sections where that makes it smaller.

    Only pure factors gain any error, unless --exact-for lets old tuples be rounded.
    Readers and a crash see each merge whole or not at all. Settings that are not given
    are those that the archive was written with.

    \b
    Examples:
      streamfold compact flows
      streamfold compact flows --retention 30d
      streamfold compact flows --exact-for 7d --max-error 0.1
    """
    from streamfold.archive.folder import Folder
    from streamfold.archive.write.upkeep import compact_store

    from ...terminal.overviews import counted, figures_of, show_summary, size
    from ...terminal.progress import progress, say

    folder = Folder(path)
    before = figures_of(folder)
    names = (*FactorSettings.__struct_fields__, *ArchiveSettings.__struct_fields__)
    with folder.write("append") as store, progress("Compacting"):
        settings = {name: value for name, value in given_now().items() if name in names}
        compact_store(store, time.time_ns() // 1000, method, **settings)
    if not as_json:
        click.echo(f"Before: {size(before.bytes)} in {counted(before.sections, 'section')}")
        if settings.get("exact_for") and figures_of(folder).bytes == before.bytes:
            say("Nothing was rounded. Here a tuple's age counts back from the newest tuples' time, not from today.")
    show_summary(folder, as_json, bytes_before=before.bytes, sections_before=before.sections)
