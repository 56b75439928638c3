"""Lloyd's k-means on the factors, from a greedy k-means++ start. It stops as scikit-learn's does."""

from __future__ import annotations

import numpy as np

from streamfold.errors import SettingError
from streamfold.factors.matrices import dense, take_columns
from streamfold.mining import loops
from streamfold.mining.clustering import Clustering
from streamfold.mining.dataset import Dataset
from streamfold.tuples.batch import Matrix

#: It stops when the centroids' squared moves add up to this share of the mean variance of a feature.
_TOLERANCE = 1e-4


def kmeans(data: Dataset, k: int, init: Matrix | None, iterations: int, seed: int) -> Clustering:
    """`init` is in features. A round updates the clusters' sums only for the rows that changed cluster."""
    if iterations < 1:
        raise SettingError(f"iterations cannot be {iterations}: give 1 or more.")
    if init is None:
        centroids = _spread_out(data, k, np.random.default_rng(seed))
    else:
        centroids = dense(take_columns(data.space.scaled(init), data.columns))
    enough = _TOLERANCE * data.scatter / data.weights.sum() / data.space.layout.width
    labels, distances = _assign(data, centroids)
    sums, rounds = data.sums(labels, k), 0
    while rounds < iterations:
        rounds += 1
        sizes, before = np.bincount(labels, data.weights, k), centroids
        centroids = np.where(sizes[:, None] > 0, data.origin + sums / np.maximum(sizes, 1)[:, None], before)
        if len(empty := np.flatnonzero(sizes == 0)[: np.count_nonzero(distances > 1e-9 * data.norms)]):
            centroids[empty] = data.vectors(np.argpartition(-distances, len(empty) - 1)[: len(empty)])
        former, (labels, distances) = labels, _assign(data, centroids)
        moved = np.flatnonzero(labels != former)
        if not len(moved) or np.square(centroids - before).sum() <= enough:
            break
        moves = np.column_stack([labels[moved], former[moved]]).reshape(-1)
        sums += data.sums(moves, k, np.repeat(moved, 2), np.outer(data.weights[moved], [1, -1]).reshape(-1))
    sizes = np.rint(np.bincount(labels, data.weights, k)).astype(np.int64)
    scatters = np.bincount(labels, data.weights * distances.clip(0), k)
    return Clustering(data.for_tuples(labels), data.features(centroids), sizes, scatters, iterations=rounds)


def _assign(data: Dataset, centroids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centroid, and its squared distance from it."""
    labels, distances = np.empty(len(data.weights), np.int32), np.empty(len(data.weights))
    for piece, span in data.spans():
        for run, scores in piece.distances(centroids, rough=True).scores():
            loops.least(scores, labels[span][run], distances[span][run])
    return labels, distances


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
