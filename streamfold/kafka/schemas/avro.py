"""Avro, read with the schema that it was written with."""

import io
import json
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS

from streamfold.tuples.values.objects import Unreadable

#: The field that names a tuple's record type, where the schema is a union of several.
TYPE_FIELD = "@type"
_OURS = "streamfold-"


def avro_decoder(schema: str, references: Iterable[str]) -> Callable[[bytes], Any]:
    """`references` come after those that they use. Raises if the schema cannot be parsed."""
    named: dict[str, Any] = {}
    for reference in references:
        fastavro.parse_schema(_lenient(json.loads(reference)), named)
    # A record of one field is encoded as that field is, and only a record carries its named types along.
    wrapper = {
        "type": "record",
        "name": "_Streamfold",
        "fields": [{"name": "value", "type": _lenient(json.loads(schema))}],
    }
    parsed: Any = fastavro.parse_schema(wrapper, named)
    union = parsed["fields"][0]["type"]
    branches = (
        [each.get("name", each["type"]) if type(each) is dict else each for each in union]
        if type(union) is list
        else []
    )
    return partial(_decode, parsed, branches if len(set(branches) - {"null"}) > 1 else [])


def _decode(schema: Any, branches: list[str], payload: bytes) -> Any:
    stream = io.BytesIO(payload)
    try:
        record: Any = fastavro.schemaless_reader(stream, schema, None)
    except Exception as error:  # fastavro raises whatever the damaged bytes happen to lead to.
        return Unreadable(f"it does not match its Avro schema ({type(error).__name__})")
    if stream.tell() != len(payload):
        return Unreadable("it is longer than its Avro schema allows")
    if branches and type(record["value"]) is dict:
        branch: Any = fastavro.schemaless_reader(io.BytesIO(payload), "long", None)
        return {TYPE_FIELD: branches[branch]} | record["value"]
    return record["value"]


def _lenient(schema: Any) -> Any:
    """The schema without what fastavro is stricter about than the registry, none of which changes the bytes.

    Defaults matter only to a reader with another schema. Avro has an invalid logical type read as its plain type.
    """
    if type(schema) is list:
        return list(map(_lenient, schema))
    if type(schema) is not dict:
        return schema
    inner = {key: _lenient(schema[key]) for key in ("type", "fields", "items", "values") if key in schema}
    plain = {key: value for key, value in schema.items() if key not in ("default", "logicalType")} | inner
    return plain | {"logicalType": f"{_OURS}{schema['logicalType']}"} if "logicalType" in schema else plain


def _decimal(data: bytes, schema: Any, _: Any) -> Decimal | bytes:
    precision, scale = schema.get("precision"), schema.get("scale", 0)
    valid = type(precision) is int and type(scale) is int and precision > 0 and 0 <= scale <= precision
    return Decimal(f"{int.from_bytes(data, signed=True)}E-{scale}") if valid else data


def _time(read: Callable[..., Any], number: int, *schemas: Any) -> Any:
    """A time that no calendar has, such as the greatest long for "never", stays a number."""
    try:
        return read(number, *schemas)
    except (OverflowError, ValueError):
        return number


# A uuid has no reader here, so it stays the text that it is.
for _key, _read in list(LOGICAL_READERS.items()):
    _plain, _, _logical = _key.partition("-")
    if _logical == "decimal" or _plain in ("int", "long"):
        LOGICAL_READERS[f"{_plain}-{_OURS}{_logical}"] = _decimal if _logical == "decimal" else partial(_time, _read)
