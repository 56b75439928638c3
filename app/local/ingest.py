"""`streamfold run`: files or a pipe into a folder. It starts an archive, adds to one, or resumes."""

import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from msgspec.structs import asdict

from streamfold.archive.folder import Existing, Folder
from streamfold.archive.format.files import FileStore
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write.archiver import Archived
from streamfold.archive.write.intake import Intake
from streamfold.archive.write.marks import SourceFile
from streamfold.archive.write.retention import require_times
from streamfold.errors import InputError, StreamfoldError
from streamfold.factors.rule import require_columns
from streamfold.factors.settings import FactorSettings
from streamfold.grid.host import check_fit
from streamfold.grid.settings import GridSettings
from streamfold.grid.single import Slide
from streamfold.settings import build, declared
from streamfold.tuples.batch import Batch
from streamfold.tuples.inference.profile_text import describe
from streamfold.tuples.profile import Asked
from streamfold.tuples.records import Reject
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import FileStart

from ..terminal.progress import progress, say
from ..terminal.stopping import stop_requests
from .first_run import compiling_side_by_side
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
    #: Regular files, which can be read again. A pipe has none.
    files: Sequence[SourceFile] = ()

    @staticmethod
    def of_files(paths: Sequence[str]) -> "LocalInput":
        name = "stdin" if paths[0] == "-" else os.path.basename(paths[0]).partition(".")[0]
        return LocalInput(list(paths), name, SourceFile.all_of(list(paths)))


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
        intake = Intake(store, say)
        archived, ledger = intake.archived, intake.ledger
        if not intake.resume(source.files) and store.root.checkpoints and existing == "refuse":
            raise folder.refusal()
        values = _carried_over(archived) | given
        reading, factoring = build(InputSettings, values), build(FactorSettings, values)
        files = intake.choose(source.files, reading, factoring)
        if source.files and not files:
            return Outcome()
        job = Job(
            key=f"{ledger.start} {[tuple(file.mark) for file in files]}" if files else secrets.token_hex(8),
            stream=ledger.notes.setdefault("stream", source.name),
            factoring=factoring,
            kept_for=build(ArchiveSettings, values),
            grid=build(GridSettings, values),
            live=not files,
            on_slide=on_slide,
            backfill=intake.partition or None,
        )
        data = [file.path for file in files] or source.data
        feed = feed or Prefetch(data, reading, archived.profile, archived.last_time)
        return _pump(feed, sum(file.mark.size for file in files), intake, store, job, values)


def _tried(source: LocalInput, given: dict[str, Any]) -> Prefetch:
    """Input that cannot be read, or does not suit the settings, must fail before an archive is replaced."""
    feed, grid = Prefetch(source.data, build(InputSettings, given)), build(GridSettings, given)
    _require_fit(feed.first(), grid, build(ArchiveSettings, given), build(FactorSettings, given))
    return feed


def _require_fit(first: Batch, grid: GridSettings, kept_for: ArchiveSettings, factoring: FactorSettings) -> None:
    check_fit(grid, first.profile)
    require_columns(first.profile, factoring.promise)
    if first.times is None and grid.timed:
        raise InputError(
            "A time window needs each tuple's time, and no column looks like it. Name one with --time-column."
        )
    require_times(first, kept_for)


def _pump(feed: Prefetch, size: int, intake: Intake, store: FileStore, job: Job, values: dict[str, Any]) -> Outcome:
    outcome, roles, ledger = Outcome(), [], intake.ledger
    with stop_requests() as stop, compiling_side_by_side(), Runner(store, ledger.notes, job, intake.erasures) as runner:
        with progress("Archiving", size or None) as bar:
            try:
                for item in feed:
                    if isinstance(item, FileStart):
                        ledger.enter(*item)
                    elif isinstance(item, Batch) and len(item):
                        if not roles:
                            # Settings carry over to later runs, so they are kept only once tuples have borne them out.
                            _require_fit(item, job.grid, job.kept_for, job.factoring)
                            ledger.notes["settings"] = _worth_remembering(values | _in_force(item.profile.asked))
                        roles = _say_roles(item, roles)
                        runner.add(intake.admitted(item))
                    elif isinstance(item, Reject) and item.offset >= ledger.first:
                        outcome.first_reject = outcome.first_reject or str(item)
                        intake.note_reject()
                        runner.reject(replace(item, offset=item.offset + ledger.shift), intake.partition)
                    runner.tick()
                    bar.show(feed.bytes_read, runner.tuples)
                    if stop.asked() and not job.live:
                        raise StreamfoldError("Interrupted. The same command resumes from here.")
                    if stop.asked(_LAST_CALL):
                        break
            except InputError:
                intake.note_reject()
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


def _carried_over(archived: Archived) -> dict[str, Any]:
    """The sections' profile has the roles, and knows how newer settings change them. The notes stand in for it."""
    known = Asked.__struct_fields__ if archived.profile else ()
    noted = archived.notes.get("settings", {})
    return {name: value for name, value in noted.items() if name not in known} | archived.settings


def _in_force(asked: Asked) -> dict[str, list[str]]:
    """As settings, which may not name a column both as kept and as a feature."""
    features = {name: [each for each in names if each not in asked.keep] for name, names in asdict(asked).items()}
    return features | {"keep": list(asked.keep)}


def _worth_remembering(values: dict[str, Any]) -> dict[str, Any]:
    """The writer remembers how to factor, the sections their profile, and nothing a secret."""
    settings = (setting for group in (InputSettings, ArchiveSettings, GridSettings) for setting in declared(group))
    names = {setting.name for setting in settings if not setting.secret} - {"profile"}
    return {name: value for name, value in values.items() if name in names}
