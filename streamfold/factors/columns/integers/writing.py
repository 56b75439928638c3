"""Stores series of one length. Constants, counters, copies and repeated tuples are taken out first."""

from collections.abc import Mapping

import numpy as np
import xxhash

from streamfold.factors.columns.integers.planning import code_together
from streamfold.factors.columns.integers.repeats import code_without_repeats
from streamfold.factors.columns.integers.runs import RUN_LENGTH, write_runs
from streamfold.factors.columns.integers.series import (
    COPY,
    COUNTER,
    RUNS,
    Coded,
    Series,
    StoredSeries,
)


def store_series(series: Mapping[int, Series], repeats: bool = True) -> dict[int, StoredSeries]:
    stored: dict[int, StoredSeries] = {}
    rest: dict[int, Series] = {}
    seen: dict[int, int] = {}
    for number, one in series.items():
        if (simple := _simple(one)) is not None:
            stored[number] = simple
            continue
        twin = seen.setdefault(xxhash.xxh3_64_intdigest(one.values.data), number)
        if twin != number and _equal(one, series[twin]):
            stored[number] = Coded(mode=COPY, source=twin)
        else:
            rest[number] = one
    return stored | ((repeats and code_without_repeats(rest)) or code_together(rest))


def _simple(series: Series) -> StoredSeries | None:
    """The series as a constant, a counter or a few runs, if it is one."""
    values = series.values
    if not len(values):
        return 0
    if series.marks is None:
        first, last = int(values[0]), int(values[-1])
        if first == last == values[len(values) // 2] and (values == first).all():
            return first
        if last - first == len(values) - 1 and (values[1:] > values[:-1]).all():
            return Coded(mode=COUNTER, start=first)
    data = np.empty(20 * (len(values) // RUN_LENGTH) + 32, np.uint8)
    marks = np.zeros(len(values), np.uint8) if series.marks is None else series.marks
    size = write_runs(values, marks, data) if len(values) >= RUN_LENGTH else 0
    return Coded(data[:size].tobytes(), RUNS) if size else None


def _equal(one: Series, other: Series) -> bool:
    if one.marks is None or other.marks is None:
        return one.marks is other.marks and np.array_equal(one.values, other.values)
    return np.array_equal(one.marks, other.marks) and np.array_equal(one.values, other.values)
