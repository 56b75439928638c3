"""Puts a finished replay into Kafka under a name of its own, where `watch`, `pull` and subscribers find it."""

from collections.abc import Iterator

import msgspec

from streamfold.archive.folder import Folder
from streamfold.archive.format.journal import is_checkpoint, partitions
from streamfold.archive.format.store import MemoryStore, Record
from streamfold.archive.history import read_cells, read_updates
from streamfold.archive.write.writer import Writer
from streamfold.errors import BrokerError
from streamfold.kafka import administration, clients, topics, wire
from streamfold.kafka.connection import Connection
from streamfold.kafka.deliveries import Deliveries
from streamfold.kafka.reading import Log, open_log
from streamfold.kafka.update_feed import UpdateFeed, newest_offset

from ...tables.fencing import counts, landing_at

#: A replay's records in NAME-profile begin so. The first claims the name, and the one with this header ends the job.
_CLAIM, _COMPLETE = b'{"replay":', ("complete", b"")


async def refuse_taken(connection: Connection, name: str, run: str) -> bool:
    """Whether the replay `run` has the name already. As among workers, the first record of NAME-profile decides."""
    topic = topics.Topics(name).profile
    async with clients.admin(connection) as admin:
        if not await administration.partition_counts(admin, [topic]):
            return False
    async with open_log(connection, topic) as log:
        first = await log.record_at(0, 0)
    if first and first.value != _claim(run):
        raise BrokerError(
            f"The name {name} belongs to a live application or to another replay. Choose a new one, "
            "or clear that one with `streamfold reset`."
        )
    return first is not None


async def publish(connection: Connection, source: str, name: str, run: str, folder: Folder) -> None:
    """Send whatever an earlier attempt has not."""
    names = topics.Topics(name)
    await administration.ensure(connection, source, name)
    if not await refuse_taken(connection, name, run):
        async with clients.producer(connection) as producer:
            deliveries = Deliveries(producer)
            await deliveries.send(names.profile, 0, None, _claim(run), [("topic", source.encode())])
            await deliveries.finish()
        await refuse_taken(connection, name, run)
    done = await _last_sent(connection, names.clusters)
    async with clients.producer(connection) as producer:
        deliveries = Deliveries(producer)
        for (_, seq, cells), update in zip(read_cells(folder), read_updates(folder), strict=True):
            unsent, done = done is None, None if done == (run, update.key, seq) else done
            for topic, message in ((names.cells, cells), (names.clusters, msgspec.json.encode(update))):
                for key, value, headers in wire.split(run, seq, message, update.key) if unsent else ():
                    await deliveries.send(topic, 0, key, value, headers)
                await deliveries.finish()
        await _publish_archive(connection, names.sections_changelog, folder, deliveries)
        await deliveries.send(names.profile, 0, None, _claim(run), [_COMPLETE])
        await deliveries.finish()


async def is_complete(profile: Log) -> bool | None:
    """Whether all of a replay is published; None if no replay has the name."""
    first = await profile.record_at(0, 0)
    if first is None or not (first.value or b"").startswith(_CLAIM):
        return None
    records = [record async for fetched in profile.read(await profile.extents()) for record in fetched]
    return any(_COMPLETE in record.headers for record in records)


def _claim(run: str) -> bytes:
    return _CLAIM + msgspec.json.encode(run) + b"}"


async def _last_sent(connection: Connection, topic: str) -> tuple[str, str, int] | None:
    """The run, the group and the `seq` of the last update."""
    feed = UpdateFeed()
    async with open_log(connection, topic) as log:
        extent = (await log.extents())[0]
        async for records in log.read({0: range(await newest_offset(log, extent), extent.stop)}):
            list(feed.add(records))
    return feed.recent[-1] if feed.recent else None


async def _publish_archive(connection: Connection, topic: str, folder: Folder, deliveries: Deliveries) -> None:
    """Each partition is one commit: its chunks, and then its checkpoint."""
    async with open_log(connection, topic) as log:
        extents = await log.extents()
        with folder.read() as store:
            for partition in list(partitions(store)):
                offset = extents[partition].stop
                last = await log.record_at(partition, offset - 1)
                if last and is_checkpoint(last.key or b"") and counts(last):
                    continue
                for key, value in _one_commit(Writer(store, partition)):
                    await deliveries.send(topic, partition, key, value, landing_at(offset) * is_checkpoint(key))
                    offset += 1
        await deliveries.finish()


def _one_commit(source: Writer) -> Iterator[Record]:
    writer = Writer(MemoryStore(), source.journal.partition, source.settings)
    writer.position, entries = source.position, []
    for stored in source.stored(source.entries):
        entries.append(writer.copy(stored))
        yield from writer.journal.take_chunks()
    commit = writer.rewrite(entries)
    yield from (*commit.chunks, commit.checkpoint)
