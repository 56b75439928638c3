"""Records from messages that have just the shape which the profile expects, as nearly all do.

Each message's numbers are packed as soon as it is decoded. Python's objects then stay in the processor's cache, where
thousands of messages' worth would not.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamfold.tuples.limits import MAX_RECORD_BYTES
from streamfold.tuples.profile import VECTOR, Profile
from streamfold.tuples.records import Records
from streamfold.tuples.values.objects import decoder, flattened


def as_expected(texts: Sequence[bytes], codec: Any, profile: Profile) -> Records | None:
    """None unless all are arrays of the stream's width, or all are objects with the same known fields."""
    if max(map(len, texts)) > MAX_RECORD_BYTES:
        return None
    try:
        first = codec.decode(texts[0])
        if type(first) is list:
            return _arrays(texts, codec, profile)
        return _objects(texts, codec, profile, list(first)) if type(first) is dict else None
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError, OverflowError, struct.error):
        return None


def _arrays(texts: Sequence[bytes], codec: Any, profile: Profile) -> Records | None:
    column = profile.by_name.get(VECTOR)
    if column is None or column.role != "vector" or column.sparse:
        return None
    packed = starmap(struct.Struct(f"{column.width}d").pack, map(decoder(codec, None), texts))
    return Records(len(texts), {VECTOR: _matrix(packed, len(texts))})


def _objects(texts: Sequence[bytes], codec: Any, profile: Profile, keys: list[Any]) -> Records | None:
    if "indices" in keys or not all(key in profile.by_name for key in keys):
        return None
    numbers = [key for key in keys if profile.by_name[key].role == "number"]
    others = [key for key in keys if profile.by_name[key].role != "number"]
    if not numbers:
        return None
    rows = map(msgspec.structs.astuple, map(decoder(codec, (*numbers, *others)), texts))
    packed, *rest = zip(*_numbers_packed(rows, len(numbers)), strict=True)
    columns = map(pa.array, np.ascontiguousarray(_matrix(packed, len(texts)).T))
    records = flattened(rest, others, {}, len(texts))
    if not records.columns.keys() <= set(others):
        return None
    return Records(len(texts), dict(zip(numbers, columns, strict=True)) | records.columns, records.faults)


def _numbers_packed(rows: Iterable[tuple[Any, ...]], count: int) -> Iterator[tuple[Any, ...]]:
    pack = struct.Struct(f"{count}d").pack
    for row in rows:
        try:
            numbers = pack(*row[:count])
        except struct.error:
            numbers = pack(*[np.nan if value is None else value for value in row[:count]])
        yield (numbers,) + row[count:]  # noqa: RUF005, since unpacking is slower


def _matrix(packed: Iterable[bytes], length: int) -> np.ndarray:
    return np.frombuffer(bytearray().join(packed)).reshape(length, -1)
