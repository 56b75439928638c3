"""Which sections have outlived `retention` or `exact_for`."""

import math
from collections.abc import Sequence

from streamfold.archive.format.manifest import Entry
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write.sealing import digest
from streamfold.errors import SettingError
from streamfold.factors.settings import FactorSettings
from streamfold.settings import duration
from streamfold.tuples.batch import Batch

_UNTIMED = (
    "Retention by age needs each tuple's time, and no column looks like it. Name one with --time-column (time_column)."
)


def require_times(batch: Batch, settings: ArchiveSettings) -> None:
    """Ask before an archive is changed: `expired` finds out only once a section is stored."""
    if batch.times is None and settings.limit[0] == "age":
        raise SettingError(_UNTIMED)


def expired(entries: Sequence[Entry], settings: ArchiveSettings, now: int | None) -> list[Entry]:
    """Whole sections, and only those with no tuple inside the limit.

    Without `now`, as for files, age counts back from the newest section's median time, which a few wrong times cannot
    move.
    """
    if settings.retention is None or not entries:
        return []
    measure, limit = settings.limit
    if measure == "age":
        if now is None and entries[-1].extent.times is None:
            raise SettingError(_UNTIMED)
        return [entry for entry in _older(entries, limit, now) if entry.extent.times]
    held, start = 0, len(entries)
    while start and held < limit:
        start -= 1
        held += entries[start].tuples if measure == "tuples" else entries[start].size
    return list(entries[:start])


def no_longer_exact(entries: Sequence[Entry], settings: FactorSettings, now: int | None, live: bool) -> list[Entry]:
    """The exact sections that `exact_for` lets go: their tuples are older than that, or have been stored for longer."""
    limit, promise = duration(settings.exact_for or ""), digest(settings.promise)
    if limit is None or not entries:
        return []
    old = {entry.key for entry in _older(entries, limit, now if live else None)}
    return [
        entry
        for entry in entries
        if (entry.key in old or (now and entry.extent.arrived and entry.extent.arrived < now - limit))
        and entry.extent.promise != promise
        and entry.extent.outline.tolerance == 0
    ]


def _older(entries: Sequence[Entry], limit: float, now: int | None) -> list[Entry]:
    """No tuple counts as later than its arrival, so one that is dated years ahead does not hold its section back."""
    newest, older, arrived = entries[-1].extent, [], math.inf
    for entry in reversed(entries):
        # Format 1 does not say when a section arrived, but it came before the next one.
        times, arrived = entry.extent.times, entry.extent.arrived or arrived
        if now is not None:
            age = now - min(times.last if times else arrived, arrived)
        elif not (times and newest.times):
            continue
        elif times.median > arrived:  # simulated tuples may all lie in the future
            age = newest.times.median - times.last
        else:
            age = min(newest.times.median, newest.arrived or math.inf) - min(times.last, arrived)
        if age > limit:
            older.append(entry)
    return older[::-1]


def may_merge(run: Sequence[Entry], settings: ArchiveSettings) -> bool:
    """Sections expire whole, so compaction must not make one that spans much of what retention keeps."""
    measure, limit = settings.limit
    if measure == "age":
        times = [entry.extent.times for entry in run if entry.extent.times]
        span = max(each.median for each in times) - min(each.median for each in times) if times else 0
    else:
        span = sum(entry.tuples if measure == "tuples" else entry.size for entry in run)
    return span <= limit / 4
