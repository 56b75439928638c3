"""Markers: far-off values such as -9999 that fill the cells which have no reading. They are kept out of the factors."""

import numpy as np
import scipy.sparse as sp

from streamfold.factors.matrices import entries, with_entries
from streamfold.tuples.batch import Matrix

_SAMPLE, _MOST_MARKERS = 256, 8
#: A marker lies this many interquartile ranges from an element's median, both taken over its distinct values.
_FAR = 8
#: Fewer distinct values say too little about where an element lies.
_TELLING = 8


def without_markers(rows: Matrix, least: np.ndarray, greatest: np.ndarray) -> tuple[Matrix, np.ndarray, Matrix | None]:
    """`rows` with NaN for their markers; the markers; and a matrix with 1 at each other NaN, and from 2 up at those.

    `least` and `greatest` are each element's. The stored values of sparse rows count as one element.
    """
    cells = rows.data[:, None] if sp.issparse(rows) else rows
    size = _SAMPLE * (64 if sp.issparse(rows) else 1)
    chosen = np.random.default_rng(0).choice(len(cells), min(len(cells), size), replace=False)
    extremes = [[least.min()], [greatest.max()]] if sp.issparse(rows) else [least, greatest]
    sample = np.vstack([cells[chosen], np.array(extremes, cells.dtype)])
    low, high, telling = _usual(sample)
    far = ((sample < low) | (sample > high)) & np.isfinite(sample) & telling
    # The extremes are counted in all rows, since the sample can miss a marker that fills a hundredth of an element.
    times = np.ones(sample.shape)
    for place in -2, -1:
        times[place, far[place]] = (cells[:, far[place]] == sample[place, far[place]]).sum(axis=0)
    values, which = np.unique(sample[far], return_inverse=True)
    counts = np.bincount(which, times[far])
    values = values[counts > 3][np.argsort(-counts[counts > 3], kind="stable")[: 8 * _MOST_MARKERS], None]
    # It is far from most elements, and not only from one that hardly varies.
    markers = values[((values < low) | (values > high)).mean(axis=1) > 0.5, 0][:_MOST_MARKERS]
    if not len(markers):
        return rows, markers, None
    codes = np.isnan(cells).astype(np.int8)
    for code, marker in enumerate(markers, 2):
        codes[(cells == marker) & ((marker < low) | (marker > high))] = code
    codes = with_entries(rows, codes.reshape(-1))
    return with_entries(rows, np.where(entries(codes) > 0, np.nan, entries(rows))), markers, codes


@np.errstate(over="ignore", invalid="ignore")
def _usual(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each element, the limits past which a value is far, and whether it has enough values to tell.

    One that has too few goes by the other elements.
    """
    lines = np.sort(sample.T, axis=1)
    fresh = np.isfinite(lines)
    fresh[:, 1:] &= lines[:, 1:] != lines[:, :-1]
    counts = fresh.sum(axis=1)
    telling = counts >= _TELLING
    if not telling.any():
        pooled = sample.shape[1] > 1 and _usual(sample.reshape(-1, 1))
        return pooled or (np.full(1, -np.inf), np.full(1, np.inf), telling[:1])
    distinct, firsts = lines[fresh].astype(np.float64), (np.cumsum(counts) - counts)[telling]
    lower, middle, upper = (distinct[firsts + counts[telling] * quarters // 4] for quarters in (1, 2, 3))
    low, high = middle - _FAR * (upper - lower), middle + _FAR * (upper - lower)
    limits = np.full(len(lines), low.min()), np.full(len(lines), high.max())
    limits[0][telling], limits[1][telling] = low, high
    return *limits, telling
