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
from streamfold.tuples.sources import read

_PATIENCE = 0.25
_END = object()


class Feed:
    """Iterates over batches and rejected records, with None whenever the input has been quiet for a moment."""

    def __init__(self, data: Any, settings: InputSettings, profile: Profile | None = None) -> None:
        self.bytes_read = 0
        self._queue: queue.Queue[Any] = queue.Queue(maxsize=2)
        self._ahead: deque[Batch | Reject] = deque()
        threading.Thread(target=self._read, args=(data, settings, profile), name="read", daemon=True).start()

    def first(self) -> Batch:
        """Wait for the first batch that has a tuple. Iterating still yields it."""
        while (item := self._next(None)) is not _END:
            self._ahead.append(item)
            if isinstance(item, Batch) and len(item):
                return item
        first = next((f" {item}" for item in self._ahead if isinstance(item, Reject)), "")
        raise InputError(f"The input holds no tuples.{first}")

    def __iter__(self) -> Iterator[Batch | Reject | None]:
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

    def _read(self, data: Any, settings: InputSettings, profile: Profile | None) -> None:
        try:
            for batch in read(data, settings, profile, on_reject=self._queue.put, on_progress=self._advance):
                self._queue.put(batch)
            self._queue.put(_END)
        except BaseException as error:
            self._queue.put(error)

    def _advance(self, bytes_read: int) -> None:
        self.bytes_read = bytes_read
