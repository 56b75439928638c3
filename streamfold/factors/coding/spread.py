"""Measures of a section, on which its tolerance rests. Each row counts as often as its weight says."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from streamfold.factors.matrices import (
    blocks,
    dense,
    entries,
    greatest_in_rows,
    scaled_rows,
    squared_norms,
    take_columns,
    with_entries,
)
from streamfold.kernels import kernel
from streamfold.tuples.batch import Matrix


def medians(rows: Matrix, weights: np.ndarray) -> np.ndarray:
    """Each column's median, missing values aside; 0 where there is none."""
    height, width = rows.shape
    if sp.issparse(rows):
        stored = np.bincount(rows.indices, np.repeat(weights, np.diff(rows.indptr)), minlength=width)
        common, result = np.flatnonzero(2 * stored >= weights.sum()), np.zeros(width)
        result[common] = medians(dense(take_columns(rows, common)), weights)
        return result
    # Where one value fills more than half of a column, as in flags and counters, no sorting is needed.
    stride = max(height // 101, 1)
    sample = rows[np.repeat(np.arange(height), weights)[:: max(int(weights.sum()) // 101, 1)]] if stride > 1 else rows
    guess = np.sort(sample, axis=0)[len(sample) // 2]
    unsettled = np.ones(width, bool)
    if ((sample == guess).mean(axis=0) > 0.5).any():
        shares = (weights / weights.sum()).astype(np.float32)
        unsettled = sum(shares[part] @ (rows[part] == guess) for part in blocks(height, width)) < 0.501
    result, unsettled = guess.astype(np.float64), np.flatnonzero(unsettled)
    for start in range(0, len(unsettled), 64):
        columns = unsettled[start : start + 64]
        lines = np.empty((len(columns), height), rows.dtype)
        for part in blocks(height, width, cells=1 << 15):
            lines[:, part] = rows[part].T[columns]
        lines = lines if weights.sum() == height else np.repeat(lines, weights, axis=1)
        lines.sort(axis=1)
        present = np.full(len(lines), lines.shape[1])
        gaps = np.isnan(lines[:, -1])
        present[gaps] = (~np.isnan(lines[gaps])).sum(axis=1)
        low, high = (
            lines[np.arange(len(lines)), place].astype(np.float64) for place in ((present - 1) // 2, present // 2)
        )
        result[columns] = np.where(low == high, low, low / 2 + high / 2)
    return np.nan_to_num(result)


def deviations(numbers: np.ndarray, centre: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each column's median distance from `centre`, or where that is 0, the median of the distances that are not."""
    with np.errstate(over="ignore"):
        distances = np.minimum(np.abs(numbers - centre), np.finfo(np.float64).max)
    result = medians(distances, weights)
    mostly_one = result == 0
    for column, moved in zip(np.flatnonzero(mostly_one), (distances > 0).T[mostly_one], strict=True):
        if len(rows := np.flatnonzero(moved)):
            result[column] = medians(distances[rows, column, None], weights[rows])[0]
    return result


def spread(norms: np.ndarray, weights: np.ndarray) -> float:
    """The root of the mean of the squared `norms`, without the greatest 1% of them and at least one."""
    every = np.repeat(norms, weights)
    kept = len(every) - (len(every) + 99) // 100
    return float(np.sqrt(np.partition(every, kept)[:kept].mean())) if kept else 0.0


def unit(offsets: Matrix) -> float:
    """A power of two near the length of the longer `offsets`, in which float32 can square them without overflow."""
    greatest = greatest_in_rows(offsets)
    shrunk = scaled_rows(offsets, 1 / np.maximum(greatest, 1e-300))
    sizes = greatest * np.sqrt(squared_norms(with_entries(shrunk, np.nan_to_num(entries(shrunk)))))
    sizes = np.sort(sizes[sizes > 0])
    return float(np.ldexp(1.0, min(np.frexp(sizes[int(0.9 * (len(sizes) - 1))])[1], 1023))) if len(sizes) else 1.0


class Moments(NamedTuple):
    """For each column, without its missing values. One that has no other has a count of 0."""

    counts: np.ndarray
    means: np.ndarray
    deviations: np.ndarray
    least: np.ndarray
    greatest: np.ndarray


def moments(rows: np.ndarray, weights: np.ndarray) -> Moments:
    found = np.zeros((6, rows.shape[1]))
    _measure(np.require(rows, None, ["C", "W"]), weights, *found)
    return Moments(*found[:5])


@kernel
def _measure(
    rows: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    means: np.ndarray,
    deviations: np.ndarray,
    least: np.ndarray,
    greatest: np.ndarray,
    inverses: np.ndarray,
) -> None:
    """Sums start from a column's least value, in units of its greatest magnitude, so that squares stay finite."""
    least.fill(np.inf)
    greatest.fill(-np.inf)
    for place in range(len(rows)):
        row = rows[place]
        for j in range(len(row)):
            value = np.float64(row[j])
            least[j] = value if value < least[j] else least[j]
            greatest[j] = value if value > greatest[j] else greatest[j]
    for j in range(len(counts)):
        inverses[j] = 1 / min(max(-least[j], greatest[j], 1e-300), 1e300)
    for place in range(len(rows)):
        row, weight = rows[place], weights[place]
        for j in range(len(row)):
            above = row[j] * inverses[j] - least[j] * inverses[j]
            counts[j] += weight if above == above else 0.0
            above = above if above == above else 0.0
            means[j] += weight * above
            deviations[j] += weight * above * above
    for j in range(len(counts)):
        above = means[j] / counts[j]
        deviations[j] = max(deviations[j] / counts[j] - above * above, 0.0) ** 0.5 / inverses[j]
        means[j] = min(max((above + least[j] * inverses[j]) / inverses[j], least[j]), greatest[j])
