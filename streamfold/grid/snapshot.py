"""How the grid's records are stored: plain values and arrays as compressed msgpack, with a version.

Each part of the grid names what it stores in a `state` method, and takes it back in `load`. Those names are the format.
To change one, raise `VERSION` and add a step to `migration.py`.
"""

import math
from typing import Any, TypeAlias

import msgspec
import numpy as np
import zstandard

from streamfold.errors import InputError

VERSION = 2
_PIECE = 1 << 20

#: Arrays, plain values, and lists and dicts of those. Tuples come back as lists.
State: TypeAlias = dict[str, Any]


def pack(state: Any, level: int = -1) -> bytes:
    """The default `level` only finds repeats: coordinates hardly compress, and they are most of what is packed.

    The arrays' bytes follow the msgpack, and are not copied into it, which would stop all other threads meanwhile.
    """
    contents: list[memoryview] = []

    def encode(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        contents.append(value.ravel().view(np.uint8).data)
        return msgspec.msgpack.Ext(1, msgspec.msgpack.encode([value.dtype.str, value.shape]))

    head = msgspec.msgpack.encode([VERSION, state], enc_hook=encode)
    parts = [len(head).to_bytes(4), head, *contents]
    compressor = zstandard.ZstdCompressor(level=level, write_checksum=True).compressobj(sum(map(len, parts)))
    pieces = [compressor.compress(part[at : at + _PIECE]) for part in parts for at in range(0, len(part), _PIECE)]
    return b"".join([*pieces, compressor.flush()])


def unpack(data: bytes) -> Any:
    """What was packed, where its form is the same in every version."""
    return unpack_versioned(data)[1]


def unpack_versioned(data: bytes) -> tuple[int, Any]:
    def decode(_code: int, form: memoryview) -> np.ndarray:
        nonlocal at
        dtype, shape = msgspec.msgpack.decode(form, type=tuple[str, list[int]])
        array = np.frombuffer(plain, dtype, math.prod(shape), at)
        at += array.nbytes
        return array.reshape(shape).copy()

    try:
        plain = zstandard.decompress(data)
        at = 4 + int.from_bytes(plain[:4])
        version, state = msgspec.msgpack.decode(plain[4:at], ext_hook=decode)
    except (zstandard.ZstdError, ValueError, TypeError) as error:
        raise InputError(f"A record of the grid is damaged, or was not written by streamfold: {error}") from None
    if version not in range(1, VERSION + 1):
        raise InputError(f"A record of the grid has version {version}. Upgrade streamfold to read it.")
    return version, state


def grown(array: np.ndarray, rows: int, fill: float = 0) -> np.ndarray:
    """`array` with room for at least `rows` rows."""
    if rows <= len(array):
        return array
    larger = np.empty((max(rows, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[len(array) :] = fill
    larger[: len(array)] = array
    return larger
