import io
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfold.errors import BrokerError, SettingError
from streamfold.kafka.schemas.reader import schemas_for
from streamfold.tuples.messages.decoding import decode, infer_profile
from tests.schemas.support import decoded, framed, objects
from tests.tuples.helpers import columns, messages, settings


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": name, "type": kind} for name, kind in fields.items()]}


def encoded(schema, value):
    named, stream = {}, io.BytesIO()
    fastavro.parse_schema(PLACE, named)
    fastavro.schemaless_writer(stream, fastavro.parse_schema(schema, named), value)
    return stream.getvalue()


PLACE = record("Place", y="double")
MILLISECONDS = {"type": "long", "logicalType": "timestamp-millis"}
FIELDS = {"x": ["null", "float"], "at": MILLISECONDS, "v": {"type": "array", "items": "int"}, "place": "Place"}
SCHEMAS = {1: record("Reading", **FIELDS), 2: record("Reading", **FIELDS, kind="string")}
WHEN = datetime(2024, 1, 1, tzinfo=UTC)
READING = {"x": 1.5, "at": WHEN, "v": [1, 2], "place": {"y": 4.0}}


def avro(schema_id, value):
    return framed(schema_id, encoded(SCHEMAS[schema_id], value))


@pytest.fixture(autouse=True)
def registered(server):
    server.add("the place", PLACE)
    for schema_id, schema in SCHEMAS.items():
        server.add(schema_id, schema, references={"Place": "the place"})
    server.add(3, {}, "JSON")


def test_avro_is_read_across_schema_versions_with_each_fetched_once(server):
    values = [avro(1, READING), avro(2, READING | {"x": None, "kind": "a"}), avro(1, READING), framed(3, b'{"x": 7}')]
    batch, rejects = decoded([*values, b'{"x": 8}'], time_column="at", **server.given)
    assert rejects == []
    assert columns(batch) == {
        "x": [1.5, None, 1.5, 7, 8],
        "at": [WHEN, WHEN, WHEN, None, None],
        "v": [[1, 2]] * 3 + [[None, None]] * 2,
        "place.y": [4, 4, 4, None, None],
        "kind": [None, "a", None, None, None],
    }
    assert server.asked.count("/schemas/ids/1") == 1


def test_damaged_avro_and_unknown_or_unusable_schemas_are_rejected(server):
    server.add(4, record("Odd", a="NoSuchType"))
    good = avro(1, READING)
    batch, rejects = decoded([good[:-3], good + b"x", framed(9, b""), framed(4, b""), b"\0", good], **server.given)
    assert (len(batch), len(rejects)) == (1, 5)
    assert "schema, 9, is not" in rejects[2].cause and "schema, 4, cannot be used" in rejects[3].cause


@given(payload=st.binary(max_size=30))
def test_any_payload_gives_a_tuple_or_a_rejection(server, payload):
    batch, rejects = decoded([avro(1, READING), avro(1, READING), framed(1, payload)], **server.given)
    assert len(batch) + len(rejects) == 3


def test_a_node_that_lags_rejects_nothing(server):
    server.lagging = 3
    assert objects([avro(1, READING)], **server.given) == [READING]


def test_a_schema_that_was_missing_is_found_once_it_is_there(server):
    message = framed(7, encoded(PLACE, {"y": 2.0}))
    assert "not in the Schema Registry" in objects([message], **server.given)[0].cause
    asked = len(server.asked)
    objects([message] * 50, **server.given)
    assert len(server.asked) == asked + 1
    server.add(7, PLACE)
    assert objects([message], **server.given) == [{"y": 2.0}]


def test_a_union_of_references_gives_each_event_with_its_type_though_one_is_soft_deleted(server):
    click = record("Click", n="int")
    server.add("clicks", click)
    server.deleted.add("/subjects/clicks/versions/1")
    server.add(5, ["Place", "Click"], references={"Place": "the place", "Click": "clicks"})
    sent = [framed(5, b"\2" + encoded(click, {"n": 3})), framed(5, b"\0" + encoded(PLACE, {"y": 0.5}))]
    assert objects(sent, **server.given) == [{"@type": "Click", "n": 3}, {"@type": "Place", "y": 0.5}]


@pytest.mark.parametrize(
    ("kind", "written", "read"),
    [
        ({"type": "string", "logicalType": "uuid"}, "", ""),
        ({"type": "string", "logicalType": "uuid"}, "A" * 32, "A" * 32),
        (MILLISECONDS, 2**63 - 1, 2**63 - 1),
        ({"type": "int", "logicalType": "date"}, 2**31 - 1, 2**31 - 1),
        ({"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 5}, b"\x01", b"\x01"),
        ({"type": "bytes", "logicalType": "decimal"}, b"\x01", b"\x01"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 2}, b"\x3c\xe0", Decimal("155.84")),
        ({"type": "string", "logicalType": "something-new"}, "a", "a"),
    ],
)
def test_what_the_registry_accepts_is_read_and_no_value_is_lost(server, kind, written, read):
    schema = record("Odd", value=kind, other="string")
    schema["fields"][1]["default"] = None
    server.add(6, schema)
    payload = encoded(record("Odd", value=kind["type"], other="string"), {"value": written, "other": "b"})
    assert objects([framed(6, payload)], **server.given) == [{"value": read, "other": "b"}]


def test_the_schema_may_be_named_in_a_header(server):
    guid = uuid.UUID(int=12345)
    server.add(guid, PLACE)
    server.add(8, PLACE)
    for header in (b"\1" + guid.bytes, framed(8, b"")):
        headers = (("other", b"x"), ("__value_schema_id", header))
        assert objects([encoded(PLACE, {"y": 2.0})], headers, **server.given) == [{"y": 2.0}]


def test_a_registry_in_trouble_stops_the_reader_and_is_asked_again(server):
    url = server.given["schema_registry"]
    for change in ({"schema_registry_auth": "user:wrong"}, {"schema_registry": url + "/elsewhere"}):
        with pytest.raises(BrokerError, match="Check") as caught:
            decoded([avro(1, READING)], **server.given | change)
        assert "hunter2" not in str(caught.value)
    server.failure = 503
    with pytest.raises(BrokerError, match="503"):
        decoded([avro(1, READING)], **server.given)
    server.failure = None
    assert len(decoded([avro(1, READING)], **server.given)[0]) == 1


@pytest.mark.parametrize(
    "given", [{"schema_registry": "http://user:hunter2@127.0.0.1"}, {"schema_registry_auth": "hunter2"}]
)
def test_misplaced_credentials_are_refused_without_being_shown(given):
    with pytest.raises(SettingError) as caught:
        settings(**given)
    assert "hunter2" not in str(caught.value)


def test_a_key_that_names_a_schema_is_stored_by_its_value(server):
    server.add(7, {"type": "string"})
    keys = [framed(7, b"\x0adev-7"), framed(1, encoded(SCHEMAS[1], READING)), (7 << 24).to_bytes(8), b"plain"]
    chosen = settings(**server.given)
    sent = [each._replace(key=key) for each, key in zip(messages([avro(1, READING)] * 4), keys, strict=True)]
    batch, _ = decode(sent, 0, infer_profile(sent, chosen, schemas_for(chosen)), chosen, schemas_for(chosen))
    text, record, *others = columns(batch)["key"]
    assert (text, record[:9], others) == ("dev-7", '{"x":1.5,', ["0x0000000007000000", "plain"])
