"""One line an event on standard error: JSON for a collector, text for a person."""

import datetime
import logging
import os
import sys

import msgspec
from aiokafka.errors import GroupCoordinatorNotAvailableError

from streamfold.errors import StreamfoldError

from ...agents.runtime.settings import WorkerSettings
from ..terminal.progress import printable

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
#: While a broker is away aiokafka says the same thing ten times a second.
_REPEAT_SECONDS = 10


class Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat(timespec="milliseconds")
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        trace = self.formatException(record.exc_info) if record.exc_info and record.exc_info[0] else ""
        if self._as_json:
            line = {"time": time, "level": record.levelname.lower(), "logger": record.name}
            line |= {"message": record.getMessage(), **fields} | ({"traceback": trace} if trace else {})
            return msgspec.json.encode(line, enc_hook=str).decode()
        words = [time[11:19], record.levelname.lower(), record.getMessage(), *(f"{k}={v}" for k, v in fields.items())]
        return printable(" ".join(words).replace("\n", " ") + (trace and "\n" + trace))


class Repeats(logging.Filter):
    """Lets each of a library's messages through only now and then."""

    def __init__(self, log_failure: bool) -> None:
        super().__init__()
        self._log_failure = log_failure
        self._said: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("streamfold.worker") or record.levelno < logging.WARNING:
            return True
        if any(isinstance(argument, StreamfoldError) for argument in record.args or ()):
            record.exc_info = None
            return self._log_failure
        origin = record.pathname, record.lineno
        if any(isinstance(argument, GroupCoordinatorNotAvailableError) for argument in record.args or ()):
            # A new broker sets up its groups only when the first is asked for. That is news only if it lasts.
            self._said.setdefault(origin, record.created)
        if record.created - self._said.get(origin, 0) < _REPEAT_SECONDS:
            return False
        self._said[origin] = record.created
        return True


def set_up(settings: WorkerSettings, *, log_failure: bool) -> None:
    """`log_failure` is whether to log the error that stops the worker; `streamfold worker` prints that itself."""
    handler = logging.StreamHandler(sys.__stderr__)  # the `faust` command sends `sys.stderr` back into the log
    handler.setFormatter(Lines(settings.log_format == "json" if settings.log_format else not os.isatty(2)))
    handler.addFilter(Repeats(log_failure))
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    # The libraries are wordy, and at their debug level would log the contents of records.
    libraries = logging.INFO if level == logging.DEBUG else max(level, logging.WARNING)
    logging.basicConfig(level=libraries, handlers=[handler], force=True)
    logging.getLogger("streamfold.worker").setLevel(level)
    logging.captureWarnings(True)
