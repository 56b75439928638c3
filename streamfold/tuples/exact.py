"""Columns that come back exactly: the narrowest type that holds their values, and how it widens."""

import numpy as np
import pyarrow as pa

from streamfold.tuples.cells import WHOLE_LIMIT, Cells, is_number, pc, to_scalars, to_text
from streamfold.tuples.numbers import cast, plainly, without_missing
from streamfold.tuples.settings import Decimal

#: Numbers that are names: a zero or a plus in front (postcodes, phones), hexadecimal, or too long for a float.
_NAME = r"^(-?0[\dxX]|\+|.{26})"
_LONG = r"^-?\d{16,}$"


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
    """The values as numbers, or as plain text of numbers. None if one is something else."""
    if array.type != pa.string():
        return array if is_number(array.type) else None
    whole = cast(array, pa.int64())
    if whole is not None and whole.cast(pa.string()).equals(array):
        return whole
    if len(array) > 64 and _numbers(array[:64], decimal) is None:
        return None
    text = array if decimal != "," and cast(array, pa.float64()) is not None else None
    if text is None or pc.any(pc.match_substring_regex(array, "[nN]")).as_py():
        words = without_missing(array)
        text = plainly(words, decimal)
        if text.null_count > words.null_count:
            return None
    return None if pc.any(pc.match_substring_regex(pc.utf8_ltrim_whitespace(array), _NAME)).as_py() else text


def _as_number(numbers: pa.Array, kind: pa.DataType) -> pa.Array | None:
    if numbers.type == pa.string():
        if pa.types.is_integer(kind) and (whole := cast(numbers, kind)) is not None:
            return whole
        if pc.any(pc.match_substring_regex(numbers, _LONG)).as_py():
            return cast(pc.replace_substring_regex(numbers, r"\.0*$", ""), kind) if kind != pa.float64() else None
        numbers = numbers.cast(pa.float64())
    if pa.types.is_floating(numbers.type) and pa.types.is_integer(kind):
        values = numbers.drop_null().to_numpy()
        if np.abs(values).max(initial=0) > WHOLE_LIMIT or (values != np.floor(values)).any():
            return None
    return cast(numbers, kind)


def _as_boolean(array: pa.Array) -> pa.Array | None:
    if array.type != pa.string():
        return array if pa.types.is_boolean(array.type) else None
    words = pc.is_in(pc.utf8_lower(array.drop_null()), pa.array(["true", "false"]))
    return array.cast(pa.bool_()) if pc.all(words).as_py() else None
