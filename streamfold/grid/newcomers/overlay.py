"""Newcomers laid over a mode's map: each is a ball, which is one cell and one cluster until the map has found it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from streamfold.grid.mode import Grouping, Labeller, Mode, WindowContents
from streamfold.grid.newcomers.distances import balls_of, distances
from streamfold.grid.newcomers.search import LEAST, Newcomer, Search
from streamfold.grid.snapshot import State, grown

#: The most balls. They are the first cells, and the map's cells follow.
BALLS = 32


@dataclass(frozen=True, eq=False)
class BallsOver:
    """A labeller whose first groups are balls."""

    balls: np.ndarray
    under: Labeller

    def label(self, coordinates: np.ndarray) -> np.ndarray:
        own, groups = balls_of(coordinates, self.balls), self.under.label(coordinates)
        return np.where(own >= 0, own, np.where(groups >= 0, groups + len(self.balls), -1))

    def state(self) -> State:
        return {"under": self.under.state(), "balls": self.balls}


class WithNewcomers:
    """The mode beneath sees every tuple, and is not told of the balls."""

    def __init__(self, under: Mode, own_units: np.ndarray) -> None:
        self._under, self._search = under, Search(own_units)
        #: The map's cell of each slot; and whether each of its cells is in a firm cluster, and then False.
        self._cells = np.zeros(0, np.int32)
        self._clustered = np.zeros(1, bool)
        #: For each ball its shape, the slide in which its tuples began to come, and how many it holds.
        self._balls = np.zeros((0, 2, len(own_units)))
        self._since, self._counts = np.zeros((2, 0), np.int64)
        self._found: list[Newcomer] = []
        self._labeller: BallsOver | None = None

    def add(self, window: WindowContents, slots: np.ndarray) -> np.ndarray:
        points, self._cells = window.at(slots), grown(self._cells, len(window.placed), -1)
        cells = self._cells[slots] = self._under.add(window._replace(cells=self._cells, boxes=None), slots)
        result = np.where(cells >= 0, cells + BALLS, -1)
        if len(self._balls) and (inside := (own := balls_of(points, self._balls)) >= 0).any():
            result[inside] = own[inside]
            self._counts = self._counts + np.bincount(own[inside], minlength=len(self._balls))
            slots, points, cells = slots[~inside], points[~inside], cells[~inside]
        self._found += self._search.add(window, slots, points, cells, ~self._clustered.take(cells, mode="clip"))
        return result

    def remove(self, window: WindowContents, slots: np.ndarray) -> None:
        self._under.remove(window._replace(cells=self._cells, boxes=None), slots)
        self._search.remove(slots)
        self._cells[slots] = -1
        if len(self._balls):
            own = window.cells.take(slots)
            self._counts = self._counts - np.bincount(own[(own >= 0) & (own < BALLS)], minlength=len(self._balls))

    def close(self, window: WindowContents) -> Grouping:
        found = self._under.close(window._replace(cells=self._cells, boxes=None))
        self._search.close()
        if found.moved is not None:
            self._cells = found.moved.astype(np.int32)
        self._clustered = np.zeros(found.cells.max(initial=-1) + 2, bool)
        self._clustered[found.cells] = True if found.firm is None else found.firm[found.groups]
        moved, new = None, ()
        if found.moved is not None or self._found or (self._counts < LEAST // 3).any():
            moved, new = self._settle(window, found)
        count = len(self._balls)
        if not (self._labeller and self._labeller.under is found.labeller and self._labeller.balls is self._balls):
            self._labeller = BallsOver(self._balls, found.labeller)
        return Grouping(
            cells=np.concatenate([np.arange(count), found.cells + BALLS]),
            groups=np.concatenate([np.arange(count), found.groups + count]),
            labeller=self._labeller if count else found.labeller,
            firm=None if found.firm is None else _after(count, found.firm),
            moved=moved,
            apart=None if found.apart is None else partial(lambda apart: _after(count, apart()), found.apart),
            new=new,
        )

    def state(self) -> State:
        return {
            "under": self._under.state(),
            "search": self._search.state(),
            "cells": self._cells,
            "clustered": self._clustered,
            "balls": [self._balls, self._since, self._counts],
        }

    def load(self, state: State) -> None:
        """A map from before there were newcomers has no `search`, which then starts from nothing."""
        self._under.load(state["under"])
        self._cells, self._clustered = state["cells"], state["clustered"]
        if "search" in state:
            self._search.load(state["search"])
            self._balls, self._since, self._counts = state["balls"]

    def _settle(self, window: WindowContents, found: Grouping) -> tuple[np.ndarray | None, tuple[int, ...]]:
        """Add new balls and drop those not needed. Return all cells, if any have moved, and the new groups."""
        cells = np.where(self._cells >= 0, self._cells + BALLS, -1)
        old, newcomers, self._found = len(self._balls), self._found[: BALLS - len(self._balls)], []
        if not old and not newcomers:
            return cells, ()
        owners = np.where(window.cells < BALLS, window.cells, -1)
        for number, newcomer in enumerate(newcomers, old):
            owners[newcomer.slots[owners[newcomer.slots] < 0]] = number
        slots = np.flatnonzero(window.placed & (owners >= 0))
        owners, since = owners[slots], np.array([*self._since, *(each.since for each in newcomers)])
        groups = np.full(max(len(self._clustered), self._cells.max() + 2), -1)
        groups[found.cells] = found.groups
        groups = groups.take(self._cells)
        kept, mapped = [], []
        for number in range(len(since)):
            if len(own := slots[owners == number]) < LEAST // 3:
                continue
            if (group := _on_the_map(window, groups, found.firm, own, since[number])) < 0:
                cells[own] = len(kept)
                kept.append(number)
                continue
            self._search.know(window, own)
            if number < old:
                is_new = _swamped(window, own, self._balls[number, 1])
            else:
                is_new = newcomers[number - old].alone and since[number] == window.entered.max()
            mapped += [group] * bool(is_new)
        new = (*(place for place, number in enumerate(kept) if number >= old), *(len(kept) + each for each in mapped))
        if kept == list(range(old)):
            return None if found.moved is None else cells, new
        self._balls = np.stack([*self._balls, *(each.ball for each in newcomers)])[kept]
        self._since, self._counts = since[kept], np.bincount(owners, minlength=len(since))[kept]
        return cells, new


def _on_the_map(
    window: WindowContents, groups: np.ndarray, firm: np.ndarray | None, own: np.ndarray, since: int
) -> int:
    """The firm group that holds the tuples `own`, if it is mostly theirs or is as new as they are; or else -1."""
    votes = np.bincount(groups[own] + 1)
    group = int(votes.argmax()) - 1
    if group < 0 or 2 * votes.max() < len(own) or (firm is not None and not firm[group]):
        return -1
    members, older = groups == group, window.placed & (window.entered < since)
    size = np.count_nonzero(members)
    share = np.count_nonzero(older) / np.count_nonzero(window.placed)
    return group if 2 * votes.max() >= size or np.count_nonzero(members & older) < share * size / 10 else -1


def _swamped(window: WindowContents, own: np.ndarray, factors: np.ndarray) -> bool:
    """Whether this slide brought a ball far more tuples than it had, and to another place within it."""
    latest = window.entered[own] == window.entered.max()
    if latest.all() or np.count_nonzero(latest) < 5 * np.count_nonzero(~latest):
        return False
    theirs = window.at(own[latest])
    center = theirs.mean(axis=0)
    earlier, later = (np.median(distances(part, center, factors)) for part in (window.at(own[~latest]), theirs))
    return bool(earlier > 2 * later)


def _after(count: int, flags: np.ndarray) -> np.ndarray:
    return np.concatenate([np.ones(count, bool), flags])
