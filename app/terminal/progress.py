"""What long commands say while they work. It goes to standard error, so that results can be piped."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

#: Seconds between progress lines where standard error is a file or a pipe.
_LOG_INTERVAL = 10.0


def say(message: str) -> None:
    click.echo(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name from the data cannot steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


class Progress:
    """Call `show` as often as you like, with how much of the total is done and the count so far."""

    def __init__(self, doing: str, total: float | None, unit: str) -> None:
        self.doing = doing
        self.unit = unit
        self.total = total
        self._start = self._logged = time.monotonic()

    def show(self, done: float, count: int) -> None:
        now = time.monotonic()
        self._draw(done, f"{count:,} {self.unit}, {count / max(now - self._start, 1e-3):,.0f} a second", now)

    def _draw(self, done: float, counts: str, now: float) -> None:
        if now - self._logged >= _LOG_INTERVAL:
            self._logged = now
            say(f"{self.doing}: {counts}" + (f", {done / self.total:.0%}" if self.total else ""))


class _Bar(Progress):
    def __init__(self, doing: str, total: float | None, unit: str) -> None:
        from rich import progress
        from rich.console import Console

        super().__init__(doing, total, unit)
        self.bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[counts]}"),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._task = self.bar.add_task(doing, total=total, counts="")

    def _draw(self, done: float, counts: str, now: float) -> None:
        self.bar.update(self._task, completed=done, counts=counts)


@contextmanager
def progress(doing: str, total: float | None = None, unit: str = "tuples") -> Iterator[Progress]:
    """A bar in a terminal, and otherwise a line now and then. `total` is None where the end is not known."""
    if not sys.stderr.isatty():
        yield Progress(doing, total, unit)
        return
    shown = _Bar(doing, total, unit)
    with shown.bar:
        yield shown
