"""How each task of an application is doing, for anyone who may describe its consumer group.

A worker commits its partitions' offsets once a second, and a pulse is the metadata of such an offset.
"""

from collections.abc import Collection
from contextlib import suppress

import msgspec
from aiokafka import TopicPartition

from streamfold.kafka.patches.clients import KafkaAdmin

PULSE_SECONDS = 1.0


class Pulse(msgspec.Struct, omit_defaults=True):
    #: Unix time.
    at: float = 0
    #: The worker has stopped.
    last: bool = False
    #: Of a grid: the sum of the source offsets that it has counted up to. None while it is restored.
    reached: int | None = None
    #: A source partition's tuples a second, or how fast a grid's `reached` grows.
    rate: float = 0
    archived_tuples: int = 0
    archived_bytes: int = 0
    mean_error: float = 0
    error_ratio: float = 0
    #: Of a grid: how many partitions of NAME-points are in use.
    grids: int = 1


async def read_pulses(
    admin: KafkaAdmin, group: str, partitions: Collection[TopicPartition]
) -> dict[TopicPartition, Pulse | None]:
    pulses: dict[TopicPartition, Pulse | None] = dict.fromkeys(partitions)
    for where, committed in (await admin.list_consumer_group_offsets(group, partitions=list(partitions))).items():
        with suppress(msgspec.DecodeError):  # the offset was committed with no pulse
            pulses[where] = msgspec.json.decode(committed.metadata, type=Pulse)
    return pulses
