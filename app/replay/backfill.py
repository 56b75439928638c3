"""A stretch of a topic as one stream of batches. It is the same stream every time, however Kafka cuts its fetches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import msgspec
import numpy as np

from streamfold.client.background import Background
from streamfold.errors import InputError, SettingError
from streamfold.kafka.reading import Log, Polled
from streamfold.kafka.schemas.reader import schemas_for
from streamfold.tuples.batch import Batch
from streamfold.tuples.messages.decoding import decode, infer_profile
from streamfold.tuples.profile import Profile
from streamfold.tuples.records import Reject
from streamfold.tuples.settings import InputSettings

from .first_messages import first_messages
from .interleaving import merged

#: Messages are decoded this many at a time, or fewer if they are large.
_LOT_MESSAGES, _LOT_BYTES = 8192, 1 << 20
#: Producers' clocks differ, so reading goes on past the end of a time range: by this long, and this many messages more.
_LATE_MILLISECONDS, _LATE_MESSAGES = 3_600_000, 100_000


@dataclass(frozen=True)
class Bounds:
    """Where a replay starts, and before what it ends. An offset's key is its partition, or None for all others."""

    start: int | None
    end: int | None
    first_offsets: Mapping[int | None, int]
    end_offsets: Mapping[int | None, int]

    def includes(self, times: np.ndarray) -> np.ndarray:
        """`times` are in microseconds."""
        inside = np.ones(len(times), bool) if self.start is None else times >= self.start
        return inside if self.end is None else inside & (times < self.end)


class Span(msgspec.Struct, frozen=True):
    """The offsets that hold what the bounds ask for: of each partition, the first and the one after the last."""

    starts: dict[int, int]
    stops: dict[int, int]
    #: The tuples' times are their records' timestamps, so a record outside the times need not be decoded.
    stamped: bool = False

    @property
    def stretches(self) -> dict[int, range]:
        return {partition: range(start, self.stops[partition]) for partition, start in self.starts.items()}

    @property
    def offsets(self) -> int:
        return sum(map(len, self.stretches.values()))


async def span_of(log: Log, bounds: Bounds, settings: InputSettings) -> Span:
    """Kafka can look up a time only if that is the records' timestamp, not the tuples' own."""
    extents = await log.extents()
    if unknown := {*bounds.first_offsets, *bounds.end_offsets} - {None, *extents}:
        raise SettingError(f"{log.topic} has partitions 0 to {len(extents) - 1}, and no partition {unknown.pop()}.")
    span = Span({}, {})
    for partition, extent in extents.items():
        first = bounds.first_offsets.get(partition, bounds.first_offsets.get(None, extent.start))
        end = min(bounds.end_offsets.get(partition, bounds.end_offsets.get(None, extent.stop)), extent.stop)
        if first < extent.start:
            raise InputError(
                f"Offsets {first} to {extent.start - 1} of partition {partition} have expired from {log.topic}. "
                "Start later, or leave --from-offset out to start at what Kafka still has."
            )
        span.starts[partition], span.stops[partition] = first, end
    if bounds.start is None and bounds.end is None:
        return span
    if _have_own_times(await first_messages(log, span.stretches), settings):
        return span
    due = await log.offsets_at((bounds.start or 0) // 1000)
    late = {} if bounds.end is None else await log.offsets_at(bounds.end // 1000 + _LATE_MILLISECONDS)
    starts = {p: max(start, due.get(p, span.stops[p])) for p, start in span.starts.items()}
    stops = {p: min(stop, late.get(p, stop) + _LATE_MESSAGES) for p, stop in span.stops.items()}
    return Span(starts, stops, stamped=True)


def nothing_in(topic: str, span: Span) -> str:
    clock = " Times are the records' timestamps, unless --time-column names a field." * span.stamped
    return f"{topic} has no tuples in that range.{clock}"


def _have_own_times(messages: Sequence[Polled], settings: InputSettings) -> bool:
    if (profile := infer_profile(messages, settings, schemas_for(settings))) is None:
        return False
    if profile.time is not None:
        return True
    times = decode(messages, 0, profile, settings, schemas_for(settings))[0].times
    stamps = [message.timestamp * 1000 for message in messages]
    return times is not None and not np.isin(times, stamps).all()


class _Sieve:
    """Picks one partition's times within the bounds, and notices if it passes over any between two that it takes."""

    def __init__(self, bounds: Bounds) -> None:
        self._bounds, self._runs, self._last = bounds, 0, False

    @property
    def left_holes(self) -> bool:
        return self._runs > 1

    def __call__(self, times: np.ndarray) -> np.ndarray:
        marks = np.append(self._last, self._bounds.includes(times))
        self._runs, self._last = self._runs + int((marks[1:] > marks[:-1]).sum()), marks[-1]
        return marks[1:]


class Backfill:
    def __init__(
        self,
        background: Background,
        log: Log,
        span: Span,
        bounds: Bounds,
        settings: InputSettings,
        profile: Profile | None = None,
    ) -> None:
        """`profile` is that of an archive being added to."""
        self._background, self._log, self._span = background, log, span
        self._settings = settings
        self._of_records, self._of_tuples = ({p: _Sieve(bounds) for p in span.starts} for _ in range(2))
        self._fetched: dict[int, list[Polled]] = {}
        self._rejects: list[tuple[int, Reject]] = []
        self._profile = background.run(self._begin(profile))

    def batches(self, slide: int | None, advanced: Callable[[int], None]) -> Iterator[Batch]:
        """None is empty. `advanced` is told now and then how many offsets have been read."""
        return merged([self._decoded(partition, advanced) for partition in sorted(self._span.starts)], slide)

    @property
    def left_holes(self) -> bool:
        """Whether a tuple outside the times has come between two within them."""
        return any(sieve.left_holes for sieve in (*self._of_records.values(), *self._of_tuples.values()))

    def take_rejects(self) -> list[tuple[int, Reject]]:
        """Those since the last call, each with its partition."""
        rejects, self._rejects = self._rejects, []
        return rejects

    async def _begin(self, profile: Profile | None) -> Profile:
        messages = [] if profile else await first_messages(self._log, self._span.stretches)
        if (profile := profile or infer_profile(messages, self._settings, schemas_for(self._settings))) is None:
            read = f" Its first {len(messages):,} messages cannot be read as tuples." * bool(messages)
            raise InputError(nothing_in(self._log.topic, self._span) + read)
        self._log.seek(self._span.starts, self._span.stops)
        return profile

    def _decoded(self, partition: int, advanced: Callable[[int], None]) -> Iterator[Batch]:
        for lot in self._lots(partition, advanced):
            batch, rejects = decode(lot, partition, self._profile, self._settings, schemas_for(self._settings))
            self._profile = batch.profile
            self._rejects += [(partition, reject) for reject in rejects]
            assert batch.times is not None, "every Kafka record has a time"
            yield batch.only(self._of_tuples[partition](batch.times))

    def _lots(self, partition: int, advanced: Callable[[int], None]) -> Iterator[list[Polled]]:
        lot, size = [], 0
        while records := self._background.run(self._fetch(partition)):
            advanced(sum(self._log.positions.values()) - sum(self._span.starts.values()))
            if self._span.stamped:
                stamps = np.array([each.timestamp for each in records]) * 1000
                records = compress(records, self._of_records[partition](stamps))
            for record in records:
                lot.append(record)
                size += record.serialized_value_size
                if len(lot) == _LOT_MESSAGES or size >= _LOT_BYTES:
                    yield lot
                    lot, size = [], 0
        if lot:
            yield lot

    async def _fetch(self, partition: int) -> list[Polled]:
        """Other partitions are fetched along with this one, unless they have a fetch waiting already."""
        while partition not in self._fetched and partition in self._log.unfinished:
            self._fetched |= await self._log.poll([each for each in self._log.unfinished if each not in self._fetched])
        return self._fetched.pop(partition, [])
