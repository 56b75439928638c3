"""Retention and compaction of one partition, as steps that a host carries out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import msgspec

from streamfold.archive.format.journal import partitions
from streamfold.archive.format.store import Commit, WritableStore
from streamfold.archive.format.stored import StoredSection
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write.sealing import Sealed, finalized, merge
from streamfold.archive.write.writer import Writer
from streamfold.errors import SettingError
from streamfold.factors.compaction.compact import Method
from streamfold.factors.settings import FactorSettings
from streamfold.settings import build, refuse_unknown


@dataclass
class Rewrite:
    """Heavy work on a `run` of sections, for any thread. If it is skipped, or fails, they are left as they are."""

    run: Sequence[StoredSection]
    settings: FactorSettings
    method: Method
    on_request: bool
    now: int | None
    result: Sealed | None = None

    def work(self) -> None:
        self.result = merge(self.run, self.settings, self.method, on_request=self.on_request)


def steps(
    writer: Writer,
    kept_for: ArchiveSettings,
    settings: FactorSettings,
    now: int | None = None,
    method: Method = "hybrid",
    *,
    on_request: bool = False,
) -> Iterator[Commit | Rewrite]:
    """One round: retention, and then compaction. `now` is in microseconds; without it, age goes by the tuples' times.

    The host stores each `Commit`, and does each `Rewrite`'s `work`, before it takes the next step. Sections may be
    appended while a rewrite is worked on.
    """
    if commit := writer.expire(kept_for, now):
        yield commit
    for run in list(writer.runs(kept_for, settings, on_request=on_request)):
        yield (rewrite := Rewrite(run, settings, method, on_request, now))
        if commit := writer.replace(run, rewrite.result):
            yield commit


def carry_out(store: WritableStore, round: Iterator[Commit | Rewrite]) -> None:
    """Take the `steps` of a round on this thread."""
    for step in round:
        if isinstance(step, Rewrite):
            step.work()
        else:
            store.apply(step)


def compact_store(store: WritableStore, method: Method = "hybrid", **settings: Any) -> None:
    """Compact every partition as far as it pays, with the settings that it was written with unless others are given."""
    if method not in get_args(Method):
        raise SettingError(f"There is no compaction method {method!r}: use hybrid, rebuild or factor.")
    refuse_unknown(settings, FactorSettings, ArchiveSettings)
    for partition in list(partitions(store)):
        writer = Writer(store, partition)
        written_with = msgspec.structs.asdict(writer.settings)
        if settings.get("max_error", written_with["max_error"]) != written_with["max_error"]:
            raise SettingError("Compaction cannot change max_error: a tuple's tolerance is fixed when it is stored.")
        # Here `centroids` is the size of a merged section's dictionary, which that of one section says nothing about.
        chosen = build(FactorSettings, written_with | {"centroids": None} | settings)
        kept_for = build(ArchiveSettings, writer.notes.get("settings", {}) | settings)
        carry_out(store, steps(writer, kept_for, chosen, None, method, on_request=True))


def keep_bounds(store: WritableStore, writer: Writer, coming: FactorSettings) -> None:
    """Before tuples come under a looser `max_error`, factor the provisional ones under the one that they were given."""
    promised = writer.settings.max_error
    if promised is not None and (coming.max_error is None or coming.max_error > promised):
        for stored in writer.stored([entry for entry in writer.entries if entry.extent.outline.provisional]):
            if commit := writer.replace([stored], finalized(stored, writer.settings)):
                store.apply(commit)
