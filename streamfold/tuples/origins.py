"""Whatever a caller brings, as records."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby, islice
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from msgspec.structs import replace

from streamfold.errors import InputError
from streamfold.tuples.limits import CHUNK_CELLS
from streamfold.tuples.profile import VECTOR, Profile
from streamfold.tuples.records import Records
from streamfold.tuples.settings import DateOrder, InputSettings
from streamfold.tuples.values.arrays import from_array, from_columns
from streamfold.tuples.values.frames import from_column, from_frame
from streamfold.tuples.values.nesting import Fields
from streamfold.tuples.values.objects import STEP
from streamfold.tuples.values.own_records import from_python
from streamfold.tuples.values.raw import RawColumn, is_arrow, is_objects, to_text
from streamfold.tuples.values.times import date_orders


def records_of(
    data: Any,
    settings: InputSettings,
    profile: Profile | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Iterator[Records]:
    """`profile` is that of the stream which they are added to."""
    fields = Fields(profile)
    vector = profile.by_name.get(VECTOR) if profile else None
    if vector and settings.first_index is None:
        settings = replace(settings, first_index=vector.first_index)

    def from_files(paths: Iterable[Any]) -> Iterator[Records]:
        from streamfold.tuples.files.detection import Files

        return Files([os.fsdecode(path) for path in paths], settings, fields).records(on_progress)

    parts = (part.hinted(untimed=True) for part in _parts(data, from_files, fields) if part.length)
    return parts if settings.date_order or settings.time_format else _with_date_order(parts)


def _parts(data: Any, from_files: Callable[[Iterable[Any]], Iterator[Records]], fields: Fields) -> Iterator[Records]:
    if _kind(data) == "path":
        yield from from_files([data])
    elif hasattr(data, "__arrow_c_stream__") or isinstance(data, pa.RecordBatch):
        yield from from_frame(data)
    elif sp.issparse(data) or hasattr(data, "__array__"):
        yield from from_array(data if sp.issparse(data) else np.asanyarray(data))
    elif isinstance(data, Mapping) and data and all(map(_is_column, data.values())):
        yield from from_columns({str(name): _as_array(cells) for name, cells in data.items()})
    elif isinstance(data, Mapping):
        yield from from_python([data], fields)
    elif isinstance(data, Iterable) and not isinstance(data, bytes):
        # A generator may fill the same array again for its next batch.
        items = data if isinstance(data, list | tuple) else (_own(item) for item in data)
        for kind, run in groupby(items, _kind):
            if kind == "path":
                yield from from_files(run)
            elif kind == "batch":
                yield from (part for batch in run for part in _parts(batch, from_files, fields))
            else:
                while some := list(islice(run, STEP)):
                    yield from from_array(np.array(some)) if _are_alike(some, kind) else from_python(some, fields)
    else:
        raise InputError(f"Cannot read tuples from {type(data).__name__}. Give an array, a data frame or a path.")


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple | pa.Array | pa.ChunkedArray) or np.ndim(value) > 0


def _as_array(cells: Any) -> np.ndarray | pa.Array:
    """Only arrays are left to numpy, which would round large ids and refuse lists of unequal length."""
    if isinstance(cells, pa.Array) or (hasattr(cells, "__arrow_c_stream__") and not hasattr(cells, "columns")):
        cells = from_column(cells)
    if not isinstance(cells, list | tuple):
        return cells if isinstance(cells, pa.Array) else np.asanyarray(cells)
    return np.fromiter((cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells), object)


def _own(item: Any) -> Any:
    return item.copy() if isinstance(item, np.ndarray) else item


def _kind(item: Any) -> str:
    if isinstance(item, str | os.PathLike):
        return "path"
    if isinstance(item, int | float | np.number):
        return "number"
    if isinstance(item, list | tuple):
        return "batch" if all(isinstance(inner, list | tuple | dict | np.ndarray) for inner in item) else "record"
    if isinstance(item, np.ndarray) and item.ndim == 1 and not item.dtype.names:
        return "row"
    return "batch" if hasattr(item, "shape") or hasattr(item, "__arrow_c_stream__") else "record"


def _are_alike(items: list[Any], kind: str) -> bool:
    return kind == "number" or (kind == "row" and len(set(map(len, items))) == 1)


def _with_date_order(parts: Iterator[Records]) -> Iterator[Records]:
    """Hold records back, within a bound, until one shows whether the day or the month comes first in their dates."""
    held: list[Records] = []
    order, file, patient = None, "", True
    for part in parts:
        orders: set[DateOrder] = set()
        if held or part.file != file:
            found = [fit for cells in part.columns.values() if (fit := _date_orders(cells))]
            orders, file = min(found, key=len, default=orders), part.file
        order = next(iter(orders)) if len(orders) == 1 else order
        held.append(part)
        if len(orders) > 1 and order is None and patient:
            patient = not part.paused and sum(one.size for one in held) < 4 * CHUNK_CELLS
            if patient:
                continue
        yield from (one.hinted(date_order=order) if order else one for one in held)
        held = []
    yield from held


def _date_orders(cells: RawColumn) -> set[DateOrder] | None:
    if is_objects(cells) and str in map(type, cells[:100]):
        cells = to_text(cells)
    return date_orders(cells) if is_arrow(cells) and cells.type == pa.string() else None
