import base64
import io
import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfold.errors import BrokerError, SettingError
from streamfold.tuples.messages.avro import registry
from tests.tuples.helpers import columns, decoded, settings

PLACE = {"type": "record", "name": "Place", "fields": [{"name": "y", "type": "double"}]}
FIELDS = [
    {"name": "x", "type": ["null", "float"]},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "v", "type": {"type": "array", "items": "int"}},
    {"name": "place", "type": "Place"},
]
SCHEMAS = {
    1: {"type": "record", "name": "Reading", "fields": FIELDS},
    2: {"type": "record", "name": "Reading", "fields": [*FIELDS, {"name": "kind", "type": "string"}]},
}
REFERENCES = [{"name": "Place", "subject": "the place", "version": 1}]
PAGES = {
    f"/schemas/ids/{id}": {"schema": json.dumps(schema), "references": REFERENCES} for id, schema in SCHEMAS.items()
}
PAGES["/subjects/the%20place/versions/1"] = {"schema": json.dumps(PLACE)}
PAGES["/schemas/ids/3"] = {"schemaType": "JSON", "schema": "{}"}
PAGES["/schemas/ids/4"] = {"schemaType": "PROTOBUF", "schema": ""}
WHEN = datetime(2024, 1, 1, tzinfo=UTC)
RECORD = {"x": 1.5, "at": WHEN, "v": [1, 2], "place": {"y": 4.0}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        known = self.path.startswith("/schemas/ids/")
        status, page = (200, PAGES[self.path]) if self.path in PAGES else (404, {"error_code": 40403 if known else 404})
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"user:hunter2").decode():
            status, page = 401, {}
        self.send_response(self.server.failure or status)
        self.end_headers()
        self.wfile.write(json.dumps(page).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.failure = [], None
        server.given = {
            "schema_registry": f"http://127.0.0.1:{server.server_port}",
            "schema_registry_auth": "user:hunter2",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
    registry.cache_clear()


def framed(schema_id, payload):
    return b"\0" + schema_id.to_bytes(4) + payload


def avro(schema_id, record):
    named, stream = {}, io.BytesIO()
    fastavro.parse_schema(PLACE, named)
    fastavro.schemaless_writer(stream, fastavro.parse_schema(SCHEMAS[schema_id], named), record)
    return framed(schema_id, stream.getvalue())


def test_avro_is_read_across_schema_versions_with_each_fetched_once(server):
    values = [avro(1, RECORD), avro(2, RECORD | {"x": None, "kind": "a"}), avro(1, RECORD), framed(3, b'{"x": 7}')]
    batch, rejects = decoded(values, time_column="at", **server.given)
    assert rejects == []
    assert columns(batch) == {
        "x": [1.5, None, 1.5, 7],
        "at": [WHEN, WHEN, WHEN, None],
        "v": [[1, 2]] * 3 + [[None, None]],
        "place.y": [4, 4, 4, None],
        "kind": [None, "a", None, None],
    }
    assert server.asked.count("/schemas/ids/1") == 1


def test_damaged_avro_and_unknown_schemas_are_rejected(server):
    good = avro(1, RECORD)
    batch, rejects = decoded([good[:-3], good + b"x", framed(9, b""), framed(4, b""), b"\0", good], **server.given)
    assert (len(batch), len(rejects)) == (1, 5)
    assert "schema, 9," in rejects[2].cause


@given(payload=st.binary(max_size=30))
def test_any_payload_gives_a_tuple_or_a_rejection(server, payload):
    batch, rejects = decoded([avro(1, RECORD), avro(1, RECORD), framed(1, payload)], **server.given)
    assert len(batch) + len(rejects) == 3


def test_a_registry_in_trouble_stops_the_reader_and_is_asked_again(server):
    url = server.given["schema_registry"]
    for change in ({"schema_registry_auth": "user:wrong"}, {"schema_registry": url + "/elsewhere"}):
        with pytest.raises(BrokerError, match="Check") as caught:
            decoded([avro(1, RECORD)], **server.given | change)
        assert "hunter2" not in str(caught.value)
    server.failure = 503
    with pytest.raises(BrokerError, match="503"):
        decoded([avro(1, RECORD)], **server.given)
    server.failure = None
    assert len(decoded([avro(1, RECORD)], **server.given)[0]) == 1


def test_credentials_in_the_url_are_refused_without_being_shown():
    with pytest.raises(SettingError) as caught:
        settings(schema_registry="http://user:hunter2@127.0.0.1")
    assert "hunter2" not in str(caught.value)
