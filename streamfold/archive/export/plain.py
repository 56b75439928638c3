"""Arrow's values as plain ones, for JSON and the terminal. Python's own times lack the range and the nanoseconds."""

from __future__ import annotations

import re
from itertools import islice
from typing import Any

import pyarrow as pa

from streamfold.tuples.values.raw import pc, to_text
from streamfold.tuples.values.times import NANOSECONDS


def plain_values(cells: Any) -> list[Any]:
    """Times become text and durations seconds, at any depth."""
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return plain_values(cells.dictionary_decode())
    if pa.types.is_map(kind):
        return plain_values(cells.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if pa.types.is_struct(kind):
        fields = dict(zip(kind.names, map(plain_values, cells.flatten()), strict=True))
        present = enumerate(cells.is_valid().to_pylist())
        return [{name: values[row] for name, values in fields.items()} if has else None for row, has in present]
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        elements = iter(plain_values(cells.flatten()))
        return [None if size is None else list(islice(elements, size)) for size in cells.value_lengths().to_pylist()]
    if pa.types.is_duration(kind):
        return to_text(cells).cast(pa.float64()).to_pylist()
    if pa.types.is_interval(kind):
        return [span and _interval(*span) for span in cells.to_pylist()]
    if pa.types.is_temporal(kind):
        return [time and _iso(time) for time in with_ends(cells).cast(pa.string()).to_pylist()]
    return cells.to_pylist()


def with_ends(times: Any) -> Any:
    """Times as they are; or as text, if they have SQL's infinities or its 24:00, which Arrow cannot spell."""
    kind = times.type
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        return times  # their ends are real times, and pandas' least and greatest
    ticks, greatest = times.cast(f"int{kind.bit_width}"), 2 ** (kind.bit_width - 1) - 1
    ends = {greatest: "infinity", -greatest: "-infinity"}
    if pa.types.is_time(kind):
        ends = {86_400 * 10**9 // NANOSECONDS[kind.unit]: "24:00:00"}
    words = pa.array(ends.values()).take(pc.index_in(ticks, pa.array(ends, ticks.type)))
    return times if words.null_count == len(words) else pc.coalesce(words, times.cast(pa.string()))


def _iso(time: str) -> str:
    """Arrow's text for a time, which keeps nanoseconds, as RFC 3339."""
    return re.sub(r"([-+]\d\d)(\d\d)$", r"\1:\2", re.sub(r"\.0+(?!\d)", "", time.replace(" ", "T")))


def _interval(months: int, days: int, nanoseconds: int) -> float | str:
    """Months have no fixed length, so an interval that has them is text, which SQL can read again."""
    if months:
        return f"{months} months" + f" {days} days" * bool(days) + f" {nanoseconds / 1e9} seconds" * bool(nanoseconds)
    return (days * 86_400 * 10**9 + nanoseconds) / 10**9
