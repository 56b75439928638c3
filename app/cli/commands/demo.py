"""`streamfold demo`."""

import time
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from ...options import Command, json_option
from ...page.flags import port_option, serve_option
from ...terminal.progress import say

#: No file gives its stream this name, so an archive that has it is a demo.
_STREAM = "demo.fleet"


@click.command(cls=Command)
@click.option("--out", default="streamfold-demo", show_default=True, metavar="DIR", help="The folder to write.")
@click.option("--tuples", type=click.IntRange(min=1), default=600_000, show_default=True, help="The stream's length.")
@serve_option
@port_option
@click.option(
    "--rate", type=click.IntRange(min=100), default=8_000, show_default=True, help="With --serve, tuples a second."
)
@json_option
def demo(out: str, tuples: int, serve: bool, web_port: int | None, rate: int, as_json: bool) -> None:
    """Archive and cluster a generated stream, with no broker and no download.

    A fleet of machines reports places and sensor readings. Its groups appear, merge, split and vanish, and one
    machine floods the stream with copies. DIR/report.html shows it all. An earlier demo in DIR is replaced.

    \b
    Examples:
      streamfold demo
      streamfold demo --serve
      streamfold demo --tuples 5000000 --out big-demo
    """
    from streamfold.archive.folder import REPORT, Folder
    from streamfold.archive.write.archiver import Archived

    from ...local.demo_stream import SETTINGS, demo_stream
    from ...local.ingest import LocalInput, ingest
    from ...page.report import write_report
    from ...terminal.overviews import show_summary

    folder = Folder(out)
    if folder.exists:
        with folder.read() as store:
            archived = Archived(store)
        if archived.positions and archived.notes.get("stream") != _STREAM:
            raise click.ClickException(f"{out} holds an archive that is not a demo. Choose another folder with --out.")
    with ExitStack() as stack:
        tables, show = demo_stream(tuples), None
        if serve:
            from ...page.from_demo import DemoShow

            show = DemoShow(_STREAM, folder)
            tables = show.paced(tables, rate)
            say(f"The live page is at {stack.enter_context(show.served(web_port))}")
        outcome = ingest(LocalInput(tables, _STREAM), folder, "overwrite", SETTINGS, show.on_slide if show else None)
        write_report(folder)
        show_summary(folder, as_json, report=(report := folder.path_of(REPORT)))
        if not as_json:
            link = report if folder.place.remote else Path(report).resolve().as_uri()
            click.echo(f"See the clusters appear, merge and split: open {link}")
        if show and outcome.added == tuples:
            show.ended = True
            with suppress(KeyboardInterrupt):
                say("The stream has ended. The page stays up until Ctrl-C.")
                while True:
                    time.sleep(60)
