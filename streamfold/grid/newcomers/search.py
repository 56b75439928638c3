"""Looking among recent strangers and noise for a tight group in a place that was empty."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamfold.grid.mode import WindowContents
from streamfold.grid.newcomers import distances
from streamfold.grid.newcomers.memory import Memory, draws
from streamfold.grid.snapshot import State, grown

#: The fewest distinct tuples that make a group; and one that is tight, but not far from all that was seen.
LEAST, _LEAST_NEARBY = 30, 60
#: A group of so many, or one that is twice its extent from the memory, need only be beyond the memory's radius.
_MANY = 80
#: A tight group is at most so many times as wide as all that was seen.
_WIDEST = 1.5
#: The most candidates that a slide gives, of its strangers and of its noise; and the latest ones that are kept.
_OF_STRANGERS, _OF_NOISE, _KEPT = 2048, 1024, 1536
#: The strangers that are tried as seeds, with half as many of the noise; and the seeds that are followed up.
_SEEDS, _TRIES = 256, 48
#: A stranger's group lies within this share of its distance to the memory; one in the noise, of the memory's radius.
_NEAR, _NEAR_IN_NOISE = 0.8, 0.6
#: The log-likelihood ratio that a group's arrival must have against a steady trickle.
_SUDDEN = 18
#: A stream drifts if over this share of a slide are strangers in no new group. Its step is up to so many radii,
#: and up to twice that as more of it is strange.
_DRIFTING, _STEP = 0.05, 2.5
#: A stranger's mark. That of noise is 1.
_STRANGER = 2


class Newcomer(NamedTuple):
    #: Its centre, and the factor of each coordinate that makes its radius 1.
    ball: np.ndarray
    #: The slots of the tuples in the ball, and the slide in which they began to come.
    slots: np.ndarray
    since: int
    #: Whether there is empty space all round it, so that it is surely no part of anything else.
    alone: bool


class _Shape(NamedTuple):
    center: np.ndarray
    #: The distance within which nearly all of its tuples lie, and how much that is unsure by.
    extent: float
    margin: float
    size: int


class Search:
    def __init__(self, own_units: np.ndarray) -> None:
        self.memory = Memory(own_units)
        #: By slot, whether the tuple came as noise or as a stranger; and the slots of the latest such, oldest first.
        self._marks = np.zeros(0, np.int8)
        self._candidates = np.zeros(0, np.int32)
        #: Whether earlier slides have left enough in the memory to judge by.
        self._ready = False

    def add(
        self, window: WindowContents, slots: np.ndarray, points: np.ndarray, cells: np.ndarray, noise: np.ndarray
    ) -> list[Newcomer]:
        """Tuples came to these `slots`, `points` and `cells` of the map. Return the groups that they complete."""
        self._marks = grown(self._marks, len(window.placed))
        if not self._ready:
            self.memory.see(points, np.arange(len(slots)))
            return []
        strange = self.memory.strange(points, cells, noise)
        self._marks[slots] = np.maximum(strange * np.int8(_STRANGER), noise)
        strangers, others = np.flatnonzero(strange), np.flatnonzero(noise > strange)
        new = slots[np.concatenate([_thinned(others, cells, _OF_NOISE), _thinned(strangers, cells, _OF_STRANGERS)])]
        self._candidates = np.concatenate([self._candidates, new])[-max(len(new), _KEPT) :]
        seeds = np.concatenate([_thinned(strangers, cells, _SEEDS), _thinned(others, cells, _SEEDS // 2)])
        self.memory.stretch(points[seeds])
        found = (
            list(self._groups(window, points[seeds], len(new))) if len(new) and len(self._candidates) >= LEAST else []
        )
        # A few strangers stay so, as they may be the first of a group. Many are a change in the stream.
        if len(strangers) > _KEPT // 2:
            self.memory.keep(points[_spaced(strangers, LEAST // 2)])
        self.memory.see(points, np.flatnonzero(~strange))
        return found

    def close(self) -> None:
        self._ready = len(self.memory.points) >= 2 * LEAST

    def remove(self, slots: np.ndarray) -> None:
        self._marks[slots] = 0
        self._candidates = self._candidates[self._marks[self._candidates] > 0]

    def know(self, window: WindowContents, slots: np.ndarray) -> None:
        """These tuples are familiar from now on."""
        self.memory.keep(window.at(_spaced(slots, 4)))
        self.remove(slots)

    def state(self) -> State:
        return {"memory": self.memory.state(), "marks": self._marks, "candidates": self._candidates}

    def load(self, state: State) -> None:
        self.memory.load(state["memory"])
        self._marks, self._candidates = state["marks"], state["candidates"]
        self.close()

    def _groups(self, window: WindowContents, seeds: np.ndarray, new: int) -> Iterator[Newcomer]:
        memory, slots = self.memory, self._candidates
        points, gaps, space = window.at(slots), memory.nearest(seeds), memory.space
        radii = np.where(
            gaps > memory.radius, (1 if memory.concentrated else _NEAR) * gaps, _NEAR_IN_NOISE * memory.radius
        )
        latest = distances.neighbours(seeds, space, distances.in_blocks(points[-new:], space), radii)
        hopeful = latest >= min(LEAST // 4, new // 100)
        seeds, gaps, radii, latest = seeds[hopeful], gaps[hopeful], radii[hopeful], latest[hopeful]
        if not len(seeds):
            return
        earlier = distances.neighbours(seeds, space, distances.in_blocks(points[:-new], space), radii)
        promise = (earlier + latest >= LEAST) * latest / (earlier + 5)
        centers = np.zeros((0, points.shape[1]))
        for _ in range(_TRIES):
            seed = int(promise.argmax())
            if not promise[seed]:
                return
            promise[seed] = 0
            away = distances.distances(points, seeds[seed], space[1])
            near = np.flatnonzero((away <= radii[seed]) & (self._marks[slots] > 0))
            if len(near) < LEAST:
                continue
            shape = _grown_from(points[near], away[near], space[1], _WIDEST * memory.extent)
            promise[distances.distances(seeds, shape.center, space[1]) <= min(shape.extent, radii[seed])] = 0
            # Groups that come together, and are much nearer to each other than to anything seen, are one novelty.
            apart = distances.distances(centers, shape.center, space[1]).min(initial=np.inf)
            if apart < min(4 * shape.extent, gaps[seed] / 2):
                continue
            if found := self._judge(window, shape, space[1]):
                centers = np.vstack([centers, shape.center])
                self.remove(found.slots)
                yield found

    def _judge(self, window: WindowContents, shape: _Shape, factors: np.ndarray) -> Newcomer | None:
        """The group of this shape, if nothing familiar is within its extent and it has come suddenly."""
        (center, extent, margin, size), gap = shape, self.memory.nearest(shape.center[None])[0]
        core, least = extent - 2 * margin, self.memory.far if size < _MANY and 2 * extent > gap else self.memory.radius
        # Its tuples are farther from the memory than their centre is, by their own spread.
        far = (core if self.memory.concentrated else extent) < gap and math.hypot(gap, core - 2 * margin) > least
        if not 0 < extent < _WIDEST * self.memory.extent or not (far or extent < _NEAR_IN_NOISE * self.memory.radius):
            return None
        inside = distances.within(window, center, factors, core)[0]
        if len(inside) < (LEAST if far else _LEAST_NEARBY) * 0.9:
            return None
        entered, slide = window.entered[inside], window.entered.max()
        since = int(np.sort(entered)[max(min(len(inside) // 2, len(inside) - LEAST), 0)])
        recent = int(np.count_nonzero(entered >= since))
        share = np.count_nonzero(window.placed & (window.entered >= since)) / np.count_nonzero(window.placed)
        # A group that had many tuples before this slide has not just come: it may be a cluster that drifts.
        established = np.count_nonzero(entered < slide) > max(2 * LEAST, len(inside) // 8)
        if established or _surprise(recent, len(inside), share) < _SUDDEN:
            self.know(window, inside)
            return None
        close, away = distances.within(window, center, factors, 2 * extent)
        older = away[(window.entered[close] < since) & ((away > core) | (self._marks[close] != _STRANGER))]
        moat = np.sort(np.append(older, np.inf))[min(recent // 8, len(older))]
        # The front of a moving cluster has that cluster's earlier tuples in it and just behind it.
        behind = away[window.entered[close] < slide]
        if (
            8 * np.count_nonzero(behind <= core) > len(inside)
            and len(behind) > 1.5 * len(inside)
            and not self.memory.concentrated
        ):
            return None
        # A piece of something larger has many tuples just beyond it.
        within, beyond = (np.count_nonzero(away <= limit) for limit in (extent, extent + margin))
        alone = moat > extent + margin and beyond <= 1.1 * within
        if not (alone or (far and moat > core + margin and within <= 1.6 * len(inside))):
            return None
        if self._drifted_to(window, shape, factors, since, inside):
            return None
        radius = max(core, min((core + moat) / 2, extent + 3 * margin, max(gap, extent)))
        return Newcomer(np.stack([center, factors / radius]), close[away <= radius], since, bool(alone))

    def _drifted_to(
        self, window: WindowContents, shape: _Shape, factors: np.ndarray, since: int, own: np.ndarray
    ) -> bool:
        """Whether the stream was already leaving the memory behind, and was a short step from these tuples.

        The memory then says where clusters were. The last slide before the group came says where they are.
        """
        others = window.placed.copy()
        others[own] = False
        last = window.entered.max(where=others & (window.entered < since), initial=-1)
        before = np.flatnonzero(others & (window.entered == last))
        # The first slide had no memory to be strange to, so the next one speaks for it, and no step is known yet.
        marks = self._marks[before] if last else self._marks[others & (window.entered > 0)]
        strange = np.count_nonzero(marks == _STRANGER) / max(len(marks), 1)
        if strange <= _DRIFTING or not last:
            return bool(strange > _DRIFTING)
        step = _STEP * self.memory.radius / max(1 - strange, 0.5)
        near = before[distances.distances(window.coordinates, shape.center, factors, before) < step]
        least = min(LEAST // 2, len(before) / 50)
        if len(near) < least:
            return False
        # Scattered noise is strange too, and is near everything. What moved here was as tight as these tuples are.
        points, space = window.at(near), np.stack([shape.center, factors])
        some, blocks = _spaced(points, _SEEDS), distances.in_blocks(points, space)
        clumps = distances.neighbours(some, space, blocks, np.full(len(some), 2 * shape.extent))
        return bool(clumps.max() >= least / 2)


def _grown_from(points: np.ndarray, away: np.ndarray, factors: np.ndarray, widest: float) -> _Shape:
    """The smallest group round a seed that takes in no more of `points`, which are so far `away` from it.

    Its extent goes by how its tuples' distances vary, so it fits in few dimensions and in many.
    """
    members = np.argsort(away, kind="stable")[:LEAST]
    last, shape = False, None
    while True:
        center = points[members].mean(axis=0)
        away = distances.distances(points, center, factors)
        middle, outer = np.sort(away[members])[[len(members) // 2, 4 * len(members) // 5]]
        if shape and outer + 3 * (outer - middle) >= widest:
            return shape
        shape = _Shape(center, outer + 3 * (outer - middle), outer - middle, len(members))
        wider = np.flatnonzero(away <= shape.extent + shape.margin)
        if last or len(wider) <= len(members):
            return shape
        members, last = wider, len(wider) <= 1.25 * len(members)


def _surprise(recent: int, count: int, share: float) -> float:
    """The log-likelihood ratio for so many of `count` tuples being recent, where a `share` of all are."""
    if recent <= share * count:
        return 0.0
    older = count - recent
    return recent * math.log(recent / count / share) + (older and older * math.log(older / count / (1 - share)))


def _thinned(rows: np.ndarray, cells: np.ndarray, most: int) -> np.ndarray:
    """About `most` of `rows`. The fullest cells give way first, so that a large group does not hide a small one."""
    if len(rows) <= most:
        return rows
    own = cells[rows] + 1
    counts = np.bincount(own)
    # Tuples that are nearly alone in their cell are thinned too, as most are stray noise.
    weights = 1 / np.maximum(counts, 2 * LEAST)
    quotas = np.minimum(weights * most / (weights * counts).sum(), 1)
    return rows[draws(0, len(rows)) < quotas[own]]


def _spaced(items: np.ndarray, most: int) -> np.ndarray:
    return items if len(items) <= most else items[np.arange(most) * len(items) // most]
