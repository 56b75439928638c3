"""`streamfold send`: files to a topic."""

import json
import sys
from typing import TYPE_CHECKING, Any

import click
import msgspec

from streamfold.errors import InputError, StreamfoldError
from streamfold.kafka.connection import Connection, TopicSettings
from streamfold.settings import Settings, declared
from streamfold.tuples.settings import InputSettings

from ...options import INCOMPLETE, Command, json_option, with_settings
from ...terminal.progress import progress, say

if TYPE_CHECKING:
    from streamfold.client.producer import Compression
    from streamfold.tuples.records import Reject

_SPELLING = ("time_column", "time_format", "date_order", "missing", "decimal", "delimiter", "header", "encoding")
#: The settings that say how a file is written and what to leave out. Roles are the worker's to say.
Spelling: Any = msgspec.defstruct(
    "Spelling",
    [
        (each.name, each.annotation, each.default)
        for each in declared(InputSettings)
        if each.name in (*_SPELLING, "first_index", "drop")
    ],
    bases=(Settings,),
)


@click.command(cls=Command)
@click.argument("files", nargs=-1, metavar="FILE...")
@click.option(
    "--partitions",
    type=click.IntRange(1, 10_000),
    help="Partitions for the topic, if it has to be created. By default as many as the broker gives.",
)
@click.option(
    "--compression",
    type=click.Choice(["none", "gzip", "snappy", "lz4", "zstd"]),
    default="zstd",
    show_default=True,
    help="The codec for the blocks.",
)
@json_option
@with_settings(connection=Connection, source=TopicSettings, spelling=Spelling)
def send(
    files: tuple[str, ...],
    partitions: int | None,
    compression: "Compression",
    as_json: bool,
    connection: Connection,
    source: TopicSettings,
    spelling: Settings,
) -> None:
    """Send files to a Kafka topic, in blocks of many tuples.

    It reads what `run` reads; - is standard input. A row that cannot be read is named on standard error, and the exit
    status is then 3. Settings for the columns' roles, such as --keep, go to the worker.

    \b
    Examples:
      streamfold send flows.csv.gz --topic flows --partitions 4
      tail -f events.jsonl | streamfold send - --broker kafka:9092 --topic events
    """
    if not files and sys.stdin.isatty():
        raise click.UsageError("Name a file to send, or - for standard input.")
    import os

    from streamfold.client.background import Background
    from streamfold.client.producer import AsyncProducer
    from streamfold.tuples.files.detection import check_paths
    from streamfold.tuples.messages.blocks import pack

    paths, settings = list(files or ["-"]), InputSettings(**msgspec.structs.asdict(spelling))
    check_paths(paths)  # before a topic is created for a wrong name
    producer = AsyncProducer(source.topic, connection, partitions=partitions, compression=compression)
    size = sum(map(os.path.getsize, paths)) if all(map(os.path.isfile, paths)) else None
    counts = dict.fromkeys(["tuples", "blocks", "rejected"], 0)

    def reject(row: "Reject") -> None:
        counts["rejected"] += 1
        say(f"Not sent: {row}.")

    try:
        with Background() as background, progress("Sending", size) as bar:
            background.enter(producer)
            if partitions not in (None, producer.partitions):
                say(f"{source.topic} exists already, and keeps its {producer.partitions} partitions.")

            def read(done: int) -> None:
                bar.show(done, counts["tuples"])

            for block, tuples in pack(paths, settings, producer.block_bytes, on_reject=reject, on_progress=read):
                background.run(producer.send_block(block, tuples))
                counts["tuples"] += tuples
                counts["blocks"] += 1
    except (StreamfoldError, KeyboardInterrupt) as error:
        if not counts["tuples"]:
            raise
        cause = str(error) or "Interrupted."
        raise StreamfoldError(f"{cause} At least {producer.sent:,} tuples had reached {source.topic}.") from None
    if not counts["tuples"]:
        raise InputError("The input holds no tuples.")
    if as_json:
        click.echo(json.dumps({"topic": source.topic, "partitions": producer.partitions, **counts}))
    else:
        left_out = f" Not sent, as named above: {counts['rejected']:,}." * bool(counts["rejected"])
        click.echo(f"Sent {counts['tuples']:,} tuples to {source.topic}.{left_out}")
    if counts["rejected"]:
        sys.exit(INCOMPLETE)
