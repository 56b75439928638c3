"""What the live page and the report draw: a bounded reel of frames, and a picture of each frame's window."""

from __future__ import annotations

import heapq
from collections import Counter
from typing import TYPE_CHECKING, Any

import msgspec

from streamfold.grid.publish.updates import EventType, Update

if TYPE_CHECKING:
    from streamfold.grid.cells import Cells

MOST_FRAMES = 240
_MOST_CLUSTERS = 24
_MOST_EVENTS_OF_A_TYPE = 4
_MOST_IDS = 6
_LONGEST_NAME = 80


class Happening(msgspec.Struct):
    """An event, with the first few of its ids."""

    type: EventType
    seq: int
    time: str | None
    before: list[int]
    after: list[int]
    more_ids: int
    copies: int
    startup: bool
    previous: int | None


class Frame(msgspec.Struct):
    """A slide's window, and all that has happened since the frame before."""

    run: str
    seq: int
    #: Its place on the timeline: the `seq`, counted on through later runs.
    at: int
    time: str | None
    tuples: int
    distinct: int
    noise: int
    cluster_count: int
    #: The id, the distinct tuples and all the tuples of the largest clusters.
    clusters: list[tuple[int, int, int]]
    arrived: int
    duplicates: int
    events: list[Happening]
    #: Counts those too that `events` has no room for.
    event_count: int


class Reel:
    """At most `MOST_FRAMES` evenly spaced frames, ending with the newest.

    When it is full, each frame comes to stand for twice as many slides. Past `longest_stride`, the oldest is dropped.
    """

    def __init__(self, longest_stride: float = float("inf")) -> None:
        self.frames: list[Frame] = []
        self.stride = 1
        self._longest_stride = longest_stride
        self._sources: dict[int, Any] = {}

    def add(self, update: Update, source: Any = None) -> None:
        """`source` is whatever the caller needs to find the frame's picture later."""
        last = self.frames[-1] if self.frames else None
        step = update.seq - last.seq if last and last.run == update.run else 1
        frame = _frame_of(update, last.at + max(step, 1) if last else update.seq)
        self._sources[frame.at] = source
        self._append(frame)
        while len(self.frames) > MOST_FRAMES:
            if self.stride >= self._longest_stride:
                del self._sources[self.frames.pop(0).at]
            else:
                frames, self.frames, self.stride = self.frames, [], 2 * self.stride
                for frame in frames:
                    self._append(frame)

    def source(self, run: str, seq: int) -> Any:
        """None if the reel has no such frame."""
        return next((self._sources[frame.at] for frame in self.frames if (frame.run, frame.seq) == (run, seq)), None)

    def _append(self, frame: Frame) -> None:
        if self.frames and self.frames[-1].at // self.stride == frame.at // self.stride:
            earlier = self.frames.pop()
            del self._sources[earlier.at]
            frame.arrived += earlier.arrived
            frame.duplicates += earlier.duplicates
            frame.event_count += earlier.event_count
            frame.events = _few(earlier.events + frame.events)
        self.frames.append(frame)


def picture_of(cells: Cells) -> bytes:
    """The density map as JSON: a raster of `size` boxes from the corner `low`, of which the full ones are listed."""
    boxes = cells.density_map()
    picture: dict[str, Any] = {"axes": [name[:_LONGEST_NAME] for name in boxes.axes], "size": boxes.size, "low": []}
    for name, centres, size in zip(("columns", "rows"), (boxes.x, boxes.y), boxes.size, strict=True):
        first = float(centres.min()) if len(centres) else 0.0
        picture["low"].append(first - size / 2)
        picture[name] = ((centres - first) / size).round().astype(int).tolist()
    return msgspec.json.encode(picture | {"counts": boxes.counts.tolist(), "ids": boxes.ids.tolist()})


def _frame_of(update: Update, at: int) -> Frame:
    window = update.window
    largest = heapq.nlargest(_MOST_CLUSTERS, update.clusters, key=lambda cluster: cluster.distinct)
    events = [
        Happening(
            type=event.type,
            seq=update.seq,
            time=window.end,
            before=event.from_[:_MOST_IDS],
            after=event.to[:_MOST_IDS],
            more_ids=max(len(event.from_), len(event.to), _MOST_IDS) - _MOST_IDS,
            copies=event.copies,
            startup=event.startup,
            previous=event.previous,
        )
        for event in update.events
    ]
    return Frame(
        run=update.run,
        seq=update.seq,
        at=at,
        time=window.end,
        tuples=window.tuples,
        distinct=window.distinct,
        noise=window.noise,
        cluster_count=len(update.clusters),
        clusters=[(cluster.id, cluster.distinct, cluster.tuples) for cluster in largest],
        arrived=window.arrived,
        duplicates=window.duplicates,
        events=_few(events),
        event_count=len(events),
    )


def _few(events: list[Happening]) -> list[Happening]:
    """The first of each type, so that many of one type hide no other."""
    seen, kept = Counter[str](), []
    for event in events:
        seen[event.type] += 1
        if seen[event.type] <= _MOST_EVENTS_OF_A_TYPE:
            kept.append(event)
    return kept
