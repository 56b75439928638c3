"""Strings and bytes as a series of codes and their distinct values, and back."""

import threading

import numpy as np
import pyarrow as pa
import zstandard

from streamfold.factors.columns.forms import TextForm
from streamfold.factors.columns.integers.bits import load, store
from streamfold.factors.columns.integers.coding import padded, pooled
from streamfold.factors.columns.integers.series import NULL, Series, fill_holes
from streamfold.factors.columns.numbers import nest_numbers, nested_numbers
from streamfold.kernels import kernel

_local = threading.local()
_NO_MARKS = np.zeros(0, np.uint8)


def compress(data: bytes) -> bytes:
    """Small inputs get more effort, since they take little time either way."""
    if not hasattr(_local, "compressors"):
        _local.compressors = zstandard.ZstdCompressor(9), zstandard.ZstdCompressor(4)
    return _local.compressors[len(data) > 1 << 16].compress(data)


def split_text(array: pa.Array, marks: np.ndarray | None) -> tuple[TextForm, Series]:
    encoded = array.dictionary_encode()
    indices, distinct = encoded.indices, encoded.dictionary.cast(pa.large_binary())
    codes = np.frombuffer(indices.buffers()[1], np.int32, len(indices), 4 * indices.offset).astype(np.int64)
    if marks is not None:
        fill_holes(codes, marks)
    offsets = np.frombuffer(distinct.buffers()[1], np.int64, len(distinct) + 1)
    lengths, data = np.diff(offsets), distinct.buffers()[2][offsets[0] : offsets[-1]].to_pybytes()
    form = TextForm(data, len(lengths) if (lengths == lengths[0]).all() else nest_numbers(lengths))
    if len(data) > 32:
        if isinstance(form.lengths, int) and form.lengths >= 16:
            grid = np.frombuffer(data, np.uint8).reshape(form.lengths, -1)
            trial = grid[: max(16, (1 << 15) // grid.shape[1])]
            if len(compress(trial.T.tobytes())) < len(compress(trial.tobytes())):
                form.transposed, form.data = True, grid.T.tobytes()
        if len(packed := compress(form.data)) < len(data):
            form.compressed, form.data = True, packed
    return form, Series(codes, marks, category=True)


def join_text(form: TextForm, kind: pa.DataType, codes: Series) -> list[pa.Buffer]:
    """The buffers of the array, after that of its nulls."""
    data = zstandard.decompress(form.data) if form.compressed else form.data
    if isinstance(form.lengths, int):
        starts = np.arange(form.lengths + 1) * (len(data) // form.lengths)
        if form.transposed:
            data = np.frombuffer(data, np.uint8).reshape(-1, form.lengths).T.tobytes()
    else:
        starts = np.zeros(form.lengths.size + 1, np.int64)
        np.cumsum(nested_numbers(form.lengths), out=starts[1:])
    fixed, large = pa.types.is_fixed_size_binary(kind), kind in (pa.large_string(), pa.large_binary())
    offsets = pooled(len(codes.values) + 1, np.int64 if large or fixed else np.int32)
    _lay_out(starts, codes.values, _NO_MARKS if codes.marks is None or fixed else codes.marks, offsets)
    joined = pooled(int(offsets[-1]) + 8, np.uint8)
    _copy(padded(data), starts, codes.values, offsets, joined)
    return [pa.py_buffer(joined)] if fixed else [pa.py_buffer(offsets), pa.py_buffer(joined)]


@kernel
def _lay_out(starts: np.ndarray, codes: np.ndarray, marks: np.ndarray, offsets: np.ndarray) -> None:
    offsets[0] = end = 0
    for i in range(len(codes)):
        if not len(marks) or marks[i] != NULL:
            end += starts[np.uint64(codes[i] + 1)] - starts[np.uint64(codes[i])]
        offsets[i + 1] = end


@kernel
def _copy(data: np.ndarray, starts: np.ndarray, codes: np.ndarray, offsets: np.ndarray, joined: np.ndarray) -> None:
    """Eight bytes at a time: what runs over is overwritten by the next value."""
    for i in range(len(codes)):
        source, target, end = starts[np.uint64(codes[i])], np.int64(offsets[i]), offsets[i + 1]
        store(joined, target, load(data, source))
        while target + 8 < end:
            source, target = source + 8, target + 8
            store(joined, target, load(data, source))
