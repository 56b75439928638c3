"""The first messages of a topic, from which its profile is judged."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from itertools import chain, zip_longest

from streamfold.kafka.connection import Connection, TopicSettings
from streamfold.kafka.reading import Log, Polled, open_log
from streamfold.tuples.inference.infer import SAMPLE

_SAMPLE_BYTES = 16 << 20


def sample(connection: Connection, topic: str) -> list[Polled]:
    async def read() -> list[Polled]:
        async with open_log(connection, TopicSettings(topic=topic).topic) as log:
            return await first_messages(log, await log.extents())

    return asyncio.run(read())


async def first_messages(log: Log, stretches: Mapping[int, range]) -> list[Polled]:
    """In turn from each partition, since a keyed topic's may differ. The same stretches give the same messages."""
    filled = {partition: stretch for partition, stretch in stretches.items() if stretch}
    shares = [await _head(log, {partition: stretch}, len(filled)) for partition, stretch in filled.items()]
    return [record for record in chain.from_iterable(zip_longest(*shares)) if record is not None]


async def _head(log: Log, stretch: Mapping[int, range], shares: int) -> list[Polled]:
    head, size = [], 0
    async with aclosing(log.read(stretch)) as fetches:
        async for records in fetches:
            for record in records:
                head.append(record)
                size += len(record.value or b"")
                if len(head) * shares >= SAMPLE or size * shares >= _SAMPLE_BYTES:
                    return head
    return head
