"""Records from decoded objects: JSON, msgpack, Avro, or a caller's own lists and dicts."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

import msgspec

from streamfold.tuples.limits import CHUNK_CELLS, MAX_FIELDS, MAX_RECORD_BYTES
from streamfold.tuples.profile import VECTOR
from streamfold.tuples.records import Records
from streamfold.tuples.values import nesting
from streamfold.tuples.values.nesting import Fields
from streamfold.tuples.values.vectors import SPARSE_KEYS, beside_sparse, is_sparse_form

#: Decoded objects take ten times the room of their text, so they are made so many at a time.
STEP = 4096

#: So many objects with the same keys show that those are fields.
_TELLING = 3
_COMPILED = 100
#: Objects with more keys than this between them are laid out this many at a time.
_WIDE = CHUNK_CELLS // STEP
_decode_json = msgspec.json.Decoder().decode


class Unreadable(NamedTuple):
    """In place of an object that could not be decoded."""

    cause: str


TOO_LARGE = Unreadable(f"it is over {MAX_RECORD_BYTES >> 20} MiB, the limit for one tuple")
TOO_DEEP = Unreadable(nesting.TOO_DEEP)


def from_json(texts: Sequence[bytes], fields: Fields) -> Iterator[Records]:
    """Records from one JSON value each."""
    if records := known_objects(texts, fields) or uniform(texts, msgspec.json, fields):
        return iter([records])
    return from_objects(list(map(decode_json, texts)), fields)


def known_objects(texts: Sequence[bytes], fields: Fields) -> Records | None:
    """JSON objects with only known fields, several times faster, if they are enough to be worth a compiled loop."""
    if len(texts) < _COMPILED or not texts[0].startswith(b"{"):
        return None
    from streamfold.tuples.values.known_json import from_known

    return from_known(texts, fields)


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
            value = json.loads(text, parse_constant=lambda word: None if word == "NaN" else float(word))
            msgspec.json.encode(value)  # Fails on half of a surrogate pair, which is no text.
            return value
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


def uniform(texts: Sequence[bytes], codec: Any, fields: Fields) -> Records | None:
    """The usual case, two or three times faster: all are arrays, or all are objects with the same keys. Else None."""
    if not texts or max(map(len, texts)) > MAX_RECORD_BYTES:
        return None
    try:
        first = codec.decode(texts[0])
        if type(first) is list:
            return fields.of_columns({VECTOR: list(map(decoder(codec, None), texts))}, len(texts))
        if type(first) is not dict or not 0 < len(first) <= MAX_FIELDS or "indices" in first:
            return None
        if len(texts) < _TELLING and not fields.are_known(first):
            return None
        rows = map(msgspec.structs.astuple, map(decoder(codec, tuple(first)), texts))
        return fields.of_columns(dict(zip(first, zip(*rows, strict=True), strict=True)), len(texts))
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError):
        return None


def from_objects(objects: Sequence[Any], fields: Fields) -> Iterator[Records]:
    """An array, or the sparse form, is the column VECTOR. An object's nested fields get dotted names."""
    rows = [
        value if type(value) is dict and 0 < len(value) <= MAX_FIELDS and "indices" not in value else _as_row(value)
        for value in objects
    ]
    causes = {row: value.cause for row, value in enumerate(rows) if isinstance(value, Unreadable)}
    usable = [{} if isinstance(value, Unreadable) else value for value in rows]
    step = _WIDE if len(set().union(*usable)) > _WIDE else STEP
    for start in range(0, len(rows), step):
        faults = {row - start: cause for row, cause in causes.items() if start <= row < start + step}
        yield fields.records(usable[start : start + step], faults)


@lru_cache(64)
def decoder(codec: Any, keys: tuple[str, ...] | None, kinds: tuple[type, ...] = ()) -> Any:
    """A struct is filled much faster than a dict. The first keys may be of given `kinds`."""
    if keys is None:
        return codec.Decoder(list).decode
    names = {f"field{at}": key for at, key in enumerate(keys)}
    typed: list[Any] = list(zip_longest(names, kinds, fillvalue=Any))
    layout = msgspec.defstruct("Layout", typed, rename=names, forbid_unknown_fields=True, gc=False)
    return codec.Decoder(layout).decode


def _as_row(value: Any) -> dict[Any, Any] | Unreadable:
    if isinstance(value, Unreadable):
        return value
    if type(value) is dict and len(value) > MAX_FIELDS:
        return Unreadable(f"it has more than {MAX_FIELDS:,} fields")
    if is_sparse_form(value):
        return {VECTOR: {key: value[key] for key in SPARSE_KEYS if key in value}} | beside_sparse(value)
    if type(value) not in (list, dict):
        return Unreadable("it is neither an array nor an object")
    return Unreadable("it is empty") if not value else value if type(value) is dict else {VECTOR: value}
