"""What a worker knows about itself. These declarations are the one list of its metrics."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Annotated, Literal, NamedTuple, get_args

from streamfold.grid.host import GridHost
from streamfold.grid.publish.updates import Update
from streamfold.kafka.fetches import Cursor

#: The share of rejects is taken over about this many of the latest records.
_RECENT = 100


class About(NamedTuple):
    kind: Literal["counter", "gauge"]
    help: str


def counter(help: str) -> About:
    return About("counter", help)


def gauge(help: str) -> About:
    return About("gauge", help)


@dataclass
class TaskFigures:
    #: Why the task is not ready, or None if it is.
    trouble: str | None = "restoring"
    #: When it last did something, or found that there was nothing to do.
    progressed: float = field(default_factory=time.monotonic)
    cursor: Cursor | None = None


@dataclass
class PartitionFigures(TaskFigures):
    lag: Annotated[int, gauge("Offsets of the source that are not read yet.")] = 0
    lag_age_seconds: Annotated[float, gauge("Seconds since Kafka said where the partition ends.")] = 0
    tuples: Annotated[int, counter("Tuples read. Those read again after a reload count again.")] = 0
    rejects: Annotated[int, counter("Messages and rows sent to NAME-rejected.")] = 0
    not_numbers: Annotated[int, counter("Values that are stored, but count as missing since they are no numbers.")] = 0
    expired_offsets: Annotated[int, counter("Offsets that Kafka deleted before they were read.")] = 0
    waiting_tuples: Annotated[int, gauge("Tuples that are read, but not yet in the archive.")] = 0
    archived_tuples: Annotated[int, gauge("Tuples of the archive that are in Kafka.")] = 0
    archived_bytes: Annotated[int, gauge("Bytes of their sections.")] = 0
    bytes_per_tuple: Annotated[float, gauge("Stored bytes a tuple, kept columns included.")] = 0
    changelog_bytes: Annotated[int, counter("Keys and values written to the changelog, compaction included.")] = 0
    error_ratio: Annotated[float, gauge("The newest factored section's greatest error over its tolerance.")] = 0
    mean_error: Annotated[float, gauge("That section's mean error, in its scaled units.")] = 0
    sections: Annotated[int, gauge("Sections of the archive that are in Kafka.")] = 0
    compactions: Annotated[int, counter("Runs of sections that compaction has replaced.")] = 0
    round_seconds: Annotated[float, gauge("The time that the last round of compaction took.")] = 0
    dropped_sections: Annotated[int, counter("Sections that retention has dropped.")] = 0
    bucket_tuples: Annotated[int, gauge("Tuples that have moved to archive_url.")] = 0
    bucket_bytes: Annotated[int, gauge("Bytes of their sections.")] = 0
    bucket_failures: Annotated[int, counter("Rounds in which archive_url could not be used.")] = 0
    paused: Annotated[bool, gauge("1 while the partition waits for the others to catch up in time.")] = False
    #: When it last read a tuple.
    last_tuple: float = field(default_factory=time.monotonic)
    assigned: float = field(default_factory=time.monotonic)

    def read(self, tuples: int) -> None:
        if tuples:
            self.tuples, self.last_tuple = self.tuples + tuples, time.monotonic()


@dataclass
class GridFigures(TaskFigures):
    grid_lag: Annotated[int, gauge("Records of NAME-points that the grid has not read yet.")] = 0
    updates: Annotated[int, counter("Updates published.")] = 0
    duplicates: Annotated[int, counter("Tuples that were copies of one in the window.")] = 0
    late_tuples: Annotated[int, counter("Tuples that came after their window had gone.")] = 0
    clusters: Annotated[int, gauge("Clusters in the latest update, of whichever group.")] = 0
    window_tuples: Annotated[int, gauge("Tuples in its window, copies included.")] = 0
    window_distinct: Annotated[int, gauge("Distinct tuples in its window.")] = 0
    window_noise: Annotated[int, gauge("Distinct tuples in its window that are in no cluster.")] = 0
    live_groups: Annotated[int, gauge("Groups that have a window.")] = 0
    overflow_tuples: Annotated[int, counter("Tuples of this run that are only archived, for max_groups.")] = 0
    #: The sum of the source offsets that it has counted up to.
    reached: int = 0

    def show_host(self, host: GridHost | None) -> None:
        self.live_groups, self.overflow_tuples = (host.live_groups, host.overflow) if host else (0, 0)

    def show(self, update: Update) -> None:
        self.clusters, window = len(update.clusters), update.window
        self.window_tuples, self.window_distinct, self.window_noise = window.tuples, window.distinct, window.noise


@dataclass
class Figures:
    fenced_commits: Annotated[int, counter("Commits that were void because another worker had written.")] = 0
    kafka_failures: Annotated[int, counter("Reloads of a partition after Kafka refused or failed a request.")] = 0
    rebalances: Annotated[int, counter("Assignments that this worker has received.")] = 0
    rejected_share: Annotated[float, gauge("The share of rejects among the latest records.")] = 0
    #: Those of the source's partitions that this worker has, and those of NAME-points.
    partitions: dict[int, PartitionFigures] = field(default_factory=dict)
    grids: dict[int, GridFigures] = field(default_factory=dict)
    #: Since when the worker has been waiting for an assignment, or None if it has one.
    unassigned_since: float | None = field(default_factory=time.monotonic)
    last_reject: str = ""
    _recent: int = 0

    @property
    def tasks(self) -> dict[str, TaskFigures]:
        found: dict[str, TaskFigures] = {f"partition {number}": each for number, each in self.partitions.items()}
        return found | {f"grid {number}" if number else "grid": each for number, each in self.grids.items()}

    @property
    def rejecting(self) -> bool:
        """Whether nearly everything is rejected, which points to a wrong topic, setting or producer."""
        return self._recent >= 10 and self.rejected_share >= 0.9

    def measure(self) -> None:
        """Bring the lags up to date. A task that is stuck could not do that itself."""
        for each in self.partitions.values():
            if each.cursor and each.cursor.heard:
                each.lag, each.lag_age_seconds = each.cursor.lag, time.time() - each.cursor.heard
        for grid in self.grids.values():
            grid.grid_lag = grid.cursor.lag if grid.cursor else 0

    def count(self, tuples: int, rejects: int) -> None:
        if tuples or rejects:
            before = min(self._recent, max(0, _RECENT - tuples - rejects))
            self._recent = before + tuples + rejects
            self.rejected_share = (self.rejected_share * before + rejects) / self._recent


def declared(group: type) -> Iterator[tuple[str, About]]:
    for each in fields(group):
        yield from ((each.name, about) for about in get_args(each.type) if isinstance(about, About))
