"""A series that seldom changes, as its runs: the length of each, its mark, and the change of value."""

import numpy as np

from streamfold.factors.columns.integers.bits import get_number, put_number
from streamfold.kernels import kernel

#: The least mean length of a run. With shorter ones, predictors and tables do better.
RUN_LENGTH = 100


@kernel
def write_runs(values: np.ndarray, marks: np.ndarray, data: np.ndarray) -> int:
    """Fill `data` and count the bytes; 0 if there are too many runs."""
    size, runs, any_marks = len(values), 1, 0
    for start in range(0, size - 1, 1024):
        for step in range(min(1024, size - 1 - start)):
            i, after = np.uint64(start + step), np.uint64(start + step + 1)
            runs += (values[after] != values[i]) | (marks[after] != marks[i])
            any_marks |= marks[after]
        if runs > size // RUN_LENGTH:
            return 0
    start, last = 0, 0
    at = put_number(data, np.int64(0), any_marks | marks[0])
    for i in range(size):
        if i + 1 == size or values[i + 1] != values[i] or marks[i + 1] != marks[i]:
            at = put_number(data, put_number(data, at, i - start), values[i] - last)
            if any_marks | marks[0]:
                at = put_number(data, at, np.int64(marks[i]))
            start, last = i + 1, values[i]
    return at + 7 >> 3


@kernel
def read_runs(data: np.ndarray, values: np.ndarray, marks: np.ndarray) -> bool:
    """Fill `values` and `marks`, and say whether there are holes."""
    any_marks, at = get_number(data, np.int64(0))
    start, value = 0, 0
    while start < len(values):
        more, at = get_number(data, at)
        change, at = get_number(data, at)
        value += change
        for i in range(more + 1):
            values[np.uint64(start + i)] = value
        if any_marks:
            mark, at = get_number(data, at)
            for i in range(more + 1):
                marks[np.uint64(start + i)] = mark
        start += more + 1
    return any_marks > 0
