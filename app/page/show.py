"""A live stream as the page is told of it. Where the updates come from is left to a subclass."""

import secrets
import time
from abc import ABC, abstractmethod
from itertools import islice

import msgspec

from streamfold.grid.publish.updates import Update

from .chronicle import Chronicle, Frame
from .records import TextTable
from .status import Gauges

#: A viewer gets a long history in lots, so that no answer holds the process up.
_FRAMES_AT_ONCE = 5000


class State(msgspec.Struct, kw_only=True):
    stream: str
    #: The key and the words of each group; None if the viewer has them all.
    groups: list[tuple[str, list[str]]] | None
    group: str
    #: The viewer sends it back, and is then given only what it lacks.
    version: str
    #: Those of `group` after the first `skipped`, which the viewer has.
    frames: list[Frame]
    skipped: int
    #: Whether there are more of them to ask for at once.
    more: bool
    #: Older updates that the server has yet to read.
    unread: int
    #: Seconds since the newest update of any group was published.
    age: float | None
    gauges: Gauges
    loading: bool
    #: The commands that lead to `members`, as words.
    commands: list[list[str]]


class Show(ABC):
    def __init__(self, stream: str, commands: list[list[str]]) -> None:
        self.stream, self._commands = stream, commands
        self.loading, self.unread = False, 0
        self.clear()

    @abstractmethod
    async def look(self) -> Gauges:
        """Called whenever someone is looking."""

    @abstractmethod
    async def detail(self, frame: Frame) -> bytes | None:
        """The `detail_of` a frame, or None if it is not to be had."""

    @abstractmethod
    async def records(self, frame: Frame, cluster: int) -> TextTable | None:
        """A cluster's examples, or None if they are not to be had."""

    def clear(self) -> None:
        self.chronicle, self._edition = Chronicle(), secrets.token_hex(4)
        self._newest: float | None = None

    def add(self, update: Update, at: int, sent_at: float) -> None:
        """`sent_at` is in seconds of Unix time."""
        self.chronicle.add(update, at)
        self._newest = max(self._newest or 0, sent_at)

    async def state(self, group: str | None, known: str) -> State:
        gauges, groups = await self.look(), self.chronicle.groups
        key = group if group is not None and group in groups else next(iter(groups), "")
        frames = groups[key].frames.values() if groups else ()
        edition = f"{self._edition}.{self.chronicle.thinned}"
        had_edition, had_groups, had_frames = [*known.split("/"), "", ""][:3]
        same = had_edition == edition
        skipped = int(had_frames) if same and key == group and had_frames.isdecimal() and len(had_frames) < 9 else 0
        news = list(islice(frames, skipped, skipped + _FRAMES_AT_ONCE))
        return State(
            stream=self.stream,
            groups=None if same and had_groups == str(len(groups)) else [(k, each.words) for k, each in groups.items()],
            group=key,
            version=f"{edition}/{len(groups)}/{skipped + len(news)}",
            frames=news,
            skipped=skipped,
            more=skipped + len(news) < len(frames),
            unread=self.unread,
            age=None if self._newest is None else max(0, time.time() - self._newest),
            gauges=gauges,
            loading=self.loading,
            commands=self._commands,
        )
