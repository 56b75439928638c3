"""A Schema Registry, as a decoder for each schema that messages name."""

import base64
import binascii
import threading
import time
from collections.abc import Callable, Collection
from typing import Any

import httpx
from cachetools import LRUCache
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError

from streamfold.errors import BrokerError
from streamfold.kafka.schemas.avro import avro_decoder
from streamfold.kafka.schemas.protobuf import registered_decoder
from streamfold.tuples.values.objects import Unreadable, decode_json

Decode = Callable[[bytes], Any]
#: A schema's number, or its GUID.
SchemaId = int | str

#: The registry's own codes for a subject, a version and a schema that it does not have.
_NOT_FOUND = (40401, 40402, 40403)
#: A node may not have heard of a new schema yet, so it is asked again after each of these pauses, in seconds.
_PAUSES = (0.25, 0.5, 1, 2)
_REMEMBERED = 4096


class Registry:
    """A schema never changes, so each is fetched once. That one is missing is never taken as final."""

    def __init__(self, url: str, credentials: str | None) -> None:
        options = {"url": url, "timeout": 10, "max.retries": 2, "retries.wait.ms": 200}
        options |= {"basic.auth.user.info": credentials} if credentials else {}
        # A client caches a schema in the form in which it first came, and Protobuf is needed in another than the rest.
        self._text, self._serialized = SchemaRegistryClient(options), SchemaRegistryClient(options)
        self._url = url
        self._decoders: LRUCache[SchemaId, Decode] = LRUCache(_REMEMBERED)
        self._waited_for: LRUCache[SchemaId, bool] = LRUCache(_REMEMBERED)
        self._lock = threading.Lock()

    def decoders(self, ids: Collection[SchemaId]) -> dict[SchemaId, Decode]:
        """Those of `ids` that the registry has. If it cannot answer, this raises: that must not reject a topic."""
        found = self._find(ids)
        for pause in _PAUSES:
            with self._lock:
                awaited = [each for each in ids if each not in found and each not in self._waited_for]
            if awaited:
                time.sleep(pause)
                found |= self._find(awaited)
        with self._lock:
            self._waited_for.update((each, True) for each in ids if each not in found)
        return found

    def _find(self, ids: Collection[SchemaId]) -> dict[SchemaId, Decode]:
        with self._lock:
            found = {each: self._decoders.get(each) or self._fetch(each) for each in ids}
            known = {each: decode for each, decode in found.items() if decode}
            self._decoders.update(known)
        return known

    def _fetch(self, schema_id: SchemaId) -> Decode | None:
        try:
            schema, references = self._get(schema_id, None)
            if schema.schema_type == "PROTOBUF":
                schema, references = self._get(schema_id, "serialized")
        except SchemaRegistryError as error:
            if error.error_code in _NOT_FOUND:
                return None
            status = error.http_status_code
            remedy = "STREAMFOLD_SCHEMA_REGISTRY_AUTH" if status in (401, 403) else "--schema-registry"
            raise BrokerError(f"The Schema Registry at {self._url} answered {status}. Check {remedy}.") from None
        except (httpx.HTTPError, ValueError, TypeError, AttributeError) as error:
            raise BrokerError(f"Cannot read from the Schema Registry at {self._url}: {error}") from None
        try:
            return _decoder(schema, references)
        except binascii.Error:
            raise BrokerError(
                f"The Schema Registry at {self._url} does not give Protobuf schemas as descriptors. "
                "Give --protobuf-descriptor instead."
            ) from None
        except Exception as error:  # Neither parser keeps to one kind of error.
            unusable = Unreadable(f"its schema, {schema_id}, cannot be used ({str(error)[:200]})")
            return lambda _: unusable

    def _get(self, schema_id: SchemaId, form: str | None) -> tuple[Schema, dict[str, str]]:
        """The schema, and by name all that it refers to, each after those that it uses."""
        client = self._serialized if form else self._text
        get: Any = client.get_schema if isinstance(schema_id, int) else client.get_schema_by_guid
        references, seen = {}, set()

        def follow(schema: Any) -> None:
            for each in schema.references or ():
                if each.name not in seen:
                    seen.add(each.name)
                    # Deleting a version only hides it: the schemas that refer to it still need it.
                    referred: Any = client.get_version(each.subject, each.version, deleted=True, fmt=form).schema
                    follow(referred)
                    references[each.name] = referred.schema_str

        follow(schema := get(schema_id, fmt=form))
        return schema, references


def _decoder(schema: Schema, references: dict[str, str]) -> Decode:
    text = schema.schema_str or ""
    if schema.schema_type == "PROTOBUF":
        files = {name: base64.b64decode(each, validate=True) for name, each in references.items()}
        return registered_decoder(base64.b64decode(text, validate=True), files)
    return decode_json if schema.schema_type == "JSON" else avro_decoder(text, references.values())
