"""Which sections have outlived the `retention` setting."""

from collections.abc import Sequence

from streamfold.archive.format.manifest import Entry
from streamfold.archive.settings import ArchiveSettings
from streamfold.errors import SettingError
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
        if now is None:
            newest = entries[-1].extent.times
            if newest is None:
                raise SettingError(_UNTIMED)
            now = newest.median
        return [entry for entry in entries if entry.extent.times and entry.extent.times.last < now - limit]
    held, start = 0, len(entries)
    while start and held < limit:
        start -= 1
        held += entries[start].tuples if measure == "tuples" else entries[start].size
    return list(entries[:start])


def may_merge(run: Sequence[Entry], settings: ArchiveSettings) -> bool:
    """Sections expire whole, so compaction must not make one that spans much of what retention keeps."""
    measure, limit = settings.limit
    if measure == "age":
        times = [entry.extent.times for entry in run if entry.extent.times]
        span = max(each.median for each in times) - min(each.median for each in times) if times else 0
    else:
        span = sum(entry.tuples if measure == "tuples" else entry.size for entry in run)
    return span <= limit / 4
