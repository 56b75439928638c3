"""Patterns in a column's integers that predictors would miss. Each is judged from a sorted sample."""

import numpy as np

_POWERS = 10 ** np.arange(1, 10)


def markers(sample: np.ndarray) -> list[int]:
    """Frequent values that are best set aside: they would spoil predictions, or fall in too wide a bin."""
    if len(sample) < 100:
        return []
    if int(sample[-1]) - int(sample[0]) > 2**16:
        often = max(len(sample) // 50, 4)
        frequent = sample[often:][sample[often:] == sample[:-often]]
        if len(frequent):  # such as zeros and saturated readings among values that are otherwise all different
            spikes, distinct = np.unique(frequent), 1 + np.count_nonzero(sample[1:] != sample[:-1])
            others = len(sample) - len(frequent) - often * len(spikes)
            if len(spikes) <= 4 and distinct > max(0.8 * others, 16):
                return spikes.tolist()
    return _far_marker(sample)


def _far_marker(sample: np.ndarray) -> list[int]:
    """One far outside the rest, such as -9999 for a missing reading."""
    for ordered in (sample, sample[::-1]):
        if ordered[0] == ordered[3] != ordered[-50]:
            rest = ordered[np.count_nonzero(ordered == ordered[0]) :]
            marker, nearest, quartile = int(ordered[0]), int(rest[0]), int(rest[len(rest) // 4])
            if abs(nearest - marker) > abs(quartile - nearest) > 0 and np.count_nonzero(rest[1:] != rest[:-1]) >= 16:
                return [marker]
    return []


def common_stride(integers: np.ndarray, sample: np.ndarray) -> int:
    """The greatest number that divides the difference of any two."""
    stride = int(np.gcd.reduce(sample[:: 1 + len(sample) // 64] - sample[-1]))
    if stride <= 1 or int(integers.max()) - int(integers.min()) >= 2**63:
        return 1
    apart = integers - sample[0]
    return int(np.gcd.reduce(apart[apart // stride * stride != apart], initial=stride))


def nearest_stride(sample: np.ndarray) -> int:
    """A power of ten whose multiples most values lie at or near, such as milliseconds given in nanoseconds; or 1."""
    if len(sample) < 256 or int(sample[-32]) - int(sample[32]) < 4000:
        return 1
    distinct = sample[::4][np.flatnonzero(sample[4::4] != sample[:-4:4])]
    if len(distinct) < 64:
        return 1
    powers = _POWERS[: max(np.searchsorted(_POWERS, (int(distinct[-8]) - int(distinct[8])) // 100), 1), None]
    left = np.abs((distinct + powers // 2) % powers - powers // 2)
    gains = np.log2(powers[:, 0] / 4) - 1.3 * np.log2(2 * left + 1).mean(axis=1)
    return int(powers[gains.argmax(), 0]) if gains.max() > 2 else 1


def smoothness(integers: np.ndarray, sample: np.ndarray) -> int:
    """How often to take differences first, for a curve so smooth that the predictors' two do not suffice."""
    if len(integers) < 256 or int(sample[-1]) - int(sample[0]) < 2**20:
        return 0
    stretches = integers[: len(integers) // 8 * 8].reshape(8, -1)[:, :24]
    costs = []
    while len(costs) < 8 and (len(costs) < 2 or costs[-1] < costs[-2] - 1):
        stretches = stretches[:, 1:] - stretches[:, :-1]
        costs.append(np.log2(np.abs(stretches.astype(np.float64)) + 1).mean())
    return max(len(costs) - 2, 0) if len(costs) > 3 else 0
