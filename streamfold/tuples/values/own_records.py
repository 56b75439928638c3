"""Records from a caller's own dicts, lists and rows of data frames."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np

from streamfold.tuples.records import Records
from streamfold.tuples.values.nesting import Fields
from streamfold.tuples.values.objects import Unreadable, decode_msgpack, from_objects, uniform
from streamfold.tuples.values.raw import RawColumn


def from_python(records: Sequence[Any], fields: Fields) -> Iterator[Records]:
    """A caller's own records go by way of msgpack, so that they are read just as their messages would be."""
    encoded: list[Any] = list(map(_encoded, records))
    same = uniform(encoded, msgspec.msgpack, fields) if Unreadable not in map(type, encoded) else None
    start = 0
    objects = (each if isinstance(each, Unreadable) else decode_msgpack(each) for each in encoded)
    for part in [same] if same else from_objects(list(objects), fields):
        columns = _with_own_types(part, records[start : start + part.length])
        yield replace(part, columns=columns, source=lambda row, start=start: (None, repr(records[start + row])))
        start += part.length


def to_msgpack(record: Any) -> bytes:
    return _encode(record._asdict() if hasattr(record, "_asdict") else record)


def plain_tuple(one: Any) -> Any:
    """A row of a data frame as a record or, if its labels are not names, as an array. Anything else as it is."""
    if not hasattr(one, "iloc") or one.ndim != 1:
        return one
    return one.to_dict() if one.index.inferred_type == "string" else one.to_numpy()


def _with_own_types(part: Records, records: Sequence[Any]) -> dict[str, RawColumn]:
    """The columns, with the caller's decimals and durations in place of the text that msgpack makes of them."""
    columns = dict(part.columns)
    for name, cells in part.columns.items():
        row = next((row for row, value in enumerate(cells) if value is not None), 0)
        if isinstance(records[row], dict) and type(records[row].get(name)) in (Decimal, timedelta):
            own = (record.get(name) if isinstance(record, dict) else None for record in records)
            pairs = zip(own, cells, strict=True)
            columns[name] = [value if type(value) in (Decimal, timedelta) else cell for value, cell in pairs]
    return columns


def _encoded(record: Any) -> bytes | Unreadable:
    try:
        return to_msgpack(record)
    except (TypeError, OverflowError, ValueError, RecursionError) as error:
        return Unreadable(f"it cannot be read ({error})")


def _builtin(value: Any) -> Any:
    """numpy's arrays, numbers and times, and pandas' times and missing values."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return (value.astype(np.float64) if value.dtype.itemsize > 8 else value).tolist()
    if isinstance(value, np.ndarray) and value.dtype.kind in "OUS":
        return value.tolist()
    if str(value) in ("NaT", "<NA>"):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if type(value).__str__ is object.__str__ and not hasattr(value, "dtype"):
        raise TypeError(f"{type(value).__name__} is not a number, a string, a time or an array")
    return value.isoformat() if isinstance(value, datetime) else str(value)


_encode = msgspec.msgpack.Encoder(enc_hook=_builtin).encode
