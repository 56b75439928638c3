"""Every slide of a stream in brief, by group: what the timelines and the list of events are drawn from."""

import heapq
import math
from dataclasses import dataclass, field

import msgspec

from streamfold.grid.publish.updates import Cluster, Event, EventType, Update, group_words

#: Over all groups. Past it, slides without events are thinned.
MOST_FRAMES = 100_000
_MOST_CLUSTERS = 64
_MOST_IDS = 6
_FEW_COLUMNS = 3


class Happening(msgspec.Struct, omit_defaults=True, gc=False):
    """An event, with the first few of its ids."""

    type: EventType
    before: list[int]
    after: list[int]
    description: str = ""
    more_ids: int = 0
    copies: int = 0
    startup: bool = False
    previous: int | None = None


class Frame(msgspec.Struct, gc=False):
    """A slide in brief."""

    run: str
    seq: int
    #: Its place in the folder's updates, or its offset in NAME-clusters.
    at: int
    time: str | None
    tuples: int
    distinct: int
    noise: int
    arrived: int
    duplicates: int
    cluster_count: int
    #: The id, the distinct tuples and all the tuples of the largest clusters, and of those in its events.
    #: In a grid of few columns, its radius and its centre follow.
    clusters: list[tuple[float, ...]]
    events: list[Happening]


@dataclass
class Group:
    #: Each of the `group_by` columns with its value, as NAME=VALUE.
    words: list[str]
    #: By run and seq, in the order in which they were added.
    frames: dict[tuple[str, int], Frame] = field(default_factory=dict)


class Chronicle:
    """Slides may be added in any order, and more than once."""

    def __init__(self) -> None:
        #: By the updates' `key`, which is empty for a stream with no groups.
        self.groups: dict[str, Group] = {}
        #: How often it has been thinned. In between, frames are only added.
        self.thinned = 0
        self._count = 0

    def add(self, update: Update, at: int) -> None:
        if (group := self.groups.get(update.key)) is None:
            group = self.groups[update.key] = Group(group_words(update.group))
        self._count += (update.run, update.seq) not in group.frames
        group.frames[update.run, update.seq] = _frame_of(update, at)
        if self._count > MOST_FRAMES:
            self._thin()

    def _thin(self) -> None:
        """Of each two slides without events keep the busier, so that peaks stay. Then, if need be, drop the oldest."""
        kept: list[tuple[Frame, Group]] = []
        for group in self.groups.values():
            *earlier, newest = sorted(group.frames.values(), key=lambda frame: frame.at)
            plain = [frame for frame in earlier if not frame.events]
            busier = [max(plain[at : at + 2], key=lambda frame: frame.tuples) for at in range(0, len(plain), 2)]
            kept += [(frame, group) for frame in (*busier, *(each for each in earlier if each.events), newest)]
            group.frames = {}
        kept = sorted(kept, key=lambda pair: pair[0].at)[-MOST_FRAMES * 3 // 4 :]
        for frame, group in kept:
            group.frames[frame.run, frame.seq] = frame
        self.groups = {key: group for key, group in self.groups.items() if group.frames}
        self._count, self.thinned = len(kept), self.thinned + 1


def _frame_of(update: Update, at: int) -> Frame:
    window, events = update.window, list(map(_happening, update.events))
    named = {number for event in events for number in event.after}
    largest = heapq.nlargest(_MOST_CLUSTERS, update.clusters, key=lambda each: (each.id in named, each.distinct))
    largest.sort(key=lambda each: -each.distinct)
    placed = 0 < len(update.columns or ()) <= _FEW_COLUMNS
    return Frame(
        run=update.run,
        seq=update.seq,
        at=at,
        time=window.end,
        tuples=window.tuples,
        distinct=window.distinct,
        noise=window.noise,
        arrived=window.arrived,
        duplicates=window.duplicates,
        cluster_count=len(update.clusters),
        clusters=[(each.id, each.distinct, each.tuples, *(_spot(each) if placed else ())) for each in largest],
        events=events,
    )


def _spot(cluster: Cluster) -> list[float]:
    radius = math.dist(*cluster.bounds) / 2
    digits = 2 - math.floor(math.log10(radius)) if 0 < radius < math.inf else 6
    return [round(value, digits) for value in (radius, *cluster.centroid)]


def _happening(event: Event) -> Happening:
    return Happening(
        type=event.type,
        before=event.from_[:_MOST_IDS],
        after=event.to[:_MOST_IDS],
        description=event.description,
        more_ids=max(len(event.from_), len(event.to), _MOST_IDS) - _MOST_IDS,
        copies=event.copies,
        startup=event.startup,
        previous=event.previous,
    )
