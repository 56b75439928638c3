"""Fingerprints and sketches. Both go by a column's name and never by its place, so they outlast a growing profile."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import xxhash

from streamfold.grid.layout import SKETCH_WIDTH
from streamfold.grid.table import word_hash
from streamfold.kernels import kernel
from streamfold.tuples.batch import Matrix
from streamfold.tuples.profile import Column

_STEP = np.uint64(0xD1342543DE82EF95)
_BLOCK = 1 << 15  # values converted at a time, so that they stay in the cache


def hash_texts(name: str, values: Any) -> tuple[np.ndarray, np.ndarray]:
    """A hash for each kind of value in an Arrow column, and each tuple's kind. A missing value hashes to 0."""
    coded = values.combine_chunks().dictionary_encode()
    seed = _key(name)
    hashes = [xxhash.xxh3_64_intdigest(text.encode(), seed) for text in coded.dictionary.cast(pa.string()).to_pylist()]
    return np.array([*hashes, 0], np.uint64), coded.indices.fill_null(len(hashes)).to_numpy()


def fingerprints(values: Matrix, columns: list[Column]) -> np.ndarray:
    """A 64-bit hash of each row of `values`, the same for any dtype, for 0.0 and -0.0, and dense or sparse."""
    result = np.empty(values.shape[0], np.uint64)
    for rows, data, *rest in _blocks(values, columns):
        _fingerprint(data, data.view(np.uint64), *rest, result[rows])
    # A missing number adds nothing, as it did before the profile had its column.
    numbers = np.array([_key(column.name) for column in columns if column.role == "number"], np.uint64)
    if len(numbers):
        missing, absent = np.full(len(numbers), np.nan), np.empty(1, np.uint64)
        _fingerprint(missing, missing.view(np.uint64), numbers, np.array([0, len(numbers)]), True, absent)
        result -= absent
    return result


def sketch(values: Matrix, columns: list[Column]) -> np.ndarray:
    """A random projection that keeps distances. An element's direction is the 64 bits of its hash, read as signs."""
    result = np.empty((values.shape[0], SKETCH_WIDTH), np.float32)
    for rows, *block in _blocks(values, columns):
        _sketch(*block, result[rows])
    return result


def _key(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode())


def _blocks(values: Matrix, columns: list[Column]) -> Iterator[tuple[Any, ...]]:
    """Rows as the kernels take them: float64 values, their elements' keys, the rows' starts, and if keys repeat."""
    edges = np.cumsum([0, *(column.width for column in columns)])
    bases = np.array([_key(column.name) for column in columns], np.uint64) - edges[:-1].astype(np.uint64) * _STEP

    def keys(elements: np.ndarray) -> np.ndarray:
        return bases[np.searchsorted(edges, elements, "right") - 1] + elements.astype(np.uint64) * _STEP

    if sp.issparse(values):
        yield slice(None), values.data.astype(np.float64), keys(values.indices), values.indptr.astype(np.int64), False
        return
    width = values.shape[1]
    step, shared = max(_BLOCK // width, 1), keys(np.arange(width))
    for start in range(0, len(values), step):
        data = np.require(values[start : start + step], np.float64, "CW").ravel()
        yield slice(start, start + step), data, shared, np.arange(0, len(data) + 1, width), True


@kernel
def _fingerprint(
    data: np.ndarray, words: np.ndarray, keys: np.ndarray, starts: np.ndarray, dense: bool, result: np.ndarray
) -> None:
    for i in range(len(result)):
        start = np.uint64(starts[i])
        first = np.uint64(0) if dense else start
        total = np.uint64(0)
        for j in range(np.uint64(starts[i + 1]) - start):
            value = data[start + j]
            word = words[start + j] if value == value else np.uint64(0)
            total += word_hash(word ^ keys[first + j], 0) if value != 0 else np.uint64(0)
        result[i] = total


@kernel
def _sketch(data: np.ndarray, keys: np.ndarray, starts: np.ndarray, dense: bool, result: np.ndarray) -> None:
    sums = np.empty(SKETCH_WIDTH)
    for i in range(len(result)):
        for k in range(SKETCH_WIDTH):
            sums[k] = 0.0
        first = starts[i] if dense else 0
        for at in range(starts[i], starts[i + 1]):
            value = data[at]
            if value != 0 and value == value:
                signs = word_hash(keys[at - first], 0)
                for k in range(SKETCH_WIDTH):
                    sums[k] += value if signs & (np.uint64(1) << np.uint64(k)) else -value
        for k in range(SKETCH_WIDTH):
            result[i, k] = min(max(sums[k] / SKETCH_WIDTH**0.5, -3e38), 3e38)
