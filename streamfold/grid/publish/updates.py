"""The message that is published for each slide. `msgspec.json.encode(update)` is its wire form."""

from typing import Any, Literal

import msgspec

EventType = Literal["appear", "vanish", "merge", "split", "flood"]


class Published(msgspec.Struct, gc=False):
    """Fields can be read as attributes, or by their names in the message as in a dict."""

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return getattr(self, self.__struct_fields__[self.keys().index(name)])

    def __contains__(self, name: object) -> bool:
        return name in self.keys()

    def get(self, name: str, default: Any = None) -> Any:
        return dict(self).get(name, default)

    def keys(self) -> tuple[str, ...]:
        return self.__struct_encode_fields__

    def to_dict(self) -> dict[str, Any]:
        """The whole message in plain dicts and lists."""
        return msgspec.json.decode(msgspec.json.encode(self))


class Example(Published):
    """Where a tuple is in the source: a message's partition and offset, and the tuple's row in that message."""

    partition: int
    offset: int
    row: int


class Novel(Example):
    """A new noise tuple, and how far it is from the nearest cluster, in the grid's coordinates."""

    distance: float


class Range(Published):
    """The window's tuples from a partition lie between two (offset, row) positions, both included."""

    partition: int
    first: tuple[int, int]
    last: tuple[int, int]


class Window(Published):
    #: ISO 8601 in UTC, or None if the tuples have no time.
    start: str | None
    end: str | None
    #: Copies included.
    tuples: int
    distinct: int
    #: Distinct tuples in no cluster.
    noise: int
    #: A count window holds all tuples in `ranges`; a time window those of them with `start` <= time < `end`.
    timed: bool = False
    ranges: list[Range] = []
    #: Of the tuples that reached this slide: how many, and how many were copies of one in the window.
    arrived: int = 0
    duplicates: int = 0
    #: Tuples left out since the last update because they were older than the window.
    late: int = 0


class Cluster(Published):
    """It holds tuples, not lists, which the garbage collector would walk again and again in a long run of updates."""

    id: int
    tuples: int
    distinct: int
    #: One entry for each of the update's `columns`.
    centroid: tuple[float, ...]
    #: The low corner and the high corner of a box that holds the cluster.
    bounds: tuple[tuple[float, ...], tuple[float, ...]]
    examples: tuple[Example, ...]


class Event(Published):
    type: EventType
    from_: list[int] = msgspec.field(name="from", default_factory=list)
    to: list[int] = []
    #: It comes of the window's first filling, not of a change in the stream.
    startup: bool = False
    #: An `appear` where a cluster was before; `previous` is the id that it had then.
    seen_before: bool = False
    previous: int | None = None
    #: A `flood`'s copies in this slide.
    copies: int = 0
    examples: tuple[Example, ...] = ()


class Update(Published, kw_only=True):
    v: int = 1
    stream: str
    run: str
    seq: int
    window: Window
    #: The user's columns that centroids and bounds are given in; None where they are given in a sketch.
    columns: list[str] | None = None
    clusters: list[Cluster]
    events: list[Event]
    novel: list[Novel] = []
