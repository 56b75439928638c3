"""`streamfold run`: files or a pipe into a folder. It starts an archive, adds to one, or resumes."""

import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streamfold.archive.folder import Existing, Folder
from streamfold.archive.format.files import FileStore
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write.archiver import Archived
from streamfold.archive.write.ledger import Ledger, Mark, mark
from streamfold.archive.write.retention import require_times
from streamfold.errors import InputError, StreamfoldError
from streamfold.factors.settings import FactorSettings
from streamfold.grid.host import check_fit
from streamfold.grid.settings import GridSettings
from streamfold.grid.single import Slide
from streamfold.settings import build, declared
from streamfold.tuples.batch import Batch
from streamfold.tuples.inference.profile_text import describe
from streamfold.tuples.records import Reject
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import FileStart

from ..terminal.progress import progress, say
from ..terminal.stopping import stop_requests
from .outcome import Outcome
from .prefetch import Prefetch
from .runner import Job, Runner

#: After a request to stop, a pipe gets this many seconds to hand over what it holds.
_LAST_CALL = 2.0


@dataclass(frozen=True)
class LocalInput:
    #: What `read` takes.
    data: Any
    name: str
    #: Of regular files, which can be read again. A pipe has none.
    paths: Sequence[str] = ()
    marks: Sequence[Mark] = ()

    @staticmethod
    def of_files(paths: Sequence[str]) -> "LocalInput":
        name = "stdin" if paths[0] == "-" else os.path.basename(paths[0]).partition(".")[0]
        if all(path != "-" and os.path.isfile(path) for path in paths):
            return LocalInput(list(paths), name, paths, [mark(path) for path in paths])
        return LocalInput(list(paths), name)


def ingest(
    source: LocalInput,
    folder: Folder,
    existing: Existing,
    given: dict[str, Any],
    on_slide: Callable[[Slide], None] | None = None,
) -> Outcome:
    """`given` are the settings that the user gave; an archive's own fill in the rest."""
    fresh = existing == "overwrite" or not folder.exists
    feed = _tried(source, given) if fresh else None
    with folder.write(existing if fresh else "append") as store:
        archived = Archived(store)
        ledger = Ledger(archived)
        resumed = ledger.resume(source.marks)
        if archived.positions and existing == "refuse" and not resumed:
            raise folder.refusal()
        if source.paths:
            source = _only(source, resumed or ledger.lacking(source.marks))
            if not source.paths:
                return Outcome()
            if resumed:
                say(f"Going on from record {ledger.reached:,}, which the archive has reached.")
            else:
                for path in ledger.begin(source.paths, source.marks):
                    say(f"{path} was last read in the middle of a line. That record may be cut short or missing.")
        values = ledger.notes.get("settings", {}) | archived.settings | given
        job = Job(
            key=f"{ledger.start} {list(map(tuple, source.marks))}" if source.paths else secrets.token_hex(8),
            stream=ledger.notes.setdefault("stream", source.name),
            factoring=build(FactorSettings, values),
            kept_for=build(ArchiveSettings, values),
            grid=build(GridSettings, values),
            live=not source.paths,
            on_slide=on_slide,
        )
        feed = feed or Prefetch(source.data, build(InputSettings, values), archived.profile, archived.last_time)
        return _pump(feed, sum(file.size for file in source.marks), ledger, store, job, values)


def _tried(source: LocalInput, given: dict[str, Any]) -> Prefetch:
    """Input that cannot be read, or does not suit the settings, must fail before an archive is replaced."""
    feed, grid = Prefetch(source.data, build(InputSettings, given)), build(GridSettings, given)
    _require_fit(feed.first(), grid, build(ArchiveSettings, given))
    return feed


def _require_fit(first: Batch, grid: GridSettings, kept_for: ArchiveSettings) -> None:
    check_fit(grid, first.profile)
    if first.times is None and grid.timed:
        raise InputError(
            "A time window needs each tuple's time, and no column looks like it. Name one with --time-column."
        )
    require_times(first, kept_for)


def _pump(feed: Prefetch, size: int, ledger: Ledger, store: FileStore, job: Job, values: dict[str, Any]) -> Outcome:
    outcome, roles = Outcome(), []
    with stop_requests() as stop, Runner(store, ledger.notes, job) as runner:
        with progress("Archiving", size or None) as bar:
            try:
                for item in feed:
                    if isinstance(item, FileStart):
                        ledger.enter(*item)
                    elif isinstance(item, Batch) and len(item):
                        if not roles:
                            # Settings carry over to later runs, so they are kept only once tuples have borne them out.
                            _require_fit(item, job.grid, job.kept_for)
                            ledger.notes["settings"] = _worth_remembering(values)
                        roles = _say_roles(item, roles)
                        runner.add(ledger.numbered(item))
                    elif isinstance(item, Reject) and item.offset >= ledger.first:
                        outcome.first_reject = outcome.first_reject or str(item)
                        runner.reject(replace(item, offset=item.offset + ledger.shift))
                    runner.tick()
                    bar.show(feed.bytes_read, runner.tuples)
                    if stop.asked() and not job.live:
                        raise StreamfoldError("Interrupted. The same command resumes from here.")
                    if stop.asked(_LAST_CALL):
                        break
            except InputError:
                runner.store_all()
                raise
        runner.store_all()
        ledger.finish()
        runner.finish()
    return Outcome(runner.tuples, runner.rejected, outcome.first_reject, runner.unclustered, dict(runner.not_numbers))


def _say_roles(batch: Batch, said: list[str]) -> list[str]:
    """Print the roles at the start, and again when a column joins or changes its role."""
    names = [f"{column.role} {column.name}" for column in batch.profile.columns if not column.blank]
    if names != said:
        say("\n".join(["Columns", *(f"  {line}" for line in describe(batch.profile))]))
    return names


def _only(source: LocalInput, lacking: Sequence[Mark]) -> LocalInput:
    new = [(path, file) for path, file in zip(source.paths, source.marks, strict=True) if file in lacking]
    paths = [path for path, _ in new]
    for path in source.paths:
        if path not in paths:
            say(f"Skipping {path}: the archive holds all of it already.")
    return replace(source, data=paths, paths=paths, marks=[file for _, file in new])


def _worth_remembering(values: dict[str, Any]) -> dict[str, Any]:
    """The writer remembers how to factor, the sections their profile, and nothing a secret."""
    settings = (setting for group in (InputSettings, ArchiveSettings, GridSettings) for setting in declared(group))
    names = {setting.name for setting in settings if not setting.secret} - {"profile"}
    return {name: value for name, value in values.items() if name in names}
