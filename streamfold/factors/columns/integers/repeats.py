"""Repeated tuples are stored once, and a further series says which distinct tuple each one is."""

from collections.abc import Mapping

import numpy as np

from streamfold.factors.columns.integers.bits import MIXER
from streamfold.factors.columns.integers.estimates import centred_bits
from streamfold.factors.columns.integers.planning import code_together
from streamfold.factors.columns.integers.prediction import earlier_tuples
from streamfold.factors.columns.integers.sampling import SAMPLE, sample_rows
from streamfold.factors.columns.integers.series import (
    REPEATS,
    Coded,
    Series,
    fill_holes,
)
from streamfold.kernels import kernel


def code_without_repeats(series: Mapping[int, Series]) -> dict[int, Coded] | None:
    """The series with each repeated tuple stored once, if that pays. Times and identifiers need not repeat."""
    size = len(next(iter(series.values())).values) if series else 0
    if size < 256 or len(series) < 2:
        return None
    repeating = {number: one for number, one in series.items() if not _unique(one)}
    if len(repeating) < 2:
        return None
    hashes, unmarked = np.zeros(size, np.int64), np.zeros(size, np.uint8)
    for one in repeating.values():
        _mix(hashes, one.values, unmarked if one.marks is None else one.marks)
    earlier = earlier_tuples([hashes])
    firsts = np.flatnonzero(earlier < 0)
    if len(firsts) > 0.85 * size:
        return None
    # Tuples that repeat by chance are the likely ones, and naming one costs about as much as storing it.
    codes = _numbered(earlier)
    repeats = np.flatnonzero(earlier >= 0)
    repeats = repeats[:: len(repeats) // SAMPLE + 1]
    rarity = np.minimum(repeats - earlier.take(repeats), size / np.bincount(codes).take(codes.take(repeats)))
    if np.log2(rarity).mean() + 1 > 0.4 * sum(_rough_bits(one.values) for one in repeating.values()):
        return None
    if not all(_agree(earlier, one.values, unmarked if one.marks is None else one.marks) for one in repeating.values()):
        return None
    distinct = {number: _taken(one, firsts) for number, one in repeating.items()}
    once = code_together(distinct)
    rest = {number: one for number, one in series.items() if number not in once}
    others = code_together(rest | {REPEATS: Series(codes, category=True)})
    spared = sum(len(coded.data) for coded in once.values()) * (size / len(firsts) - 1)
    if len(others[REPEATS].data) > 0.5 * spared:
        return None
    for coded in once.values():
        coded.once = True
    return once | others


def _unique(series: Series) -> bool:
    """Whether it looks like a time, a counter or an identifier."""
    values = series.values
    if series.category:
        return values.max() > 0.85 * len(values)
    sample = values.take(sample_rows(len(values))[:256])
    return bool((sample[1:] > sample[:-1]).mean() > 0.75)


def _rough_bits(values: np.ndarray) -> float:
    """About what a value takes with no predictor."""
    sample = values.take(sample_rows(len(values))[:SAMPLE])
    return centred_bits(sample, len(sample)) / len(sample)


def _taken(series: Series, rows: np.ndarray) -> Series:
    taken = Series(series.values.take(rows), None, series.category)
    if series.marks is not None:
        taken.marks = series.marks.take(rows)
        fill_holes(taken.values, taken.marks)
    return taken


@kernel
def _mix(hashes: np.ndarray, values: np.ndarray, marks: np.ndarray) -> None:
    for i in range(len(hashes)):
        mixed = (hashes[i] + (marks[i] * 0x2545F4914F6CDD if marks[i] else values[i])) * MIXER
        hashes[i] = mixed ^ (mixed >> 32 & 0xFFFFFFFF)


@kernel
def _agree(earlier: np.ndarray, values: np.ndarray, marks: np.ndarray) -> bool:
    """Whether the tuples that have one hash are equal here."""
    same = True
    for i in range(len(earlier)):
        before = np.uint64(earlier[i] + (i + 1 & earlier[i] >> 31))
        same &= (marks[i] == marks[before]) & ((values[i] == values[before]) | (marks[i] > 0))
    return same


@kernel
def _numbered(earlier: np.ndarray) -> np.ndarray:
    codes, count = np.empty(len(earlier), np.int64), 0
    for i in range(len(earlier)):
        codes[i] = count if earlier[i] < 0 else codes[earlier[i]]
        count += earlier[i] < 0
    return codes
