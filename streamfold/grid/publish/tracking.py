"""Ids that last, and events. A cluster goes on as the group that now holds most of what it held.

Every cluster has an id, but events tell only of firm ones: a cluster that comes and goes on the edge of chance is never
announced, and so it neither vanishes nor merges.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import msgspec
import numpy as np

from streamfold.grid.coordinates.axes import Move
from streamfold.grid.coordinates.points import widened
from streamfold.grid.publish.ages import Ages
from streamfold.grid.publish.updates import Event, Example
from streamfold.grid.snapshot import State
from streamfold.grid.traits.wording import Description

#: Vanished clusters that are remembered, so as to know them again.
_REMEMBERED = 500
# A track's row: its id; its size at best, fading over a few windows; whether an event has told of it; if it was there
# all along, its share of the window when it became firm, in millionths; the id that it split from; the slide before
# which it is not announced, and that for a part of it; and the slide in which it began.
_ID, _PEAK, _ANNOUNCED, _STARTUP, _PARENT, _HELD, _HOLDS, _BORN = range(8)
_NO_TRACK = np.array([[-1, 0, 0, 0, -1, 0, 0, 0]])


class Groups(NamedTuple):
    """A slide's groups, as tracking needs them. Those of size 0 get no id."""

    sizes: np.ndarray
    firm: np.ndarray
    apart: Callable[[], np.ndarray] | None
    examples: list[tuple[Example, ...]]
    descriptions: list[Description]
    #: Points from each group's fullest cells.
    landmarks: np.ndarray
    label: Callable[[np.ndarray], np.ndarray]
    #: As in `Grouping`.
    new: tuple[int, ...]
    ages: Ages


class Overlaps(NamedTuple):
    """How many tuples went from an old group to a new one or, as -1, to noise. The largest counts come first."""

    before: np.ndarray
    after: np.ndarray
    counts: np.ndarray

    @staticmethod
    def of(before: np.ndarray, after: np.ndarray, weights: np.ndarray | None) -> "Overlaps":
        width = int(after.max(initial=0)) + 2
        pairs = (before.astype(np.int64) + 1) * width + after + 1
        if pairs.max(initial=0) > 16 * len(pairs):
            kinds, pairs = np.unique(pairs, return_inverse=True)
            counts = np.bincount(pairs, weights)
        else:
            counts = np.bincount(pairs, weights)
            kinds = np.flatnonzero(counts > 0)
            counts = counts.take(kinds)
        found = np.flatnonzero((counts > 0) & (kinds >= width))
        found = found[np.argsort(-counts[found], kind="stable")]
        old, new = np.divmod(kinds[found], width)
        return Overlaps(old - 1, new - 1, counts[found])


class Tracker:
    def __init__(self, turnover: int) -> None:
        """`turnover` is the number of slides in a window."""
        self._turnover = turnover
        #: By group of the last slide: its track (and one more row, for -1), its landmarks at its peak, its examples.
        self.tracks = _NO_TRACK.copy()
        self.landmarks = np.zeros((0, 0, 0))
        self.examples: list[tuple[Example, ...]] = []
        self.descriptions: list[Description] = []
        #: The id and the landmarks of each cluster that has vanished and not come back.
        self.vanished: dict[int, np.ndarray] = {}
        self.next_id = 0

    @property
    def ids(self) -> np.ndarray:
        """The id of each group, and then -1."""
        return self.tracks[:, _ID].copy()

    def state(self) -> State:
        return {
            "tracks": self.tracks,
            "landmarks": self.landmarks,
            "examples": self.examples,
            "descriptions": self.descriptions,
            "vanished": self.vanished,
            "next_id": self.next_id,
        }

    def load(self, state: State) -> None:
        self.tracks, self.landmarks = state["tracks"], state["landmarks"]
        self.examples = msgspec.convert(state["examples"], list[tuple[Example, ...]])
        self.descriptions = msgspec.convert(state["descriptions"], list[Description])
        self.vanished, self.next_id = state["vanished"], state["next_id"]

    def move(self, move: Move) -> None:
        self.landmarks = move(self.landmarks)
        self.vanished = {name: move(landmarks) for name, landmarks in self.vanished.items()}

    def follow(self, moves: Overlaps, groups: Groups, seq: int) -> list[Event]:
        old, sizes = self.tracks, groups.sizes
        # A group that was empty has no id to pass on, and one that is known to be new takes none.
        passed = old[moves.before, _ID] >= 0
        if groups.new:
            passed &= ~np.isin(moves.after, groups.new)
        moves = moves if passed.all() else Overlaps(*(part[passed] for part in moves))
        left = np.bincount(moves.before, moves.counts, len(old))
        # Each old group's heir is its largest fair share; each heir goes on as the one that gave most, if announced.
        fair = (moves.after >= 0) & (
            4 * moves.counts >= np.minimum(left[moves.before], np.append(sizes, 0)[moves.after])
        )
        claims = _firsts(moves.before, np.flatnonzero(fair), len(old))
        self._favour_elders(claims, moves, fair, groups)
        ranked = np.sort(claims[claims >= 0])
        ranked = ranked[np.argsort(-old[moves.before[ranked], _ANNOUNCED], kind="stable")]
        sources = np.append(moves.before, -1)[_firsts(moves.after, ranked, len(sizes))]
        self.tracks = old[np.append(sources, -1)]
        self._begin(np.flatnonzero((sources < 0) & (sizes > 0)), old, moves, groups, seq)

        ended = old[:, _ANNOUNCED] > 0
        ended[sources] = False
        merged: dict[int, list[int]] = {}
        events = []
        for before in np.flatnonzero(ended).tolist():
            claim, name = claims[before], int(old[before, _ID])
            # The last tuples of a fading cluster may fall to a neighbour, but that is no merge.
            if claim >= 0 and moves.counts[claim] >= max(left[before] / 2, old[before, _PEAK] / 5):
                merged.setdefault(int(moves.after[claim]), []).append(name)
            else:
                events.append(self._vanish(name, before, groups.ages.starting))
        events += [self._merge(heir, others, groups, seq) for heir, others in merged.items()]
        self._remember(sources, groups)
        return events + self._announce(groups, seq, dict(old[ended][:, [_ID, _PEAK]].tolist()))

    def _favour_elders(self, claims: np.ndarray, moves: Overlaps, fair: np.ndarray, groups: Groups) -> None:
        """Where a cluster parts with a larger group that it took in, its old tuples are its heir."""
        rivals = np.flatnonzero(fair & (claims[moves.before] != np.arange(len(fair))))
        for rival in rivals[groups.firm[moves.after[rivals]]].tolist():
            before = moves.before[rival]
            heir, other = int(moves.after[claims[before]]), int(moves.after[rival])
            if groups.ages.newer(heir, other, self.tracks[before, _BORN]):
                claims[before] = rival

    def _begin(self, new: np.ndarray, old: np.ndarray, moves: Overlaps, groups: Groups, seq: int) -> None:
        """Give tracks to new groups, the largest first. One that is mostly from an old cluster has split from it."""
        if not len(new):
            return
        new = new[np.argsort(-groups.sizes[new], kind="stable")]
        self.tracks[new, _ID] = self.next_id + np.arange(len(new))
        self.next_id += len(new)
        self.tracks[new, _BORN] = seq
        most = np.flatnonzero((moves.after >= 0) & (2 * moves.counts >= np.append(groups.sizes, 0)[moves.after]))
        parents = old[np.append(moves.before, -1)[_firsts(moves.after, most, len(groups.sizes))[new]]]
        self.tracks[new, _PARENT] = np.where(parents[:, _ANNOUNCED], parents[:, _ID], parents[:, _PARENT])
        self.tracks[new, _HELD] = parents[:, _HOLDS]

    def _vanish(self, name: int, before: int, startup: bool) -> Event:
        """While no tuple has left the window, only a better view of it can make a cluster vanish."""
        self.vanished[name] = self.landmarks[before].copy()
        if len(self.vanished) > _REMEMBERED:
            del self.vanished[next(iter(self.vanished))]
        return _told(Event("vanish", [name], [], startup), self, before)

    def _merge(self, heir: int, others: list[int], groups: Groups, seq: int) -> Event:
        name = int(self.tracks[heir, _ID])
        self.tracks[np.isin(self.tracks[:, _PARENT], others), _PARENT] = name
        # If they part again within a window, the bridge is on the edge of chance: wait to see if the parting lasts.
        self.tracks[heir, _HOLDS] = seq + self._turnover
        return _told(Event("merge", sorted([name, *others]), [name], groups.ages.starting), groups, heir)

    def _remember(self, sources: np.ndarray, groups: Groups) -> None:
        peaks = self.tracks[:-1, _PEAK]
        peaks[:] = np.maximum(groups.sizes, peaks * (1 - 0.5 / self._turnover))
        fading = np.flatnonzero(groups.sizes < 0.8 * peaks)
        if len(fading) and self.landmarks.shape[1:] == groups.landmarks.shape[1:]:
            groups.landmarks[fading] = self.landmarks[sources[fading]]
        self.landmarks, self.examples, self.descriptions = groups.landmarks, groups.examples, groups.descriptions

    def _announce(self, groups: Groups, seq: int, ended: dict[int, int]) -> list[Event]:
        """`ended` has the peak size of each cluster that ends with this slide."""
        tracks = self.tracks[:-1]
        ready = (tracks[:, _ANNOUNCED] == 0) & (groups.sizes > 0) & groups.firm & (tracks[:, _HELD] <= seq)
        if not ready.any():
            return []
        shares = 1 + groups.sizes * 10**6 // groups.ages.distinct
        alive = {name: group for group, name in enumerate(tracks[:, _ID].tolist()) if name >= 0}
        known = cache(partial(self._returned, groups))
        appeared: list[Event] = []
        splits: dict[int, Event] = {}
        for name, group in sorted(zip(tracks[ready, _ID].tolist(), np.flatnonzero(ready).tolist(), strict=True)):
            parent = int(tracks[group, _PARENT])
            if parent in alive and groups.apart and not groups.apart()[group]:
                tracks[group, _HELD] = seq + self._turnover // 3  # the gap will not clear at once
                continue
            if not tracks[group, _STARTUP] and group not in groups.new and groups.ages.there_all_along(group):
                tracks[group, _STARTUP] = shares[group]
            first_share = int(tracks[group, _STARTUP])
            startup = first_share > 0 and groups.ages.starting
            if parent in alive and not groups.ages.newer(group, alive[parent]):
                split = splits.setdefault(parent, Event("split", [parent], [parent], startup))
                _told(split, groups, group).to.append(name)
            elif startup or shares[group] >= 2 * first_share:
                previous = known().get(group)
                if previous in ended and groups.sizes[group] > 5 * ended[previous]:
                    previous = None  # it has swamped that small cluster, and is not its return
                self.vanished.pop(-1 if previous is None else previous, None)
                event = Event("appear", [], [name], startup, previous is not None, previous)
                appeared.append(_told(event, groups, group))
            else:
                continue  # it has been there all along, and is news only once it grows
            tracks[group, _ANNOUNCED] = 1
        return [*splits.values(), *appeared]

    def _returned(self, groups: Groups) -> dict[int, int]:
        """For each group that covers a landmark of a vanished cluster, the id of the latest such."""
        if not self.vanished:
            return {}
        landmarks = np.concatenate([widened(points, groups.landmarks.shape[2]) for points in self.vanished.values()])
        ids = [name for name, points in self.vanished.items() for _ in points]
        return dict(zip(groups.label(landmarks).tolist(), ids, strict=True))


def _told(event: Event, slide: Groups | Tracker, group: int) -> Event:
    """`event` with the examples of one more group, and with the description of its first."""
    event.examples += slide.examples[group]
    if not event.description:
        event.description, event.traits = slide.descriptions[group]
    return event


def _firsts(keys: np.ndarray, among: np.ndarray, size: int) -> np.ndarray:
    """For each key below `size`, the first of the places `among` that has it, or -1."""
    ranks = np.full(size, len(among))
    np.minimum.at(ranks, keys[among], np.arange(len(among)))
    return np.append(among, -1)[ranks]
