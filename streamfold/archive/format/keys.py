"""A Bloom filter of a column's values, by which a search for one key skips most of the sections that lack it."""

import numpy as np
import pyarrow as pa

from streamfold.kernels import kernel

#: Bits for each key: as many as there is room for, within these. They let through 9% and 2% of absent keys.
_FEWEST_BITS, _MOST_BITS = 5, 8
_PROBES = 4


def key_filter(column: pa.Array, room: int) -> bytes | None:
    """None if it needs over `room` bytes, or if the column's range says as much, as it does for a counter."""
    is_text = pa.types.is_string(column.type)
    if not (is_text or pa.types.is_integer(column.type)) or not len(column := column.drop_null()):
        return None
    if not is_text and (np.diff(column.to_numpy()[:256].astype(np.float64)) >= 0).all():
        return None
    hashes = np.unique(_hashes(column))
    size = min(room, len(hashes) * _MOST_BITS // 8 + 8)
    if 8 * size < _FEWEST_BITS * len(hashes):
        return None
    bits = np.zeros(8 * size, bool)
    bits[_probes(hashes, len(bits))] = True
    return np.packbits(bits).tobytes()


def may_be_in(stored: bytes, keys: pa.Array) -> np.ndarray:
    """For each of `keys`, which have the column's type: False if the column surely lacks it."""
    places = _probes(_hashes(keys), 8 * len(stored))
    return np.logical_and.reduce(np.frombuffer(stored, np.uint8)[places // 8] & (128 >> places % 8) > 0)


def _hashes(keys: pa.Array) -> np.ndarray:
    if pa.types.is_string(keys.type):
        _, ends, text = keys.buffers()
        starts = np.frombuffer(ends or b"", np.int32)[keys.offset : keys.offset + len(keys) + 1].astype(np.int64)
        _fnv(np.frombuffer(text or b"", np.uint8).copy(), starts, words := np.empty(len(keys), np.uint64))
    else:
        words = keys.to_numpy().astype(np.uint64)
    words = (words ^ (words >> 31)) * np.uint64(0x9E3779B97F4A7C15)
    return (words ^ (words >> 29)) * np.uint64(0xBF58476D1CE4E5B9)


def _probes(hashes: np.ndarray, bits: int) -> np.ndarray:
    steps = np.arange(_PROBES, dtype=np.uint64)[:, None]
    return (((hashes >> 32) + steps * ((hashes >> 8) & 0xFFFFFF | 1)) % np.uint64(bits)).astype(np.int64)


@kernel
def _fnv(text: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    for key in range(len(out)):
        code = np.uint64(0xCBF29CE484222325)
        for place in range(starts[key], starts[key + 1]):
            code = (code ^ np.uint64(text[place])) * np.uint64(0x100000001B3)
        out[key] = code
