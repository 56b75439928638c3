"""`streamfold replay`: a stretch of a topic through the embedded runner. It joins no group and commits no offset."""

from dataclasses import dataclass
from itertools import chain

import msgspec
import xxhash

from streamfold.archive.erasure.matching import erasures_in, screened
from streamfold.archive.folder import Existing, Folder
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write.archiver import Archived
from streamfold.client.background import Background
from streamfold.errors import ArchiveError, InputError, SettingError, StreamfoldError
from streamfold.factors.settings import FactorSettings
from streamfold.grid.settings import GridSettings
from streamfold.kafka.connection import Connection
from streamfold.kafka.reading import open_log
from streamfold.kafka.topics import Topics
from streamfold.tuples.records import Reject
from streamfold.tuples.settings import InputSettings

from ...tables.changelog import differ
from ..local.outcome import Outcome
from ..local.runner import Job, Runner, unfinished
from ..terminal.progress import progress, say
from ..terminal.stopping import stop_requests
from . import publishing
from .backfill import Backfill, Bounds, Span, nothing_in, span_of


@dataclass(frozen=True)
class Replay:
    connection: Connection
    topic: str
    #: The name to publish under, if any.
    name: str | None
    bounds: Bounds
    reading: InputSettings
    factoring: FactorSettings
    kept_for: ArchiveSettings
    grid: GridSettings
    #: The only group to cluster. All are archived.
    group: str | None = None

    @property
    def key(self) -> str:
        """The same for the same command, wherever the broker is and whoever asks."""
        reading = msgspec.structs.replace(self.reading, schema_registry_auth=None)
        asked = (self.topic, self.name, self.bounds, reading, self.factoring, self.kept_for, self.grid, self.group)
        return xxhash.xxh3_64_hexdigest(repr(asked).encode())


class _Plan(msgspec.Struct):
    """It is settled at the first attempt, so that a resumed replay ends where that one would have."""

    key: str
    span: Span
    #: Set once the folder is complete.
    outcome: Outcome | None = None
    #: It has passed over tuples outside its times that lie between those that it holds.
    holes: bool = False

    @property
    def run(self) -> str:
        return xxhash.xxh32_hexdigest(msgspec.msgpack.encode([self.key, self.span]))


def replay(asked: Replay, folder: Folder, overwrite: bool) -> Outcome:
    if asked.group is not None and not asked.grid.group_by:
        raise SettingError("--group needs --group-by, the columns that make the groups.")
    earlier = None if overwrite else _interrupted(asked, folder)
    with Background() as background:
        log = background.enter(open_log(asked.connection, asked.topic))
        topic_id = background.run(log.topic_id())
        if earlier and not earlier.outcome:
            with folder.read() as store:
                require_same_source(Archived(store), folder, asked.topic, topic_id)
        plan = earlier or _Plan(asked.key, background.run(span_of(log, asked.bounds, asked.reading)))
        backfill = None if plan.outcome else Backfill(background, log, plan.span, asked.bounds, asked.reading)
        if asked.name:
            Topics(asked.name).refuse_as_source(asked.topic)
            background.run(publishing.refuse_taken(asked.connection, asked.name, plan.run))
        if earlier:
            say("Resuming the replay that was interrupted." if backfill else f"{folder.path} has this replay already.")
        if backfill:
            _fold(asked, plan, backfill, folder, "overwrite" if overwrite else "append", topic_id)
        if asked.name:
            background.run(publishing.publish(asked.connection, asked.topic, asked.name, plan.run, folder))
    assert plan.outcome is not None
    return plan.outcome


def _interrupted(asked: Replay, folder: Folder) -> _Plan | None:
    """The plan of the same replay, if the folder holds one with work left. Any other archive is refused."""
    if not folder.exists:
        return None
    with folder.read() as store:
        archived = Archived(store)
    plan = msgspec.convert(archived.notes.get("replay"), _Plan | None)
    if plan and plan.key == asked.key and unfinished(archived.notes):
        return msgspec.structs.replace(plan, outcome=None)
    if plan and plan.key == asked.key and asked.name:
        return plan
    if archived.positions:
        raise folder.refusal()
    return None


def require_same_source(archived: Archived, folder: Folder, topic: str, topic_id: str) -> None:
    notes = archived.notes
    if "ledger" in notes or "pulled" in notes:
        what = "a pulled copy. Add to the application's archive_url" if "pulled" in notes else "made from files"
        raise ArchiveError(f"A topic cannot be added to {folder.path}, which is {what}.")
    began_in, shift, *_ = msgspec.convert(notes.get("source") or ["", 0], list)
    if shift or differ(began_in, topic_id) or notes.get("topic", topic) != topic:
        raise ArchiveError(f"{folder.path} began with another topic, or with {topic} before it was made anew.")


def _fold(asked: Replay, plan: _Plan, backfill: Backfill, folder: Folder, existing: Existing, topic_id: str) -> None:
    settings = asked.factoring, asked.kept_for, asked.grid
    job = Job(
        plan.key,
        asked.name or asked.topic,
        *settings,
        run=plan.run,
        partitions=len(plan.span.starts),
        group=asked.group,
    )
    outcome = Outcome()

    with stop_requests() as stop, progress("Replaying", plan.span.offsets) as bar:

        def advanced(offsets: int) -> None:
            bar.show(offsets, outcome.added)
            if stop.asked():
                but = ", without --overwrite," * (existing == "overwrite")
                raise StreamfoldError(f"Interrupted. The same command{but} resumes from here.")

        batches = backfill.batches(None if asked.grid.timed else asked.grid.slide_length, advanced)
        if (first := next(batches, None)) is None:
            raise InputError(nothing_in(asked.topic, plan.span))
        noted = {"replay": plan, "topic": asked.topic, "source": [topic_id, 0]}
        with (
            folder.write(existing) as store,
            Runner(store, Archived(store).notes | noted, job, erasures_in(store)) as runner,
        ):
            for batch in chain([first], batches, [None]):
                for partition, reject in backfill.take_rejects():
                    outcome.first_reject = outcome.first_reject or described(reject, partition)
                    runner.reject(reject, partition)
                plan.holes = backfill.left_holes
                if batch is not None:
                    runner.add(screened(batch, runner.erasures))
                outcome.added, outcome.rejected = runner.tuples, runner.rejected
            plan.outcome, outcome.not_numbers = outcome, dict(runner.not_numbers)
            runner.finish()
            if runner.unclustered:
                outcome.unclustered = runner.unclustered
                runner.save_notes()


def described(reject: Reject, partition: int) -> str:
    row = "" if reject.row is None else f", row {reject.row}"
    return f"Partition {partition}, offset {reject.offset}{row}: {reject.cause}"
