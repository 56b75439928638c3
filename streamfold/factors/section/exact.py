"""Verbatim rows, any one of which can be read alone. Values with few decimals are kept as small integers."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from streamfold.factors.matrices import csr
from streamfold.factors.section.packing import Packed, narrow, shared
from streamfold.tuples.batch import Matrix

_TENS = np.array([float(10**decimals) for decimals in range(13)])


class Decimals(Packed, frozen=True):
    """A dense matrix, column by column. A decimal column's value is (least + stride × (code − 1)) / 10**decimals."""

    #: For each column; -1 marks one that is kept in `floats`.
    decimals: np.ndarray
    least: np.ndarray
    strides: np.ndarray
    #: Code 0 is a missing value.
    codes: np.ndarray
    floats: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Decimals:
        decimals = _decimals(values, _decimals(values[:16], np.zeros(values.shape[1], np.int8)))
        decimal = decimals >= 0
        whole = np.rint(values.T[decimal] * _TENS[decimals[decimal], None])
        least = np.nan_to_num(np.fmin.reduce(whole, axis=1, initial=np.nan))
        above = np.nan_to_num(whole - least[:, None]).astype(np.int64)
        strides = np.maximum(np.gcd.reduce(above[:, :64], axis=1), 1)
        strides[(above % strides[:, None]).any(axis=1)] = 1
        codes = np.where(np.isnan(whole), 0, above // strides[:, None] + 1)
        return cls(narrow(decimals), narrow(least), narrow(strides), narrow(codes), shared(values.T[~decimal]))

    def take(self, rows: np.ndarray) -> np.ndarray:
        decimal, codes = self.decimals >= 0, self.codes[:, rows].T
        whole = np.where(codes == 0, np.nan, self.least + self.strides * (codes - 1.0))
        values = np.empty((len(rows), len(decimal)), self.floats.dtype)
        values[:, decimal] = whole / _TENS[self.decimals[decimal]]
        values[:, ~decimal] = self.floats[:, rows].T
        return values


def _decimals(values: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The fewest decimals, from `least` up, that give each column back exactly; -1 where none saves space."""
    found, pending = np.full(len(least), -1, np.int8), least >= 0
    limit = 2.0 ** (23 if values.dtype == np.float32 else 51)
    for decimals, ten in enumerate(_TENS):
        columns = np.flatnonzero(pending & (least <= decimals))
        if len(columns):
            tried = values.T[columns]
            with np.errstate(over="ignore"):
                whole = np.rint(tried * ten)
            small = ~(np.abs(whole) > limit).any(axis=1)
            exact = small & (((whole / ten).astype(values.dtype) == tried) | np.isnan(tried)).all(axis=1)
            found[columns[exact]] = decimals
            pending[columns[exact | ~small]] = False
    return found


class Exact(Packed, frozen=True):
    """A dense matrix; or a sparse one, whose stored values are then the one column of `values`."""

    width: int
    values: Decimals
    starts: np.ndarray | None = None
    columns: np.ndarray | None = None

    @classmethod
    def of(cls, matrix: Matrix) -> Exact:
        if sp.issparse(matrix):
            parts = Decimals.of(matrix.data[:, None]), narrow(matrix.indptr), narrow(matrix.indices)
            return cls(matrix.shape[1], *parts)
        return cls(matrix.shape[1], Decimals.of(matrix))

    def take(self, rows: np.ndarray) -> Matrix:
        if self.starts is None or self.columns is None:
            return self.values.take(rows)
        ends = self.starts[rows + 1].astype(np.int64)
        counts = ends - self.starts[rows].astype(np.int64)
        places = np.arange(counts.sum()) + np.repeat(ends - np.cumsum(counts), counts)
        return csr(self.values.take(places)[:, 0], self.columns[places], counts, self.width)
