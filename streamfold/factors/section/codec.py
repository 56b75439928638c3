"""The bytes of a section's factors: msgpack, with every array split into byte planes and compressed with zstd."""

from typing import Any, TypeVar

import msgspec
import numpy as np
import zstandard

from streamfold.factors.section.packing import Packed

Part = TypeVar("Part", bound=Packed)

#: How an array's values are rewritten before they are split into planes.
_AS_IS, _ONE_VALUE, _DIFFERENCES, _FIRST_SEEN = range(4)
#: Short matches in near-random bytes cost more than zstd's Huffman code would spend on them.
_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(1, min_match=7, write_content_size=True)


class _Array(msgspec.Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    filter: int
    planes: list[bytes]


def encode(part: Packed) -> bytes:
    compressor = zstandard.ZstdCompressor(compression_params=_PARAMETERS)
    return msgspec.msgpack.encode(part, enc_hook=lambda array: _pack(array, compressor))


def decode(data: bytes, kind: type[Part]) -> Part:
    decompressor = zstandard.ZstdDecompressor()

    def unpack(_: type, stored: Any) -> np.ndarray:
        return _unpack(msgspec.convert(stored, _Array), decompressor)

    return msgspec.msgpack.decode(data, type=kind, dec_hook=unpack)


def _pack(array: np.ndarray, compressor: zstandard.ZstdCompressor) -> _Array:
    dtype = array.dtype.newbyteorder("<")
    if not array.size or not any(array.strides):
        return _Array(dtype.str, array.shape, _ONE_VALUE, [np.array(array.flat[:1], dtype).tobytes()])
    words = np.ascontiguousarray(array, dtype).reshape(-1).view(f"<u{dtype.itemsize}")
    signed = dtype.kind == "i"

    def planes(filter: int, words: np.ndarray) -> list[bytes]:
        filtered = _filtered(words, filter, signed).astype(words.dtype, copy=False)
        plain = [plane.tobytes() for plane in filtered.view(np.uint8).reshape(len(words), -1).T]
        return [min(plane, compressor.compress(plane), key=len) for plane in plain]

    best = _AS_IS
    if len(words) > 32:
        filters = [_AS_IS, _DIFFERENCES, _FIRST_SEEN] if _in_order_seen(words) else [_AS_IS, _DIFFERENCES]
        best = min(filters, key=lambda filter: sum(map(len, planes(filter, words[:4096]))))
    return _Array(dtype.str, array.shape, best, planes(best, words))


def _unpack(stored: _Array, decompressor: zstandard.ZstdDecompressor) -> np.ndarray:
    dtype, size = np.dtype(stored.dtype), int(np.prod(stored.shape))
    if stored.filter == _ONE_VALUE:
        value = np.frombuffer(stored.planes[0], dtype)
        return np.broadcast_to(value[0], stored.shape) if size else np.empty(stored.shape, dtype)
    words = np.empty((size, dtype.itemsize), np.uint8)
    for place, plane in enumerate(stored.planes):
        words[:, place] = np.frombuffer(plane if len(plane) == size else decompressor.decompress(plane), np.uint8)
    words = _unfiltered(words.reshape(-1).view(f"<u{dtype.itemsize}"), stored.filter, dtype.kind == "i")
    return words.view(dtype).reshape(stored.shape)


def _in_order_seen(words: np.ndarray) -> bool:
    """Whether each value that has not come before is the next of 0, 1, 2 and so on, as in an index of repeats."""
    if words[0] or words[:32].max() >= 32 or words.max() == np.iinfo(words.dtype).max:
        return False
    return bool(np.diff(np.maximum.accumulate(words)).max() <= 1)


def _filtered(words: np.ndarray, filter: int, signed: bool) -> np.ndarray:
    """Rewrite `words`, which wrap round, so that their high bytes are mostly zero."""
    if filter == _FIRST_SEEN:
        return np.where(np.diff(np.maximum.accumulate(words), prepend=-1) > 0, 0, words + 1)
    if filter == _DIFFERENCES:
        words = np.diff(words, prepend=words.dtype.type(0))
    if words.itemsize > 1 and (signed or filter == _DIFFERENCES):
        return (words << 1) ^ -(words >> (8 * words.itemsize - 1))
    return words


def _unfiltered(words: np.ndarray, filter: int, signed: bool) -> np.ndarray:
    if filter == _FIRST_SEEN:
        return np.where(words == 0, np.cumsum(words == 0, dtype=words.dtype), words) - 1
    if words.itemsize > 1 and (signed or filter == _DIFFERENCES):
        words = (words >> 1) ^ -(words & 1)
    return np.cumsum(words, dtype=words.dtype) if filter == _DIFFERENCES else words
