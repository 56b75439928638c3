"""Several partitions' batches as one stream, ordered by time, partition and offset."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from streamfold.tuples.batch import Batch

#: Each partition holds up to this many tuples in memory.
_LONGEST_TURN = 20_000


class _Queue:
    def __init__(self, batches: Iterator[Batch]) -> None:
        #: Of each waiting tuple, the latest time up to it: a partition keeps its order, whatever its times do.
        self.times = np.zeros(0, np.int64)
        self._batches = batches
        self._waiting: deque[Batch] = deque()
        self._latest = np.iinfo(np.int64).min

    def fill(self, count: int) -> None:
        while len(self.times) < count and (batch := next(self._batches, None)) is not None:
            if len(batch):
                assert batch.times is not None, "every Kafka record has a time"
                times = np.maximum(np.maximum.accumulate(batch.times), self._latest)
                self.times, self._latest = np.concatenate([self.times, times]), times[-1]
                self._waiting.append(batch)

    def take(self, count: int) -> Iterator[Batch]:
        self.times = self.times[count:]
        while count:
            batch = self._waiting.popleft()
            if len(batch) > count:
                self._waiting.appendleft(batch[count:])
                batch = batch[:count]
            count -= len(batch)
            yield batch


def merged(partitions: Sequence[Iterator[Batch]], slide: int | None) -> Iterator[Batch]:
    """Each turn takes the next tuples in that order, and yields them a partition at a time, since a batch has one.

    No turn crosses a multiple of `slide`, so each slide gets exactly the tuples that a merge of single tuples gives it.
    """
    queues, taken = [_Queue(batches) for batches in partitions], 0
    while True:
        count = min(slide - taken % slide, _LONGEST_TURN) if slide else _LONGEST_TURN
        for queue in queues:
            queue.fill(count)
        heads = [queue.times[:count] for queue in queues]
        count = min(count, sum(map(len, heads)))
        if not count:
            return
        last = np.partition(np.concatenate(heads), count - 1)[count - 1]
        ties = count - sum(int(np.searchsorted(head, last)) for head in heads)
        for queue, head in zip(queues, heads, strict=True):
            before, through = int(np.searchsorted(head, last)), int(np.searchsorted(head, last, "right"))
            tied = min(ties, through - before)
            ties -= tied
            yield from queue.take(before + tied)
        taken += count
