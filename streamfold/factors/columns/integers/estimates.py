"""What predictors would cost, in bits, judged on a sample."""

import numpy as np

from streamfold.factors.columns.integers.bins import grade, middle
from streamfold.factors.columns.integers.bits import bit_length, minus
from streamfold.factors.columns.integers.prediction import next_drift
from streamfold.factors.columns.integers.series import DRIFTS
from streamfold.kernels import kernel

#: How many earlier tuples are followed to estimate a drift.
_HISTORY = 8
_TABLED = np.arange(4096) * np.log2(np.maximum(np.arange(4096), 1))


@kernel
def n_log_n(count: int) -> float:
    return _TABLED[np.uint64(count)] if count < len(_TABLED) else count * np.log2(count)


@kernel
def residual_bits(residuals: np.ndarray, count: int, centre: int) -> float:
    """The cost of the first `count` residuals, in bins that widen away from `centre`."""
    # Few values look more alike than they are, and must pay for their table.
    counts, per_bin = np.zeros(256, np.int64), 0.5 + 120 / (count + 10)
    for i in range(count):
        counts[np.uint64(grade(minus(residuals[i], centre), np.int64(1)) + 128)] += 1
    bits = n_log_n(count)
    for i in range(256):
        if counts[i]:
            bits += counts[i] * max((max(i - 128, 127 - i) >> 1) - 1, 0) - n_log_n(counts[i]) + per_bin
    return bits


@kernel
def centred_bits(residuals: np.ndarray, count: int) -> float:
    """The same, about their median, or about 0 if that is as good: changes mostly are, and the median is rough."""
    above, below = 0, 0
    for i in range(count):
        above += residuals[i] > 0
        below += residuals[i] < 0
    return residual_bits(residuals, count, middle(residuals, count) if 10 * max(above, below) > 6 * count else 0)


@kernel
def key_bits(values: np.ndarray, rows: np.ndarray, plain: np.ndarray, earlier: np.ndarray, bits: np.ndarray) -> None:
    """For each row of `earlier`, what the `rows` cost as matches and as differences. `plain` is each one's own cost."""
    changes, own = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        own[i] = values[np.uint64(rows[i])]
    for key in range(len(earlier)):
        count, misses, missed = np.int64(0), np.int64(0), 0.0
        for i in range(len(rows)):
            if plain[i] >= 0:
                changes[np.uint64(count)] = change = own[i] - values[np.uint64(earlier[key, i])]
                count += 1
                misses += change != 0
                missed += plain[i] * np.float64(change != 0)
        bits[key, 0] = missed + n_log_n(count) - n_log_n(misses) - n_log_n(count - misses)
        bits[key, 1] = centred_bits(changes, count)


@kernel
def lag_gains(values: np.ndarray, rows: np.ndarray, gains: np.ndarray) -> None:
    """Add to `gains`, for each lag, how many bits a tuple it saves against the tuple before, if that is over one."""
    bits, count = np.zeros(len(gains), np.int64), 0
    for place in range(0, len(rows), len(rows) // 32 + 1):
        row = rows[place]
        if row >= len(gains):
            count += 1
            for lag in range(1, len(gains)):
                bits[lag] += bit_length(abs(values[row] - values[np.uint64(row - lag)]))
    for lag in range(2, len(gains) if count >= 8 else 0):
        gains[lag] += max((bits[1] - bits[lag]) / count - 1, 0)


@kernel
def drift_bits(values: np.ndarray, rows: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """What the `rows` cost with each of the drifts."""
    changes, at = np.empty((_HISTORY, len(rows)), np.int64), np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        at[i] = rows[i]
    for back in range(_HISTORY):
        for i in range(len(rows)):
            row = at[i]
            before = earlier[np.uint64(row)] if len(earlier) else row - 1
            at[i] = before if before >= 0 else row
            before = at[i] if back or before >= 0 else max(row - 1, 0)
            changes[back, i] = values[np.uint64(row)] - values[np.uint64(before)]
    bits = np.empty(len(DRIFTS))
    for choice in range(len(DRIFTS)):
        kept, gained = DRIFTS[choice, 0], DRIFTS[choice, 1]
        for i in range(len(rows)):
            at[i] = 0
        for back in range(_HISTORY - 1, 0, -1):
            for i in range(len(rows)):
                at[i] = next_drift(at[i], changes[back, i], kept, gained)
        for i in range(len(rows)):
            at[i] = changes[0, i] - (at[i] + 128 >> 8)
        bits[choice] = centred_bits(at, len(rows))
    return bits
