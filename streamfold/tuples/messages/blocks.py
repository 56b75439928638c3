"""Files and Python objects as blocks, to send. No profile is applied: the worker does that."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from streamfold.errors import InputError
from streamfold.tuples.inference.infer import SAMPLE, joined
from streamfold.tuples.inference.overrides import respelled
from streamfold.tuples.inference.roles import is_named_as_version
from streamfold.tuples.inference.time_column import find_time
from streamfold.tuples.limits import MAX_BLOCK_BYTES, MAX_BLOCK_TUPLES
from streamfold.tuples.messages.block_format import encode_block
from streamfold.tuples.origins import records_of
from streamfold.tuples.profile import VECTOR, Column
from streamfold.tuples.records import Records, Reject
from streamfold.tuples.reshaping import without_dropped
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import first_records, report
from streamfold.tuples.values.arrays import from_numpy
from streamfold.tuples.values.narrowing import any_match, are_quantities, narrowest
from streamfold.tuples.values.own_records import plain_tuple
from streamfold.tuples.values.raw import RawColumn, is_arrow, is_objects, to_scalars
from streamfold.tuples.values.times import UNREADABLE, to_ticks
from streamfold.tuples.values.vectors import element_type, inexact_rows, stored_values, to_matrix, usual_shape


def pack(
    data: Any,
    settings: InputSettings,
    max_bytes: int = 900_000,
    *,
    times: Any = None,
    on_reject: Callable[[Reject], None] | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Iterator[tuple[bytes, int]]:
    """Messages of at most `max_bytes`, each with its number of tuples, from anything that `read` takes.

    A flat array or a dict is one tuple. `times` has one for each record. Only records that cannot be read at all are
    rejected here; values that do not fit the stream's profile are for the worker to reject. Settings that say how
    the data is spelled travel with it.
    """
    data = [plain_tuple(data)] if is_one_tuple(data) else data
    ticks = None if times is None else _ticks(times)
    if ticks is not None and (shape := getattr(data, "shape", None)) and shape[0] != len(ticks):
        raise InputError(f"There are {len(ticks):,} times for {shape[0]:,} tuples.")
    parts = records_of(data, settings, on_progress=on_progress)
    first = first_records(parts)
    hints = _hints(joined(first), settings) | {"untimed": ticks is None}
    offset, textual, quantities = 0, set(), {}
    for part in chain(first, parts):
        if ticks is not None:
            if len(ticks) < offset + part.length:
                raise InputError(f"There are {len(ticks):,} times for {offset + part.length:,} tuples or more.")
            part = replace(part, times=ticks[offset : offset + part.length])
        report(part, part.faults, offset, on_reject)
        good, rows = without_dropped(part.hinted(**hints), settings.drop).without(part.faults)
        if not good.columns:
            report(part, dict.fromkeys(rows.tolist(), "it has no values"), offset, on_reject)
        elif good.length:
            columns = {name: _compact(name, cells) for name, cells in good.columns.items()}
            if part.hints.text:
                columns |= _typed(good, textual, quantities)
            for start, message, count in _cut(replace(good, columns=columns), min(max_bytes, MAX_BLOCK_BYTES)):
                if len(message) <= max_bytes:
                    yield message, count
                else:
                    report(
                        part, {int(rows[start]): f"it does not fit a message of {max_bytes:,} bytes"}, offset, on_reject
                    )
        offset += part.length
    if ticks is not None and len(ticks) != offset:
        raise InputError(f"There are {len(ticks):,} times for {offset:,} tuples.")


def is_one_tuple(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return data.ndim == 1 and not data.dtype.names
    if isinstance(data, list | tuple):
        return len(data) > 0 and isinstance(data[0], int | float | np.number)
    return isinstance(data, Mapping) or (hasattr(data, "iloc") and data.ndim == 1)


def _ticks(times: Any) -> np.ndarray:
    ticks = to_ticks(from_numpy(np.asarray(times).reshape(-1)))
    if (bad := np.flatnonzero(ticks <= UNREADABLE)).size:
        raise InputError(f"The time of tuple {bad[0]:,} cannot be read. Give datetimes, or seconds since 1970.")
    return ticks


def _hints(sample: Records, settings: InputSettings) -> dict[str, Any]:
    """An unclear time column stops the sender, who can put it right, rather than the worker."""
    if sample.length:
        settings = respelled(settings, sample.columns) if settings.time_column else settings
        find_time(sample, sample.completed(settings))
    spelling = ("decimal", "date_order", "missing", "time_column", "time_format")
    return {name: getattr(settings, name) for name in spelling if getattr(settings, name)}


def _typed(records: Records, textual: set[str], quantities: dict[str, bool]) -> dict[str, RawColumn]:
    """The columns of a text file as numbers, where no role would mind. One that has held text joins `textual`.

    `quantities` remembers, from a column's first values, whether 1.10 may be sent as 1.1.
    """
    decimal, typed = records.hints.decimal, {}
    for name, cells in records.columns.items():
        if is_arrow(cells) and records.hints.is_untyped(name) and name not in textual:
            if name not in quantities and cells.null_count < len(cells):
                quantities[name] = are_quantities(cells[:SAMPLE], decimal)
            version = is_named_as_version(name) and any_match(cells, r"\.")
            typed[name] = cells if version else narrowest(cells, decimal, by_value=quantities.get(name, False))
    textual |= {name for name, cells in typed.items() if cells.type == pa.string() and cells.null_count < len(cells)}
    return typed


def _compact(name: str, cells: RawColumn) -> RawColumn:
    """A matrix or an Arrow array where that loses nothing, and else the objects themselves."""
    if not is_objects(cells):
        return cells
    if (shape := usual_shape(cells)) and shape[2] == 1 and None not in cells:
        matrix, faults = to_matrix(cells, Column(name="", role="vector", width=shape[0], sparse=shape[1]))
        stored = stored_values(matrix)
        if not faults and not inexact_rows(cells, matrix, True) and not np.isinf(stored).any():
            kind = "float64" if name == VECTOR or shape[1] else element_type(cells)
            with np.errstate(invalid="ignore"):
                own = matrix.astype(kind, copy=False)
            if kind == "float64" or np.array_equal(stored_values(own), stored):
                return own
    return cells if {list, dict} & set(map(type, cells)) else to_scalars(cells)


def _cut(records: Records, max_bytes: int) -> Iterator[tuple[int, bytes, int]]:
    """The first row, the bytes and the length of each block. Only a single tuple may be too large."""
    start, count = 0, 64
    while start < records.length:
        part = records.take(slice(start, start + count))
        message = encode_block(part)
        # Text that repeats takes little room here, but all of it once it is decoded.
        unpacked = sum(cells.nbytes for cells in part.columns.values() if is_arrow(cells))
        room = min(max_bytes / len(message), MAX_BLOCK_BYTES / (2 * unpacked + 1), MAX_BLOCK_TUPLES / 16 / part.length)
        growing = start == 0 and room > 2 and part.length < records.length
        if (room >= 1 and not growing) or part.length == 1 == count:
            yield start, message, part.length
            start += part.length
        count = max(int(part.length * room * 0.97), 1)
