"""An application's topics as a file, and the stream that the recorded applications read."""

import asyncio
import json
import lzma
from pathlib import Path

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete

FORMATS = Path(__file__).parent / "formats"
PARTITIONS = 2
CENTRES = [(0, 0), (20, 0), (10, 20)]

_FIXED = {"cell_size": 2.0, "min_density": 3, "grid_columns": "x,y"}
_COUNT, _TIME = {"window": 2000, "slide": 500}, {"window": "200s", "slide": "50s"}
_COMMON = {"time_column": "at", "keep": "id", "section_size": 700, "flush_after": "1s", "quiet_after": "1s"}
#: Each recorded application's name and settings.
APPLICATIONS = {
    "fixed-count": _COMMON | _FIXED | _COUNT,
    "fixed-time": _COMMON | _FIXED | _TIME,
    "automatic-count": _COMMON | _COUNT,
    "automatic-time": _COMMON | {"grid_columns": "x,y"} | _TIME,
}


class Partition(msgspec.Struct):
    #: The offset of the first record. The others follow it with no gap.
    start: int
    #: Key, value and headers.
    records: list[tuple[bytes | None, bytes | None, list[tuple[str, bytes]]]]


class Topic(msgspec.Struct):
    configs: dict[str, str]
    partitions: list[Partition]


def messages(start, stop):
    """The partition and the JSON of the tuples with these ids: three blobs, ten tuples a second."""
    random = np.random.default_rng(start)
    for number in range(start, stop):
        blob = int(random.integers(3))
        x, y = np.round(CENTRES[blob] + random.normal(size=2), 3).tolist()
        measured = {name: round(random.normal(10 * blob, 1), 2) for name in ("load", "heat", "speed")}
        record = {"id": number, "at": 1_700_000_000_000 + 100 * number, "x": x, "y": y, "kind": "abc"[blob]}
        yield number % PARTITIONS, json.dumps(record | measured).encode()


def save(address, configs, path):
    """`configs` has the configs of each topic to save."""

    async def read():
        async with AIOKafkaConsumer(bootstrap_servers=address) as consumer:
            cluster = await consumer._client.fetch_all_metadata()
            topics = {name: Topic(each, []) for name, each in configs.items()}
            for name, topic in topics.items():
                for number in sorted(cluster.partitions_for_topic(name)):
                    topic.partitions.append(await _read_partition(consumer, TopicPartition(name, number)))
            return topics

    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lzma.compress(msgspec.msgpack.encode(asyncio.run(read()))))


def load(address, path):
    """Make the topics anew, with every record at the offset that it had."""
    topics = msgspec.msgpack.decode(lzma.decompress(path.read_bytes()), type=dict[str, Topic])

    async def write():
        admin = AIOKafkaAdminClient(bootstrap_servers=address)
        await admin.start()
        await admin.create_topics([NewTopic(n, len(t.partitions), 1, None, t.configs) for n, t in topics.items()])
        async with AIOKafkaProducer(bootstrap_servers=address, enable_idempotence=True) as producer:
            for name, topic in topics.items():
                for number, partition in enumerate(topic.partitions):
                    padded = [(b"", b"", [])] * partition.start + partition.records
                    for key, value, headers in padded:
                        await producer.send(name, value, key, number, headers=headers)
                    await producer.flush()
                    if partition.start:
                        await admin.delete_records({TopicPartition(name, number): RecordsToDelete(partition.start)})
        await admin.close()

    asyncio.run(write())
    return topics


async def _read_partition(consumer, where):
    consumer.assign([where])
    start, end = (await consumer.beginning_offsets([where]))[where], (await consumer.end_offsets([where]))[where]
    consumer.seek(where, start)
    records = [await consumer.getone() for _ in range(start, end)]
    assert [record.offset for record in records] == list(range(start, end))
    return Partition(start, [(record.key, record.value, list(record.headers)) for record in records])
