"""Finding the centroids of exact features, for new tuples and for sections that are merged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from streamfold.factors.coding import spread
from streamfold.factors.coding.dictionary import largest_terms
from streamfold.factors.matrices import blocks, dense, differences, entries, squared_norms, take_columns
from streamfold.factors.pddp.splitting import means, pddp
from streamfold.factors.section.leaves import Leaves
from streamfold.factors.section.packing import narrow
from streamfold.factors.settings import Method
from streamfold.kernels import kernel
from streamfold.tuples.batch import Matrix, stack
from streamfold.tuples.profile import Profile

#: A tuple's centroid is named in a byte at most. Unless asked, a section has one for each so many tuples.
_MOST, _TUPLES_EACH = 256, 128
_SAMPLE = 512
#: In scales. A value that lies farther out pulls its centroid no more than this.
_FARTHEST = 8
#: The terms that a sparse centroid keeps.
_TERMS = 32
#: Up to so many values in all centroids, a loop finds the nearest sooner than a matrix product does.
_FEW_VALUES = 512
#: `hybrid` rebuilds once factoring would leave this many times the squared error that the old centroids left.
_TOO_COARSE = 1.25


def leaf_count(tuples: int, width: int, asked: int | None) -> int:
    """Unless `asked`, so few that the bits which name a tuple's centroid are a small share of those of its values."""
    return (
        min(asked, _MOST) if asked else int(min(np.clip(width // 6, 4, 32), max(width, 2), tuples // _TUPLES_EACH + 1))
    )


def find_leaves(features: Matrix, profile: Profile, count: int) -> Leaves:
    """PDDP splits a sample, and each tuple takes the nearest of its leaves' means."""
    space = _Space.of(features, profile, count)
    return space.rebuilt(features, count)


def merge_leaves(parts: Sequence[Leaves], features: Matrix, profile: Profile, count: int, method: Method) -> Leaves:
    """The leaves of sections that become one. `factor` clusters their centroids, and each tuple follows its own."""
    space = _Space.of(features, profile, count)
    firsts = np.cumsum([0, *(len(part.centroids) for part in parts)])
    if method == "rebuild" or (method == "hybrid" and firsts[-1] < 2 * count):
        return space.rebuilt(features, count)
    labels = np.concatenate([part.labels + first for part, first in zip(parts, firsts, strict=False)])
    old, weights = space.scaled(stack([part.matrix(profile) for part in parts])), np.bincount(labels) + 1e-9
    groups = pddp(old, count, weights).labels()
    centroids, sampled = means(old, groups, weights), labels[space.chosen]
    before, after = (squared_norms(space.sample - own).sum() for own in (old[sampled], centroids[groups[sampled]]))
    if method == "hybrid" and after > _TOO_COARSE * before:
        return space.rebuilt(features, count)
    return space.leaves(_cut(centroids), groups[labels])


@dataclass
class _Space:
    """Features centred and scaled by a sample: each number by itself, and each vector as a whole."""

    #: The features that the sample uses, which are all unless they are sparse.
    columns: np.ndarray
    centre: np.ndarray
    #: Infinite where a feature is too large, or varies too little, to compute with.
    scales: np.ndarray
    chosen: np.ndarray
    sample: Matrix = field(init=False)

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, features: Matrix, profile: Profile, count: int) -> _Space:
        height, size = features.shape[0], max(_SAMPLE, 12 * count)
        chosen = np.sort(np.random.default_rng(0).choice(height, min(height, size), replace=False))
        sample = features[chosen]
        if sp.issparse(sample):
            columns = np.union1d(sample.indices, [0]).astype(np.int64)
            centre, sizes = np.zeros(len(columns)), np.abs(sample.data[np.abs(sample.data) > 0])
            scales = np.full(len(columns), np.median(sizes) if len(sizes) else 0, np.float64)
        else:
            columns, centre = np.arange(profile.width), spread.medians(sample, np.ones(len(sample), np.int64))
            distances = np.sort(np.nan_to_num(np.abs(sample - centre)), axis=0)
            usual = distances[int(0.9 * (len(sample) - 1))]
            starts = [span.start for span in profile.spans.values()]
            widest = np.maximum.reduceat(np.where(usual > 0, usual, distances[-1]), starts)
            scales = np.repeat(widest, np.diff([*starts, profile.width]))
        small = np.abs(centre) + _FARTHEST * scales < np.finfo(features.dtype).max / 1024
        space = cls(columns, np.where(small, centre, 0), np.where(small & (scales > 1e-290), scales, np.inf), chosen)
        space.sample = space.scaled(sample)
        return space

    @np.errstate(invalid="ignore")
    def scaled(self, features: Matrix) -> Matrix:
        rows = differences(take_columns(features, self.columns), self.centre[None], self.scales)[0]
        np.clip(entries(rows), -_FARTHEST, _FARTHEST, out=entries(rows))
        return rows

    def rebuilt(self, features: Matrix, count: int) -> Leaves:
        groups = pddp(self.sample, count, steps=4).labels()
        centroids = _cut(means(self.sample, groups, np.ones(len(groups))))
        labels = np.zeros(features.shape[0], np.uint8)
        halves = (squared_norms(centroids) / 2).astype(np.float32)
        if len(halves) > 1 and not sp.issparse(features) and centroids.size <= _FEW_VALUES:
            _nearest(np.require(features, None, ["C", "W"]), self.centre, 1 / self.scales, centroids, halves, labels)
        elif len(halves) > 1:
            transposed = dense(centroids).T.copy()
            for part in blocks(len(labels), 64 if sp.issparse(features) else len(self.columns)):
                labels[part] = (self.scaled(features[part]) @ transposed - halves).argmax(axis=1)
        return self.leaves(centroids, labels)

    def leaves(self, centroids: Matrix, labels: np.ndarray) -> Leaves:
        """Back in the features' units, and rounded to a small share of their scales, so that they compress."""
        used, sparse = np.bincount(labels, minlength=centroids.shape[0]) > 0, sp.issparse(centroids)
        columns = np.unique(centroids.indices) if sp.issparse(centroids) else self.columns
        scales = np.nan_to_num(self.scales[columns], posinf=0)
        values = self.centre[columns] + dense(take_columns(centroids, columns))[used] * scales
        steps = np.ldexp(1.0, np.frexp(scales)[1] - 8)
        values = np.where(scales > 0, np.rint(values / steps) * steps, values)
        labels = (np.cumsum(used) - 1).astype(np.uint8)[labels]
        return Leaves(narrow(self.columns[columns]) if sparse else None, values, labels)


def _cut(centroids: Matrix) -> Matrix:
    return largest_terms(centroids, _TERMS) if sp.issparse(centroids) else centroids


@kernel
def _nearest(
    rows: np.ndarray,
    centre: np.ndarray,
    factors: np.ndarray,
    centroids: np.ndarray,
    halves: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each row's nearest centroid, once it is scaled. Rows go a run at a time, so that the loops vectorise."""
    scaled, scores, farthest = np.empty(256, np.float32), np.empty((len(halves), 256), np.float32), float(_FARTHEST)
    for start in range(0, len(rows), 256):
        run = rows[start : start + 256]
        for centroid in range(len(halves)):
            scores[centroid] = -halves[centroid]
        for column in range(len(centre)):
            for row in range(len(run)):
                value = (run[row, column] - centre[column]) * factors[column]
                scaled[row] = min(max(value, -farthest), farthest) if value == value else 0.0
            for centroid in range(len(halves)):
                own, weight = scores[centroid], centroids[centroid, column]
                for row in range(256):
                    own[row] += weight * scaled[row]
        for row in range(len(run)):
            best = 0
            for centroid in range(1, len(halves)):
                best = centroid if scores[centroid, row] > scores[best, row] else best
            out[start + row] = best
