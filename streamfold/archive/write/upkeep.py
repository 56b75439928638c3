"""Compaction and retention of a store that this process writes."""

from typing import Any, get_args

import msgspec

from streamfold.archive.format.journal import partitions
from streamfold.archive.format.store import WritableStore
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write.sealing import finalized, merge
from streamfold.archive.write.writer import Writer
from streamfold.errors import SettingError
from streamfold.factors.compaction.compact import Method
from streamfold.factors.settings import FactorSettings
from streamfold.settings import build, refuse_unknown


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
        expire(store, writer, kept_for)
        compact(store, writer, kept_for, method, chosen, on_request=True)


def compact(
    store: WritableStore,
    writer: Writer,
    kept_for: ArchiveSettings,
    method: Method = "hybrid",
    settings: FactorSettings | None = None,
    *,
    on_request: bool = False,
) -> None:
    """One round of compaction. Each merged run is a commit of its own."""
    settings = settings or writer.settings
    for run in writer.runs(kept_for, settings, on_request=on_request):
        if commit := writer.replace(run, merge(run, settings, method, on_request=on_request)):
            store.apply(commit)


def keep_bounds(store: WritableStore, writer: Writer, coming: FactorSettings) -> None:
    """Before tuples come under a looser `max_error`, factor the provisional ones under the one that they were given."""
    promised = writer.settings.max_error
    if promised is not None and (coming.max_error is None or coming.max_error > promised):
        for stored in writer.stored([entry for entry in writer.entries if entry.extent.outline.provisional]):
            if commit := writer.replace([stored], finalized(stored, writer.settings)):
                store.apply(commit)


def expire(store: WritableStore, writer: Writer, kept_for: ArchiveSettings) -> None:
    if commit := writer.expire(kept_for):
        store.apply(commit)
