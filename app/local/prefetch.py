"""Reads input on a thread of its own: parsing overlaps factoring, and a quiet pipe does not stop the clock."""

import queue
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

from streamfold.errors import InputError
from streamfold.tuples.batch import Batch
from streamfold.tuples.profile import Profile
from streamfold.tuples.records import Reject
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import FileStart, read

_PATIENCE = 0.25
#: Bad records are held until a good one comes, and this many show that none will.
_MOST_AHEAD = 100_000
_END = object()


class Prefetch:
    """Iterates over batches, rejected records and starts of files, with None whenever the input has been quiet."""

    def __init__(
        self, data: Any, settings: InputSettings, profile: Profile | None = None, last_time: int | None = None
    ) -> None:
        self.bytes_read = 0
        self._queue: queue.Queue[Any] = queue.Queue(maxsize=2)
        self._ahead: deque[Batch | Reject | FileStart] = deque()
        threading.Thread(target=self._read, args=(data, settings, profile, last_time), name="read", daemon=True).start()

    def first(self) -> Batch:
        """Wait for the first batch that has a tuple. Iterating still yields it."""
        while (item := self._next(None)) is not _END and len(self._ahead) < _MOST_AHEAD:
            self._ahead.append(item)
            if isinstance(item, Batch) and len(item):
                return item
        first = next((f" {item}" for item in self._ahead if isinstance(item, Reject)), "")
        extent = f" in its first {_MOST_AHEAD:,} records" if item is not _END else ""
        raise InputError(f"The input holds no tuples{extent}.{first}")

    def __iter__(self) -> Iterator[Batch | Reject | FileStart | None]:
        while self._ahead:
            yield self._ahead.popleft()
        while (item := self._next(_PATIENCE)) is not _END:
            yield item

    def _next(self, timeout: float | None) -> Any:
        try:
            item = self._queue.get(timeout=timeout)
        except queue.Empty:
            return None
        if isinstance(item, BaseException):
            raise item
        return item

    def _read(self, data: Any, settings: InputSettings, profile: Profile | None, last_time: int | None) -> None:
        try:
            put = self._queue.put
            for batch in read(
                data, settings, profile, last_time, on_reject=put, on_progress=self._advance, on_file=put, revise=True
            ):
                put(batch)
            put(_END)
        except BaseException as error:
            self._queue.put(error)

    def _advance(self, bytes_read: int) -> None:
        self.bytes_read = bytes_read
