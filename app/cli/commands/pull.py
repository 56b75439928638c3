"""`streamfold pull`: a local copy of an application's archive."""

import json
import time
from contextlib import closing
from typing import TYPE_CHECKING

import click

from streamfold.errors import BrokerError
from streamfold.kafka.connection import Connection, NameSettings

from ...options import Command, json_option, with_settings
from ...terminal.progress import progress, say

if TYPE_CHECKING:
    from ...pull.puller import Logs, Puller

_PAUSE_SECONDS = 1.0


@click.command(cls=Command)
@click.option("--out", required=True, metavar="DIR", help="The copy's folder. A later pull brings it up to date.")
@click.option("--from", "start", metavar="TIME", help="Only sections with a tuple at this time or later.")
@click.option("--to", "end", metavar="TIME", help="Only sections with a tuple before this time.")
@click.option("--follow", is_flag=True, help="Keep the copy up to date until Ctrl-C. It can be read meanwhile.")
@click.option(
    "--wait",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Wait up to this long until the workers have stored all that the source holds now; fail if they have not.",
)
@click.option("--mirror", is_flag=True, help="Delete from the copy what Kafka has dropped, or --from and --to exclude.")
@click.option("--repair", is_flag=True, help="Check the copy, and fetch again the sections that are damaged.")
@click.option("--overwrite", is_flag=True, help="Replace whatever archive DIR holds.")
@json_option
@with_settings(connection=Connection, application=NameSettings)
def pull(
    out: str,
    start: str | None,
    end: str | None,
    follow: bool,
    wait: float | None,
    mirror: bool,
    repair: bool,
    overwrite: bool,
    as_json: bool,
    connection: Connection,
    application: NameSettings,
) -> None:
    """Bring a local copy of an application's archive up to date, with its cluster updates.

    Only what is new is fetched, and the copy keeps what retention has since dropped from Kafka. Workers store a tuple
    within their flush_after (30s) of its arrival.

    \b
    Examples:
      streamfold pull --name net --out net
      streamfold pull --name net --out net --wait 120
      streamfold pull --name net --out may --from 2026-05-01 --to 2026-06-01
      streamfold pull --name net --out net --follow
    """
    import asyncio

    from streamfold.archive.folder import Folder

    from ...pull.partition_copy import Selection
    from ...pull.puller import Puller, connected
    from ..spans import time_span

    name, folder = application.name, Folder(out)
    selection = Selection(*time_span(start, end), mirror, repair=repair)

    async def run() -> None:
        # The folder is touched only once the application is known to exist.
        async with connected(connection, name, wait or 0) as logs:
            with (
                folder.write("overwrite" if overwrite else "append") as store,
                closing(Puller(folder, store, name, selection)) as puller,
            ):
                with progress("Pulling", 1.0, unit="bytes") as shown:
                    await puller.pull(logs, shown.show)
                if wait is not None:
                    await _catch_up(puller, logs, connection, wait)
                _report(puller, out, as_json)
                if not as_json:
                    _explain_size(puller, out)
                while follow:
                    await asyncio.sleep(_PAUSE_SECONDS)
                    await puller.pull(logs)
                    if puller.added:
                        _report(puller, out, as_json)

    try:
        asyncio.run(run())
    except KeyboardInterrupt:
        if not follow:
            raise
        say(f"Stopped. Pull again to bring {out} up to date.")


async def _catch_up(puller: "Puller", logs: "Logs", connection: Connection, wait: float) -> None:
    import asyncio

    deadline, ends = time.monotonic() + wait, None
    while True:
        ends = await logs.source_ends(connection) if ends is None else ends
        await puller.pull(logs)
        if ends is not None and not puller.behind(ends):
            return
        if time.monotonic() >= deadline:
            cause = (
                f"the workers have yet to store {puller.behind(ends):,} messages. Are they running?"
                if ends
                else "no worker has started under this name, and no replay has finished."
            )
            raise BrokerError(f"After {wait:g} s {cause} The copy holds all that is stored so far.")
        await asyncio.sleep(_PAUSE_SECONDS / 2)


def _report(puller: "Puller", out: str, as_json: bool) -> None:
    """What the copy holds, and what it has gained since the last report."""
    tallies = puller.tallies.values()
    tuples, sections = sum(each.tuples for each in tallies), sum(each.sections for each in tallies)
    size = sum(each.size for each in tallies)
    if as_json:
        provisional = sum(each.provisional_tuples for each in tallies)
        counts = {"tuples": tuples, "provisional_tuples": provisional, "sections": sections, "bytes": size}
        click.echo(json.dumps({"out": out, **counts, "new_tuples": puller.added, "new_updates": puller.updates}))
    else:
        click.echo(
            f"{out}: {tuples:,} tuples ({puller.added:+,}) in {sections:,} sections, "
            f"{size / max(tuples, 1):.1f} bytes a tuple; {puller.updates:,} new updates."
        )
    puller.added = puller.updates = 0


def _explain_size(puller: "Puller", out: str) -> None:
    tallies = puller.tallies.values()
    if 2 * sum(each.provisional_size for each in tallies) > sum(each.size for each in tallies):
        tuples = sum(each.provisional_tuples for each in tallies)
        say(
            f"Most of these bytes are {tuples:,} tuples in provisional sections. Workers merge those when their "
            f"partition has more; `streamfold compact {out}` does it here."
        )
