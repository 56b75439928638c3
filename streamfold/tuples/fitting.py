"""A column's cells as `Batch.table` holds them: in the column's type, or in a wider one if a value needs that."""

import pyarrow as pa
from msgspec.structs import replace

from streamfold.tuples.profile import Column, Levels
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.lists import are_lists
from streamfold.tuples.values.narrowing import NAME, any_match, narrowest, with_points
from streamfold.tuples.values.numbers import cast, without_markers, without_missing
from streamfold.tuples.values.raw import RawColumn, is_number, pc, to_scalars, to_text
from streamfold.tuples.values.times import FINE, NANOSECONDS, NUMBER, UNREADABLE, to_ticks
from streamfold.tuples.values.types import common_type, is_instant, is_large, type_name, unchanged_in, widened_to


def fitted(cells: RawColumn, column: Column, settings: InputSettings, untyped: bool) -> tuple[pa.Array, Column]:
    """The values, and the column once it holds them. `untyped` text is that of a text file, where 1 is a number."""
    written = to_scalars(cells)
    if column.role in ("number", "time"):
        written = without_markers(written, settings.missing)
    if written.type == column.arrow_type != pa.string() and not (column.levels or column.lists):
        return written, replace(column, large=True) if not column.large and is_large(written) else column
    kind, untyped = column.arrow_type, untyped and written.type == pa.string()
    array = written if column.type == "string" else _parsed(written, column, settings, untyped)
    if array.null_count == len(array):
        return pa.nulls(len(array), kind), column
    large = column.large or is_large(array)
    if column.blank:
        kind = array.type
    elif array.type != kind and (same := unchanged_in(array, kind)) is not None:
        array = same
    else:
        kind = common_type(kind, array.type, large)
    if kind == pa.string():
        array = with_points(written, settings.decimal, column.unit) if untyped and column.role == "number" else written
    array = widened_to(array, kind)
    levels = column.levels and _with_values(column.levels, array)
    lists = column.lists if column.lists and are_lists(array, column.lists) else None
    return array, replace(column, type=type_name(kind), large=large and kind != pa.string(), levels=levels, lists=lists)


def _parsed(written: pa.Array, column: Column, settings: InputSettings, untyped: bool) -> pa.Array:
    kind = column.arrow_type
    if is_instant(kind):
        times = None if is_instant(written.type) else _instants(written, column, settings, untyped)
        return written if times is None else times
    if pa.types.is_duration(written.type) and is_number(kind):
        return narrowest(to_text(written), ".", by_value=True)  # Format 1 holds durations as seconds.
    # Text is the only way in which JSON and CSV can spell decimals and times of day.
    spelled = written.type == pa.string() and (pa.types.is_decimal(kind) or pa.types.is_time(kind))
    if spelled and settings.decimal != "," and (own := cast(written, kind)) is not None:
        return written if pa.types.is_decimal(kind) and any_match(written, NAME) else own
    if not untyped:
        return written
    return narrowest(written, settings.decimal, column.unit, by_value=column.reads_by_value)


def _instants(written: pa.Array, column: Column, settings: InputSettings, untyped: bool) -> pa.Array | None:
    """The values as timestamps, if every one of them spells a time."""
    formatted = column.time_format not in (None, *NANOSECONDS)
    if written.type != pa.string() and not (formatted and is_number(written.type)):
        return None
    zone = getattr(column.arrow_type, "tz", None)
    if not formatted and (quick := cast(written, pa.timestamp("us", zone))) is not None:
        return quick
    text = without_missing(written) if untyped else to_text(written)
    distinct = text.unique()
    if not formatted and any_match(distinct, NUMBER):
        return None
    unit = "ns" if any_match(distinct, FINE) else "us"
    ticks = to_ticks(text, unit, settings.date_order or column.date_order, column.time_format)
    times = pa.array(ticks, pa.timestamp(unit, zone), mask=ticks <= UNREADABLE)
    return times if times.null_count == text.null_count else None


def _with_values(levels: Levels, array: pa.Array) -> Levels:
    if not levels.values:
        return levels
    return levels.merged(replace(levels, values=tuple(to_text(pc.unique(array)).drop_null().to_pylist())))
