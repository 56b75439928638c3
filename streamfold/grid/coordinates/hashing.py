"""Fingerprints and sketches. Both go by a column's name and never by its place, so they outlast a growing profile."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import xxhash

from streamfold.grid.coordinates.axes import SKETCH_WIDTH
from streamfold.grid.publish.updates import Value
from streamfold.grid.window.hash_table import word_hash
from streamfold.kernels import kernel
from streamfold.tuples.batch import Matrix
from streamfold.tuples.profile import Column

_STEP = np.uint64(0xD1342543DE82EF95)
_BLOCK = 1 << 15  # values converted at a time, so that they stay in the cache


class CodedColumn(NamedTuple):
    """An Arrow column by the kinds of its values. The last kind is the missing value, whose hash is 0."""

    hashes: np.ndarray
    values: list[Value]
    #: The kind of each tuple.
    kinds: np.ndarray

    @staticmethod
    def of(name: str, cells: pa.ChunkedArray) -> "CodedColumn":
        """Values are hashed as text, so a whole number keeps its hash when its column widens."""
        array = cells.combine_chunks()
        coded = (array.dictionary_decode() if pa.types.is_dictionary(array.type) else array).dictionary_encode()
        found, seed = coded.dictionary, _key(name)
        if pa.types.is_binary(found.type) or pa.types.is_large_binary(found.type):
            texts = [value.decode(errors="backslashreplace") for value in found.to_pylist()]
        else:
            texts = found.cast(pa.string()).to_pylist()
        hashes = [xxhash.xxh3_64_intdigest(text.encode(), seed) for text in texts]
        values = found.to_pylist() if pa.types.is_integer(found.type) or pa.types.is_boolean(found.type) else texts
        kinds = coded.indices.fill_null(len(hashes)) if coded.null_count else coded.indices
        return CodedColumn(np.array([*hashes, 0], np.uint64), [*values, None], kinds.to_numpy())


def fingerprints(values: Matrix, columns: list[Column]) -> np.ndarray:
    """A 64-bit hash of each row of `values`, the same for any dtype, for 0.0 and -0.0, and dense or sparse."""
    hashes = np.concatenate([_hashed(*block) for _, *block in _blocks(values, columns, lambda keys: keys)])
    # A missing number adds nothing, as it did before the profile had its column.
    numbers = np.array([_key(column.name) for column in columns if column.role == "number"], np.uint64)
    return hashes - _hashed(np.full(len(numbers), np.nan), numbers, np.array([0, len(numbers)]), True)


def sketch(values: Matrix, columns: list[Column]) -> np.ndarray:
    """A random projection that keeps distances. An element's direction is the 64 bits of its hash, read as signs."""
    result = np.empty((values.shape[0], SKETCH_WIDTH), np.float32)
    for rows, *block in _blocks(values, columns, _directions):
        _sketch(*block, result[rows])
    return result


def _key(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode())


def _hashed(data: np.ndarray, keys: np.ndarray, starts: np.ndarray, dense: bool) -> np.ndarray:
    hashes = np.empty(len(starts) - 1, np.uint64)
    _fingerprint(data, data.view(np.uint64), keys, starts, dense, hashes)
    return hashes


def _directions(keys: np.ndarray) -> np.ndarray:
    keys = np.append(keys, np.zeros(8, np.uint64))
    bits = np.unpackbits(_hashed(np.ones(len(keys)), keys, np.arange(len(keys) + 1), False).view(np.uint8))
    return (bits.reshape(-1, SKETCH_WIDTH) - np.float32(0.5)) * np.float32(2 / SKETCH_WIDTH**0.5)


def _blocks(values: Matrix, columns: list[Column], prepare: Callable[[np.ndarray], np.ndarray]) -> Iterator[tuple]:
    """Rows as the kernels take them: float64 values, what `prepare` makes of their keys, and the rows' starts.

    Dense rows share one row of keys, and the last item says so.
    """
    edges = np.cumsum([0, *(column.width for column in columns)])
    bases = np.array([_key(column.name) for column in columns], np.uint64) - edges[:-1].astype(np.uint64) * _STEP

    def prepared(elements: np.ndarray) -> np.ndarray:
        return prepare(bases[np.searchsorted(edges, elements, "right") - 1] + elements.astype(np.uint64) * _STEP)

    count, width = values.shape
    shared = None if sp.issparse(values) else prepared(np.arange(width))
    step = max(_BLOCK * count // max(values.size, 1), 1)
    for start in range(0, max(count, 1), step):
        rows = slice(start, start + step)
        if sp.issparse(values):
            starts = values.indptr[start : start + step + 1].astype(np.int64)
            part = slice(starts[0], starts[-1])
            yield rows, values.data[part].astype(np.float64), prepared(values.indices[part]), starts - starts[0], False
        else:
            data = np.require(values[rows], np.float64, ["C", "W"]).ravel()
            yield rows, data, shared, np.arange(0, len(data) + 1, width), True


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
def _sketch(data: np.ndarray, signs: np.ndarray, starts: np.ndarray, dense: bool, result: np.ndarray) -> None:
    """Eight values at a time, so that the sums are stored less often; `signs` has rows to spare for the last few."""
    values, sums = np.zeros(len(signs), np.float32), np.empty(signs.shape[1], np.float32)
    for i in range(len(result)):
        start, count = np.uint64(starts[i]), starts[i + 1] - starts[i]
        for j in range(np.uint64(count)):
            values[j] = data[start + j] if data[start + j] == data[start + j] else 0.0
        for j in range(8):
            values[count + j] = 0
        for k in range(len(sums)):
            sums[k] = 0
        for at in range(0, count, 8):
            row = max(at if dense else starts[i] + at, 0)
            v0, v1, v2, v3 = values[at], values[at + 1], values[at + 2], values[at + 3]
            v4, v5, v6, v7 = values[at + 4], values[at + 5], values[at + 6], values[at + 7]
            for k in range(len(sums)):
                low = v0 * signs[row, k] + v1 * signs[row + 1, k] + v2 * signs[row + 2, k] + v3 * signs[row + 3, k]
                high = v4 * signs[row + 4, k] + v5 * signs[row + 5, k] + v6 * signs[row + 6, k] + v7 * signs[row + 7, k]
                sums[k] += low + high
        for k in range(len(sums)):
            result[i, k] = sums[k]
