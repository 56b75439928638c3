"""`streamfold info`."""

import click

from streamfold.errors import ArchiveError

from ...options import Command, json_option


@click.command(cls=Command)
@click.argument("path", metavar="DIR")
@json_option
def info(path: str, as_json: bool) -> None:
    """Describe an archive, and check that it is whole.

    \b
    Examples:
      streamfold info flows
      streamfold info flows --json | jq .bytes_per_tuple
    """
    from streamfold.archive.folder import Folder

    from ...terminal.overviews import show_summary

    if damaged := show_summary(Folder(path), as_json, in_full=True).damaged:
        raise ArchiveError("\n".join([*damaged, "`sf.open(DIR, skip_damaged=True)` reads the other sections."]))
