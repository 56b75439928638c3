"""A worker's live page: the whole application's clusters, and the figures of its own partitions."""

from streamfold.timers import seconds

from ...agents.runtime.context import Context
from ..page.from_topics import KafkaShow
from ..page.show import Gauges
from . import health


class WorkerShow(KafkaShow):
    def __init__(self, context: Context) -> None:
        super().__init__(context.config.connection, context.config.name)
        self._figures = context.figures
        self._stall_seconds = seconds(context.config.worker.stall_timeout)

    async def measure(self) -> Gauges:
        self._figures.measure()
        partitions = self._figures.partitions
        gauges = Gauges(note="This worker has no partition of the source.")
        gauges.problems = [f"Not ready: {each}" for each in health.not_ready(self._figures, self._stall_seconds)[:3]]
        if not partitions:
            return gauges
        own = partitions.values()
        numbers = f"partition{'s' * (len(own) > 1)} {', '.join(map(str, sorted(partitions)))}"
        gauges.note = f"Lag, rejects, bytes and error are those of this worker, which has {numbers}."
        gauges.lag, gauges.rejects = sum(each.lag for each in own), sum(each.rejects for each in own)
        if tuples := sum(each.archived_tuples for each in own):
            gauges.bytes_per_tuple = sum(each.archived_bytes for each in own) / tuples
            gauges.mean_error = sum(each.mean_error * each.archived_tuples for each in own) / tuples
            gauges.error_ratio = max(each.error_ratio for each in own)
        return gauges
