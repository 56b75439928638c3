"""Ctrl-C and SIGTERM as a request, which a loop takes up between two commits."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass
class Stop:
    #: When it was asked for, by `time.monotonic`.
    at: float | None = None

    def asked(self, seconds_ago: float = 0) -> bool:
        return self.at is not None and time.monotonic() - self.at >= seconds_ago


@contextmanager
def stop_requests() -> Iterator[Stop]:
    """A second signal ends the process at once."""
    stop = Stop()

    def ask(number: int, _: object) -> None:
        stop.at = time.monotonic()
        signal.signal(number, signal.SIG_DFL)

    before = [signal.signal(number, ask) for number in _SIGNALS]
    try:
        yield stop
    finally:
        for number, handler in zip(_SIGNALS, before, strict=True):
            signal.signal(number, handler)
