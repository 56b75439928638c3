"""`streamfold demo`."""

import click

from ..options import Command, json_option

#: No file gives its stream this name, so an archive that has it is a demo.
_STREAM = "demo.fleet"


@click.command(cls=Command)
@click.option("--out", default="streamfold-demo", show_default=True, metavar="DIR", help="The folder to write.")
@click.option("--tuples", type=click.IntRange(min=1), default=600_000, show_default=True, help="The stream's length.")
@json_option
def demo(out: str, tuples: int, as_json: bool) -> None:
    """Archive and cluster a generated stream, with no broker and no download.

    A fleet of machines reports places and sensor readings. Its groups appear, merge, split and vanish, and one
    machine floods the stream with copies. An earlier demo in DIR is replaced.

    \b
    Examples:
      streamfold demo
      streamfold demo --tuples 5000000 --out big-demo
    """
    from streamfold.archive.archiver import Archived
    from streamfold.archive.folder import Folder

    from ..demo_stream import SETTINGS, demo_stream
    from ..ingest import Source, ingest
    from ..summary import show_summary

    folder = Folder.at(out)
    if folder.exists:
        with folder.read() as store:
            archived = Archived(store)
        if archived.positions and archived.notes.get("stream") != _STREAM:
            raise click.ClickException(f"{out} holds an archive that is not a demo. Choose another folder with --out.")
    ingest(Source(demo_stream(tuples), _STREAM), folder, "overwrite", SETTINGS)
    show_summary(folder, as_json)
