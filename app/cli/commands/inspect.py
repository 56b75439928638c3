"""`streamfold inspect`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click
import msgspec

from streamfold.errors import InputError
from streamfold.kafka.connection import Connection
from streamfold.tuples.settings import InputSettings

from ...options import Command, given_now, json_option, with_settings

if TYPE_CHECKING:
    from streamfold.tuples.batch import Batch
    from streamfold.tuples.profile import Profile


@click.command(cls=Command)
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("--topic", metavar="NAME", help="Judge the first messages of this Kafka topic instead of files.")
@json_option
@with_settings(reading=InputSettings, connection=Connection)
def inspect(
    files: tuple[str, ...], topic: str | None, as_json: bool, reading: InputSettings, connection: Connection
) -> None:
    """Print the profile that would be used, as TOML to edit and pass back, and what rounding would save.

    The profile gives each column its role: vector, number, category, time or kept. It is judged from the first
    tuples and from the settings given here. Standard error then shows what those tuples take when they are exact
    and at three values of --max-error, with the step that each column would be rounded to.

    \b
    Examples:
      streamfold inspect flows.csv
      streamfold inspect flows.csv --keep vlan > flows.toml
      streamfold run flows.csv --profile flows.toml --out flows
      streamfold inspect --topic flows --broker localhost:9092
    """
    topic = topic or (None if files else given_now().get("topic"))
    if bool(files) == bool(topic):
        raise click.UsageError("Name either files (- is standard input) or a --topic.")
    from streamfold.tuples.inference.profile_text import to_toml

    from ...terminal.preview import preview
    from ...terminal.progress import say

    profile, tuples = _of_topic(topic, connection, reading) if topic else _of_files(files, reading)
    click.echo(msgspec.json.encode(profile) if as_json else to_toml(profile).rstrip().encode())
    if len(tuples):
        say(f"\n{preview(tuples)}")


def _of_files(files: tuple[str, ...], settings: InputSettings) -> tuple[Profile, Batch]:
    from streamfold.tuples.sources import Reject, read

    from ...terminal.preview import first_section
    from ...terminal.progress import say

    rejects: list[Reject] = []
    batches = read(files, settings, on_reject=rejects.append)
    if (first := next(batches, None)) is None:
        raise InputError(f"There are no tuples in {', '.join(files)}." + (f" {rejects[0]}." if rejects else ""))
    if rejects:
        say(f"Of the first {len(first) + len(rejects):,} records, {len(rejects):,} would be rejected. {rejects[0]}.")
    # Standard input may be a live stream, whose next tuples could take hours.
    return first.profile, first_section(first, () if "-" in files else batches)


def _of_topic(topic: str, connection: Connection, settings: InputSettings) -> tuple[Profile, Batch]:
    from streamfold.kafka.schemas.reader import schemas_for
    from streamfold.tuples.messages.decoding import decode, first_problem, infer_profile

    from ...replay.first_messages import sample

    messages = sample(connection, topic)
    if (profile := infer_profile(messages, settings, schemas_for(settings))) is None:
        problem = first_problem(messages, schemas_for(settings))
        raise InputError(f"The topic {topic} has no tuples to judge by." + (f" {problem}." if problem else ""))
    # The messages were taken from each partition in turn, and a section holds one partition's.
    own = [message for message in messages if message.partition == messages[0].partition]
    return profile, decode(own, 0, profile, settings, schemas_for(settings))[0]
