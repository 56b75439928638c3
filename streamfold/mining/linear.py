"""The archive as a linear operator, and its principal components."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, eigsh

from streamfold.archive.read.parts import Parts
from streamfold.errors import SettingError
from streamfold.factors.matrices import blocks
from streamfold.mining.pieces import loops, probe
from streamfold.mining.pieces.dataset import Dataset
from streamfold.mining.pieces.space import Space
from streamfold.mining.queries import answers
from streamfold.tuples.batch import Matrix

#: Up to this width, the covariance matrix itself is cheaper than Lanczos steps.
_NARROW = 1500
#: For its many products, a solver holds up to so many exact numbers. More are read anew for each product.
_HELD_NUMBERS = 1 << 23


class Operator(LinearOperator):
    """The features, as `reconstruct` gives them but with typical values for missing ones; or in `scaled` units."""

    def __init__(self, parts: Parts, scaled: bool) -> None:
        super().__init__(np.float64, (parts.tuples, parts.layout.width))
        space = Space(parts)
        self._data = _for_solver(space)
        self._scales = np.full((1, 1), space.unit) if scaled else space.scales[self._data.columns, None]

    def _matmat(self, X: np.ndarray) -> np.ndarray:
        return self._data.for_tuples(_times(self._data, (self._scales * _real(X)[self._data.columns]).T))

    def _rmatmat(self, X: np.ndarray) -> np.ndarray:
        data, X = self._data, _real(X)
        out = np.zeros((self.shape[1], X.shape[1]))
        out[data.columns] = self._scales * _gather(data, data.for_rows(X), np.zeros(data.width))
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
    _shifts: np.ndarray = field(repr=False)

    def scores(self) -> np.ndarray:
        """Every tuple's coordinates along the directions."""
        return self._data.for_tuples(_times(self._data, self._directions) - self._shifts) * self._data.space.unit

    def transform(self, data: Any) -> np.ndarray:
        """The coordinates of each vector or record of `data`."""
        space = self._data.space
        directions = sp.csr_array(self.directions) if space.layout.sparse else self._directions
        along = answers(data, space, lambda piece: piece.for_tuples(probe.products(piece, directions).all()))
        return (along - self._shifts) * space.unit


def components(parts: Parts, k: int) -> Components:
    space = Space(parts)
    space.require(k, "k")
    data = Dataset(space).exact()
    if k > data.width:
        raise SettingError(f"k cannot be {k:,}: the tuples use only {data.width:,} features.")
    if data.width <= _NARROW or 2 * k >= data.width:
        mean, matrix = _moments(data)
        scatter = float(np.trace(matrix))
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=(data.width - k, data.width - 1))
    elif not data.scatter:
        mean, scatter, values, vectors = data.mean, 0.0, np.zeros(k), np.eye(data.width, k)
    else:
        data = _for_solver(space)
        mean, scatter = data.mean, data.scatter

        def scatter_times(vector: np.ndarray) -> np.ndarray:
            along = _times(data, vector.reshape(1, -1)) - mean @ vector
            return _gather(data, along * data.weights[:, None], data.origin)[:, 0]

        operator = LinearOperator((data.width, data.width), matvec=scatter_times, dtype=np.float64)  # type: ignore
        values, vectors = eigsh(operator, k, tol=1e-5, v0=np.random.default_rng(0).random(data.width))  # type: ignore
    values, directions = values[::-1].clip(0), vectors.T[::-1]
    directions = directions * np.sign(directions[np.arange(k), np.abs(directions).argmax(axis=1)])[:, None]
    centre, scales = np.zeros(parts.layout.width), space.scales[data.columns]
    centre[data.columns] = mean * scales
    variances, shares = values / max(parts.tuples - 1, 1), values / (scatter if scatter > 0 else 1.0)
    with np.errstate(over="ignore"):
        variances = variances * space.unit * space.unit
    wide = space.widened(directions, data.columns)
    return Components(wide, variances, shares, centre, data, directions, directions @ mean)


def _for_solver(space: Space) -> Dataset:
    return Dataset(space).exact(hold=space.parts.tuples * space.layout.profile.width <= _HELD_NUMBERS)


def _times(data: Dataset, vectors: np.ndarray) -> np.ndarray:
    """Each row's product with each of `vectors`."""
    rough, out = data.space.layout.dtype == np.float32, np.empty((data.firsts[-1], len(vectors)))
    for piece, span in data.spans():
        probe.products(piece, vectors, rough=rough).all(out[span])
    return out


def _gather(data: Dataset, factors: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """For each column of `factors`, a column with the sum of the rows, about `origin`, times those factors."""
    out = np.zeros((data.width, factors.shape[1]))
    for (piece, span), transposed in zip(data.spans(), data.transposed, strict=True):
        own, atoms = factors[span], piece.centroids.shape[0]
        sums = np.outer(piece.centre - origin[piece.columns], own.sum(axis=0))
        if len(piece.entries.picks):
            loads = transposed @ own
            sums += loads[atoms:]
            sums[: piece.centroids.shape[1]] += _transposed_times(piece.centroids, loads[:atoms])
        if len(piece.block.steps):
            sums[: len(piece.block.scales)] += _of_block(piece.block, own, data.space.layout.dtype)
        out[piece.columns] += sums
    return out


def _of_block(block: loops.DenseBlock, factors: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """blockᵀ · factors, a run of rows at a time in the features' own precision."""
    values, steps, scales = block
    stepped = factors[: len(steps)] * steps[:, None]
    unit = max(stepped.max(), -stepped.min(), 1e-300)
    stepped, total = np.multiply(stepped, 1 / unit, out=stepped).astype(dtype, copy=False), 0.0
    for run in blocks(len(steps), len(scales), 1 << 19):
        total += _transposed_times(values[run], stepped[run]).astype(np.float64)
    return total * (unit * scales[:, None])


def _transposed_times(matrix: Matrix | sp.csc_array, factors: np.ndarray) -> np.ndarray:
    """matrixᵀ · factors. For one column, widening a matrix of fewer bits would cost more than the product."""
    if factors.shape[1] > 1 or not isinstance(matrix, np.ndarray):
        return matrix.T @ factors
    out = np.zeros((matrix.shape[1], 1), factors.dtype)
    loops.weighted_sum(matrix, factors[:, 0], out[:, 0])
    return out


def _moments(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the sum over all tuples of (x − mean)(x − mean)ᵀ."""
    total, moments = np.zeros(data.width), np.zeros((data.width, data.width))
    for piece, span in data.spans():
        width, single = len(piece.columns), data.space.layout.dtype == np.float32 and 1e-20 < piece.norms.max() < 1e20
        roots = np.sqrt(data.weights[span], dtype=np.float32 if single else np.float64)
        own_total, own = np.zeros(width), np.zeros((width, width))
        for run in blocks(len(piece), width, max(1 << 16, width << 10)):
            formed = piece.formed(piece.rows[run], roots.dtype.type)
            if len(piece) < len(piece.members):
                formed *= roots[run, None]
            own_total += roots[run] @ formed
            own += formed.T @ formed
        offset, weight = piece.centre - data.origin[piece.columns], len(piece.members)
        cross = np.outer(offset, own_total + weight / 2 * offset)
        moments[np.ix_(piece.columns, piece.columns) if piece.sparse else ...] += own + cross + cross.T
        total[piece.columns] += own_total + weight * offset
    tuples = data.space.parts.tuples
    return data.origin + total / tuples, moments - np.outer(total, total / tuples)


def _real(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(matrix).astype(np.float64, casting="same_kind", copy=False)
