"""`streamfold topics` and `streamfold reset`: an application's topics, from their making to their end."""

import json
import shlex
import sys
from typing import Any

import click

from streamfold.errors import BrokerError, SettingError
from streamfold.kafka.connection import Connection, NameSettings, TopicSettings
from streamfold.kafka.topics import SAFE_REPLICAS, Topic, Topics

from ...options import Command, given_now, json_option, with_settings
from ...terminal.progress import say

#: A worker that has stopped keeps its place in the group for its session timeout, in case it comes back.
_LINGER_SECONDS = 20


@click.command(cls=Command)
@click.option("--check", is_flag=True, help="Change nothing; fail if a topic is missing or could lose data.")
@click.option("--print", "only_print", is_flag=True, help="Change nothing; print the commands that create them.")
@click.option(
    "--partitions",
    type=click.IntRange(1, 10_000),
    help="The source topic's partitions: to create it too if it is missing, or to --print with no broker.",
)
@click.option("--group-by", metavar="A,B", help="As the workers have it: groups need more partitions.")
@json_option
@with_settings(connection=Connection, source=TopicSettings, application=NameSettings)
def topics(
    check: bool,
    only_print: bool,
    partitions: int | None,
    group_by: str | None,
    as_json: bool,
    connection: Connection,
    source: TopicSettings,
    application: NameSettings,
) -> None:
    """Create, check or print an application's topics.

    A worker does this by itself where it may create topics.

    \b
    Examples:
      streamfold topics --topic flows --name net
      streamfold topics --topic flows --name net --check
      streamfold topics --topic flows --name net --partitions 6 --print > create-topics.sh
    """
    import asyncio

    from streamfold.kafka import administration, clients

    if check and only_print:
        raise SettingError("Choose one of --check and --print.")
    names, replication = Topics(application.name), connection.replication
    grouped = bool(group_by or given_now().get("group_by"))

    async def prepare() -> tuple[list[Topic], list[str], int]:
        if only_print and partitions:
            return names.wanted(partitions, grouped=grouped), [], SAFE_REPLICAS
        async with clients.admin(connection) as admin:
            creates, made = not (check or only_print), []
            names.refuse_as_source(source.topic)
            if creates and partitions:
                made += await administration.create(admin, [Topic(source.topic, partitions)], replication)
            wanted = names.wanted(await administration.source_partitions(admin, source.topic), grouped=grouped)
            made += await administration.create(admin, wanted, replication) if creates else []
            if not only_print:
                await administration.check(admin, wanted, replication)
            return wanted, made, len(await administration.brokers_of(admin))

    wanted, made, brokers = asyncio.run(prepare())
    replicas = replication or min(SAFE_REPLICAS, brokers)
    if as_json:
        listed = [
            {"name": each.name, "partitions": each.partitions, "replication": replicas}
            | {"configs": each.replicated_configs(replicas)}
            for each in wanted
        ]
        click.echo(json.dumps({"topics": listed, "created": made}))
    elif only_print:
        click.echo("\n".join(_creation(topic, connection, replicas) for topic in wanted))
    else:
        for name in dict.fromkeys(made + names.names):
            click.echo(f"{'created' if name in made else 'ok':8}{name}")


@click.command(cls=Command)
@click.option("--dry-run", is_flag=True, help="List what would be deleted, and delete nothing.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@json_option
@with_settings(connection=Connection, application=NameSettings)
def reset(dry_run: bool, yes: bool, as_json: bool, connection: Connection, application: NameSettings) -> None:
    """Delete an application from Kafka: its archive, its updates and its place in the source.

    Stop its workers first. The source topic, pulled copies and the history in a bucket stay as they are.

    \b
    Examples:
      streamfold reset --name net --dry-run
      streamfold reset --name net --yes
    """
    import asyncio

    name = application.name
    found = asyncio.run(_survey(connection, name))
    listing = "\n".join(
        [f"  topic {topic}" for topic in found["topics"]] + [f"  group {group}" for group in found["groups"]]
    )
    if listing and not dry_run:
        if not yes and not sys.stdin.isatty():
            raise SettingError(f"This deletes the archive of {name} for good. Add --yes, or look with --dry-run.")
        if not yes:
            click.confirm(f"{listing}\nDelete these, the archive of {name} among them?", abort=True, err=True)
        asyncio.run(_delete(connection, name, found))
    if as_json:
        click.echo(json.dumps(found | {"deleted": bool(listing) and not dry_run}))
    elif listing:
        click.echo(f"{'Would delete' if dry_run else 'Deleted'}:\n{listing}")
        click.echo("Any history in a bucket (archive_url) stays there, so a new application needs another place.")
    else:
        click.echo(f"There is no application {name} in Kafka at {connection.broker}.")


def _creation(topic: Topic, connection: Connection, replicas: int) -> str:
    words = ["kafka-topics.sh", "--bootstrap-server", ",".join(connection.servers), "--create", "--if-not-exists"]
    words += ["--topic", topic.name, "--partitions", str(topic.partitions), "--replication-factor", str(replicas)]
    configs = topic.replicated_configs(replicas)
    return shlex.join(words + [word for pair in configs.items() for word in ("--config", "=".join(pair))])


async def _survey(connection: Connection, name: str) -> dict[str, Any]:
    """Someone else may own a group `orders` or a topic `orders-points`: only our changelogs show that they are ours."""
    from streamfold.kafka import administration, clients

    names = Topics(name)
    async with clients.admin(connection) as admin:
        existing = await administration.partition_counts(admin, names.names)
        if names.cells_changelog not in existing:
            return {"topics": [], "groups": []}
        groups = await administration.group_members(admin, names.groups)
    return {"topics": [topic for topic in names.names if topic in existing], "groups": sorted(groups)}


async def _delete(connection: Connection, name: str, found: dict[str, Any]) -> None:
    import asyncio

    from streamfold.kafka import administration, clients

    async with clients.admin(connection) as admin:
        for waited in range(_LINGER_SECONDS + 1):
            workers = sum((await administration.group_members(admin, found["groups"])).values())
            if not workers:
                break
            if waited == 0:
                say(f"Waiting up to {_LINGER_SECONDS} s for Kafka to see that the workers of {name} have stopped.")
            if waited == _LINGER_SECONDS:
                raise BrokerError(f"The group {name} still has {workers} members. Stop its workers, and try again.")
            await asyncio.sleep(1)
        for group in found["groups"]:
            await administration.delete_group(admin, group)
        await administration.delete(admin, found["topics"])
