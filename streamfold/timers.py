"""When a live stream's waiting tuples are stored, and when its open slide closes. The caller gives the time."""

from typing import Annotated

from streamfold.errors import SettingError
from streamfold.settings import Settings, about, duration


class TimerSettings(Settings, frozen=True, kw_only=True):
    flush_after: Annotated[str, about("The longest that a tuple waits to be stored.")] = "30s"
    quiet_after: Annotated[
        str,
        about("The time after which a slow slide closes anyway, and a silent partition is idle."),
    ] = "10s"


def seconds(text: str, name: str = "A time") -> float:
    microseconds = duration(text)
    if not microseconds:
        raise SettingError(f"{name} cannot be {text!r}. Give a time above 0, such as 500ms, 10s or 5m.")
    return microseconds / 1e6


class Timer:
    """Rings once something has been waiting for `after`, a time such as 10s."""

    def __init__(self, after: str) -> None:
        self._seconds = seconds(after)
        self._waiting: object = None
        self._since = 0.0

    def rings(self, waiting: object, now: float, sooner: float | None = None) -> bool:
        """`waiting` names what waits, such as a slide's number, or is None. Another name starts the timer again.

        `sooner` is a shorter wait, in seconds, that will do this time.
        """
        if waiting != self._waiting:
            self._waiting, self._since = waiting, now
        if waiting is None or now - self._since < min(self._seconds, sooner or self._seconds):
            return False
        self._since = now
        return True
