"""The message that is published for each slide. `msgspec.json.encode(update)` is its wire form."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

EventType = Literal["appear", "vanish", "merge", "split", "flood"]
#: A number, or a value of a category or of a column in `group_by`. None is a missing value.
Value = str | int | float | bool | None
#: A group as a user asks for it: see `in_group`.
WantedGroup = Mapping[str, Value] | Value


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


class Trait(Published):
    """A column, or one value of a category, that sets some tuples apart from the others."""

    column: str
    #: The category's value; for a number, the tuples' mean.
    value: Value
    #: For a category, the share of the tuples that have the value. None for a number.
    share: float | None = None
    #: The same share, or the same mean, among the others. None if there are no others.
    others: float | None = None


class Example(Published):
    """Where a tuple is in the source: a message's partition and offset, and the tuple's row in that message."""

    partition: int
    offset: int
    row: int


class Novel(Example):
    """A new noise tuple, and how far it is from the nearest cluster, in the grid's coordinates."""

    distance: float
    description: str = ""
    traits: tuple[Trait, ...] = ()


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
    #: Tuples of any group that were left out since the last update, because `max_groups` were live.
    overflow: int = 0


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
    #: What sets it apart from the rest of the window: in a line, and strongest first.
    description: str = ""
    traits: tuple[Trait, ...] = ()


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
    #: Of the cluster that appeared, vanished, split off or came of the merge; of a flood's most repeated tuple.
    description: str = ""
    traits: tuple[Trait, ...] = ()


class Update(Published, kw_only=True):
    v: int = 1
    stream: str
    run: str
    #: With `group_by`, each group counts its own.
    seq: int
    window: Window
    #: The user's columns that centroids and bounds are given in; None where they are given in a sketch.
    columns: list[str] | None = None
    clusters: list[Cluster]
    events: list[Event]
    novel: list[Novel] = []
    #: With `group_by`, the value of each of its columns.
    group: dict[str, Value] | None = None

    @property
    def key(self) -> str:
        return group_key(self.group)


def group_key(group: Mapping[str, Value] | None) -> str:
    """A group as JSON, which is its updates' key in Kafka. Without groups it is empty."""
    return "" if group is None else msgspec.json.encode(group).decode()


def group_words(group: Mapping[str, Value] | None) -> list[str]:
    """Each of a group's columns as NAME=VALUE, spelled as `in_group` takes it."""
    return [f"{name}={_spelled(value)}" for name, value in (group or {}).items()]


def in_group(group: Mapping[str, Value] | None, wanted: WantedGroup) -> bool:
    """Whether `group` is one that a user asks for: as `{"tenant": "t7"}`, `"tenant=t7"`, `"t7"` or its key.

    With several columns, some of them may be named: `"tenant=t7,site=3"`. None asks for every group.
    """
    if wanted is None or group is None:
        return wanted is None
    own = {name: _spelled(value) for name, value in group.items()}
    if isinstance(wanted, Mapping):
        return all(own.get(name) == _spelled(value) for name, value in wanted.items())
    text, pairs = _spelled(wanted), set(group_words(group))
    return text in (group_key(group), ",".join(own.values()), *pairs) or pairs.issuperset(text.split(","))


def _spelled(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else "null" if value is None else str(value)
