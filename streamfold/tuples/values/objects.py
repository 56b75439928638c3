"""Records from decoded objects: JSON, msgpack, Avro, or a caller's own lists and dicts."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from streamfold.tuples.limits import CHUNK_CELLS, MAX_FIELDS, MAX_NESTING, MAX_RECORD_BYTES
from streamfold.tuples.profile import VECTOR
from streamfold.tuples.records import Records
from streamfold.tuples.values.vectors import Faults, is_sparse_form

#: Decoded objects take ten times the room of their text, so they are made so many at a time.
STEP = 4096

_SPARSE_KEYS = ("indices", "values", "dim")
_CONSTANTS = {"NaN": None, "Infinity": "Infinity", "-Infinity": "-Infinity"}
_decode_json = msgspec.json.Decoder().decode


class Unreadable(NamedTuple):
    """In place of an object that could not be decoded."""

    cause: str


TOO_LARGE = Unreadable(f"it is over {MAX_RECORD_BYTES >> 20} MiB, the limit for one tuple")
TOO_DEEP = Unreadable(f"it is nested more than {MAX_NESTING} deep")


def from_json(texts: Sequence[bytes]) -> Iterator[Records]:
    """Records from one JSON value each."""
    if (records := uniform(texts, msgspec.json)) is not None:
        return iter([records])
    return from_objects(list(map(decode_json, texts)))


def decode_json(text: bytes) -> Any:
    if len(text) > MAX_RECORD_BYTES:
        return TOO_LARGE
    try:
        try:
            return _decode_json(text)
        except msgspec.DecodeError:
            if b"NaN" not in text and b"Infinity" not in text:
                raise
            # Python's own encoder writes these, though JSON has no such words.
            return _decode_json(msgspec.json.encode(json.loads(text, parse_constant=_CONSTANTS.get)))
    except RecursionError:
        return TOO_DEEP
    except (msgspec.DecodeError, ValueError) as error:
        return Unreadable(f"it is not valid JSON ({str(error).removeprefix('JSON is malformed: ')})")


def decode_msgpack(data: bytes) -> Any:
    if len(data) > MAX_RECORD_BYTES:
        return TOO_LARGE
    try:
        return msgspec.msgpack.decode(data)
    except RecursionError:
        return TOO_DEEP
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError):
        return Unreadable("it is not valid JSON or msgpack")


def uniform(texts: Sequence[bytes], codec: Any) -> Records | None:
    """The usual case, two or three times faster: all are arrays, or all are objects with the same keys. Else None."""
    if not texts or max(map(len, texts)) > MAX_RECORD_BYTES:
        return None
    try:
        first = codec.decode(texts[0])
        if type(first) is list:
            return flattened([list(map(decoder(codec, None), texts))], [VECTOR], {})
        if type(first) is not dict or not 0 < len(first) <= MAX_FIELDS or "indices" in first:
            return None
        rows = map(msgspec.structs.astuple, map(decoder(codec, tuple(first)), texts))
        return flattened(list(zip(*rows, strict=True)), list(first), {})
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError):
        return None


def from_objects(objects: Sequence[Any]) -> Iterator[Records]:
    """An array, or the sparse form, is the column VECTOR. An object's nested fields get dotted names."""
    rows: list[dict[Any, Any]] = []
    faults: Faults = {}
    names: dict[Any, Any] = {}
    for value in objects:
        row = value if type(value) is dict and value and "indices" not in value else _as_row(value)
        if type(row) is dict and not row.keys() <= names.keys():
            if len(row) > MAX_FIELDS:
                row = Unreadable(f"it has more than {MAX_FIELDS:,} fields")
            else:
                names |= row
        if isinstance(row, Unreadable):
            faults[len(rows)], row = row.cause, {}
        rows.append(row)
        if len(rows) * len(names) >= CHUNK_CELLS:
            yield flattened(_transposed(rows, list(names)), list(names), faults, len(rows))
            rows, faults, names = [], {}, {}
    if rows:
        yield flattened(_transposed(rows, list(names)), list(names), faults, len(rows))


@lru_cache(64)
def decoder(codec: Any, keys: tuple[str, ...] | None) -> Any:
    """A struct is filled much faster than a dict."""
    if keys is None:
        return codec.Decoder(list).decode
    names = {f"field{at}": key for at, key in enumerate(keys)}
    layout = msgspec.defstruct("Layout", list(names), rename=names, forbid_unknown_fields=True, gc=False)
    return codec.Decoder(layout).decode


def _as_row(value: Any) -> dict[Any, Any] | Unreadable:
    if isinstance(value, Unreadable):
        return value
    if is_sparse_form(value):
        vector = {key: value[key] for key in _SPARSE_KEYS if key in value}
        return {VECTOR: vector} | {key: item for key, item in value.items() if key not in vector}
    if type(value) not in (list, dict):
        return Unreadable("it is neither an array nor an object")
    return Unreadable("it is empty") if not value else value if type(value) is dict else {VECTOR: value}


def _transposed(rows: list[dict[Any, Any]], names: list[Any]) -> list[Sequence[Any]]:
    if len(names) > 1 and sum(map(len, rows)) == len(rows) * len(names):
        return list(zip(*map(itemgetter(*names), rows), strict=True))
    return [[row.get(name) for row in rows] for name in names]


def flattened(columns: Sequence[Sequence[Any]], names: list[Any], faults: Faults, length: int | None = None) -> Records:
    flat: dict[str, Sequence[Any]] = {}
    for name, cells in zip(names, columns, strict=True):
        _flatten(str(name).strip(), cells, 1, flat, faults)
    return Records(len(columns[0]) if length is None else length, flat, faults)


def _flatten(name: str, cells: Sequence[Any], depth: int, flat: dict[str, Sequence[Any]], faults: Faults) -> None:
    """Add the column to `flat`, with any objects in it spread into columns of their own."""
    kinds = {float} if _are_numbers(cells) else set(map(type, cells))
    if list in kinds and not _are_numbers(map(sum, cells)):
        faults |= {row: TOO_DEEP.cause for row, value in enumerate(cells) if _is_too_deep(value, depth)}
    if dict in kinds:
        nested = [value if type(value) is dict and not is_sparse_form(value) else {} for value in cells]
        keys: dict[Any, Any] = {}
        for row, value in enumerate(nested):
            if not value.keys() <= keys.keys():
                if depth < MAX_NESTING and len(flat) + len(keys) + len(value) <= MAX_FIELDS:
                    keys |= value
                else:
                    nested[row] = {}
                    faults[row] = TOO_DEEP.cause if depth >= MAX_NESTING else f"it brings over {MAX_FIELDS:,} fields"
        cells = [None if type(value) is dict and not is_sparse_form(value) else value for value in cells]
        kinds = set(map(type, cells))
        for key, inner in zip(keys, _transposed(nested, list(keys)), strict=True):
            _flatten(f"{name}.{str(key).strip()}", inner, depth + 1, flat, faults)
    if name in flat:
        pairs = list(zip(flat[name], cells, strict=True))
        twice = (row for row, pair in enumerate(pairs) if None not in pair)
        faults |= dict.fromkeys(twice, f"it has the field {name[:40]!r} twice")
        flat[name] = [one if other is None else other for one, other in pairs]
    elif kinds != {type(None)}:
        flat[name] = cells


def _are_numbers(values: Any) -> bool:
    """Adding them up is the quickest way to tell."""
    try:
        sum(values)
    except (TypeError, OverflowError):
        return False
    return True


def _is_too_deep(value: Any, depth: int) -> bool:
    level = [] if type(value) is not list or _are_numbers(value) else [value]
    while level := [item for item in level if type(item) in (list, dict)]:
        if (depth := depth + 1) > MAX_NESTING:
            return True
        level = [item for group in level for item in (group.values() if type(group) is dict else group)]
    return False
