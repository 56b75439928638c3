"""The embedded runner: the archive and the grid, hosted by a plain loop and written to a folder."""

from __future__ import annotations

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import msgspec

from streamfold.archive.erasure.record import Erasure
from streamfold.archive.erasure.traces import is_erased_reject
from streamfold.archive.format.files import FileStore
from streamfold.archive.history import HistoryWriter, reject_line
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write.archiver import Archiver
from streamfold.factors.settings import FactorSettings
from streamfold.grid.host import GridHost
from streamfold.grid.settings import GridSettings
from streamfold.grid.single import Slide
from streamfold.timers import Timer, TimerSettings, seconds
from streamfold.tuples.batch import Batch
from streamfold.tuples.records import Reject

#: The seconds between syncs of the updates to a disk, and to a bucket.
_SYNC, _UPLOAD = 1.0, 10.0


@dataclass(frozen=True)
class Job:
    #: Names the input. A job that was interrupted is resumed by one with the same key.
    key: str
    stream: str
    factoring: FactorSettings
    kept_for: ArchiveSettings
    grid: GridSettings
    #: The input may never end, so it is clustered as it comes. Otherwise a time window sorts it first.
    live: bool = False
    #: The `run` of the updates, where it must not be left to chance.
    run: str | None = None
    #: Told of each slide once it is written.
    on_slide: Callable[[Slide], None] | None = None
    partitions: int = 1
    #: With `group_by`, the only group to cluster.
    group: str | None = None
    #: The one partition to write, in an application's history. Its tuples are old, so they are not clustered.
    backfill: int | None = None


class _Unfinished(msgspec.Struct):
    key: str
    run: str
    #: The sizes of the history's files when the job began, and when they were last synced.
    start: list[int]
    synced: list[int]
    live: bool = False


def unfinished(notes: dict[str, Any]) -> str | None:
    """The key of the job that was interrupted, if one was."""
    return notes["job"]["key"] if "job" in notes else None


class Runner:
    """Use it in a `with` block, and call `finish` before leaving if the input has ended.

    To resume, give it the whole input again. Tuples that are stored already are not factored twice, and the grid, being
    a function of its input, writes the same updates anew.
    """

    def __init__(self, store: FileStore, notes: dict[str, Any], job: Job, erasures: Sequence[Erasure] = ()) -> None:
        """`erasures` were made while the job was interrupted."""
        self.job, self.erasures = job, erasures
        self.tuples = self.rejected = 0
        #: For each column, the values that are stored, and are no use in its role.
        self.not_numbers = Counter[str]()
        #: Tuples that are archived but in no window: too late, too far ahead, or of one group too many.
        self.unclustered = 0
        self._store = store
        self._archiver = Archiver(store, job.factoring, job.kept_for, notes, time.time_ns, only=job.backfill)
        timers = TimerSettings()
        self._quiet, self._flush = Timer(timers.quiet_after), Timer(timers.flush_after)
        self._half_quiet = seconds(timers.quiet_after) / 2
        self._synced_at = time.monotonic()

    def __enter__(self) -> Runner:
        notes = self._archiver.notes
        before = msgspec.convert(notes.get("job"), _Unfinished | None)
        resumed = before if before and before.key == self.job.key else None
        sizes = resumed.start if resumed else before.synced if before else ()
        with ExitStack() as stack:
            self._history = stack.enter_context(closing(HistoryWriter(self._store, sizes)))
            stack.enter_context(self._archiver)
            sizes = self._history.sync()
            run = self.job.run or secrets.token_hex(4)
            self._state = notes["job"] = resumed or _Unfinished(self.job.key, run, sizes, sizes, self.job.live)
            self._state.start = self._state.synced = sizes
            job = self.job
            host = GridHost(
                job.grid,
                stream=job.stream,
                run=self._state.run,
                partitions=job.partitions,
                sort=not job.live,
                group=job.group,
            )
            self._grid = stack.enter_context(host)
            self._archiver.save_notes()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def add(self, batch: Batch) -> None:
        if not len(batch):
            return
        self._archiver.add(batch)
        self.tuples += len(batch)
        self.not_numbers.update(batch.not_numbers())
        if self.job.backfill is None:
            self._publish(self._grid.add_batch(batch))
        self.tick()

    def reject(self, reject: Reject, partition: int = 0) -> None:
        self.rejected += 1
        if not is_erased_reject(line := reject_line(reject, partition), self.erasures):
            self._history.add_reject(line)

    def tick(self) -> None:
        """Do what is due by the clock. Call it now and then while a live stream is quiet."""
        self._archiver.commit_ready()
        now = time.monotonic()
        # A slide closes at the second tick that finds it open.
        if self.job.live and self._quiet.rings("tick", now, sooner=self._half_quiet):
            self._publish(self._grid.tick())
        if now - self._synced_at >= (_UPLOAD if self._store.remote else _SYNC):
            self._synced_at, self._state.synced = now, self._history.sync()
        if self.job.live and self._flush.rings("tuples", now):
            self._archiver.flush(provisional=True)

    def store_all(self) -> None:
        """Store the tuples that still wait for their section to fill."""
        self._archiver.flush()

    def save_notes(self) -> None:
        """Store the notes again, if a value in them has changed since `finish`."""
        self._archiver.save_notes()

    def finish(self) -> None:
        self.store_all()
        self._publish(self._grid.finish())
        self.unclustered = self._grid.late + self._grid.ahead + self._grid.overflow
        self._history.sync()
        del self._archiver.notes["job"]
        self._archiver.save_notes()

    def _publish(self, slides: Iterable[Slide]) -> None:
        for slide in slides:
            update = slide.update
            self._history.add_cells(update.run, update.seq, slide.cells.to_bytes())
            self._history.add_update(msgspec.json.encode(update))
            if self.job.on_slide:
                self.job.on_slide(slide)
