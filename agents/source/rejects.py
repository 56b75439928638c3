"""NAME-rejected: what is not a tuple of the stream, with its bytes, key and headers, its cause and its place."""

import logging
import time
from bisect import bisect_right
from itertools import accumulate

from aiokafka import TopicPartition

from streamfold.kafka.topics import REJECTED_BYTES
from streamfold.tuples.records import Reject

from ..runtime.figures import PartitionFigures
from ..runtime.task import Task
from .reader import Decoded

log = logging.getLogger("streamfold.worker")

_CAUSE_BYTES = 2000
_VALUE_BYTES = REJECTED_BYTES - 2 * _CAUSE_BYTES
#: What a header takes besides its name and its value, at most.
_HEADER_BYTES = 10
_LOG_EVERY = 10.0


class Rejects:
    """They are sent at least once. The key is the source position, so a reader can drop repeats."""

    def __init__(self, task: Task[PartitionFigures]) -> None:
        self._task = task
        self._logged = -_LOG_EVERY

    async def send(self, decoded: Decoded) -> None:
        task, figures, rejects = self._task, self._task.context.figures, decoded.rejects
        for reject in rejects:
            await task.writes.send(task.context.topics.rejected, 0, *_record(reject, task.where, decoded.shift))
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


def _record(reject: Reject, source: TopicPartition, shift: int) -> tuple[bytes, bytes, list[tuple[str, bytes]]]:
    value = reject.original.encode() if isinstance(reject.original, str) else reject.original
    place = {"partition": source.partition, "offset": reject.offset, "row": reject.row}
    place = {name: number for name, number in place.items() if number is not None}
    key = b"/".join(b"%d" % number for number in (place | {"offset": reject.offset + shift}).values())
    headers = [("cause", reject.cause.encode(errors="replace")[:_CAUSE_BYTES]), ("topic", source.topic.encode())]
    headers += [(name, b"%d" % number) for name, number in place.items()]
    own = [("key", reject.key)] if reject.key is not None else []
    own += [(f"header.{name}", content) for name, content in reject.headers]
    # A compressed message may be larger than any record. Its key and headers are kept first, as far as they fit.
    sizes = list(accumulate(len(name.encode()) + len(content or b"") + _HEADER_BYTES for name, content in own))
    fitting = bisect_right(sizes, _VALUE_BYTES)
    room = _VALUE_BYTES - (sizes[fitting - 1] if fitting else 0)
    if len(value) > room or fitting < len(own):
        headers.append(("cut-from", b"%d" % len(value)))
    return key, value[:room], headers + own[:fitting]
