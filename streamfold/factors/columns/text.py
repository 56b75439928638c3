"""Strings and bytes as a series of codes and their distinct values, and back."""

import threading

import numpy as np
import pyarrow as pa
import zstandard

from streamfold.factors.columns.forms import TextForm
from streamfold.factors.columns.integers.bits import MIXER, bit_length, load, store
from streamfold.factors.columns.integers.coding import padded, pooled
from streamfold.factors.columns.integers.series import NULL, Series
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
    buffers, size = array.buffers(), len(array)
    if pa.types.is_fixed_size_binary(array.type):
        offsets = (array.offset + np.arange(size + 1)) * array.type.byte_width
    else:
        offsets = np.frombuffer(buffers[1], _offset_type(array.type), array.offset + size + 1)[array.offset :]
        offsets = offsets.astype(np.int64)
    joined = padded(buffers[-1][offsets[0] : offsets[-1]].to_pybytes() if buffers[-1] else b"")
    offsets -= offsets[0]
    codes, firsts = np.empty(size, np.int64), np.empty(size, np.int64)
    firsts = firsts[: _number(joined, offsets, _NO_MARKS if marks is None else marks, codes, firsts)]
    starts, data = _gathered(joined, offsets, firsts, _NO_MARKS, np.int32 if offsets[-1] < 2**31 else np.int64)
    lengths, data = np.diff(starts), data[:-8].tobytes()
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
    fixed = pa.types.is_fixed_size_binary(kind)
    marks = _NO_MARKS if codes.marks is None or fixed else codes.marks
    offsets, joined = _gathered(padded(data), starts, codes.values, marks, _offset_type(kind))
    return [pa.py_buffer(joined)] if fixed else [pa.py_buffer(offsets), pa.py_buffer(joined)]


def distinct_text(form: TextForm, kind: pa.DataType) -> pa.Array:
    """The value of each code."""
    count = form.lengths if isinstance(form.lengths, int) else form.lengths.size
    return pa.Array.from_buffers(kind, count, [None, *join_text(form, kind, Series(np.arange(count)))])


def _offset_type(kind: pa.DataType) -> type:
    return np.int32 if pa.types.is_string(kind) or pa.types.is_binary(kind) else np.int64


def _gathered(
    data: np.ndarray, starts: np.ndarray, codes: np.ndarray, marks: np.ndarray, offset_type: type
) -> tuple[np.ndarray, np.ndarray]:
    """The values of `codes`, as their offsets and their bytes, with eight to spare."""
    offsets = pooled(len(codes) + 1, offset_type)
    _lay_out(starts, codes, marks, offsets)
    joined = pooled(int(offsets[-1]) + 8, np.uint8)
    _copy(data, starts, codes, offsets, joined)
    return offsets, joined


@kernel
def _word(data: np.ndarray, start: int, end: int) -> int:
    """Up to eight bytes."""
    return load(data, start) & ~(-1 << 4 * min(end - start, 8) << 4 * min(end - start, 8))


@kernel
def _number(data: np.ndarray, offsets: np.ndarray, marks: np.ndarray, codes: np.ndarray, firsts: np.ndarray) -> int:
    """Give each value its code and each code its first value, and count those. Faster than Arrow on short values."""
    bits, count, code = bit_length(len(codes)) + 1, 0, 0
    slots, hashes = np.full(1 << bits, -1, np.int32), np.empty(len(codes), np.int64)
    for i in range(len(codes)):
        start, end = offsets[i], offsets[i + 1]
        if not len(marks) or not marks[i]:
            # For values of under eight bytes the hash is one to one, so they need no comparing.
            hashed, at = (_word(data, start, end) ^ min(end - start, 8) << 56) * MIXER, start + 8
            while at < end:
                hashed, at = (hashed ^ hashed >> 29 ^ _word(data, at, end)) * MIXER, at + 8
            slot = np.uint64(hashed) >> np.uint64(64 - bits)
            while True:
                code = slots[slot]
                if code < 0:
                    slots[slot], hashes[count], firsts[count], code = count, hashed, i, count
                    count += 1
                    break
                if hashes[np.uint32(code)] == hashed:
                    first = np.uint64(firsts[np.uint32(code)])
                    other, at = offsets[first] - start, start
                    if offsets[first + np.uint64(1)] - other == end:
                        while (
                            end - start >= 8
                            and at < end
                            and _word(data, at, end) == _word(data, at + other, end + other)
                        ):
                            at += 8
                        if end - start < 8 or at >= end:
                            break
                slot = slot + np.uint64(1) & np.uint64(len(slots) - 1)
        codes[i] = code
    return count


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
