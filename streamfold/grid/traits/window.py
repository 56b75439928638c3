"""Traits of a window's clusters, from a sample of their coordinates and details."""

from itertools import accumulate
from operator import add

import numpy as np

from streamfold.grid.coordinates import details
from streamfold.grid.coordinates.axes import Axes
from streamfold.grid.coordinates.points import Legend, widened
from streamfold.grid.publish.tallies import CellTotals
from streamfold.grid.traits.contrast import SPARSE, TupleSample, category_keys, numbered
from streamfold.grid.traits.wording import Description, described, places
from streamfold.grid.window.sliding import SlidingWindow
from streamfold.kernels import kernel

#: The tuples that are sampled of each group, or of the whole window if that gives a group more.
_EACH, _WHOLE = 128, 2048
#: Where a tuple shows only one stripe of its numbers, so many times more are sampled, at most.
_STRIPES = 6


def describe_window(
    window: SlidingWindow, groups: np.ndarray, totals: CellTotals, singles: np.ndarray, layout: Axes, legend: Legend
) -> list[Description]:
    """A description of each group, which has these `totals`, and then of the tuple in each of the slots `singles`.

    `groups` has the group of each cell, and then -1.
    """
    width, sizes = window.coordinates.shape[1], totals.distinct
    if layout.latitude(width) is not None:
        return places(np.concatenate([totals.shapes[:, 0], window.at(singles)]), layout)
    readable = layout.readable(width)
    stripes = 1 if readable else -(-sum(column.width for column in layout.dense) // details.STRIPE)
    # Noise is sampled as one more group, the first.
    sizes = np.concatenate([[len(window) - sizes.sum()], sizes, np.ones(len(singles), np.int64)])
    wanted = min(max(stripes, 1), _STRIPES) * np.maximum(_EACH / np.maximum(sizes, 1), _WHOLE / max(len(window), 1))
    slots, bounds = sample_slots(window.cells, groups, wanted, singles, len(window))
    numbers = np.zeros((len(slots), 0))
    if readable:
        numbers = window.at(slots)
        numbers = numbers if len(layout.places) == width else numbers.take(layout.places[layout.places < width], axis=1)
    keys, features, values = np.zeros(0, np.int64), np.zeros((len(slots), 0), np.int32), np.zeros(0)
    known = np.ones(len(slots), bool)
    if layout.details.categories or (layout.details.width and not readable) or layout.details.sparse:
        words = widened(window.details.take(slots, axis=0), layout.details.width)
        alone = np.repeat(np.diff(bounds) < 3 * stripes, np.diff(bounds))
        keys, features, values = _features(words, layout, None if readable else alone)
        known = np.asarray(words.any(axis=1))
    starts = np.arange(len(slots) + 1) * features.shape[1]
    sample = TupleSample(numbers, starts, keys, features.ravel(), values.ravel(), known, bounds, sizes)
    return described(sample, layout, legend)[1:]


def _features(words: np.ndarray, layout: Axes, alone: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Keys; and each tuple's places among those, and their values. `alone` is None if dense numbers are not wanted."""
    spans, parts = layout.details, []
    if spans.categories:
        codes = words[:, spans.categories]
        parts.append((*numbered(category_keys(np.arange(codes.shape[1]), codes)), np.where(codes > 0, 1.0, np.nan)))
    if spans.dense and alone is not None:
        parts.append(details.read_dense(words[:, spans.dense], alone))
    if spans.sparse:
        names, values = details.read_sparse(words[:, spans.sparse])
        parts.append((*numbered(names | SPARSE), values.astype(np.float64)))
    if len(parts) == 1:
        return parts[0]
    keys, features, values = zip(*parts, strict=True)
    starts = accumulate(map(len, keys), initial=0)
    return np.concatenate(keys), np.hstack(list(map(add, features, starts))), np.hstack(values)


@kernel
def sample_slots(
    cells: np.ndarray, groups: np.ndarray, rates: np.ndarray, singles: np.ndarray, tuples: int
) -> tuple[np.ndarray, np.ndarray]:
    """Slots in order of group, about a share `rates` of each, and where each group begins.

    Whether a slot is taken goes by its number, so that a steady cluster's description is steady too.
    """
    limits = np.zeros(len(groups) + 1, np.uint32)
    for cell in range(len(groups) - 1):
        rate = rates[groups[cell] + 1] if groups[cell] + 1 < len(rates) - len(singles) else 0.0
        limits[cell + 1] = np.uint32(min(rate, 1.0) * 4294967295.0)
    taken, count, draw = np.empty(tuples + 1, np.int32), 0, np.uint32(0)
    for slot in range(len(cells)):
        taken[count] = slot
        count += draw < limits[np.uint32(cells[slot] + 1)]
        draw = np.uint32(draw + np.uint32(0x9E3779B9))
    owners, bounds = np.empty(count + len(singles), np.int64), np.zeros(len(rates) + 2, np.int64)
    for i in range(count):
        owners[i] = groups[cells[taken[i]]] + 1
        for single in singles:
            # A single tuple is not its own rest, unless it is in a cluster, which would then lack it.
            owners[i] = -1 if single == taken[i] and owners[i] == 0 else owners[i]
    for i in range(len(singles)):
        owners[count + i] = len(rates) - len(singles) + i
    for owner in owners:
        bounds[owner + 2] += owner >= 0
    for group in range(len(rates)):
        bounds[group + 2] += bounds[group + 1]
    slots = np.empty(bounds[-1], np.int32)
    for i in range(len(owners)):
        if owners[i] >= 0:
            slots[bounds[owners[i] + 1]] = taken[i] if i < count else singles[i - count]
            bounds[owners[i] + 1] += 1
    return slots, bounds[:-1]
