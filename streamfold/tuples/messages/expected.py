"""Records from messages that are arrays of the stream's width.

Each message's numbers are packed as soon as it is decoded. Python's objects then stay in the processor's cache, where
thousands of messages' worth would not.
"""

import struct
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import msgspec
import numpy as np

from streamfold.tuples.limits import MAX_RECORD_BYTES
from streamfold.tuples.profile import VECTOR, Profile
from streamfold.tuples.records import Records
from streamfold.tuples.values.objects import decoder
from streamfold.tuples.values.raw import WHOLE_LIMIT


def as_expected(texts: Sequence[bytes], codec: Any, profile: Profile) -> Records | None:
    """None unless all are such arrays, of numbers that float64 surely holds."""
    column = profile.by_name.get(VECTOR)
    if column is None or column.role != "vector" or column.sparse or max(map(len, texts)) > MAX_RECORD_BYTES:
        return None
    try:
        packed = bytearray().join(starmap(struct.Struct(f"{column.width}d").pack, map(decoder(codec, None), texts)))
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError, OverflowError, struct.error):
        return None
    matrix = np.frombuffer(packed).reshape(len(texts), -1)
    return None if (np.abs(matrix) >= WHOLE_LIMIT).any() else Records(len(texts), {VECTOR: matrix})
