"""An application's own topics: their names, what each must be like, and making, checking and deleting them."""

import asyncio
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.admin import DeleteGroupsRequest
from aiokafka.protocol.metadata import MetadataRequest

from streamfold.errors import BrokerError, SettingError
from streamfold.kafka import clients
from streamfold.kafka.connection import Connection

#: A record whose key, value and headers are within this fits any of the application's topics.
MESSAGE_BYTES = 1_000_000
#: The same for NAME-rejected, which must hold a source message of Kafka's default greatest size, and its cause.
REJECTED_BYTES = 1_100_000

_DAY = 86_400_000
_OVERHEAD = 1024
_FOR_EVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_COMPACTED = {"cleanup.policy": "compact"}
#: Kafka frees space a closed segment at a time, and by default closes one only after a gigabyte or a week.
_SEGMENTS = {"segment.bytes": str(64 << 20), "segment.ms": str(_DAY)}
_SETTLE_SECONDS = 30


@dataclass(frozen=True)
class Topic:
    name: str
    #: -1 leaves it to the broker.
    partitions: int
    #: The application would lose data with any other value of these.
    required: Mapping[str, str] = field(default_factory=dict)
    #: These are given to a new topic, and an operator may change them.
    advised: Mapping[str, str] = field(default_factory=dict)
    message_bytes: int = 0
    #: Its partitions follow the source's, which can only become more.
    grows: bool = False

    @property
    def configs(self) -> dict[str, str]:
        size = {"max.message.bytes": str(self.message_bytes + _OVERHEAD)} if self.message_bytes else {}
        return {**self.required, **self.advised, **size}

    def problems(self, partitions: int, configs: Mapping[str, str]) -> Iterator[str]:
        """How an existing topic of this name falls short."""
        if partitions < self.partitions:
            yield f"{self.name} has {partitions} partitions and needs {self.partitions}. `streamfold topics` adds them."
        if partitions > self.partitions and not self.grows:
            yield f"{self.name} has {partitions} partitions and must have 1. Delete it, or choose another name."
        for key, value in self.required.items():
            if configs[key] != value:
                yield f"{self.name} has {key}={configs[key]}, with which Kafka could drop data. Set it to {value}."
        if int(configs["max.message.bytes"]) < self.message_bytes + _OVERHEAD:
            yield f"{self.name} needs max.message.bytes={self.configs['max.message.bytes']} or more."


class Topics:
    """The names of the topics of the application `name`, and of its consumer groups."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.profile = f"{name}-profile"
        self.points = f"{name}-points"
        self.clusters = f"{name}-clusters"
        self.cells = f"{name}-cells"
        self.rejected = f"{name}-rejected"
        self.sections_changelog = f"{name}-sections-changelog"
        self.cells_changelog = f"{name}-cells-changelog"
        #: The group in which the grid tells the workers, whose own group is `name`, how far to read ahead.
        self.pace_group = f"{name}-pace"
        self.groups = [name, self.pace_group]

    @property
    def names(self) -> list[str]:
        return [topic.name for topic in self.wanted(1)]

    def refuse_as_source(self, topic: str) -> None:
        if topic in self.names:
            raise SettingError(f"An application {self.name} needs {topic} as a topic of its own. Choose another name.")

    def wanted(self, partitions: int) -> list[Topic]:
        """The topics for a source of that many partitions."""
        return [
            # Its first record wins, so it can be neither compacted nor expired. It gains a record for each new field.
            Topic(self.profile, 1, _FOR_EVER, {}, MESSAGE_BYTES),
            # The grid deletes the points behind its checkpoint, and needs all the others.
            Topic(self.points, 1, _FOR_EVER, _SEGMENTS, MESSAGE_BYTES),
            Topic(self.clusters, 1, {}, _expiring(days=7, gigabytes=4), MESSAGE_BYTES),
            Topic(self.cells, 1, {}, _expiring(days=7, gigabytes=1), MESSAGE_BYTES),
            Topic(self.rejected, 1, {}, _expiring(days=30, gigabytes=None), REJECTED_BYTES),
            Topic(self.sections_changelog, partitions, _COMPACTED, _SEGMENTS, MESSAGE_BYTES, grows=True),
            Topic(self.cells_changelog, 1, _COMPACTED, _SEGMENTS, MESSAGE_BYTES),
        ]


async def ensure(connection: Connection, topic: str, name: str, *, may_create: bool = True) -> int:
    """Create what is missing of the application's topics and check all of them. Returns the source's partitions."""
    Topics(name).refuse_as_source(topic)
    async with clients.admin(connection) as admin:
        partitions = await source_partitions(admin, topic)
        wanted = Topics(name).wanted(partitions)
        if may_create:
            await create(admin, wanted)
        found = await problems(admin, wanted)
    if found:
        raise BrokerError("\n".join(found))
    return partitions


async def source_partitions(admin: AIOKafkaAdminClient, topic: str) -> int:
    counts = await partition_counts(admin, [topic])
    if not counts:
        raise BrokerError(f"There is no topic {topic}. `streamfold send` creates it, as does `topics --partitions N`.")
    return counts[topic]


async def partition_counts(admin: AIOKafkaAdminClient, names: Collection[str]) -> dict[str, int]:
    """The partitions of those of `names` that exist."""
    # describe_topics would make a broker with auto.create.topics.enable create them, with the wrong configs.
    metadata: Any = await admin._send_request(MetadataRequest(list(names), allow_auto_topic_creation=False))
    counts = {}
    for code, name, _, partitions, *_ in metadata.topics:
        if errors.for_code(code) is not errors.UnknownTopicOrPartitionError:
            _raise_for(code, name)
            counts[name] = len(partitions)
    return counts


async def configs_of(admin: AIOKafkaAdminClient, names: Collection[str]) -> dict[str, dict[str, str]]:
    responses: Any = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name) for name in names])
    found = {}
    for response in responses:
        for code, _, _, name, entries in response.resources:
            _raise_for(code, f"reading the configs of {name}")
            found[name] = {key: value for key, value, *_ in entries}
    return found


async def problems(admin: AIOKafkaAdminClient, wanted: list[Topic]) -> list[str]:
    counts = await partition_counts(admin, [topic.name for topic in wanted])
    configs = await configs_of(admin, counts)
    found = []
    for topic in wanted:
        if topic.name in counts:
            found += topic.problems(counts[topic.name], configs[topic.name])
        else:
            found.append(f"{topic.name} is missing. `streamfold topics` creates it, or with --print shows how.")
    return found


async def create(admin: AIOKafkaAdminClient, wanted: list[Topic]) -> list[str]:
    """Create the topics and partitions that are missing, replicated as the broker's default says. Returns which."""
    counts = await partition_counts(admin, [topic.name for topic in wanted])
    short = [topic for topic in wanted if topic.grows and counts.get(topic.name, topic.partitions) < topic.partitions]
    missing = [topic for topic in wanted if topic.name not in counts]
    for topic in short:
        with suppress(errors.InvalidPartitionsError):  # another worker was quicker
            await admin.create_partitions({topic.name: NewPartitions(topic.partitions)})
    if missing:
        # aiokafka accepts -1, the broker's default, only beside a list of replicas, which may be empty.
        response: Any = await admin.create_topics(
            [NewTopic(topic.name, topic.partitions, -1, {}, topic.configs) for topic in missing]
        )
        for name, code, message in response.topic_errors:
            if errors.for_code(code) is not errors.TopicAlreadyExistsError:
                _raise_for(code, f"creating {name}: {message}")
    least = {topic.name: topic.partitions if topic.grows else 1 for topic in short + missing}
    await _settled(admin, least, lambda now: all(now.get(name, 0) >= count for name, count in least.items()))
    return list(least)


async def delete(admin: AIOKafkaAdminClient, names: list[str]) -> None:
    response: Any = await admin.delete_topics(names)
    for name, code in response.topic_error_codes:
        _raise_for(code, f"deleting {name}")
    await _settled(admin, names, lambda now: not now)


async def group_members(admin: AIOKafkaAdminClient, groups: list[str]) -> dict[str, int]:
    """How many members each of `groups` has, of those that exist."""
    existing = {group for group, _ in await admin.list_consumer_groups()}
    responses: Any = await admin.describe_consumer_groups([group for group in groups if group in existing])
    members = {}
    for response in responses:
        for code, group, _, _, _, joined, *_ in response.groups:
            _raise_for(code, f"describing the group {group}")
            members[group] = len(joined)
    return members


async def delete_group(admin: AIOKafkaAdminClient, group: str) -> None:
    response: Any = await admin._send_request(DeleteGroupsRequest([group]), await admin.find_coordinator(group))
    for _, code in response.results:
        _raise_for(code, f"deleting the group {group}")


async def _settled(admin: AIOKafkaAdminClient, names: Collection[str], done: Callable[[dict[str, int]], bool]) -> None:
    """Brokers learn of a change a moment after the controller has confirmed it."""
    for _ in range(_SETTLE_SECONDS * 20):
        if done(await partition_counts(admin, names)):
            return
        await asyncio.sleep(0.05)
    raise BrokerError(f"Kafka accepted a change to {', '.join(names)}, but has not made it in {_SETTLE_SECONDS} s.")


def _expiring(days: int, gigabytes: int | None) -> dict[str, str]:
    limits = {"retention.ms": str(days * _DAY), "retention.bytes": str(gigabytes << 30 if gigabytes else -1)}
    return {"cleanup.policy": "delete", **limits, **_SEGMENTS}


def _raise_for(code: int, about: str) -> None:
    if code:
        raise errors.for_code(code)(about)
