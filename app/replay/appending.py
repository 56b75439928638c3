"""`streamfold replay --append`: a stretch of a topic into an archive that has other stretches. It makes no updates."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain

from streamfold.archive.erasure.matching import erasures_in
from streamfold.archive.erasure.traces import is_erased_reject
from streamfold.archive.folder import REJECTED, Folder
from streamfold.archive.history import HistoryWriter, read_lines, reject_line
from streamfold.archive.write.archiver import Archived
from streamfold.archive.write.gaps import GapFiller
from streamfold.client.background import Background
from streamfold.errors import ArchiveError, InputError, StreamfoldError
from streamfold.factors.settings import FactorSettings
from streamfold.kafka.reading import open_log
from streamfold.settings import build
from streamfold.tuples.batch import Batch
from streamfold.tuples.records import Reject

from ..local.outcome import Outcome
from ..terminal.progress import progress, say
from ..terminal.stopping import stop_requests
from .backfill import Backfill, Bounds, Span, nothing_in, span_of
from .job import Replay, described, require_same_source

_ALL = Bounds(None, None, {}, {})


def append(asked: Replay, folder: Folder, given: dict[str, object]) -> Outcome:
    """`given` are the settings that the user gave; the archive's own fill in the rest."""
    with folder.read() as store:
        archived = Archived(store)
    if archived.notes.get("replay", {}).get("holes"):
        raise ArchiveError(
            f"{folder.path} was replayed by time, and lacks tuples of other times that came between those that it has. "
            "They cannot be put in. Replay the whole range into a new folder."
        )
    factoring, outcome, rejects = build(FactorSettings, archived.settings | given), Outcome(), []
    with Background() as background, stop_requests() as stop, progress("Adding"):
        log = background.enter(open_log(asked.connection, asked.topic))
        require_same_source(archived, folder, asked.topic, background.run(log.topic_id()))
        span = background.run(span_of(log, asked.bounds, asked.reading))

        def batches(partition: int, offsets: range, bounds: Bounds = _ALL) -> Iterator[Batch]:
            stretch = Span({partition: offsets.start}, {partition: offsets.stop}, span.stamped and bounds is not _ALL)
            source = Backfill(background, log, stretch, bounds, asked.reading, archived.profile)
            for batch in chain(source.batches(None, lambda _: None), [None]):
                rejects.extend(source.take_rejects() if bounds is _ALL else ())
                if batch is None:
                    return
                if stop.asked():
                    raise StreamfoldError("Interrupted. The same command resumes from here.")
                yield batch

        stretches = {p: _hull(offsets, asked.bounds, partial(batches, p)) for p, offsets in span.stretches.items()}
        if not any(stretches.values()):
            raise InputError(nothing_in(asked.topic, span))
        try:
            for partition, offsets in stretches.items():
                filler = GapFiller(folder, partition, factoring, partial(batches, partition))
                filler.fill(offsets)
                outcome.added += filler.added
                if filler.repaired:
                    say(f"Repaired {filler.repaired:,} of partition {partition}'s sections.")
        finally:
            _save(rejects, folder, outcome)
    return outcome


def _hull(offsets: range, bounds: Bounds, batches: Callable[[range, Bounds], Iterator[Batch]]) -> range:
    """From the first tuple within the times to the last. An archive holds whole ranges of offsets, with no holes."""
    if not offsets or (bounds.start is None and bounds.end is None):
        return offsets
    ends = [(int(batch.offsets[0]), int(batch.offsets[-1])) for batch in batches(offsets, bounds)]
    return range(ends[0][0], ends[-1][1] + 1) if ends else range(0)


def _save(rejects: list[tuple[int, Reject]], folder: Folder, outcome: Outcome) -> None:
    """A repair, or an attempt after one that was interrupted, reads again some that the folder has."""
    if rejects:
        new = {reject_line(reject, partition): described(reject, partition) for partition, reject in rejects}
        with folder.write("append", shared=True) as store, closing(HistoryWriter(store)) as history:
            for line in read_lines(folder, REJECTED):
                new.pop(line, None)
            erasures = erasures_in(store)
            for line, description in new.items():
                if not is_erased_reject(line, erasures):
                    history.add_reject(line)
                    outcome.rejected, outcome.first_reject = outcome.rejected + 1, outcome.first_reject or description
            history.sync()
            store.apply()
