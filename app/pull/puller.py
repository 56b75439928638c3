"""Brings a folder up to date with an application in Kafka: its archive, its updates and their cells."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace

import msgspec
import xxhash

from streamfold.archive.erasure.matching import erasures_in
from streamfold.archive.erasure.record import Erasure
from streamfold.archive.folder import Folder
from streamfold.archive.format.files import FileStore
from streamfold.archive.format.journal import Journal, partitions
from streamfold.archive.history import HistoryWriter
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError, BrokerError
from streamfold.kafka.connection import Connection
from streamfold.kafka.reading import Log, open_log
from streamfold.kafka.topics import Topics
from streamfold.kafka.update_feed import shift_of, source_of

from ...tables.changelog import differ
from ...tables.erasures import erasures_of
from ..local.erasing import apply_to
from ..replay.publishing import is_complete
from .partition_copy import PartitionCopy, Selection
from .updates import Pulled, copy_updates
from .upstream import Bucket

#: Each reading after the first fetches what was missing, or what the workers have written meanwhile.
_MOST_READINGS = 12
_MOST_STAGED_BYTES = 128 << 20


@dataclass
class Tally:
    tuples: int = 0
    sections: int = 0
    size: int = 0
    #: All tuples before this offset of the source partition were in Kafka's archive at the last pull.
    stored: int = 0
    #: The tuples and the bytes of the sections that are not factored yet.
    provisional_tuples: int = 0
    provisional_size: int = 0


@dataclass(frozen=True)
class Logs:
    profile: Log
    sections: Log
    clusters: Log
    cells: Log

    async def source_ends(self, connection: Connection) -> dict[int, int] | None:
        """The end of each source partition that holds anything; None until a worker has named the source.

        A replay does not follow its source: this is None until it is published, and then empty.
        """
        if (topic := await source_of(self.profile)) is None:
            return None
        if (complete := await is_complete(self.profile)) is not None:
            return {} if complete else None
        async with open_log(connection, topic) as source:
            shift, extents = await shift_of(self.profile), await source.extents()
        return {partition: shift + extent.stop for partition, extent in extents.items() if extent}


@asynccontextmanager
async def connected(connection: Connection, name: str, wait: float = 0) -> AsyncIterator[Logs]:
    names = Topics(name)
    async with AsyncExitStack() as stack:
        logs = [
            await stack.enter_async_context(open_log(connection, topic, wait=wait, fetch_bytes=8 << 20))
            for topic in (names.profile, names.sections_changelog, names.clusters, names.cells)
        ]
        yield Logs(*logs)


class Puller:
    def __init__(self, folder: Folder, store: FileStore, name: str, selection: Selection) -> None:
        #: What each partition of the copy holds.
        self.tallies: dict[int, Tally] = {}
        #: What this puller has added: tuples, less any that it dropped, and updates.
        self.added = self.updates = 0
        self._read_bytes = 0
        self._bucket = Bucket()
        self._erasures: list[Erasure] = []
        self._profile_end = 0
        self._folder = folder
        self._store = store
        self._selection = selection
        self._ends: dict[int, int] = {}
        pulled = Writer(store, 0).notes.get("pulled")
        self._pulled = msgspec.convert(pulled, Pulled) if pulled else Pulled(name)
        if self._pulled.name != name or (not pulled and any(Journal(store, p).state for p in partitions(store))):
            raise self._foreign(f"an archive that is not a copy of {name}")
        self._history = HistoryWriter(store, self._pulled.sizes[:2])

    @property
    def fetched(self) -> int:
        """The bytes that it has read of the changelog and of the bucket's sections."""
        return self._read_bytes + self._bucket.fetched

    def close(self) -> None:
        self._bucket.close()
        self._history.close()

    def behind(self, ends: Mapping[int, int]) -> int:
        """How many of the source's messages before `ends` were not in the archive at the last pull."""
        return sum(max(end - self.tallies.get(partition, Tally()).stored, 0) for partition, end in ends.items())

    async def pull(self, logs: Logs, show: Callable[[float, int], None] = lambda *_: None) -> None:
        """Copy what has changed, in one write. `show` is given the share that is read, and the bytes."""
        async with self.survey(logs, show):
            self.updates += await copy_updates(logs.clusters, logs.cells, self._pulled, self._history, self._store)
        if (end := (await logs.profile.extents())[0].stop) != self._profile_end:
            self._profile_end, self._erasures = end, await erasures_of(logs.profile)
        applied = erasures_in(self._store)
        if new := [each for each in (*self._erasures, *self._bucket.erasures()) if each not in applied]:
            self._erase(list({each.salt: each for each in new}.values()))

    @asynccontextmanager
    async def survey(
        self, logs: Logs, show: Callable[[float, int], None] = lambda *_: None
    ) -> AsyncIterator[dict[int, PartitionCopy]]:
        """Read the partitions that have changed. They are committed to the copy at the end of the block."""
        self._logs = logs
        before = msgspec.to_builtins(self._pulled)
        await self._check_origin()
        extents = await self._logs.sections.extents()
        if self._bucket.has_changed():
            self._ends = {}
        copies = {p: self._copy(p, extent) for p, extent in extents.items() if extent.stop != self._ends.get(p)}
        await self._read_sections(copies, extents, show)
        if copies and (files := self._bucket.files()):
            copy = copies[files.journal.partition] = self._copy(files.journal.partition, range(0))
            copy.adopt(files, files.stored(files.entries))
        yield copies
        noted = msgspec.to_builtins(self._pulled) != before or not self.tallies
        if noted and 0 not in copies:
            copies[0] = self._copy(0, extents[0])
        if 0 in copies:
            copies[0].writer.notes["pulled"] = self._pulled
        self._commit(copies, noted)
        self._ends = {partition: extent.stop for partition, extent in extents.items()}
        self._selection = replace(self._selection, repair=False)

    def _erase(self, erasures: list[Erasure]) -> None:
        self._history.close()
        self.added -= apply_to(self._folder, self._store, erasures)
        writers = {partition: Writer(self._store, partition) for partition in partitions(self._store)}
        self.tallies |= {p: _tally(writer, self.tallies.get(p, Tally()).stored) for p, writer in writers.items()}
        self._pulled = msgspec.convert(writers[0].notes["pulled"], Pulled)
        self._history = HistoryWriter(self._store)

    def _copy(self, partition: int, extent: range) -> PartitionCopy:
        return PartitionCopy(self._store, partition, self._selection, extent, self._bucket)

    async def _check_origin(self) -> None:
        first = await self._logs.profile.record_at(0, 0)
        origin = xxhash.xxh3_64_intdigest(first.value or b"", first.timestamp) if first else None
        changelog_id = await self._logs.sections.topic_id()
        if self._pulled.origin not in (None, origin) or differ(self._pulled.changelog_id, changelog_id):
            raise self._foreign(f"a copy of another {self._pulled.name}: from before a reset, or from another cluster")
        self._pulled.origin, self._pulled.changelog_id = origin, changelog_id

    async def _read_sections(
        self, copies: dict[int, PartitionCopy], extents: dict[int, range], show: Callable[[float, int], None]
    ) -> None:
        log, unsettled = self._logs.sections, list(copies)
        for _ in range(_MOST_READINGS):
            stretches = {p: range(max(copies[p].resume, extents[p].start), extents[p].stop) for p in unsettled}
            stretches = {partition: stretch for partition, stretch in stretches.items() if stretch}
            async for records in log.read(stretches):
                copies[records[0].partition].view.add(records)
                if sum(copy.staging.size for copy in copies.values()) > _MOST_STAGED_BYTES:
                    max((copy.staging for copy in copies.values()), key=lambda staging: staging.size).spill()
                self._read_bytes += sum(len(record.value or b"") for record in records)
                done = sum(log.positions[partition] - stretch.start for partition, stretch in stretches.items())
                show(done / sum(map(len, stretches.values())), self.fetched)
            self._bucket.close()
            unsettled = [partition for partition in unsettled if not copies[partition].settle(extents[partition])]
            if not unsettled:
                return
            extents = await log.extents()
        for copy in copies.values():
            copy.staging.clear()
        view = copies[unsettled[0]].view
        fault = "lacks records that its newest checkpoint lists"
        if not view.checkpoint or not view.accounted_for:
            fault = "has had sections that no valid checkpoint accounts for"
        raise BrokerError(
            f"Partition {unsettled[0]} of {log.topic} {fault}. "
            "`streamfold topics --check` shows whether Kafka has been expiring records. The copy is unchanged."
        )

    def _commit(self, copies: dict[int, PartitionCopy], noted: bool) -> None:
        commits = []
        for partition, copy in copies.items():
            had, _ = copy.writer.totals
            commits.append(copy.commit(always=noted and partition == 0))
            tally = self.tallies[partition] = _tally(copy.writer, copy.mark.stored)
            self.added += tally.tuples - had
        if any(commits):
            self._store.apply(*filter(None, commits))

    def _foreign(self, what: str) -> ArchiveError:
        return ArchiveError(f"{self._folder.path} holds {what}. Choose another folder, or replace it with --overwrite.")


def _tally(writer: Writer, stored: int) -> Tally:
    tuples, size = writer.totals
    tally = Tally(tuples, len(writer.entries), size, stored)
    for entry in writer.entries:
        if entry.extent.outline.provisional:
            tally.provisional_tuples += entry.tuples
            tally.provisional_size += entry.size
    return tally
