"""Retention and compaction of one partition, as steps that a host carries out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from statistics import median_low
from typing import Any, get_args

import msgspec

from streamfold.archive.format.journal import partitions
from streamfold.archive.format.manifest import Entry
from streamfold.archive.format.store import Commit, WritableStore
from streamfold.archive.format.stored import StoredSection
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write import resealing, retention
from streamfold.archive.write.sealing import Sealed
from streamfold.archive.write.writer import Writer
from streamfold.errors import DamageError, SettingError
from streamfold.factors.settings import FactorSettings, Method
from streamfold.settings import build, refuse_unknown

#: A stream has paused once it has been silent for so many times the usual gap between its last few sections.
_PAUSE, _LAST_FEW = 3, 8


@dataclass
class Rewrite:
    """Heavy work on a `run` of sections, for any thread. If it is skipped, or fails, they are left as they are."""

    run: Sequence[StoredSection]
    reseal: Callable[[], Sealed | None]
    result: Sealed | None = None

    def work(self) -> None:
        self.result = self.reseal()


def steps(
    writer: Writer,
    kept_for: ArchiveSettings,
    settings: FactorSettings,
    now: int | None = None,
    method: Method = "hybrid",
    *,
    on_request: bool = False,
    live: bool = True,
) -> Iterator[Commit | Rewrite]:
    """One round: retention, `exact_for`, and then merges.

    `now` is in microseconds. Unless the stream is `live`, a tuple's age counts back from the newest tuples' time.
    The host stores each `Commit`, and does each `Rewrite`'s `work`, before it takes the next step. Sections may be
    appended while a rewrite is worked on.
    """
    if commit := writer.expire(kept_for, now if live else None):
        yield commit
    for stored in writer.stored(retention.no_longer_exact(writer.entries, settings, now, live)):
        yield from _rewriting(writer, Rewrite([stored], partial(resealing.aged, stored, settings)))
    paused = _has_paused(writer.entries, now)
    for run in list(writer.runs(kept_for, settings, on_request=on_request, paused=paused)):
        merge = partial(resealing.merge, run, settings, method, on_request=on_request)
        yield from _rewriting(writer, Rewrite(run, merge))


def _rewriting(writer: Writer, rewrite: Rewrite) -> Iterator[Commit | Rewrite]:
    yield rewrite
    if commit := writer.replace(rewrite.run, rewrite.result):
        yield commit


def _has_paused(entries: Sequence[Entry], now: int | None) -> bool:
    arrivals = [entry.extent.arrived for entry in entries[-_LAST_FEW:] if entry.extent.arrived]
    return (
        now is not None
        and len(arrivals) > 1
        and now - arrivals[-1] > _PAUSE * median_low(b - a for a, b in pairwise(arrivals))
    )


def carry_out(store: WritableStore, round: Iterator[Commit | Rewrite]) -> None:
    """Take the `steps` of a round on this thread."""
    for step in round:
        if isinstance(step, Rewrite):
            # A damaged section waits for its repair, and holds up nothing else.
            with suppress(DamageError):
                step.work()
        else:
            store.apply(step)


def compact_store(store: WritableStore, now: int, method: Method = "hybrid", **settings: Any) -> None:
    """Compact every partition as far as it pays, with the settings that it was written with unless others are given."""
    if method not in get_args(Method):
        raise SettingError(f"There is no compaction method {method!r}: use hybrid, rebuild or factor.")
    refuse_unknown(settings, FactorSettings, ArchiveSettings)
    for partition in list(partitions(store)):
        writer = Writer(store, partition)
        written_with = msgspec.structs.asdict(writer.settings)
        # Here `centroids` is the size of a merged section's dictionary, which that of one section says nothing about.
        chosen = build(FactorSettings, written_with | {"centroids": None} | settings)
        if chosen.promise != writer.settings.promise and not chosen.exact_for:
            raise SettingError(
                "Compaction cannot change max_error or precision: a tuple's tolerance is fixed when it is stored. "
                "To round the exact tuples past an age, give exact_for too."
            )
        kept_for = build(ArchiveSettings, writer.notes.get("settings", {}) | settings)
        carry_out(store, steps(writer, kept_for, chosen, now, method, on_request=True, live=False))
