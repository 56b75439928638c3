"""The archive as a linear operator, and its principal components."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from streamfold.archive.parts import Parts
from streamfold.errors import SettingError
from streamfold.factors.matrices import blocks
from streamfold.mining.dataset import Dataset
from streamfold.mining.space import Space
from streamfold.tuples.batch import Matrix

#: Up to this width, the covariance matrix itself is cheaper than Lanczos steps.
_NARROW = 1500


class Operator(LinearOperator):
    """The features, as `reconstruct` gives them but with typical values for missing ones; or in `scaled` units."""

    def __init__(self, parts: Parts, scaled: bool) -> None:
        super().__init__(np.float64, (parts.tuples, parts.layout.width))
        self._data = Dataset(Space(parts))
        self._scales = np.ones((1, 1)) if scaled else parts.layout.scales[self._data.columns, None]

    def _matmat(self, X: np.ndarray) -> np.ndarray:
        return self._data.for_tuples(_times(self._data, (self._scales * _real(X)[self._data.columns]).T))

    def _rmatmat(self, X: np.ndarray) -> np.ndarray:
        data, X, start, totals = self._data, _real(X), 0, [np.zeros((0, X.shape[1]))]
        for piece in data.pieces:
            own = X[start : start + len(piece.members)][piece.members]
            totals.append(own if len(own) == len(piece) else np.add.reduceat(own, piece.firsts[:-1], axis=0))
            start += len(own)
        out = np.zeros((self.shape[1], X.shape[1]))
        out[data.columns] = self._scales * (
            _gather(data, np.concatenate(totals)) + np.outer(data.origin, X.sum(axis=0))
        )
        return out

    def _rmatvec(self, x: np.ndarray) -> np.ndarray:
        return self._rmatmat(x.reshape(-1, 1))


@dataclass(frozen=True)
class Components:
    """Principal components in the archive's scaled units: a tuple's are  ((x − mean) / archive.scales) · directions."""

    #: A unit vector in each row.
    directions: Matrix = field(repr=False)
    variances: np.ndarray
    #: Each one's share of the whole variance.
    shares: np.ndarray
    #: As features.
    mean: np.ndarray = field(repr=False)
    _data: Dataset = field(repr=False)
    _directions: np.ndarray = field(repr=False)

    def scores(self) -> np.ndarray:
        """Every tuple's coordinates along the directions."""
        return self._data.for_tuples(_times(self._data, self._directions) - self._directions @ self._data.mean)


def components(parts: Parts, k: int) -> Components:
    space = Space(parts)
    space.require(k, "k")
    data, tuples = Dataset(space), parts.tuples
    if k > data.width:
        raise SettingError(f"k cannot be {k:,}: the tuples use only {data.width:,} features.")
    offset = data.mean - data.origin
    if not data.scatter:
        values, vectors = np.zeros(k), np.eye(data.width, k)
    elif data.width <= _NARROW or 2 * k >= data.width:
        matrix = _second_moments(data) - tuples * np.outer(offset, offset)
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=(data.width - k, data.width - 1))
    else:

        def scatter_times(vector: np.ndarray) -> np.ndarray:
            along = _times(data, vector.reshape(1, -1)) - data.mean @ vector
            return _gather(data, along * data.weights[:, None])[:, 0]

        operator = LinearOperator((data.width, data.width), matvec=scatter_times, dtype=np.float64)  # type: ignore
        values, vectors = eigsh(operator, k, tol=1e-5, v0=np.random.default_rng(0).random(data.width))  # type: ignore
    values, directions = values[::-1].clip(0), vectors.T[::-1]
    directions = directions * np.sign(directions[np.arange(k), np.abs(directions).argmax(axis=1)])[:, None]
    mean = np.zeros(parts.layout.width)
    mean[data.columns] = data.mean * parts.layout.scales[data.columns]
    wide = data.features(directions * parts.layout.factors[data.columns])
    return Components(wide, values / max(tuples - 1, 1), values / (data.scatter or 1.0), mean, data, directions)


def _times(data: Dataset, vectors: np.ndarray) -> np.ndarray:
    """Each row's product with each of `vectors`."""
    rough = data.space.layout.dtype == np.float32
    products = [piece.products(vectors, rough=rough).all() for piece in data.pieces]
    return np.concatenate([np.zeros((0, len(vectors))), *products])


def _gather(data: Dataset, factors: np.ndarray) -> np.ndarray:
    """For each column of `factors`, a column with the sum of the rows, about the origin, times those factors."""
    if factors.shape[1] == 1:
        return data.sums(np.zeros(len(factors), np.int64), 1, factors=np.ascontiguousarray(factors[:, 0])).T
    out = np.zeros((data.width, factors.shape[1]))
    for piece, span in data.spans():
        own, atoms = factors[span], piece.centroids.shape[0]
        loads = piece.matrix().T @ own
        loads[atoms : atoms + piece.centroids.shape[1]] += piece.centroids.T @ loads[:atoms]
        for run in blocks(*piece.block.shape, 1 << 16):
            stepped = (own[run] * piece.steps[run, None]).astype(data.space.layout.dtype)
            loads[atoms:][: len(piece.scales)] += piece.scales[:, None] * (
                piece.block[run].astype(stepped.dtype).T @ stepped
            )
        out[piece.columns] += loads[atoms:] + np.outer(piece.centre - data.origin[piece.columns], own.sum(axis=0))
    return out


def _second_moments(data: Dataset) -> np.ndarray:
    """The sum over all tuples of (x − origin)(x − origin)ᵀ."""
    moments = np.zeros((data.width, data.width))
    for piece, span in data.spans():
        single = data.space.layout.dtype == np.float32 and 1e-20 < piece.norms.max() < 1e20
        weights, rows, own = data.weights[span], piece.rows, np.zeros((len(piece.columns),) * 2)
        for run in blocks(len(piece), len(piece.columns), max(1 << 18, len(piece.columns) << 10)):
            formed = piece.formed(rows[run], np.float32 if single else np.float64)
            if len(piece) < len(piece.members):
                formed *= np.sqrt(weights[run, None]).astype(formed.dtype)
            own += formed.T @ formed
        if not piece.sparse:
            offset = piece.centre - data.origin
            cross = np.outer(offset, piece.sums(rows, np.zeros_like(rows), weights, 1)[0] + weights.sum() / 2 * offset)
            own += cross + cross.T
        moments[np.ix_(piece.columns, piece.columns)] += own
    return moments


def _real(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(matrix).astype(np.float64, casting="same_kind", copy=False)
