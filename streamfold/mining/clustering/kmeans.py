"""Lloyd's k-means on the factors, from a greedy k-means++ start. It stops as scikit-learn's does."""

from __future__ import annotations

import numpy as np

from streamfold.archive.read.parts import require_count
from streamfold.errors import SettingError
from streamfold.factors.matrices import dense, take_columns
from streamfold.mining.clustering.result import Clustering
from streamfold.mining.pieces.dataset import Dataset
from streamfold.tuples.batch import Matrix

#: It stops when the centroids' squared moves add up to this share of the mean variance of a feature.
_TOLERANCE = 1e-4


def kmeans(data: Dataset, k: int, init: Matrix | None, iterations: int, seed: int) -> Clustering:
    """`init` is in features. A round updates the clusters' sums only for the rows that changed cluster."""
    require_count(iterations, "iterations")
    if init is None:
        centroids = _spread_out(data, k, _generator(seed))
    else:
        centroids = dense(take_columns(data.space.scaled(init), data.columns))
    cells = data.weights.sum() * data.space.layout.width
    labels, distances = data.nearest(centroids)
    sums, rounds = data.sums(labels, k), 0
    while rounds < iterations:
        rounds += 1
        before, centroids = centroids, _means(data, labels, distances, sums, centroids)
        former, (labels, distances) = labels, data.nearest(centroids)
        # One far outlier must not make every move look small.
        enough = _TOLERANCE * min(data.scatter, 100 * (data.weights @ distances)) / cells
        if np.array_equal(labels, former) or np.square(centroids - before).sum() <= enough:
            break
        sums += data.changes(former, labels, k)
    if (exact := data.exact()) is not data:
        centroids = _means(exact, labels, distances, exact.sums(labels, k), centroids)
        labels, distances = exact.nearest(centroids)
    return Clustering.of(data, labels, centroids, np.bincount(labels, data.weights * distances, k), iterations=rounds)


def _generator(seed: int) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise SettingError(f"seed cannot be {seed!r}: give a whole number from 0 up.") from None


def _means(
    data: Dataset, labels: np.ndarray, distances: np.ndarray, sums: np.ndarray, before: np.ndarray
) -> np.ndarray:
    """The clusters' means. Each empty one in turn moves to the tuple that is then farthest from any centroid."""
    sizes = np.bincount(labels, data.weights, len(sums))
    means = np.where(sizes[:, None] > 0, data.origin + sums / np.maximum(sizes, 1)[:, None], before)
    for empty in np.flatnonzero(sizes == 0):
        if distances.any():
            means[empty] = data.vectors(np.array([distances.argmax()]))[0]
            distances = np.minimum(distances, data.distances(means[empty, None])[:, 0])
    return means


def _spread_out(data: Dataset, k: int, random: np.random.Generator) -> np.ndarray:
    """Each next centroid is the best of a few tuples, drawn by their squared distance from those chosen so far."""
    chosen, nearest = [], np.full(len(data.weights), np.inf)
    for _ in range(k):
        odds = np.cumsum(data.weights * nearest if chosen else data.weights)
        draws = np.searchsorted(odds, odds[-1] * random.random(2 + int(np.log(k)) if chosen else 1))
        vectors = data.vectors(draws)
        distances = data.distances(vectors)
        np.minimum(distances, nearest[:, None], out=distances)
        best = np.argmin(data.weights @ distances)
        chosen.append(vectors[best])
        nearest = distances[:, best].copy()
    return np.array(chosen)
