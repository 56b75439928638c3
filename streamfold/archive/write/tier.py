"""An application's history in a bucket: finished sections move there from the changelog, which then lets go of them.

A section is in the bucket's checkpoint before it leaves the changelog's, so a crash leaves it in one or both. Where
both have it, the changelog's counts.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile

import msgspec

from streamfold.archive.erasure import cleaning
from streamfold.archive.erasure.record import Erasure
from streamfold.archive.erasure.traces import scrub_files
from streamfold.archive.folder import Folder
from streamfold.archive.format.disk import Disk
from streamfold.archive.format.files import FileStore
from streamfold.archive.format.journal import partitions
from streamfold.archive.format.manifest import Entry, Position
from streamfold.archive.format.store import Commit, Store
from streamfold.archive.format.stored import StoredSection
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write import retention, upkeep
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError
from streamfold.factors.settings import FactorSettings

#: The partition of an application's history that holds the tuples of files.
FILES_PARTITION = 99_999
#: Retention and compaction look at every section. A longer history gets them less often, so a round's cost stays flat.
_SECTIONS_A_ROUND = 500


class Moved(msgspec.Struct):
    """In the notes of the changelog's checkpoint: where the sections before a position have gone."""

    url: str
    application: str
    position: Position
    #: How many of the application's erasures have been applied there.
    erasures: int = 0

    @staticmethod
    def noted_by(recent: Writer) -> "Moved | None":
        return msgspec.convert(recent.notes.get("moved"), Moved | None)

    def require_in(self, history: Writer, url: str) -> None:
        if application_of(history) != self.application or history.position < self.position:
            raise ArchiveError(
                f"{url} lacks partition {history.journal.partition}'s history before offset {self.position.offset}, "
                f"which was moved to {self.url}. Put a copy of that there."
            )


@dataclass(frozen=True)
class Recent:
    """The changelog's side of a partition at one moment, for a round on another thread."""

    entries: Sequence[Entry]
    #: Those at the start that are no longer provisional.
    finished: Sequence[StoredSection]
    start: Position
    moved: Moved | None
    #: The worker's note of the topic that the positions belong to.
    source: object

    @staticmethod
    def of(writer: Writer) -> "Recent":
        entries = list(writer.entries)
        finished = list(takewhile(lambda entry: not entry.extent.outline.provisional, entries))
        return Recent(
            entries, writer.stored(finished), start_of(writer), Moved.noted_by(writer), writer.notes.get("source")
        )


def application_of(writer: Writer) -> str | None:
    """Whose history the partition is; None if it is an ordinary archive's."""
    return writer.notes.get("application")


def is_history(store: Store) -> bool:
    return any(application_of(Writer(store, partition)) for partition in list(partitions(store))[:1])


def start_of(recent: Writer) -> Position:
    return recent.entries[0].extent.first if recent.entries else recent.position


class SharedWriters:
    """For one of several processes that write to a folder, each for a moment and to its own partition."""

    def __init__(self) -> None:
        self._writers: dict[int, Writer] = {}

    @contextmanager
    def opened(self, folder: Folder) -> Iterator[FileStore]:
        try:
            with folder.write("append", shared=True) as store:
                yield store
        except BaseException:
            self._writers.clear()
            raise

    def of(self, store: FileStore, partition: int) -> Writer:
        """The list of sections is read again only if someone else has changed it."""
        writer = self._writers.get(partition)
        if writer is None or not writer.journal.go_on_in(store):
            writer = self._writers[partition] = Writer(store, partition)
        return writer


class Tier:
    """One partition's. `application` names the application from its first start until it is reset."""

    def __init__(self, url: str, partition: int, application: str) -> None:
        self.partition = partition
        #: The tuples and the bytes in the bucket, after the last round.
        self.totals = 0, 0
        self._folder = Folder(url)
        place = self._folder.place
        self._url = str(place.file("")) if isinstance(place, Disk) else str(place)
        self._application = application
        self._writers, self._erased = SharedWriters(), 0
        #: For each partition, the rounds until it is next tended.
        self._wait = Counter[int]()

    def round(
        self,
        recent: Recent,
        kept_for: ArchiveSettings,
        settings: FactorSettings,
        now: int,
        erasures: Sequence[Erasure] = (),
    ) -> Position:
        """Tend what the bucket has, and add the finished sections. Give the result to `free`. `now` is in microseconds.

        It raises ArchiveError while the bucket is away or another writer is ahead. The next round tries again.
        """
        with self._writers.opened(self._folder) as store:
            writer = self._claimed(store, recent, settings)
            # Merging a section that the changelog still has would leave no clean cut between the two.
            if writer.position <= recent.start:
                self._tend(store, writer, recent.entries, kept_for, settings, now)
            for stored in recent.finished:
                self._take(store, writer, stored)
            self._erase(store, writer, erasures)
            if self.partition == 0 and FILES_PARTITION in store.root.checkpoints:
                self._tend(store, files := self._writers.of(store, FILES_PARTITION), (), kept_for, settings, now)
                self._erase(store, files, erasures)
        self.totals, self._erased = writer.totals, len(erasures)
        return writer.position

    def free(self, recent: Writer, position: Position) -> Commit | None:
        """The changelog's commit that drops its sections before `position`; None if there is nothing new."""
        left = [entry for entry in recent.entries if entry.extent.last >= position]
        moved = Moved(self._url, self._application, position, self._erased)
        if len(left) == len(recent.entries) and moved == Moved.noted_by(recent):
            return None
        recent.notes["moved"] = msgspec.to_builtins(moved)
        return recent.rewrite(left)

    def _claimed(self, store: FileStore, recent: Recent, settings: FactorSettings) -> Writer:
        writer = self._writers.of(store, self.partition)
        is_new = writer.journal.state is None
        first = next((Writer(store, each) for each in partitions(store)), None) if is_new else writer
        if first and application_of(first) != self._application:
            raise ArchiveError(
                f"{self._url} holds another archive, or this application's from before a reset. "
                "Give archive_url an empty place."
            )
        if recent.moved:
            recent.moved.require_in(writer, self._url)
        writer.settings = settings
        if is_new:
            writer.position, writer.notes["application"] = recent.start, self._application
            writer.notes["source"] = recent.source
            writer.gaps = [(Position(0), recent.start)] if recent.start.offset else []
            store.apply(writer.commit())
        return writer

    def _tend(
        self,
        store: FileStore,
        writer: Writer,
        later: Sequence[Entry],
        kept_for: ArchiveSettings,
        settings: FactorSettings,
        now: int,
    ) -> None:
        self._wait[partition := writer.journal.partition] -= 1
        if self._wait[partition] > 0:
            return
        self._wait[partition] = len(writer.entries) // _SECTIONS_A_ROUND
        gone = {entry.key for entry in retention.expired([*writer.entries, *later], kept_for, now)}
        if any(entry.key in gone for entry in writer.entries):
            store.apply(writer.rewrite([entry for entry in writer.entries if entry.key not in gone]))
        upkeep.carry_out(store, upkeep.steps(writer, kept_for, settings, now))

    def _erase(self, store: FileStore, writer: Writer, erasures: Sequence[Erasure]) -> None:
        for step in cleaning.steps(writer, erasures):
            if isinstance(step, cleaning.Cleaning):
                step.work()
            elif isinstance(step, Commit):
                store.apply(step)
            else:
                if writer.journal.partition == 0:
                    scrub_files(self._folder, store, erasures, ())
                self._folder.tidy(store, [writer], at_once=True)
                store.empty_trash(at_once=True)
                store.new_erasures = [erasure.to_bytes() for erasure in erasures]

    def _take(self, store: FileStore, writer: Writer, stored: StoredSection) -> None:
        first, last = stored.entry.extent.first, stored.entry.extent.last
        if last < writer.position:
            return
        if first >= writer.position:
            return store.apply(writer.append_copy(stored))
        # It was merged from sections that were moved, and not freed, before a crash.
        earlier = [entry for entry in writer.entries if entry.extent.first < first]
        writer.position = last.following
        store.apply(writer.rewrite([*earlier, writer.copy(stored)]))
