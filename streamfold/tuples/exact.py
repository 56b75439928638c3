"""Columns that come back exactly: the narrowest type that holds their values, and how it widens."""

import pyarrow as pa

from streamfold.tuples.cells import WHOLE_LIMIT, Cells, is_number, is_whole, pc, to_scalars, to_text
from streamfold.tuples.numbers import cast, plainly, without_missing
from streamfold.tuples.settings import Decimal

#: Numbers that are names: a zero or a plus in front (postcodes, phones), hexadecimal (0x1F, 12E3), or too long.
_NAME = r"^\s*(-?0[\dxX]|\+|\d+[eE]\d|.{26})"
_LONG = r"^-?\d{16,}(\.0*)?$"


def narrowest(cells: Cells, decimal: Decimal | None = None) -> pa.Array:
    """The values in the first of int64, uint64, float64, bool and string that loses nothing. Timestamps stay."""
    array = to_scalars(cells)
    if pa.types.is_timestamp(array.type):
        return array
    return _first(array, (pa.int64(), pa.uint64(), pa.float64(), pa.bool_()), decimal)


def fitted(cells: Cells, kind: pa.DataType, decimal: Decimal | None, *, large: bool = False) -> pa.Array:
    """The values as `kind`, or as the next wider type if one does not fit. `large` whole numbers skip float64."""
    wider = (pa.float64(),) if kind == pa.int64() and not large else ()
    return _first(to_scalars(cells), (kind, *wider), decimal)


def _first(array: pa.Array, kinds: tuple[pa.DataType, ...], decimal: Decimal | None) -> pa.Array:
    if pa.types.is_floating(array.type):
        array = pc.if_else(pc.is_nan(array), None, array)
    if array.null_count == len(array):
        return pa.nulls(len(array), kinds[0])
    if array.type == kinds[0]:
        return array
    numbers = _numbers(array, decimal) if is_number(kinds[0]) else None
    for kind in kinds:
        result = None
        if is_number(kind):
            result = None if numbers is None else _as_number(numbers, kind)
        elif pa.types.is_boolean(kind):
            result = _as_boolean(array)
        elif pa.types.is_timestamp(kind) and not is_number(array.type):
            result = cast(array, kind)
        if result is not None:
            return result
    return to_text(array)


def _numbers(array: pa.Array, decimal: Decimal | None) -> pa.Array | None:
    """The values as numbers, or as plain text if float64 would round a whole one. None if one is something else."""
    if array.type != pa.string():
        return array if is_number(array.type) else None
    whole = cast(array, pa.int64())
    if whole is not None and whole.cast(pa.string()).equals(array):
        return whole
    if len(array) > 64 and _numbers(array[:64], decimal) is None:
        return None
    if pc.any(pc.match_substring_regex(array, _NAME)).as_py():
        return None
    text, floats = array, None if decimal == "," else cast(array, pa.float64())
    if floats is None or not pc.all(pc.is_finite(floats)).as_py():
        words = without_missing(array)
        text = plainly(words, decimal)
        if text.null_count > words.null_count:
            return None
        floats = text.cast(pa.float64())
    exact = (pc.max(pc.abs(floats)).as_py() or 0) < WHOLE_LIMIT
    return floats if exact or not pc.any(pc.match_substring_regex(text, _LONG)).as_py() else text


def _as_number(numbers: pa.Array, kind: pa.DataType) -> pa.Array | None:
    if numbers.type == pa.string():
        return None if kind == pa.float64() else cast(pc.replace_substring_regex(numbers, r"\.0*$", ""), kind)
    if (
        pa.types.is_floating(numbers.type)
        and pa.types.is_integer(kind)
        and not is_whole(numbers.drop_null().to_numpy())
    ):
        return None
    return cast(numbers, kind)


def _as_boolean(array: pa.Array) -> pa.Array | None:
    if array.type != pa.string():
        return array if pa.types.is_boolean(array.type) else None
    words = pc.is_in(pc.utf8_lower(array.drop_null()), pa.array(["true", "false"]))
    return array.cast(pa.bool_()) if pc.all(words).as_py() else None
