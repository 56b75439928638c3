"""Archives batches in this process: sections are factored on several threads, and committed in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from threadpoolctl import ThreadpoolController

from streamfold.archive.format.journal import partitions
from streamfold.archive.format.store import Store, WritableStore
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write import upkeep
from streamfold.archive.write.sealing_queue import SealingQueue
from streamfold.archive.write.sectioning import Sectioner
from streamfold.archive.write.writer import Writer, writers_of
from streamfold.errors import DamageError
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import Batch
from streamfold.tuples.profile import Profile

#: Each thread holds a section in memory, and more than this outrun any one reader.
_MOST_THREADS = 8


class Archived:
    """What a store already holds, as far as it bears on adding to it."""

    def __init__(self, store: Store, only: int | None = None) -> None:
        """With `only`, the notes and the position are that partition's."""
        writers = writers_of(store)
        own = [writer for writer in writers if only in (None, writer.journal.partition)]
        self.notes: dict[str, Any] = own[0].notes if own else {}
        #: The settings that it was written with. They carry over unless others are given.
        self.settings: dict[str, Any] = msgspec.structs.asdict(writers[0].settings) if writers else {}
        self.profile: Profile | None = None
        #: The latest time in the last section.
        self.last_time: int | None = None
        for writer in writers:
            for entry in reversed(writer.entries):
                with suppress(DamageError):
                    profile = writer.stored([entry])[0].summary.profile
                    self.profile = (self.profile or profile).merged(profile)
                    self.last_time = entry.extent.times.last if entry.extent.times else None
                    break
        self.positions = {writer.journal.partition: writer.position for writer in own}


class Archiver:
    """Use it in a `with` block. It takes as many threads as BLAS would have, and gives each section one of them.

    The sections are therefore the same on any number of cores, and `OMP_NUM_THREADS=1` means one thread.
    """

    def __init__(
        self,
        store: WritableStore,
        settings: FactorSettings,
        kept_for: ArchiveSettings,
        notes: dict[str, Any],
        clock: Callable[[], int],
        *,
        compacts: bool = True,
        only: int | None = None,
    ) -> None:
        """With `only`, the store's other partitions are left to their own writers."""
        self._only = only
        self.store = store
        self.notes = notes
        self._settings = settings
        self._kept_for = kept_for
        #: Gives nanoseconds since 1970.
        self._clock = clock
        self._compacts = compacts
        self._queues: dict[int, SealingQueue] = {}
        self._sectioners: dict[int, Sectioner] = {}
        #: The queue of each section that is being sealed, oldest first.
        self._sealing: deque[SealingQueue] = deque()

    def __enter__(self) -> Archiver:
        blas = _blas()
        self._threads = min([_MOST_THREADS, *(library["num_threads"] for library in blas.info())])
        self._limit = blas.limit(limits=1)
        self._pool = ThreadPoolExecutor(self._threads, "seal")
        try:
            for partition in list(partitions(self.store)) if self._only is None else [self._only]:
                self._load(partition)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._limit.restore_original_limits()

    def add(self, batch: Batch) -> None:
        """Take a batch, whose arrays must not change afterwards. Tuples that the store already has are dropped."""
        if batch.partition not in self._queues:
            self._load(batch.partition)
        for section in self._sectioners[batch.partition].add(batch):
            self._seal(section)
        self.commit_ready()

    def commit_ready(self) -> None:
        """Commit the sections that have been factored meanwhile, and wait for none."""
        self._commit(leave=len(self._sealing))

    def flush(self, *, provisional: bool = False) -> None:
        """Store all that waits as short sections: factored, or provisional if the stream goes on."""
        for sectioner in self._sectioners.values():
            for section in sectioner.drain():
                self._seal(section, provisional)
        self._commit(leave=0)

    def save_notes(self) -> None:
        """The first partition's notes are the ones that `Archived` reads, so it is written last."""
        for partition in sorted(self._queues, reverse=True):
            self.store.apply(self._queues[partition].writer.commit())

    def _load(self, partition: int) -> None:
        writer = Writer(self.store, partition)
        self._queues[partition] = SealingQueue(writer, self._settings, self._pool)
        writer.notes = self.notes
        self._sectioners[partition] = Sectioner(self._settings.section_size, writer.position)

    def _seal(self, section: Batch, provisional: bool = False) -> None:
        self._sealing.append(queue := self._queues[section.partition])
        queue.put(section, provisional=provisional, now=self._clock() // 1000)
        # One more than there are threads keeps them all busy. With one thread, nothing else may run beside it.
        self._commit(leave=self._threads + 1 if self._threads > 1 else 0)

    def _commit(self, leave: int) -> None:
        """Commit the sections that are ready, and wait for more until at most `leave` remain."""
        while self._sealing and (len(self._sealing) > leave or self._sealing[0].oldest.done()):
            queue = self._sealing.popleft()
            self.store.apply(queue.commit_oldest())
            if self._compacts:
                round = upkeep.steps(queue.writer, self._kept_for, self._settings, self._clock() // 1000, live=False)
                upkeep.carry_out(self.store, round)
            elif commit := queue.writer.expire(self._kept_for):
                self.store.apply(commit)


@cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes as long as factoring a small section. This module's imports have loaded ours."""
    return ThreadpoolController().select(user_api="blas")
