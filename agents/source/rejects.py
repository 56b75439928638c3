"""NAME-rejected: what is not a tuple of the stream, with its original bytes, its cause and its place."""

import logging
import time

from aiokafka import TopicPartition

from streamfold.kafka.topics import REJECTED_BYTES
from streamfold.tuples.records import Reject

from ..runtime.figures import PartitionFigures
from ..runtime.task import Task
from .reader import Decoded

log = logging.getLogger("streamfold.worker")

_CAUSE_BYTES = 2000
_VALUE_BYTES = REJECTED_BYTES - 2 * _CAUSE_BYTES
_LOG_EVERY = 10.0


class Rejects:
    """They are sent at least once. The key is the source position, so a reader can drop repeats."""

    def __init__(self, task: Task[PartitionFigures]) -> None:
        self._task = task
        self._logged = -_LOG_EVERY

    async def send(self, decoded: Decoded) -> None:
        task, figures, rejects = self._task, self._task.context.figures, decoded.rejects
        for reject in rejects:
            await task.writes.send(task.context.topics.rejected, 0, *_record(reject, task.where))
        was_rejecting = figures.rejecting
        figures.count(decoded.tuples, len(rejects))
        task.figures.rejects += len(rejects)
        if not rejects:
            return
        figures.last_reject = cause = rejects[-1].cause[:_CAUSE_BYTES]
        fields = {"partition": task.where.partition, "offset": rejects[-1].offset, "rejects": len(rejects)}
        if figures.rejecting and not was_rejecting:
            remedy = f"Check the topic and the settings; {task.context.topics.rejected} has the messages"
            log.error("Nearly everything is rejected: %s. %s.", cause, remedy, extra=fields)
        elif time.monotonic() - self._logged > _LOG_EVERY:
            self._logged = time.monotonic()
            log.warning("Rejected: %s", cause, extra=fields)


def _record(reject: Reject, source: TopicPartition) -> tuple[bytes, bytes, list[tuple[str, bytes]]]:
    value = reject.original.encode() if isinstance(reject.original, str) else reject.original
    place = {"partition": source.partition, "offset": reject.offset, "row": reject.row}
    place = {name: b"%d" % number for name, number in place.items() if number is not None}
    headers = {"cause": reject.cause.encode(errors="replace")[:_CAUSE_BYTES], "topic": source.topic.encode(), **place}
    if len(value) > _VALUE_BYTES:
        headers["cut-from"] = b"%d" % len(value)
    return b"/".join(place.values()), value[:_VALUE_BYTES], list(headers.items())
