"""Records from JSON objects that have only known fields, as nearly all do, without a Python object for each value."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import msgspec
import numpy as np
import pyarrow as pa

from streamfold.tuples.limits import CHUNK_CELLS, MAX_BLOCK_BYTES, MAX_RECORD_BYTES
from streamfold.tuples.records import Records
from streamfold.tuples.values.nesting import Fields
from streamfold.tuples.values.raw import RawColumn
from streamfold.tuples.values.text_kernels import FRACTION, LARGE, LONG, NULL, TEXT, TRUTH, WHOLE, gathered, scan


def from_known(texts: Sequence[bytes], fields: Fields) -> Records | None:
    """Just what a full parser's objects would give; or None, if one of the texts needs that."""
    known, length = fields.known, len(texts)
    sizes = np.fromiter(map(len, texts), np.int64, length)
    if not 0 < len(known) * length <= CHUNK_CELLS or sizes.max() > MAX_RECORD_BYTES or sizes.sum() > MAX_BLOCK_BYTES:
        return None
    if (layout := _layout(known, fields.maps)) is None:
        return None
    joined = b"\0".join([*texts, bytes(8)])
    data, shape = np.frombuffer(joined, np.uint8), (len(known), length)
    kinds, spans = np.zeros(shape, np.uint8), np.empty((*shape, 2), np.int32)
    wholes, floats = np.zeros(shape, np.int64), np.zeros(shape)
    if not scan(data, np.append(0, np.cumsum(sizes + 1)), *layout, kinds, wholes, floats, spans):
        return None
    valid = np.packbits(kinds & (NULL - 1), axis=1, bitorder="little")
    columns: dict[str, RawColumn] = {}
    objects = {}
    try:
        for at, kind in enumerate((np.bitwise_or.reduce(kinds, axis=1) & (NULL - 1)).tolist()):
            found = data, kinds[at], spans[at]
            if not kind:
                continue
            if not kind & ~(WHOLE | LARGE):
                array = _array(pa.int64(), length, valid[at], wholes[at])
            elif not kind & ~(WHOLE | FRACTION):
                array = _array(pa.float64(), length, valid[at], floats[at])
            elif kind == TRUTH:
                array = _array(pa.bool_(), length, valid[at], np.packbits(wholes[at], bitorder="little"))
            elif kind == TEXT:
                array = _array(pa.string(), length, valid[at], *gathered(*found, 1, 0)[::-1])
                array.validate(full=True)
            elif not kind & ~(WHOLE | FRACTION | LONG):
                array = _array(pa.string(), length, valid[at], *gathered(*found, 0, 0)[::-1]).cast(pa.float64())
            else:
                objects[known[at]] = msgspec.json.decode(b"[%b]" % gathered(*found, 0, 1)[0][:-1].tobytes())
                continue
            columns[known[at]] = array
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    rest = fields.of_columns(objects, length)
    return replace(rest, columns=columns | rest.columns) if columns.keys().isdisjoint(rest.columns) else None


def _array(kind: pa.DataType, length: int, *buffers: np.ndarray) -> pa.Array:
    """Each buffer is copied, so that a column does not keep the others in memory."""
    return pa.Array.from_buffers(kind, length, [pa.py_buffer(each.copy()) for each in buffers])


@lru_cache(16)
def _layout(known: tuple[str, ...], maps: frozenset[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The names, keys and opaque fields for `scan`. A field a.b is the key b in the object a, and also the key a.b."""
    if any(name.rpartition(".")[2] == "indices" for name in known):
        return None  # It may be a sparse vector's.
    places, names, keys = {name: at for at, name in enumerate(known)}, bytearray(), []
    for name, field in places.items():
        for cut in (-1, *(at for at, letter in enumerate(name) if letter == ".")):
            key = name[cut + 1 :]
            spelled = msgspec.json.encode(key)[1:]
            if key == key.strip() and (cut < 0 or name[:cut] in places):
                keys.append((places[name[:cut]] if cut >= 0 else -1, field, len(names), len(names) + len(spelled)))
                names += spelled
    opaque = np.array([name in maps for name in known])
    return (np.frombuffer(names, np.uint8), np.array(keys), opaque) if keys else None
