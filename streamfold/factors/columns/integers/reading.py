"""Decodes stored series, each at most once, with those that they need."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from streamfold.factors.columns.integers.coding import from_bytes, padded, pooled
from streamfold.factors.columns.integers.contexts import value_contexts
from streamfold.factors.columns.integers.prediction import add_regression, earlier_tuples, lagged_tuples
from streamfold.factors.columns.integers.runs import read_runs
from streamfold.factors.columns.integers.series import (
    COPY,
    COUNTER,
    OTHER_TOKEN,
    OTHER_VALUE,
    REPEATS,
    RUNS,
    Coded,
    Series,
    StoredSeries,
    fill_holes,
)


class SeriesReader:
    def __init__(self, stored: Callable[[int], StoredSeries], size: int) -> None:
        self._stored, self._size = stored, size
        self._decoded: dict[int, tuple[np.ndarray, np.ndarray, bool]] = {}
        self._links: dict[tuple[int, ...], np.ndarray] = {}

    def series(self, number: int) -> Series:
        """Its arrays may be shared, and must not be changed."""
        stored = self._stored(number)
        if isinstance(stored, int):
            values = pooled(self._size, np.int64)
            values.fill(stored)
            return Series(values)
        if stored.mode == COUNTER:
            return Series(np.add(np.arange(self._size), stored.start, out=pooled(self._size, np.int64)))
        if stored.mode == RUNS:
            values, marks = pooled(self._size, np.int64), np.zeros(self._size, np.uint8)
            return Series(values, marks if read_runs(padded(stored.data), values, marks) else None)
        if stored.mode == COPY:
            return self.series(stored.source)
        values, tokens, holes = self._decode(number)
        if not stored.once:
            return Series(values, tokens if holes else None)
        codes = self._decode(REPEATS)[0]
        values = values.take(codes, out=pooled(self._size, np.int64), mode="clip")
        return Series(values, tokens.take(codes) if holes else None)

    @cached_property
    def _distinct(self) -> int:
        return int(self._decode(REPEATS)[0].max()) + 1

    def _decode(self, number: int) -> tuple[np.ndarray, np.ndarray, bool]:
        if number in self._decoded:
            return self._decoded[number]
        coded, contexts = self._stored(number), None
        assert isinstance(coded, Coded)
        if coded.key not in self._links:
            self._links[coded.key] = earlier_tuples([self._decode(other)[0] for other in coded.key])
        if coded.context == OTHER_TOKEN:
            contexts = self._decode(coded.source)[1]
        elif coded.context == OTHER_VALUE:
            contexts = value_contexts(self._decode(coded.source)[0])
        size = self._distinct if coded.once else self._size
        earlier = lagged_tuples(coded.lag, size) if coded.lag else self._links[coded.key]
        values, tokens, holes = self._decoded[number] = from_bytes(coded, size, contexts, earlier)
        if coded.terms:
            add_regression(values, coded, [self._decode(other)[0] for other in coded.terms], 1, values)
        if holes:
            fill_holes(values, tokens)
        return values, tokens, holes
