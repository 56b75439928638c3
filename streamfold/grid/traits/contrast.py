"""Finding the features that tell each group of a sample from the rest.

A feature is a number, or one value of a category as 0 or 1. Its score is the share of the rest that it tells the group
from: the largest other groups are compared one by one, by the distance between means in standard deviations. So a group
that lies between two others has traits too, though its mean is the rest's. A rival counts for more the fewer features
tell it from the group, so a group that has left a cluster is told first by what has changed.
"""

from typing import NamedTuple

import numpy as np

from streamfold.grid.coordinates.details import INDEX_BITS
from streamfold.grid.window.hash_table import Table
from streamfold.kernels import kernel

MOST_TRAITS = 8
#: A feature's key is a dense element's number; or `SPARSE` and an element's name; or `CATEGORY`, the column's number
#: in the same place, and a code.
SPARSE, CATEGORY = 1 << 61, 1 << 62
#: The largest groups are compared with singly, and the others together.
_RIVALS = 8
#: The squared distance, in deviations, at which a rival counts as half told apart.
_HALF = 4.0
#: The columns of `Contrasts.figures`.
MEAN, OTHERS, SPREAD, OWN, STRENGTH = range(5)


class TupleSample(NamedTuple):
    """Tuples, in order of their groups."""

    #: The first dense elements of every tuple. NaN is not known.
    numbers: np.ndarray
    #: Further features, as in CSR, each by its place in `keys`. A dense element that a tuple lacks is not known; any
    #: other feature is 0 there.
    starts: np.ndarray
    keys: np.ndarray
    features: np.ndarray
    values: np.ndarray
    #: False for a tuple of which no further features are known.
    known: np.ndarray
    #: Where each group's tuples begin, and then their end; and how many tuples each group really has.
    bounds: np.ndarray
    sizes: np.ndarray


class Contrasts(NamedTuple):
    """A row for each trait, by group and then strongest first."""

    groups: np.ndarray
    keys: np.ndarray
    #: The group's mean, the rest's (NaN if there is none), the rest's deviation, its own, and how far apart they are.
    figures: np.ndarray


def category_keys(column: int | np.ndarray, codes: np.ndarray) -> np.ndarray:
    return codes.astype(np.int64) | (CATEGORY | column << INDEX_BITS)


def numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ones of `keys`, and the place of each among those."""
    places, firsts = Table(1).add(keys.reshape(-1, 1))
    return keys.take(firsts), places.reshape(keys.shape)


def contrasts(sample: TupleSample) -> Contrasts:
    numbers, count = sample.numbers, len(sample.sizes)
    keys, features = np.concatenate([np.arange(numbers.shape[1]), sample.keys]), sample.features
    rivals = np.full(count, _RIVALS)
    rivals[np.argsort(-sample.sizes, kind="stable")[:_RIVALS]] = np.arange(min(count, _RIVALS))
    most = min(MOST_TRAITS, max(len(keys), 1))
    chosen, figures = np.full((count, most), -1), np.zeros((count, most, 5))
    # Sums of squares are taken from a place within the data, where they do not cancel. Of the groups' first
    # values it is the nearest to 0, since a vast one would swamp the others.
    origin = np.zeros(len(keys))
    moments = _moments(numbers, sample.starts, features, sample.values, sample.known, sample.bounds, keys, origin)
    _choose(*moments, sample.bounds, sample.sizes.astype(np.float64), rivals, keys, origin, chosen, figures)
    groups, ranks = np.nonzero(chosen >= 0)
    return Contrasts(groups, keys.take(chosen[groups, ranks]), figures[groups, ranks])


@kernel
def _moments(
    numbers: np.ndarray,
    starts: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    known: np.ndarray,
    bounds: np.ndarray,
    keys: np.ndarray,
    origin: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each group, as in CSR, its features and their count, sum and sum of squares; and its known tuples."""
    width, groups = numbers.shape[1], len(bounds) - 1
    for j in range(width):
        nearest = np.inf
        for group in range(groups):
            for i in range(bounds[group], bounds[group + 1]):
                if numbers[i, j] == numbers[i, j]:
                    nearest = numbers[i, j] if abs(numbers[i, j]) < abs(nearest) else nearest
                    break
        origin[j] = nearest if nearest < np.inf else 0.0
    edges, knowns = np.zeros(groups + 1, np.int64), np.zeros(groups)
    found = np.empty(groups * width + len(features), np.int64)
    sums, places = np.empty((3, len(found))), np.full(len(keys), -1)
    for group in range(groups):
        first = edges[group]
        end = first + width
        counts, totals, squares = sums[0, first:end], sums[1, first:end], sums[2, first:end]
        for j in range(width):
            found[first + j], counts[j], totals[j], squares[j] = j, 0.0, 0.0, 0.0
        for i in range(bounds[group], bounds[group + 1]):
            for j in range(width):
                value = numbers[i, j] - origin[j]
                counts[j] += value == value
                value = value if value == value else 0.0
                totals[j] += value
                squares[j] += value * value
            knowns[group] += known[i]
            for at in range(starts[i], starts[i + 1]):
                feature, value = width + features[at], values[at]
                if value == value:
                    if places[feature] < first:
                        places[feature], found[end], end = end, feature, end + 1
                        sums[0, end - 1], sums[1, end - 1], sums[2, end - 1] = 0.0, 0.0, 0.0
                    sums[0, places[feature]] += 1
                    sums[1, places[feature]] += value
                    sums[2, places[feature]] += value * value
        edges[group + 1] = end
    return edges, found, sums, knowns


@kernel
def _choose(
    edges: np.ndarray,
    found: np.ndarray,
    sums: np.ndarray,
    knowns: np.ndarray,
    bounds: np.ndarray,
    sizes: np.ndarray,
    rivals: np.ndarray,
    keys: np.ndarray,
    origin: np.ndarray,
    chosen: np.ndarray,
    figures: np.ndarray,
) -> None:
    totals, masses = np.zeros((len(keys), _RIVALS + 1, 3)), np.zeros(_RIVALS + 1)
    for group in range(len(sizes)):
        weight = sizes[group] / max(bounds[group + 1] - bounds[group], 1)
        masses[rivals[group]] += weight * knowns[group]
        for at in range(edges[group], edges[group + 1]):
            for k in range(3):
                totals[found[at], rivals[group], k] += weight * sums[k, at]
    rest, last, most = np.empty((_RIVALS + 1, 3)), chosen.shape[1] - 1, 0
    for group in range(len(sizes)):
        most = max(most, edges[group + 1] - edges[group])
    # For each of a group's features: its figures; and each rival's mass, and how well it is told apart.
    own_figures, rival_masses, told = np.empty((most, 4)), np.empty((most, _RIVALS + 1)), np.empty((most, _RIVALS + 1))
    telling = np.empty(_RIVALS + 1)
    for group in range(len(sizes)):
        weight, first = sizes[group] / max(bounds[group + 1] - bounds[group], 1), edges[group]
        telling.fill(1.0)
        for at in range(first, edges[group + 1]):
            feature, row = found[at], at - first
            dense = keys[feature] < SPARSE
            count = sums[0, at] if dense else knowns[group]
            if count == 0:
                continue
            for rival in range(_RIVALS + 1):
                own = weight * (rival == rivals[group])
                rest[rival, 0] = (totals[feature, rival, 0] if dense else masses[rival]) - own * count
                rest[rival, 1] = totals[feature, rival, 1] - own * sums[1, at]
                rest[rival, 2] = totals[feature, rival, 2] - own * sums[2, at]
            mean = sums[1, at] / count
            variance = max(sums[2, at] / count - mean**2, 0.0)
            others, spread = _compare(count, mean, variance, rest, dense, told[row])
            own_figures[row, OWN] = variance**0.5
            own_figures[row, MEAN], own_figures[row, OTHERS], own_figures[row, SPREAD] = mean, others, spread
            for rival in range(_RIVALS + 1):
                rival_masses[row, rival] = rest[rival, 0] if rest[rival, 0] > 0.01 else 0.0
                telling[rival] += told[row, rival]
        for at in range(first, edges[group + 1]):
            feature, row = found[at], at - first
            dense = keys[feature] < SPARSE
            count = sums[0, at] if dense else knowns[group]
            if count == 0:
                continue
            mean, others, spread = own_figures[row, MEAN], own_figures[row, OTHERS], own_figures[row, SPREAD]
            strength = _strength(rival_masses[row], told[row], telling)
            # Where nothing sets a group apart, it is told by its commonest values and its first numbers.
            strength += 1e-6 * (1 / (2 + 0.2 * keys[feature]) if dense else sums[0, at] / count)
            rank = last + 1
            while rank > 0 and figures[group, rank - 1, STRENGTH] < strength:
                rank -= 1
                if rank < last:
                    chosen[group, rank + 1] = chosen[group, rank]
                    for k in range(figures.shape[2]):
                        figures[group, rank + 1, k] = figures[group, rank, k]
            if rank <= last:
                chosen[group, rank], figures[group, rank, STRENGTH] = feature, strength
                figures[group, rank, MEAN], figures[group, rank, OWN] = mean + origin[feature], own_figures[row, OWN]
                figures[group, rank, OTHERS], figures[group, rank, SPREAD] = others + origin[feature], spread
        for rank in range(1, last + 1):
            if figures[group, rank, STRENGTH] < min(figures[group, 0, STRENGTH] / 3, 1.5):
                chosen[group, rank] = -1


@kernel
def _compare(
    count: float, mean: float, variance: float, rest: np.ndarray, dense: bool, told: np.ndarray
) -> tuple[float, float]:
    """The rest's mean and deviation. `told` gets how well each rival is told apart, from 0 to 1."""
    told.fill(0.0)
    mass = total = squares = 0.0
    for rival in range(len(rest)):
        if rest[rival, 0] > 0.01:
            mass, total, squares = mass + rest[rival, 0], total + rest[rival, 1], squares + rest[rival, 2]
    if mass == 0:
        return np.nan, variance**0.5
    others = total / mass
    spread = max(squares / mass - others**2, 0.0)
    # Where neither side varies, the feature is the more telling the less the whole window varies.
    least = 0.01 * (spread + (mean - others) ** 2 / 16) + 1e-14 * mean**2 + 1e-300
    for rival in range(len(rest) if dense or abs(mean) > abs(others) else 0):
        if rest[rival, 0] > 0.01:
            theirs = rest[rival, 1] / rest[rival, 0]
            wide = max(rest[rival, 2] / rest[rival, 0] - theirs**2, 0.0)
            # Few tuples show less than their group's variance, and a difference that is partly chance.
            apart = (mean - theirs) ** 2 / (variance + wide * (1 + 1 / count) + least) - 2 / count
            told[rival] = apart / (apart + _HALF) if apart > 0 else 0.0
    return others, spread**0.5


@kernel
def _strength(masses: np.ndarray, told: np.ndarray, telling: np.ndarray) -> float:
    """The distance in deviations at which all rivals would give the same score."""
    score = total = 0.0
    for rival in range(len(masses)):
        score += masses[rival] / telling[rival] * told[rival]
        total += masses[rival] / telling[rival]
    return (_HALF * score / max(total - score, 1e-9 * total)) ** 0.5 if score > 0 else 0.0
