"""Strings and bytes as a series of codes and their distinct values, and back."""

import threading

import numpy as np
import pyarrow as pa
import zstandard

from streamfold.factors.columns.forms import Text
from streamfold.factors.columns.integers.series import Series, fill_holes
from streamfold.factors.columns.numbers import nest_numbers, nested_numbers

_local = threading.local()


def compress(data: bytes) -> bytes:
    """Small inputs get more effort, since they take little time either way."""
    if not hasattr(_local, "compressors"):
        _local.compressors = zstandard.ZstdCompressor(9), zstandard.ZstdCompressor(4)
    return _local.compressors[len(data) > 1 << 16].compress(data)


def split_text(array: pa.Array, marks: np.ndarray | None) -> tuple[Text, Series]:
    encoded = array.dictionary_encode()
    indices, distinct = encoded.indices, encoded.dictionary.cast(pa.large_binary())
    codes = np.frombuffer(indices.buffers()[1], np.int32, len(indices), 4 * indices.offset).astype(np.int64)
    if marks is not None:
        fill_holes(codes, marks)
    offsets = np.frombuffer(distinct.buffers()[1], np.int64, len(distinct) + 1)
    lengths, data = np.diff(offsets), distinct.buffers()[2][offsets[0] : offsets[-1]].to_pybytes()
    form = Text(data, len(lengths) if (lengths == lengths[0]).all() else nest_numbers(lengths))
    if len(data) > 32:
        if isinstance(form.lengths, int) and form.lengths >= 16:
            grid = np.frombuffer(data, np.uint8).reshape(form.lengths, -1)
            trial = grid[: max(16, (1 << 15) // grid.shape[1])]
            if len(compress(trial.T.tobytes())) < len(compress(trial.tobytes())):
                form.transposed, form.data = True, grid.T.tobytes()
        if len(packed := compress(form.data)) < len(data):
            form.compressed, form.data = True, packed
    return form, Series(codes, marks, category=True)


def join_text(form: Text, kind: pa.DataType, codes: pa.Array) -> pa.Array:
    data = zstandard.decompress(form.data) if form.compressed else form.data
    if isinstance(form.lengths, int):
        offsets = np.arange(form.lengths + 1) * (len(data) // form.lengths)
        if form.transposed:
            data = np.frombuffer(data, np.uint8).reshape(-1, form.lengths).T.tobytes()
    else:
        offsets = np.append(0, np.cumsum(nested_numbers(form.lengths)))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    wide = pa.large_string() if kind in (pa.string(), pa.large_string()) else pa.large_binary()
    distinct = pa.Array.from_buffers(wide, len(offsets) - 1, buffers).cast(kind)
    return distinct if len(distinct) == len(codes) else distinct.take(codes)
