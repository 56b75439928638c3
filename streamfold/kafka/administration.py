"""Making, checking and deleting topics and consumer groups."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, cast

from aiokafka import errors
from aiokafka.admin import NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.admin import DeleteGroupsRequest

from streamfold.errors import BrokerError
from streamfold.kafka import clients
from streamfold.kafka.connection import Connection
from streamfold.kafka.patches.clients import KafkaAdmin, topics_request
from streamfold.kafka.topics import SAFE_REPLICAS, Existing, Topic, Topics

_SETTLE_SECONDS = 30


async def ensure(
    connection: Connection, topic: str, name: str, *, may_create: bool = True, grouped: bool = False
) -> int:
    """Create what is missing of the application's topics and check all of them. Returns the source's partitions."""
    Topics(name).refuse_as_source(topic)
    async with clients.admin(connection) as admin:
        partitions = await source_partitions(admin, topic)
        wanted = Topics(name).wanted(partitions, grouped=grouped)
        if may_create:
            await create(admin, wanted, connection.replication)
        await check(admin, wanted, connection.replication)
    return partitions


async def source_partitions(admin: KafkaAdmin, topic: str) -> int:
    counts = await partition_counts(admin, [topic])
    if not counts:
        raise BrokerError(f"There is no topic {topic}. `streamfold send` creates it, as does `topics --partitions N`.")
    return counts[topic]


async def partition_counts(admin: KafkaAdmin, names: Collection[str], broker: int | None = None) -> dict[str, int]:
    """The partitions of those of `names` that exist."""
    return {name: len(replicas) for name, replicas in (await _replicas(admin, names, broker)).items()}


async def brokers_of(admin: KafkaAdmin) -> list[int]:
    """Those that are running."""
    return [broker for broker, *_ in (await admin.ask(topics_request([]))).brokers]


async def configs_of(admin: KafkaAdmin, names: Collection[str]) -> dict[str, dict[str, str]]:
    responses: Any = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name) for name in names])
    found = {}
    for response in responses:
        for code, _, _, name, entries in response.resources:
            _raise_for(code, f"reading the configs of {name}")
            found[name] = {key: value for key, value, *_ in entries if value is not None}
    return found


async def check(admin: KafkaAdmin, wanted: list[Topic], replication: int | None = None) -> None:
    """Raise with every way in which a topic is missing or could lose data."""
    replicas = await _replicas(admin, [topic.name for topic in wanted])
    configs, brokers = await configs_of(admin, replicas), await brokers_of(admin)
    found = []
    for topic in wanted:
        if its := replicas.get(topic.name):
            found += topic.problems(Existing(len(its), min(its), configs[topic.name]), len(brokers), replication)
        else:
            found.append(f"{topic.name} is missing. `streamfold topics` creates it, or with --print shows how.")
    if found:
        raise BrokerError("\n".join(found))


async def create(admin: KafkaAdmin, wanted: list[Topic], replication: int | None = None) -> list[str]:
    """Create the topics and partitions that are missing, and wait until every broker knows them. Returns which."""
    counts = await partition_counts(admin, [topic.name for topic in wanted])
    short = [topic for topic in wanted if topic.grows and counts.get(topic.name, topic.partitions) < topic.partitions]
    missing = [topic for topic in wanted if topic.name not in counts]
    for topic in short:
        with suppress(errors.InvalidPartitionsError):  # another worker was quicker
            await admin.create_partitions({topic.name: NewPartitions(topic.partitions)})
    if missing:
        await _create(admin, missing, replication)
    least = {topic.name: topic.partitions if topic.grows else 1 for topic in short + missing}
    await _settled(admin, least, lambda now: all(now.get(name, 0) >= count for name, count in least.items()))
    return list(least)


async def delete(admin: KafkaAdmin, names: list[str]) -> None:
    response: Any = await admin.delete_topics(names)
    for name, code in response.topic_error_codes:
        _raise_for(code, f"deleting {name}")
    await _settled(admin, names, lambda now: not now)


async def group_members(admin: KafkaAdmin, groups: list[str]) -> dict[str, int]:
    """How many members each of `groups` has, of those that exist."""
    existing = {group for group, _ in await admin.list_consumer_groups()}
    responses: Any = await admin.describe_consumer_groups([group for group in groups if group in existing])
    members = {}
    for response in responses:
        for code, group, _, _, _, joined, *_ in response.groups:
            _raise_for(code, f"describing the group {group}")
            members[group] = len(joined)
    return members


async def members_metadata(admin: KafkaAdmin, group: str) -> list[bytes]:
    """What each member told the group when it joined."""
    (response,) = cast(Any, await admin.describe_consumer_groups([group]))
    ((code, _, _, _, _, members, *_),) = response.groups
    _raise_for(code, f"describing the group {group}")
    return [metadata for *_, metadata, _ in members]


async def delete_group(admin: KafkaAdmin, group: str) -> None:
    response = await admin.ask(DeleteGroupsRequest([group]), await admin.find_coordinator(group))
    for _, code in response.results:
        _raise_for(code, f"deleting the group {group}")


async def _replicas(admin: KafkaAdmin, names: Collection[str], broker: int | None = None) -> dict[str, list[int]]:
    """For each of `names` that exists, how many replicas each partition has."""
    found = {}
    for code, name, _, partitions, *_ in (await admin.ask(topics_request(names), broker)).topics:
        if errors.for_code(code) not in (errors.UnknownTopicOrPartitionError, errors.LeaderNotAvailableError):
            _raise_for(code, name)
            found[name] = [len(replicas) for _, _, _, replicas, *_ in partitions]
    return found


async def _create(admin: KafkaAdmin, topics: list[Topic], replication: int | None) -> None:
    """Only the controller knows how many brokers there are, since the metadata leaves out any that is restarting."""
    failed = []
    for replicas in [replication] if replication else range(SAFE_REPLICAS, 0, -1):
        response: Any = await admin.create_topics([_new(topic, replicas) for topic in topics])
        failed = [each for each in response.topic_errors if each[1] not in (0, errors.TopicAlreadyExistsError.errno)]
        if not failed or failed[0][1] != errors.InvalidReplicationFactorError.errno:
            break
    for name, code, message in failed:
        _raise_for(code, f"creating {name}: {message}")


def _new(topic: Topic, replicas: int) -> NewTopic:
    new = NewTopic(topic.name, 1, replicas, None, topic.replicated_configs(replicas))
    new.num_partitions = topic.partitions  # the constructor refuses -1, the broker's default
    return new


async def _settled(admin: KafkaAdmin, names: Collection[str], done: Callable[[dict[str, int]], bool]) -> None:
    """Each broker learns of a change a moment after the controller has confirmed it."""
    deadline, informed = time.monotonic() + _SETTLE_SECONDS, set()
    while names and (waited_for := set(await brokers_of(admin)) - informed):
        if time.monotonic() > deadline:
            raise BrokerError(
                f"Kafka accepted a change to {', '.join(names)}, but has not made it in {_SETTLE_SECONDS} s."
            )
        for broker in waited_for:
            with suppress(errors.NodeNotReadyError, errors.KafkaConnectionError):  # it has just gone
                informed |= {broker} if done(await partition_counts(admin, names, broker)) else set()
        await asyncio.sleep(0.05 * bool(waited_for - informed))


def _raise_for(code: int, about: str) -> None:
    if code:
        raise errors.for_code(code)(about)
