"""Values to residuals and back. All arithmetic is in 64-bit integers that wrap, so every machine gets the same bits."""

from collections.abc import Sequence

import numpy as np

from streamfold.factors.columns.integers.bits import MIXER, STEP, bit_length, get, load, minus, plus
from streamfold.factors.columns.integers.series import (
    ASIDE,
    DIFFERENCE,
    DRIFTS,
    MATCH,
    MOST_TERMS,
    NEW,
    PLAIN,
    SAME,
    Coded,
)
from streamfold.kernels import kernel

#: In place of `earlier`, where each tuple is compared with the one before.
UNKEYED = np.zeros(0, np.int32)
#: A key needs no hashing if its range is less than this many times the tuples.
DIRECT = 4


def earlier_tuples(key: Sequence[np.ndarray]) -> np.ndarray:
    """For each tuple, the last one before it with the same values in all of `key`, or -1."""
    if not key:
        return UNKEYED
    joined = key[0]
    for values in key[1:]:
        joined = joined * min(int(values.max()) - int(values.min()) + 1, 1 << 31)
        joined += values
    earlier = np.empty(len(joined), np.int32)
    _link(joined, earlier)
    return earlier


def lagged_tuples(lag: int, size: int) -> np.ndarray:
    return np.maximum(np.arange(-lag, size - lag, dtype=np.int32), -1)


@kernel
def _link(key: np.ndarray, earlier: np.ndarray) -> None:
    least, greatest, size = key[0], key[0], len(key)
    for i in range(size):
        least, greatest = min(least, key[i]), max(greatest, key[i])
    if 0 <= minus(greatest, least) < DIRECT * size:
        last = np.full(greatest - least + 1, -1, np.int32)
        for i in range(size):
            slot = np.uint64(key[i] - least)
            earlier[i], last[slot] = last[slot], i
        return
    bits = bit_length(size) + 1
    last = np.full(1 << bits, -1, np.int32)
    for i in range(size):
        slot = np.uint64((key[i] ^ key[i] >> 29) * MIXER) >> np.uint64(64 - bits)
        while last[slot] >= 0 and key[np.uint32(last[slot])] != key[i]:
            slot = slot + np.uint64(1) & np.uint64(len(last) - 1)
        earlier[i], last[slot] = last[slot], i


def add_regression(values: np.ndarray, coded: Coded, terms: Sequence[np.ndarray], sign: int, out: np.ndarray) -> None:
    """out = values + sign × the regression of `coded` on `terms`. `out` may be `values`."""
    padding = MOST_TERMS - len(terms)
    weights = (*coded.weights, *[0] * padding)
    _add_regression(values, (*terms, *[terms[0]] * padding), weights, coded.bias, coded.shift, sign, out)


@kernel
def _add_regression(
    values: np.ndarray, terms: tuple, weights: tuple, bias: int, shift: int, sign: int, out: np.ndarray
) -> None:
    totals = np.empty(1024, np.int64)
    for start in range(0, len(values), 1024):
        size, first = min(1024, len(values) - start), np.uint64(start)
        for i in range(size):
            totals[i] = bias
        for term in range(len(terms)):
            weight, series = weights[term], terms[term]
            for i in range(size if weight else 0):
                totals[i] = plus(totals[i], weight * series[first + np.uint64(i)])
        for i in range(size):
            totals[i] = values[first + np.uint64(i)] + (totals[i] >> shift ^ sign >> 1) - (sign >> 1)
        for i in range(size):
            out[first + np.uint64(i)] = totals[i]


@kernel
def next_drift(drift: int, change: int, kept: int, gained: int) -> int:
    """A drift is in 256ths."""
    return plus(kept * drift >> 4, gained * 16 * change)


@kernel
def _whole(drift: int) -> int:
    return plus(drift, np.int64(128)) >> 8


@kernel
def _compared(earlier: np.ndarray, i: int) -> tuple[np.uint64, int]:
    """One more than the tuple that tuple `i` is compared with; and 0 if its key is new, else -1."""
    before = int(np.int64(earlier[i])) if len(earlier) else i - 1
    new = before >> 63
    return np.uint64(before + 1 + (i & new)), ~new


@kernel
def to_residuals(values: np.ndarray, tokens: np.ndarray, earlier: np.ndarray, mode: int, start: int) -> np.ndarray:
    """What is left of each value. `tokens` marks holes and new categories, and gains SAME."""
    size, holes = len(values), False
    kept, gained = DRIFTS[max(mode - DIFFERENCE, 0), 0], DRIFTS[max(mode - DIFFERENCE, 0), 1]
    residuals, levels = np.empty(size, np.int64), np.empty(size + 1, np.int64)
    levels[0] = start
    for i in range(size):
        levels[i + 1] = values[i]
        holes |= (tokens[i] > 0) & (tokens[i] <= ASIDE)
    for i in range(size if holes else 0):
        if 0 < tokens[i] <= ASIDE:
            levels[i + 1] = levels[_compared(earlier, i)[0]]
    if len(earlier):
        for i in range(size):
            residuals[i] = levels[i + 1] - levels[_compared(earlier, i)[0]]
    else:
        for i in range(size):
            residuals[i] = levels[i + 1] - levels[i]
    if mode == MATCH:
        for i in range(size):
            tokens[i] |= SAME * ((tokens[i] == 0) & (residuals[i] == 0))
        return values
    levels[0] = 0  # from here on it holds the drifts
    for i in range(size if gained else 0):
        before, seen = _compared(earlier, i)
        drift = levels[before] & seen
        levels[i + 1] = next_drift(drift, residuals[i], kept, gained) & seen
        residuals[i] -= _whole(drift)
    return residuals


@kernel
def from_residuals(
    data: np.ndarray,
    at: int,
    used: int,
    tokens: np.ndarray,
    lows: np.ndarray,
    widths: np.ndarray,
    earlier: np.ndarray,
    mode: int,
    levels: np.ndarray,
) -> None:
    """Fill `levels` with the values, after the first, which is the start. `used` is a mask of the tokens that occur."""
    size, widest, adds = len(tokens), 0, np.empty(256, np.int64)
    kept, gained = DRIFTS[max(mode - DIFFERENCE, 0), 0], DRIFTS[max(mode - DIFFERENCE, 0), 1]
    for token in range(256):
        adds[token] = -1 if token != NEW and (mode >= DIFFERENCE or token <= SAME) else 0
        widest = max(widest, widths[token])
    if widest > STEP:
        for i in range(size):
            levels[i + 1] = lows[tokens[i]] + get(data, at, widths[tokens[i]])
            at += int(widths[tokens[i]])
    elif widest:
        for i in range(size):
            token = tokens[i]
            width = int(widths[token])
            levels[i + 1] = lows[token] + (load(data, at >> 3) >> (at & 7) & (1 << width) - 1)
            at += width
    else:
        for i in range(size):
            levels[i + 1] = lows[tokens[i]]
    codes, level = 0, levels[0]
    for i in range(size if used >> NEW & 1 else 0):
        if tokens[i] == NEW:
            levels[i + 1] = codes
            codes += 1
    if gained:
        drifts = np.empty(size + 1, np.int64)
        drifts[0] = 0
        for i in range(size):
            before, seen = _compared(earlier, i)
            drift, level = drifts[before] & seen, levels[before]
            value = levels[i + 1] + (plus(level, _whole(drift)) & adds[tokens[i]])
            levels[i + 1] = value = level if tokens[i] <= ASIDE else value
            drifts[i + 1] = next_drift(drift, minus(value, level), kept, gained) & seen
    elif len(earlier):
        for i in range(size):
            levels[i + 1] += levels[_compared(earlier, i)[0]] & adds[tokens[i]]
    elif mode != PLAIN:
        for i in range(size):
            levels[i + 1] = level = levels[i + 1] + (level & adds[tokens[i]])
