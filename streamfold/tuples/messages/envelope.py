"""A message's key and headers as columns, beside those of its value."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from streamfold.tuples.patterns import matches
from streamfold.tuples.profile import Profile
from streamfold.tuples.records import Records
from streamfold.tuples.values.raw import to_text


class Message(Protocol):
    """A record as a Kafka consumer returns it."""

    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Sequence[tuple[str, bytes]]: ...


class Schemas(Protocol):
    """Reads the messages that need a schema, which may have to be fetched."""

    def explains(self, message: Message) -> bool: ...

    def objects(self, messages: Sequence[Message]) -> list[Any]:
        """Each message as plain values, or `Unreadable`."""
        ...

    def keys(self, keys: Collection[bytes]) -> dict[bytes, Any]:
        """Those of the keys that name a schema, with their plain values."""
        ...


def envelopes(messages: Sequence[Message], headers: Sequence[str], schemas: Schemas | None) -> dict[str, pa.Array]:
    """`key`, and `headers.NAME` for each header that the patterns match. Of a repeated header the last counts."""
    found: dict[str, list[bytes | None]] = {"key": [message.key for message in messages]}
    if schemas and (decoded := schemas.keys({key for key in found["key"] if key and not key[0]})):
        spelled = dict(zip(decoded, to_text(list(decoded.values())).fill_null("").to_pylist(), strict=True))
        found["key"] = [spelled[key].encode() if key in spelled else key for key in found["key"]]
    wanted: dict[str, bool] = {}
    for row, message in enumerate(messages if headers else ()):
        for name, value in message.headers or ():
            if name not in wanted:
                wanted[name] = any(matches(name, pattern) for pattern in headers)
                found |= {f"headers.{name}": [None] * len(messages)} if wanted[name] else {}
            if wanted[name]:
                found[f"headers.{name}"][row] = value
    return {name: _text(values) for name, values in found.items() if values.count(None) < len(values)}


def enveloped(records: Records, envelope: dict[str, pa.Array], profile: Profile | None) -> Records:
    """`records` with those columns: a value for each record, or one for all.

    Where a field has the same name, the one that came first keeps it, and the other gets an underscore in front.
    """
    known = profile.by_name if profile else {}
    taken = [name for name in records.columns if name in known and known[name].envelope]
    if not envelope and not taken:
        return records
    columns = {f"_{name}" if name in taken else name: cells for name, cells in records.columns.items()}
    names = []
    for name, array in envelope.items():
        while name in columns or (name in known and not known[name].envelope and not known[name].blank):
            name = f"_{name}"
        columns[name] = array if len(array) == records.length else array.take(np.zeros(records.length, np.int32))
        names.append(name)
    return replace(records, columns=columns).hinted(envelope=tuple(names))


def _text(values: list[bytes | None]) -> pa.Array:
    """Bytes that are no text, such as a binary number's, are spelled in hexadecimal."""
    if (joined := b"".join(filter(None, values))).isascii() and b"\0" not in joined:
        return pa.array(values, pa.binary()).view(pa.string())
    return pa.array([None if value is None else _spelled(value) for value in values], pa.string())


def _spelled(value: bytes) -> str:
    try:
        return f"0x{value.hex()}" if b"\0" in value else value.decode()
    except UnicodeDecodeError:
        return f"0x{value.hex()}"
