"""Records from messages that have just the shape which the profile expects, as nearly all do.

Each message's numbers are packed as soon as it is decoded. Python's objects then stay in the processor's cache, where
thousands of messages' worth would not.
"""

import struct
from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamfold.tuples.limits import MAX_RECORD_BYTES
from streamfold.tuples.profile import VECTOR, Profile
from streamfold.tuples.records import Records
from streamfold.tuples.values.nesting import Fields
from streamfold.tuples.values.objects import decoder
from streamfold.tuples.values.raw import WHOLE_LIMIT

_KINDS = {"int64": int, "float64": float}


def as_expected(texts: Sequence[bytes], codec: Any, profile: Profile, fields: Fields) -> Records | None:
    """None unless all are arrays of the stream's width, or all are objects with the same known fields."""
    if max(map(len, texts)) > MAX_RECORD_BYTES:
        return None
    try:
        first = codec.decode(texts[0])
        if type(first) is list:
            return _arrays(texts, codec, profile)
        return _objects(texts, codec, profile, list(first), fields) if type(first) is dict else None
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError, OverflowError, struct.error):
        return None


def _arrays(texts: Sequence[bytes], codec: Any, profile: Profile) -> Records | None:
    column = profile.by_name.get(VECTOR)
    if column is None or column.role != "vector" or column.sparse:
        return None
    packed = bytearray().join(starmap(struct.Struct(f"{column.width}d").pack, map(decoder(codec, None), texts)))
    matrix = np.frombuffer(packed).reshape(len(texts), -1)
    return None if (np.abs(matrix) >= WHOLE_LIMIT).any() else Records(len(texts), {VECTOR: matrix})


def _objects(texts: Sequence[bytes], codec: Any, profile: Profile, keys: list[Any], fields: Fields) -> Records | None:
    """The decoder makes sure that each number is of its column's type."""
    scalars = {column.name: column.type for column in profile.scalars}
    numbers = {key: _KINDS[scalars[key]] for key in keys if scalars.get(key) in _KINDS}
    others = [key for key in keys if key not in numbers]
    if not numbers or "indices" in keys or not fields.are_known(keys):
        return None
    count, pack = len(numbers), struct.Struct("".join("q" if kind is int else "d" for kind in numbers.values())).pack
    rows = map(msgspec.structs.astuple, map(decoder(codec, (*numbers, *others), tuple(numbers.values())), texts))
    packed, *rest = zip(*((pack(*row[:count]),) + row[count:] for row in rows), strict=True)  # noqa: RUF005
    words = np.frombuffer(b"".join(packed), np.int64).reshape(len(texts), count).T.copy()
    if not (np.abs(words[[kind is float for kind in numbers.values()]].view(np.float64)) < WHOLE_LIMIT).all():
        return None
    columns = {key: pa.array(row.view(scalars[key])) for key, row in zip(numbers, words, strict=True)}
    records = fields.of_columns(dict(zip(others, rest, strict=True)), len(texts))
    return replace(records, columns=columns | records.columns) if columns.keys().isdisjoint(records.columns) else None
