"""Messages in Confluent's wire format: a zero, a schema's id in four bytes, and then Avro or JSON."""

import base64
import io
import json
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from functools import lru_cache, partial
from http.client import HTTPException
from typing import Any

import fastavro
from fastavro.schema import SchemaParseException

from streamfold.errors import BrokerError
from streamfold.tuples.limits import MAX_RECORD_BYTES
from streamfold.tuples.values.objects import TOO_LARGE, Unreadable, decode_json

Decode = Callable[[bytes], Any]

_SCHEMA_NOT_FOUND = 40403
_TIMEOUT = 10


class Registry:
    """A schema never changes once it has an id, so each is fetched once."""

    def __init__(self, url: str, credentials: str | None) -> None:
        self._url, self._credentials = url.rstrip("/"), credentials
        self._decoder = lru_cache(4096)(self._fetch_decoder)

    def decode(self, message: bytes) -> Any:
        """The message's object, or Unreadable. A registry that cannot answer raises BrokerError."""
        if len(message) < 5:
            return Unreadable("it is too short to name a schema")
        return (
            TOO_LARGE if len(message) > MAX_RECORD_BYTES else self._decoder(int.from_bytes(message[1:5]))(message[5:])
        )

    def _fetch_decoder(self, schema_id: int) -> Decode:
        entry = self._get(f"/schemas/ids/{schema_id}") if schema_id < 2**31 else None
        if entry is None:
            return lambda _: Unreadable(f"its schema, {schema_id}, is not in the Schema Registry")
        kind = entry.get("schemaType", "AVRO")
        if kind != "AVRO":
            return decode_json if kind == "JSON" else lambda _: Unreadable(f"it is {kind}, which cannot be read")
        try:
            return partial(_decode_avro, self._parsed(entry, {}))
        except (ValueError, KeyError, TypeError, RecursionError, SchemaParseException) as error:
            raise BrokerError(f"Cannot use schema {schema_id} of the Schema Registry at {self._url}: {error}") from None

    def _parsed(self, entry: Any, named: dict[str, Any]) -> Any:
        for reference in entry.get("references") or ():
            if reference["name"] not in named:
                subject = urllib.parse.quote(reference["subject"], safe="")
                self._parsed(self._get(f"/subjects/{subject}/versions/{int(reference['version'])}") or {}, named)
        return fastavro.parse_schema(json.loads(entry["schema"]), named)

    def _get(self, path: str) -> dict[str, Any] | None:
        """None only if the registry itself says that it has no such schema: a wrong URL must not reject a topic."""
        request = urllib.request.Request(self._url + path, headers={"Accept": "application/json"})
        if self._credentials:
            request.add_unredirected_header(
                "Authorization", "Basic " + base64.b64encode(self._credentials.encode()).decode()
            )
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
                return dict(json.load(response))
        except urllib.error.HTTPError as error:
            if error.code == 404 and str(_SCHEMA_NOT_FOUND).encode() in error.read(4096):
                return None
            remedy = "STREAMFOLD_SCHEMA_REGISTRY_AUTH" if error.code in (401, 403) else "--schema-registry"
            raise BrokerError(f"The Schema Registry at {self._url} answered {error.code}. Check {remedy}.") from None
        except (OSError, HTTPException, ValueError, TypeError) as error:
            cause = getattr(error, "reason", error)
            raise BrokerError(f"Cannot read from the Schema Registry at {self._url}: {cause}") from None


@lru_cache(8)
def registry(url: str, credentials: str | None) -> Registry:
    return Registry(url, credentials)


def _decode_avro(schema: Any, payload: bytes) -> Any:
    stream = io.BytesIO(payload)
    try:
        value = fastavro.schemaless_reader(stream, schema, None)
    except Exception as error:  # fastavro raises whatever the damaged bytes happen to lead to.
        return Unreadable(f"it does not match its Avro schema ({type(error).__name__})")
    return value if stream.tell() == len(payload) else Unreadable("it is longer than its Avro schema allows")
