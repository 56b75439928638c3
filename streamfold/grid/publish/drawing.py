"""What must be copied from a window as its slide closes, so that it can be drawn later, if anyone asks."""

from collections.abc import Callable
from functools import partial

import numpy as np

from streamfold.grid.coordinates.axes import Axes
from streamfold.grid.coordinates.points import Legend, used, widened
from streamfold.grid.publish import picture, sample
from streamfold.grid.traits.window import sample_slots
from streamfold.grid.window.sliding import SlidingWindow

#: The numbers that a density map is drawn from.
_PICTURED = 32_000
#: A sample has about so many tuples from all over the window, and as many again shared evenly among its clusters.
_SAMPLED = 400

#: What `sample.draw` takes.
_Sampled = tuple[np.ndarray, np.ndarray, np.ndarray, Axes, Legend]


def drawer(
    window: SlidingWindow, ids: np.ndarray, densities: np.ndarray, layout: Axes, legend: Legend
) -> Callable[[], list]:
    """`ids` has the cluster of each cell and then -1, and `densities` each cell's distinct tuples.

    The result can be pickled, and so can a `GridClusterer` that holds it.
    """
    width, distinct = window.coordinates.shape[1], len(window)
    step = distinct * width // max(_PICTURED, 2000 * width) + 1
    coordinates, placed, cells = (_thinned(part, step) for part in (window.coordinates, window.placed, window.cells))
    sampled = _sampled(window, ids, densities, layout, legend) if sample.is_needed(layout, width) else None
    return partial(_draw, coordinates, placed, cells, ids, distinct, layout, sampled)


def _draw(
    coordinates: np.ndarray,
    placed: np.ndarray,
    cells: np.ndarray,
    ids: np.ndarray,
    distinct: int,
    layout: Axes,
    sampled: _Sampled | None,
) -> list:
    shown = coordinates.compress(placed, axis=0).astype(np.float64, copy=False)
    drawn = picture.draw(shown, ids.take(cells[placed]), distinct, layout)
    return [*drawn, list(sample.draw(*sampled))] if sampled else drawn


def _sampled(window: SlidingWindow, ids: np.ndarray, densities: np.ndarray, layout: Axes, legend: Legend) -> _Sampled:
    kinds, groups = np.unique(ids, return_inverse=True)
    count = min(len(densities), len(ids) - 1)
    sizes = np.bincount(groups[:count], densities[:count], len(kinds))
    rates = _SAMPLED / max(len(window), 1) + (kinds >= 0) * _SAMPLED / len(kinds) / np.maximum(sizes, 1)
    slots, _ = sample_slots(window.cells, (groups - 1).astype(np.int32), rates, np.zeros(0, np.int32), len(window))
    codes = np.zeros((len(slots), 0), np.uint32)
    if places := layout.details.categories:
        codes = widened(window.details.take(slots, axis=0), layout.details.width)[:, places]
    named = used(legend, [codes]) if len(legend) > codes.size else dict(legend)
    return window.at(slots), codes, ids.take(window.cells.take(slots)).astype(np.int32), layout, named


def _thinned(array: np.ndarray, step: int) -> np.ndarray:
    """A copy of one row in `step`, taken in short runs, which is several times quicker than singly."""
    run = 16 if step > 1 else 1
    runs = array[: len(array) // run * run].reshape(-1, run, *array.shape[1:])
    return runs[::step].copy().reshape(-1, *array.shape[1:])
