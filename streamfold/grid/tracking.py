"""Ids that last, and events. A cluster goes on as the group that now holds most of what it held."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamfold.grid.points import widened
from streamfold.grid.state import Stateful
from streamfold.grid.updates import Event, Example

#: Vanished clusters that are remembered, so as to know them again.
_REMEMBERED = 500


class Track(msgspec.Struct, kw_only=True):
    id: int
    #: Its size at best, fading over a few windows, and points from its densest cells at that size.
    peak: float = 0.0
    landmarks: Any = None
    examples: list[Example] = []
    #: Whether an event has told of it. One that comes and goes on the edge of chance never is.
    announced: bool = False
    startup: bool = False
    #: The cluster that it split from.
    parent: int | None = None
    #: The seq before which it is not announced, and the same for any part that leaves it.
    held_until: int = 0
    holds_until: int = 0


class Groups(NamedTuple):
    """A slide's groups, as tracking needs them."""

    sizes: list[int]
    firm: list[bool]
    examples: list[list[Example]]
    landmarks: np.ndarray
    label: Callable[[np.ndarray], np.ndarray]
    #: Whether the window is still filling, and if so whether each group's tuples have been coming from the start.
    filling: bool
    from_the_start: Callable[[], list[bool]]


def overlaps(before: np.ndarray, after: np.ndarray, weights: np.ndarray | None) -> list[tuple[int, int, int]]:
    """How many tuples went from each old group to each new one, most first. -1 stands for noise on either side."""
    width = int(after.max(initial=0)) + 2
    pairs = (before.astype(np.int64) + 1) * width + after + 1
    if pairs.max(initial=0) > 8 * len(pairs):
        kinds, pairs = np.unique(pairs, return_inverse=True)
    else:
        kinds = np.arange(pairs.max(initial=0) + 1)
    counts = np.bincount(pairs, weights).astype(np.int64)
    found = np.flatnonzero(counts)
    found = found[np.argsort(-counts[found], kind="stable")]
    old, new = np.divmod(kinds[found], width)
    return list(zip((old - 1).tolist(), (new - 1).tolist(), counts[found].tolist(), strict=True))


class Tracker(Stateful):
    def __init__(self, turnover: int) -> None:
        """`turnover` is the number of slides in a window."""
        self._turnover = turnover
        #: The track of each of the last slide's groups that held tuples.
        self.tracks: dict[int, Track] = {}
        self.vanished: list[Track] = []
        self.next_id = 0

    def load(self, state: dict[str, Any]) -> None:
        self.tracks = msgspec.convert(state["tracks"], dict[int, Track])
        self.vanished = msgspec.convert(state["vanished"], list[Track])
        self.next_id = state["next_id"]

    def follow(self, moves: list[tuple[int, int, int]], groups: Groups, seq: int) -> list[Event]:
        """Give each group its track, from the `overlaps` with the groups of the slide before."""
        old, self.tracks = self.tracks, {}
        moves = [move for move in moves if move[0] in old]
        events = self._inherit(old, moves, groups, seq)
        parents = {after: (old[before], count) for before, after, count in reversed(moves)}
        for group in sorted(range(len(groups.sizes)), key=lambda group: -groups.sizes[group]):
            if groups.sizes[group] and group not in self.tracks:
                track = self.tracks[group] = Track(id=self.next_id, startup=groups.from_the_start()[group])
                self.next_id += 1
                parent, shared = parents.get(group, (None, 0))
                if parent and 2 * shared >= groups.sizes[group]:
                    track.parent = parent.id if parent.announced else parent.parent
                    track.held_until = parent.holds_until
        for group, track in self.tracks.items():
            size = groups.sizes[group]
            track.peak = max(size, track.peak * (1 - 0.5 / self._turnover))
            track.examples = groups.examples[group]
            if size >= 0.8 * track.peak:
                track.landmarks = groups.landmarks[group].copy()
        return events + self._announce(groups, seq)

    def _inherit(
        self, old: dict[int, Track], moves: list[tuple[int, int, int]], groups: Groups, seq: int
    ) -> list[Event]:
        """Pass old tracks on to their heirs. Those that get no group of their own have merged or vanished."""
        left = dict.fromkeys(old, 0)
        for before, _, count in moves:
            left[before] += count
        heirs: dict[int, tuple[int, int]] = {}
        for before, after, count in moves:
            if after >= 0 and 4 * count >= min(left[before], groups.sizes[after]):
                heirs.setdefault(before, (after, count))
        merged: dict[int, list[int]] = {}
        gone = dict(old)
        for before in sorted(heirs, key=lambda before: not old[before].announced):
            track, (heir, count) = old[before], heirs[before]
            if heir not in self.tracks:
                self.tracks[heir] = gone.pop(before)
            # The last tuples of a fading cluster may fall to a neighbour, but that is no merge.
            elif track.announced and 2 * count >= left[before] and 5 * count >= track.peak:
                merged.setdefault(heir, []).append(gone.pop(before).id)
        events = []
        for heir, others in merged.items():
            track = self.tracks[heir]
            # If they part again within a window, the bridge is on the edge of chance: wait to see if the parting lasts.
            track.holds_until = seq + self._turnover
            parts, startup = sorted([track.id, *others]), groups.filling and seq < self._turnover
            events.append(Event("merge", parts, [track.id], startup, examples=groups.examples[heir]))
        for track in gone.values():
            if track.announced:
                self.vanished = [*self.vanished[1 - _REMEMBERED :], track]
                events.append(Event("vanish", [track.id], [], examples=track.examples))
        return events

    def _announce(self, groups: Groups, seq: int) -> list[Event]:
        new = [
            (group, track)
            for group, track in self.tracks.items()
            if not track.announced and groups.firm[group] and seq >= track.held_until
        ]
        if not new:
            return []
        alive = {track.id for track in self.tracks.values()}
        known = self._returned(groups)
        events: list[Event] = []
        splits: dict[int, Event] = {}
        for group, track in sorted(new, key=lambda pair: pair[1].id):
            track.announced = True
            if track.parent is not None and track.parent in alive:
                if track.parent not in splits:
                    splits[track.parent] = Event("split", [track.parent], [track.parent], track.startup)
                splits[track.parent].to.append(track.id)
                splits[track.parent].examples += track.examples
            else:
                previous = known.get(group)
                self.vanished = [other for other in self.vanished if other.id != previous]
                seen = previous is not None
                events.append(Event("appear", [], [track.id], track.startup, seen, previous, examples=track.examples))
        return [*splits.values(), *events]

    def _returned(self, groups: Groups) -> dict[int, int]:
        """For each group that covers a landmark of a vanished cluster, the id of the latest such."""
        if not self.vanished:
            return {}
        width = groups.landmarks.shape[2]
        landmarks = np.concatenate([widened(track.landmarks, width) for track in self.vanished])
        ids = [track.id for track in self.vanished for _ in track.landmarks]
        return dict(zip(groups.label(landmarks).tolist(), ids, strict=True))
