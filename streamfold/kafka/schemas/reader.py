"""Which schema each message names, in Confluent's wire format or in a header, and its object by that schema."""

import uuid
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from streamfold.tuples.limits import MAX_RECORD_BYTES
from streamfold.tuples.messages.decoding import Message
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.objects import TOO_LARGE, Unreadable

_HEADER = "__value_schema_id"
#: A key that would name a higher schema is some other binary value, and the registry is not asked.
_MOST_IDS = 1 << 20


def schemas_for(settings: InputSettings) -> "SchemaReader | None":
    """What `decode` and its kin take as `schemas`; None if the settings name no registry and no descriptor."""
    if not (settings.schema_registry or settings.protobuf_descriptor):
        return None
    registry = settings.schema_registry, settings.schema_registry_auth
    return _reader(*registry, settings.protobuf_descriptor, settings.protobuf_message)


class SchemaReader:
    def __init__(self, url: str | None, credentials: str | None, descriptor: str | None, message: str | None) -> None:
        # These take a moment to import, which streams with no schema are spared.
        from streamfold.kafka.schemas.protobuf import described_decoder, split_indices
        from streamfold.kafka.schemas.registry import Registry

        self._registry = Registry(url, credentials) if url else None
        self._described = described_decoder(descriptor, message) if descriptor else None
        self._split_indices = split_indices

    def explains(self, message: Message) -> bool:
        return self._described is not None or _framed(message) is not None

    def objects(self, messages: Sequence[Message]) -> list[Any]:
        frames = [_framed(message) for message in messages]
        ids = {frame[0] for frame in frames if frame and frame[0] is not None}
        decoders = self._registry.decoders(ids) if self._registry else {}
        return [self._object(each.value or b"", frame, decoders) for each, frame in zip(messages, frames, strict=True)]

    def keys(self, keys: Collection[bytes]) -> dict[bytes, Any]:
        """Eight bytes may as well be a Java long, and are left as they are."""
        ids = {key: int.from_bytes(key[:5]) for key in keys if len(key) > 5 and len(key) != 8}
        ids = {key: number for key, number in ids.items() if 0 < number < _MOST_IDS}
        decoders = self._registry.decoders(set(ids.values())) if self._registry else {}
        found = {key: decoders[number](key[5:]) for key, number in ids.items() if number in decoders}
        return {key: value for key, value in found.items() if not isinstance(value, Unreadable)}

    def _object(self, value: bytes, frame: tuple[int | str | None, bytes] | None, decoders: dict[Any, Any]) -> Any:
        if len(value) > MAX_RECORD_BYTES:
            return TOO_LARGE
        if frame is None:
            return self._described and self._described(value)
        schema_id, payload = frame
        if schema_id is None:
            return Unreadable("it does not name a schema properly")
        if schema_id in decoders:
            return decoders[schema_id](payload)
        if self._described is None:
            return Unreadable(f"its schema, {schema_id}, is not in the Schema Registry")
        try:
            return self._described(self._split_indices(payload)[1])
        except IndexError:
            return Unreadable("it is too short to name a message type")


_reader = lru_cache(8)(SchemaReader)


def _framed(message: Message) -> tuple[int | str | None, bytes] | None:
    """The schema's id and what follows it; None if the message names no schema.

    A 0 comes before a number of four bytes, and a 1 before a GUID. No JSON, msgpack map or Protobuf starts with either.
    """
    value = message.value or b""
    header = next((each for name, each in message.headers or () if name == _HEADER), None)
    if not header and value[:1] not in (b"\0", b"\1"):
        return None
    head, rest = (header, value) if header else (value, b"")
    if head[0] == 0 and len(head) >= 5 and head[1] < 0x80:
        return int.from_bytes(head[1:5]), head[5:] + rest
    if head[0] == 1 and len(head) >= 17:
        return str(uuid.UUID(bytes=bytes(head[1:17]))), head[17:] + rest
    return None, b""
