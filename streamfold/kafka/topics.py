"""An application's own topics: their names, and what each must be like."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from streamfold.errors import SettingError

#: A record whose key, value and headers are within this fits any of the application's topics.
MESSAGE_BYTES = 1_000_000
#: The same for NAME-rejected, which must hold a source message of Kafka's default greatest size, and its cause.
REJECTED_BYTES = 1_100_000
SAFE_REPLICAS = 3

_DAY = 86_400_000
#: A changelog keeps its tombstones at least this long, so that a copy which is behind still sees them.
TOMBSTONE_MS = _DAY
#: Each source partition writes to every grid, so more grids cost more records.
_FEWEST_GRIDS, _MOST_GRIDS = 4, 12
_OVERHEAD = 1024
_FOR_EVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_COMPACTED = {"cleanup.policy": "compact"}
#: Kafka frees space a closed segment at a time, and by default closes one only after a gigabyte or a week.
_SEGMENTS = {"segment.bytes": str(64 << 20), "segment.ms": str(_DAY)}
#: By default Kafka cleans a log only once half of it is new, so erased tuples could stay on its disks for ever.
_CLEANED = _SEGMENTS | {"max.compaction.lag.ms": str(_DAY), "delete.retention.ms": str(_DAY)}


class Existing(NamedTuple):
    """A topic as the cluster has it."""

    partitions: int
    #: Of the partition that has the fewest.
    replicas: int
    #: A hosted service may leave some out.
    configs: Mapping[str, str]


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

    def replicated_configs(self, replicas: int) -> dict[str, str]:
        return self.configs | {
            "min.insync.replicas": str(_in_sync(replicas)),
            "unclean.leader.election.enable": "false",
        }

    def problems(self, existing: Existing, brokers: int, replication: int | None) -> Iterator[str]:
        """How an existing topic of this name falls short. `replication` is the setting."""
        partitions, _, configs = existing
        if partitions < self.partitions:
            yield f"{self.name} has {partitions} partitions and needs {self.partitions}. `streamfold topics` adds them."
        if partitions > self.partitions and not self.grows:
            yield f"{self.name} has {partitions} partitions and must have 1. Delete it, or choose another name."
        for key, value in self.required.items():
            if configs.get(key, value) != value:
                yield f"{self.name} has {key}={configs[key]}, with which Kafka could drop data. Set it to {value}."
        least = {"max.message.bytes": self.message_bytes + _OVERHEAD}
        least |= {"delete.retention.ms": TOMBSTONE_MS} if self.required == _COMPACTED else {}
        for key, value in least.items():
            if int(configs.get(key, value)) < value:
                yield f"{self.name} needs {key}={value} or more, and has {configs[key]}."
        yield from self._risks(existing, replication or min(SAFE_REPLICAS, brokers), meant=replication is not None)

    def _risks(self, existing: Existing, replicas: int, *, meant: bool) -> Iterator[str]:
        configs, risk = existing.configs, "so the loss of one broker could lose data"
        if existing.replicas < replicas:
            yield (
                f"{self.name} has a replication factor of {existing.replicas}, {risk}. "
                f"Raise it to {replicas}, or give --replication {existing.replicas} if that is meant."
            )
        elif int(configs.get("min.insync.replicas", replicas)) < _in_sync(replicas):
            yield f"{self.name} has min.insync.replicas={configs['min.insync.replicas']}, {risk}. Set it to 2."
        if configs.get("unclean.leader.election.enable") == "true" and not (meant and replicas < SAFE_REPLICAS):
            yield f"{self.name} has unclean.leader.election.enable=true, {risk}. Set it to false."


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

    def wanted(self, partitions: int, *, grouped: bool = False) -> list[Topic]:
        """The topics for a source of that many partitions."""
        grids = grids_for(partitions, grouped=grouped)
        return [
            # Its first record wins, so it can be neither compacted nor expired. It gains a record for each change.
            Topic(self.profile, 1, _FOR_EVER, {}, MESSAGE_BYTES),
            # The grid deletes the points behind its checkpoint, and needs all the others.
            Topic(self.points, grids, _FOR_EVER, _SEGMENTS, MESSAGE_BYTES, grows=True),
            Topic(self.clusters, 1, {}, _expiring(days=7, gigabytes=4), MESSAGE_BYTES),
            Topic(self.cells, 1, {}, _expiring(days=7, gigabytes=1), MESSAGE_BYTES),
            Topic(self.rejected, 1, {}, _expiring(days=30, gigabytes=None), REJECTED_BYTES),
            Topic(self.sections_changelog, partitions, _COMPACTED, _CLEANED, MESSAGE_BYTES, grows=True),
            Topic(self.cells_changelog, grids, _COMPACTED, _CLEANED, MESSAGE_BYTES, grows=True),
        ]


def grids_for(partitions: int, *, grouped: bool) -> int:
    """The partitions of NAME-points, each with a grid agent, for a source of that many; `grouped` is by `group_by`."""
    return min(max(partitions, _FEWEST_GRIDS), _MOST_GRIDS) if grouped else 1


def _expiring(days: int, gigabytes: int | None) -> dict[str, str]:
    limits = {"retention.ms": str(days * _DAY), "retention.bytes": str(gigabytes << 30 if gigabytes else -1)}
    return {"cleanup.policy": "delete", **limits, **_SEGMENTS}


def _in_sync(replicas: int) -> int:
    """With fewer than three replicas, asking for two would stop all writes whenever one broker restarts."""
    return 2 if replicas >= SAFE_REPLICAS else 1
