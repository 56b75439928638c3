"""Takes the pulse of a worker's tasks."""

import time
from collections import defaultdict, deque

from aiokafka import TopicPartition

from streamfold.kafka.pulses import Pulse

from .context import Context

#: A rate is taken over so many beats.
_BEATS = 4


class Heartbeat:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._counts: dict[TopicPartition, deque[tuple[float, int]]] = defaultdict(lambda: deque(maxlen=_BEATS))

    def pulses(self, *, last: bool = False) -> dict[TopicPartition, Pulse]:
        """A task that fails again and again has none."""
        context, now, pulses = self._context, time.time(), {}
        for number, each in context.figures.partitions.items():
            where = TopicPartition(context.config.topic, number)
            stored = each.archived_tuples + each.bucket_tuples, each.archived_bytes + each.bucket_bytes
            if each.trouble in (None, "restoring"):
                rate = self._rate(where, each.tuples, each.assigned)
                pulses[where] = Pulse(now, last, None, rate, *stored, each.mean_error, each.error_ratio)
        in_use = context.agreement.terms.grids if context.agreement.terms else 1
        for number, grid in context.figures.grids.items():
            if number < in_use and grid.trouble in (None, "restoring"):
                where, reached = TopicPartition(context.topics.points, number), None if grid.trouble else grid.reached
                pulses[where] = Pulse(now, last, reached, self._rate(where, reached), grids=in_use)
        return pulses

    def _rate(self, where: TopicPartition, count: int | None, zero_at: float = 0) -> float:
        """`zero_at` is when the count was 0, if that is known, so that what came before the first beat counts too."""
        counts, now = self._counts[where], time.monotonic()
        if count is None:
            counts.clear()
            return 0
        if not counts or counts[-1][0] < zero_at or count < counts[-1][1]:
            counts.clear()
            if zero_at:
                counts.append((zero_at, 0))
        counts.append((now, count))
        then, before = counts[0]
        return round((count - before) / (now - then), 1) if now > then else 0
