"""Columns that come back exactly: the narrowest type that holds their values, and how it widens."""

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamfold.tuples.inference.roles import FEW, is_named_as_version, words
from streamfold.tuples.profile import Column, type_name
from streamfold.tuples.settings import Decimal
from streamfold.tuples.values.numbers import cast, plainly, without_missing
from streamfold.tuples.values.raw import WHOLE_LIMIT, RawColumn, is_matrix, is_number, is_whole, pc, to_scalars, to_text

#: Numbers that are names: a zero or a plus in front (postcodes, phones), hexadecimal (0x1F, 12E3), or too long.
_NAME = r"^\s*(-?0[\dxX]|\+|\d+[eE]\d|.{26})"
_LONG = r"^-?\d{16,}(\.0*)?$"
#: Text that its value would not give back: 1.10, and more digits than float64 has.
_PADDED = r"\.\d+0$"
_FINE = r"^-?[0.]*[1-9](\.?\d){16,}\.?[1-9]0*$"


def narrowest(cells: RawColumn, decimal: Decimal | None = None, *, by_value: bool = True) -> pa.Array:
    """The values in the first of int64, uint64, float64, bool and string that loses nothing. Timestamps stay.

    Unless numbers are read `by_value`, 1.10 is text.
    """
    array = to_scalars(cells)
    if pa.types.is_timestamp(array.type):
        return array
    return _first(array, (pa.int64(), pa.uint64(), pa.float64(), pa.bool_()), decimal, by_value)


def count_values(cells: RawColumn) -> int:
    """How many records have a value. NaN is none, and nor is NA unless other words stand beside it."""
    if is_matrix(cells):
        return cells.shape[0]
    array = narrowest(cells)
    return len(array) - array.null_count


def exactly(name: str, cells: RawColumn, decimal: Decimal | None, *, by_value: bool) -> pa.Array:
    """As `narrowest`, but versions and codes with a point stay text, whatever their first values are."""
    written = to_scalars(cells)
    array = narrowest(written, decimal, by_value=by_value)
    if written.type != pa.string():
        return array
    version = is_named_as_version(name) and pc.any(pc.match_substring(written, ".")).as_py()
    return written if version or (words(name)[-1] == "code" and array.type == pa.float64()) else array


def are_quantities(cells: RawColumn, decimal: Decimal | None) -> bool:
    """Whether a zero at a number's end means nothing: the fractions are many, or all are padded to one length."""
    distinct = to_scalars(cells).unique()
    if distinct.type != pa.string():
        return pa.types.is_floating(distinct.type) and int(np.count_nonzero(_floats(distinct) % 1)) > FEW
    plain = plainly(without_missing(distinct), decimal).drop_null().unique()
    fractions = plain.filter(pc.match_substring_regex(plain, r"\.\d+$"))
    values = np.unique(_floats(fractions))
    if len(values) < len(fractions) or _any_match(fractions, _FINE):
        return False
    lengths = pc.subtract(pc.binary_length(fractions), pc.find_substring(fractions, ".")).unique()
    return int(np.count_nonzero(values % 1)) > FEW or (len(lengths) == 1 and _any_match(fractions, _PADDED))


def fitted(cells: RawColumn, column: Column, decimal: Decimal | None) -> pa.Array:
    """The values in the column's type, or in the next wider one if a value does not fit."""
    kind = column.arrow_type
    wider = (pa.float64(),) if kind == pa.int64() and not column.large else ()
    return _first(
        to_scalars(cells), (kind, *wider), decimal, column.role in ("time", "number") or column.precision == 0
    )


def widened(column: Column, array: pa.Array) -> Column:
    """The column once it holds `array`, which was fitted to it."""
    if array.type != column.arrow_type:
        return replace(column, type=type_name(array.type))
    if array.type == pa.int64() and not column.large and column.role not in ("time", "number"):
        ends = pc.min_max(array).as_py().values()
        return replace(column, large=True) if any(abs(end or 0) > WHOLE_LIMIT for end in ends) else column
    return column


def _floats(array: pa.Array) -> np.ndarray:
    values = array.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return values[np.isfinite(values)]


def _any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _first(array: pa.Array, kinds: tuple[pa.DataType, ...], decimal: Decimal | None, by_value: bool) -> pa.Array:
    if pa.types.is_floating(array.type):
        array = pc.if_else(pc.is_nan(array), None, array)
    if array.null_count == len(array):
        return pa.nulls(len(array), kinds[0])
    if array.type == kinds[0]:
        return array
    numbers = _numbers(array, decimal, by_value) if is_number(kinds[0]) else None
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


def _numbers(array: pa.Array, decimal: Decimal | None, by_value: bool) -> pa.Array | None:
    """The values as numbers, or as plain text if float64 would round a whole one. None if one is something else."""
    if array.type != pa.string():
        return array if is_number(array.type) else None
    whole = cast(array, pa.int64())
    if whole is not None and whole.cast(pa.string()).equals(array):
        return whole
    if len(array) > 64 and _numbers(array[:64], decimal, by_value) is None:
        return None
    if _any_match(array, _NAME):
        return None
    text, floats = array, None if decimal == "," else cast(array, pa.float64())
    if floats is None or not pc.all(pc.is_finite(floats)).as_py():
        given = without_missing(array)
        text = plainly(given, decimal)
        if text.null_count > given.null_count:
            return None
        floats = text.cast(pa.float64())
    exact = (pc.max(pc.abs(floats)).as_py() or 0) < WHOLE_LIMIT
    if not exact and _any_match(text, _LONG):
        return text
    return floats if by_value or not _any_match(text, f"{_PADDED}|{_FINE}") else None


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
    truths = pc.is_in(pc.utf8_lower(array.drop_null()), pa.array(["true", "false"]))
    return array.cast(pa.bool_()) if pc.all(truths).as_py() else None
