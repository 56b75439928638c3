"""Values to residuals and back. All arithmetic is in 64-bit integers that wrap, so every machine gets the same bits."""

from collections.abc import Sequence

import numpy as np

from streamfold.factors.columns.integers.bits import bit_length, get
from streamfold.factors.columns.integers.series import ASIDE, DIFFERENCE, DRIFTS, MATCH, NEW, SAME, Coded
from streamfold.kernels import kernel

#: In place of `earlier`, where each tuple is compared with the one before.
UNKEYED = np.zeros(0, np.int32)


def earlier_tuples(key: Sequence[np.ndarray]) -> np.ndarray:
    """For each tuple, the last one before it with the same values in all of `key`, or -1."""
    if not key:
        return UNKEYED
    joined = key[0]
    for values in key[1:]:
        joined = joined * min(int(values.max()) - int(values.min()) + 1, 1 << 31) + values
    earlier = np.empty(len(joined), np.int32)
    _link(joined, earlier)
    return earlier


@kernel
def _link(key: np.ndarray, earlier: np.ndarray) -> None:
    least, greatest, size = key[0], key[0], len(key)
    for i in range(size):
        least, greatest = min(least, key[i]), max(greatest, key[i])
    if 0 <= greatest - least < 4 * size:
        last = np.full(greatest - least + 1, -1, np.int32)
        for i in range(size):
            slot = np.uint64(key[i] - least)
            earlier[i], last[slot] = last[slot], i
        return
    bits = bit_length(size) + 1
    last = np.full(1 << bits, -1, np.int32)
    for i in range(size):
        slot = np.uint64((key[i] ^ key[i] >> 29) * -0x61C8864680B583EB) >> np.uint64(64 - bits)
        while last[slot] >= 0 and key[np.uint32(last[slot])] != key[i]:
            slot = slot + np.uint64(1) & np.uint64(len(last) - 1)
        earlier[i], last[slot] = last[slot], i


def regression(coded: Coded, terms: Sequence[np.ndarray]) -> np.ndarray:
    total = np.full(len(terms[0]), coded.bias, np.int64)
    for weight, values in zip(coded.weights, terms, strict=True):
        _add_multiple(total, weight, values)
    total >>= coded.shift
    return total


@kernel
def _add_multiple(total: np.ndarray, weight: int, values: np.ndarray) -> None:
    for i in range(len(total)):
        total[i] += weight * values[i]


@kernel
def next_drift(drift: int, change: int, kept: int, gained: int) -> int:
    """A drift is in 256ths."""
    return (kept * drift >> 4) + gained * 16 * change


@kernel
def to_residuals(values: np.ndarray, tokens: np.ndarray, earlier: np.ndarray, mode: int, start: int) -> np.ndarray:
    """What is left of each value. `tokens` marks holes and new categories, and gains SAME."""
    size, keyed = len(values), len(earlier) > 0
    kept, gained = DRIFTS[max(mode - DIFFERENCE, 0), 0], DRIFTS[max(mode - DIFFERENCE, 0), 1]
    residuals, levels, drifts = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
    level, drift, seen = start, 0, True
    for i in range(size):
        if keyed:
            seen = earlier[i] >= 0
            if seen:
                level = levels[np.uint32(earlier[i])]
            drift = drifts[np.uint32(earlier[i])] if seen and gained else 0
        token, value = tokens[i], values[i]
        if mode == MATCH:
            residuals[i], tokens[i] = value, token | SAME * ((token == 0) & (value == level))
        else:
            residuals[i] = value - level - (drift + 128 >> 8)
        if token == 0 or token > ASIDE:
            if gained and seen:
                drift = next_drift(drift, value - level, kept, gained)
            level = value
        if keyed:
            levels[i] = level
            if gained:
                drifts[i] = drift
    return residuals


@kernel
def from_residuals(
    words: np.ndarray,
    at: int,
    tokens: np.ndarray,
    lows: np.ndarray,
    widths: np.ndarray,
    earlier: np.ndarray,
    mode: int,
    start: int,
    values: np.ndarray,
) -> bool:
    """Fill `values`, and say whether there are holes."""
    size, keyed = len(values), len(earlier) > 0
    kept, gained = DRIFTS[max(mode - DIFFERENCE, 0), 0], DRIFTS[max(mode - DIFFERENCE, 0), 1]
    drifts, adds = np.empty(size if keyed and gained else 0, np.int64), np.empty(256, np.int64)
    any_bits = 0
    for token in range(256):
        adds[token] = -1 if mode >= DIFFERENCE or token <= SAME else 0
        any_bits |= widths[token]
    level, drift, seen, codes, holes = start, 0, True, 0, False
    for i in range(size):
        if keyed:
            seen = earlier[i] >= 0
            if seen:
                level = values[np.uint32(earlier[i])]
            drift = drifts[np.uint32(earlier[i])] if seen and gained else 0
        token = tokens[i]
        value = lows[token] + (level & adds[token])
        if any_bits:
            value += get(words, at, widths[token])
            at += widths[token]
        if token <= NEW:
            if token == NEW:
                value = codes - (drift + 128 >> 8)
                codes += 1
            else:
                holes = True
        if gained:
            if token > ASIDE:
                value += drift + 128 >> 8
                drift = next_drift(drift, value - level, kept, gained) if seen else 0
            if keyed:
                drifts[i] = drift
        values[i] = level = value
    return holes
