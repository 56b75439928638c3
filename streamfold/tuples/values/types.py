"""The Arrow types of columns: their names, and how they widen without changing a value."""

import re

import numpy as np
import pyarrow as pa

from streamfold.tuples.values.raw import ANY_64_BITS, WHOLE_LIMIT, is_number, pc, to_text
from streamfold.tuples.values.times import NANOSECONDS

_FLOATS = {"double": "float64", "float": "float32", "halffloat": "float16"}
_types = pa.types


def type_name(kind: pa.DataType) -> str:
    """An Arrow type as `Column.type` spells it."""
    return _FLOATS.get(str(kind), str(kind))


def named_type(name: str) -> pa.DataType:
    """The inverse of `type_name`. Raises ValueError."""
    if zoned := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", name):
        return pa.timestamp(zoned[1], zoned[2])
    if decimal := re.fullmatch(r"decimal(128|256)\((\d\d?), ?(-?\d\d?)\)", name):
        return (pa.decimal128 if decimal[1] == "128" else pa.decimal256)(int(decimal[2]), int(decimal[3]))
    return pa.type_for_alias(name)


def is_quantity(kind: pa.DataType) -> bool:
    return is_number(kind) or _types.is_decimal(kind) or _types.is_duration(kind)


def is_instant(kind: pa.DataType) -> bool:
    return _types.is_timestamp(kind) or _types.is_date(kind)


def is_large(array: pa.Array) -> bool:
    """Whether it has whole numbers that float64 would round, or times past the reach of nanoseconds."""
    kind = array.type
    if kind in (pa.int64(), pa.uint64()):
        limit = WHOLE_LIMIT
    elif is_instant(kind) or _types.is_duration(kind):
        array = array.cast(pa.timestamp("s")) if _types.is_date(kind) else array
        array, limit = array.view(pa.int64()), 2**63 // NANOSECONDS[array.type.unit]
    else:
        return False
    # What lies under a null is nearly always small too, and numpy is quicker to find that out.
    slots = np.frombuffer(array.buffers()[1] or b"", np.int64, len(array), 8 * array.offset * bool(len(array)))
    if slots.max(initial=0) <= limit and slots.min(initial=0) >= (0 if kind == pa.uint64() else -limit):
        return False
    return any(abs(end or 0) > limit for end in pc.min_max(array).as_py().values())


def common_type(one: pa.DataType, other: pa.DataType, large: bool) -> pa.DataType:
    """A type that holds all values of both, some of which may be `large`. Text is the last resort."""
    kinds = one, other
    if one == other:
        return one
    if all(map(_types.is_integer, kinds)):
        wider = np.promote_types(*map(str, kinds))
        return pa.from_numpy_dtype(wider) if wider.kind in "iu" else ANY_64_BITS
    if all(map(is_number, kinds)):
        return pa.string() if large and any(map(_types.is_integer, kinds)) else pa.float64()
    if all(_types.is_integer(kind) or _types.is_decimal(kind) for kind in kinds):
        decimals = [ANY_64_BITS if _types.is_integer(kind) else kind for kind in kinds]
        scale = max(kind.scale for kind in decimals)
        digits = max(kind.precision - kind.scale for kind in decimals) + scale
        return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale) if digits <= 76 else pa.string()
    if all(map(_types.is_time, kinds)):
        return min(kinds, key=lambda kind: NANOSECONDS[kind.unit])
    if all(map(is_instant, kinds)) or all(map(_types.is_duration, kinds)):
        unit = min((getattr(kind, "unit", "ms") for kind in kinds), key=NANOSECONDS.__getitem__)
        zone = getattr(one, "tz", None) or getattr(other, "tz", None)
        if unit != "ns" or not large:
            return pa.timestamp(unit, zone) if is_instant(one) else pa.duration(unit)
    return pa.string()


def widened_to(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """`array` in a type that `common_type` gave."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    return to_text(array) if kind == pa.string() else array.cast(kind, safe=False)


def unchanged_in(array: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """`array` in another type of its own family, if that holds every one of its values."""
    kinds = array.type, kind
    numbers = all(is_number(each) or _types.is_decimal(each) for each in kinds)
    if not (numbers or all(map(is_instant, kinds)) or all(map(_types.is_duration, kinds))):
        return None
    if _types.is_floating(array.type) and not _types.is_floating(kind):
        values = array.to_numpy(zero_copy_only=False)
        if np.signbit(values[values == 0]).any():
            return None
    try:
        other = _cast(array, kind)
        return other if _cast(other, array.type).equals(array) else None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow's own casts to and from decimals round, or refuse types with too few digits whatever the values are."""
    by_text = _types.is_decimal(kind) or (_types.is_decimal(array.type) and _types.is_floating(kind))
    return (to_text(array) if by_text else array).cast(kind)
