"""`streamfold watch`: an application's cluster updates, as they come."""

import sys
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any, get_args

import click
import msgspec

from streamfold.errors import SettingError
from streamfold.kafka.connection import Connection, NameSettings
from streamfold.settings import build
from streamfold.tuples.settings import InputSettings

from ...options import Command, given_now, json_option, with_settings
from ...page.flags import port_option, serve_option
from ...terminal.progress import say

if TYPE_CHECKING:
    from streamfold.client.subscriber import AsyncSubscriber, Start
    from streamfold.grid.publish.updates import Event, Update


@click.command(cls=Command)
@click.option(
    "--from",
    "start",
    type=click.Choice(["earliest", "newest", "next"]),
    default="newest",
    show_default=True,
    help="The first update: the earliest that Kafka has, the newest, or the next to come.",
)
@click.option("--count", type=click.IntRange(1), metavar="N", help="End after N updates, or N events with --events.")
@click.option("--follow/--no-follow", default=True, help="Wait for more (the default), or end at the last one so far.")
@click.option(
    "--events",
    metavar="A,B",
    multiple=True,
    help="Print only these events, with their example records: appear, vanish, merge, split, flood or all.",
)
@click.option("--group", metavar="NAME=VALUE", help="Where the workers have --group-by, only this group's updates.")
@serve_option
@port_option
@json_option
@with_settings(connection=Connection, application=NameSettings)
def watch(
    start: "Start",
    count: int | None,
    follow: bool,
    events: tuple[str, ...],
    group: str | None,
    serve: bool,
    web_port: int | None,
    as_json: bool,
    connection: Connection,
    application: NameSettings,
) -> None:
    """Follow an application's cluster updates: a summary in a terminal, and JSON Lines in a pipe.

    \b
    Examples:
      streamfold watch --name net
      streamfold watch --name net --serve
      streamfold watch --name net --events appear,flood
      streamfold watch --name net --group tenant=t7
      streamfold watch --name net --from earliest --no-follow > updates.jsonl
      streamfold watch --name net --count 1 | jq .clusters
    """
    import asyncio

    from streamfold.client.subscriber import AsyncSubscriber

    from ...terminal import watching

    types, plain = _event_types(events), as_json or not sys.stdout.isatty()

    async def run() -> None:
        left = count or float("inf")
        subscriber = AsyncSubscriber(application.name, connection, start=start, follow=follow, group=group)
        async with subscriber, AsyncExitStack() as stack:
            if serve:
                from ...page.from_topics import serving

                address = await stack.enter_async_context(
                    serving(connection, application.name, web_port, build(InputSettings, _reading()))
                )
                say(f"The live page is at {address}")
            if not plain:
                say(f"Watching {application.name}." + (" Ctrl-C stops." if follow else ""))
            async for update in subscriber:
                for event in [event for event in update.events if event.type in types] if types else [None]:
                    if event is None:
                        _print(update if plain else watching.update_lines(update))
                    else:
                        found = await _with_records(subscriber, update, event)
                        _print(found if plain else watching.event_lines(update, event, found["examples"]))
                    if not (left := left - 1):
                        return

    with suppress(KeyboardInterrupt):
        asyncio.run(run())


def _event_types(events: tuple[str, ...]) -> set[str]:
    from streamfold.grid.publish.updates import EventType

    known = get_args(EventType)
    types = {word.strip() for given in events for word in given.split(",")}
    if unknown := types - {*known, "all"}:
        raise SettingError(f"There is no event {min(unknown)!r}. Use {', '.join(known)} or all.")
    return set(known) if "all" in types else types


async def _with_records(subscriber: "AsyncSubscriber", update: "Update", event: "Event") -> dict[str, Any]:
    examples = [
        example.to_dict() | {"record": _printable(await subscriber.record(example, **_reading()))}
        for example in event.examples
    ]
    place = {"stream": update.stream, "run": update.run, "seq": update.seq, "time": update.window.end}
    place |= {} if update.group is None else {"group": update.group}
    return place | event.to_dict() | {"examples": examples}


def _printable(record: Any) -> Any:
    """As text if JSON has no way to hold it, as with a map whose keys are booleans."""
    try:
        msgspec.json.encode(record)
    except TypeError:
        return repr(record)
    return record


def _reading() -> dict[str, Any]:
    """The settings that a record is read with, where the environment or the config file has them."""
    return {
        name: value for name, value in given_now().items() if name.startswith(("schema_registry", "protobuf_", "drop"))
    }


def _print(shown: Any) -> None:
    click.echo(shown if isinstance(shown, str) else msgspec.json.encode(shown))
