import asyncio
from unittest.mock import AsyncMock

import pytest
from google.protobuf import descriptor_pool, message_factory, text_format, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from hypothesis import given
from hypothesis import strategies as st

from streamfold.errors import SettingError
from streamfold.grid.publish.updates import Example
from streamfold.kafka.examples import record_of
from streamfold.tuples.messages.blocks import pack
from tests.schemas.support import decoded, framed, objects
from tests.tuples.helpers import columns, messages, settings

PLACE = text_format.Parse(
    """name: "place.proto" package: "geo" syntax: "proto3"
    message_type { name: "Place" field { name: "lat" number: 1 type: TYPE_DOUBLE } }""",
    FileDescriptorProto(),
)
SHOP = text_format.Parse(
    """name: "shop.proto" package: "shop" syntax: "proto3"
    dependency: ["place.proto", "google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto"]
    enum_type { name: "State" value { name: "OPEN" number: 0 } value { name: "PAID" number: 1 } }
    message_type {
      name: "Order"
      field { name: "id" number: 1 type: TYPE_UINT64 }
      field { name: "total" number: 2 type: TYPE_DOUBLE }
      field { name: "state" number: 3 type: TYPE_ENUM type_name: ".shop.State" }
      field { name: "at" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
      field { name: "to" number: 5 type: TYPE_MESSAGE type_name: ".geo.Place" }
      field { name: "sizes" number: 6 type: TYPE_SINT32 label: LABEL_REPEATED }
      field { name: "tags" number: 7 type: TYPE_MESSAGE type_name: ".shop.Order.TagsEntry" label: LABEL_REPEATED }
      field { name: "tip" number: 8 type: TYPE_MESSAGE type_name: ".google.protobuf.DoubleValue" }
      nested_type {
        name: "TagsEntry" options { map_entry: true }
        field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_STRING }
      }
    }
    message_type { name: "Refund" nested_type { name: "Line" field { name: "n" number: 1 type: TYPE_INT32 } } }""",
    FileDescriptorProto(),
)
FILES = [FileDescriptorProto.FromString(each.DESCRIPTOR.serialized_pb) for each in (timestamp_pb2, wrappers_pb2)]
FILES += [PLACE, SHOP]
POOL = descriptor_pool.DescriptorPool()
for each in FILES:
    POOL.Add(each)
Order, Line = (
    message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"shop.{n}")) for n in ("Order", "Refund.Line")
)

FULL = {"id": 2**64 - 1, "total": 155.84, "state": "PAID", "to": {"lat": 1.5}, "sizes": [-1, 2], "tags": {"a": "b"}}
ORDER = Order(**FULL, at={"seconds": 1_700_000_000, "nanos": 1}, tip={"value": 0}).SerializeToString()
READ = FULL | {"at": "2023-11-14T22:13:20.000000001Z", "tip": 0}


@pytest.fixture
def registry(server):
    server.add("places", PLACE, "PROTOBUF")
    server.add(1, SHOP, "PROTOBUF", {"place.proto": "places"})
    return server.given


@pytest.fixture
def descriptor(tmp_path):
    (path := tmp_path / "shop.desc").write_bytes(FileDescriptorSet(file=FILES).SerializeToString())
    return {"protobuf_descriptor": str(path), "protobuf_message": "shop.Order"}


def test_every_kind_of_field_comes_through_the_registry_exactly(registry):
    assert objects([framed(1, b"\0" + ORDER)], **registry) == [READ]
    assert objects([ORDER], (("__value_schema_id", framed(1, b"\0")),), **registry) == [READ]


def test_a_default_is_a_value_and_only_an_absent_message_is_missing(registry):
    empty = {"id": 0, "total": 0, "state": "OPEN", "at": None, "to": None, "sizes": [], "tags": {}, "tip": None}
    assert objects([framed(1, b"\0")], **registry) == [empty]


def test_the_indices_choose_a_nested_type(registry):
    assert objects([framed(1, b"\4\2\0" + Line(n=5).SerializeToString())], **registry) == [{"n": 5}]
    assert "no message type" in objects([framed(1, b"\2\x0a")], **registry)[0].cause


def test_a_descriptor_reads_bare_and_framed_messages_and_keeps_fields_that_it_lacks(descriptor):
    newer = ORDER + b"\x78\x07"
    assert objects([ORDER, framed(1, b"\0" + ORDER), newer], **descriptor) == [READ, READ, READ | {"#15": 7}]


def test_messages_become_tuples(descriptor):
    sent = [Order(id=n, total=n / 4, to={"lat": 1.5}).SerializeToString() for n in range(1, 30)]
    batch, rejects = decoded([*sent, b"\x12\xff"], **descriptor)
    assert columns(batch)["total"] == [n / 4 for n in range(1, 30)]
    assert [reject.cause for reject in rejects] == ["it is not a Protobuf message of the type shop.Order"]


def test_a_message_of_nothing_but_defaults_is_a_tuple_and_a_tombstone_is_not(descriptor):
    batch, rejects = decoded([Order(total=1.5).SerializeToString(), Order().SerializeToString(), None], **descriptor)
    assert (columns(batch)["total"], [reject.offset for reject in rejects]) == ([1.5, 0], [102])


def test_an_example_is_read_as_its_tuple_was(descriptor):
    def record(value):
        source = AsyncMock(**{"record_at.return_value": messages([value])[0]})
        return asyncio.run(record_of(source, Example(0, 0, 0), 0, settings(**descriptor)))

    [(block, _)] = pack([{"total": 1.5}], settings())
    assert (record(b"")["total"], record(block), record(None)) == (0, {"total": 1.5}, None)


def test_a_decimal_of_thousands_of_digits_is_one_reject(server):
    price = """name: "price.proto" syntax: "proto3" dependency: "confluent/type/decimal.proto" message_type {
      name: "Price" field { name: "net" number: 1 type: TYPE_MESSAGE type_name: ".confluent.type.Decimal" } }"""
    server.add(1, text_format.Parse(price, FileDescriptorProto()), "PROTOBUF")
    usual, vast = b"\x0a\x05\x0a\x01\x7b\x18\x02", b"\x0a\x83\x10\x0a\x80\x10" + b"\1" * 2048
    first, second = objects([framed(1, b"\0" + each) for each in (usual, vast)], **server.given)
    assert str(first["net"]) == "1.23" and "too long" in second.cause


@given(payload=st.binary(max_size=30))
def test_any_payload_gives_a_tuple_or_a_rejection(registry, payload):
    batch, rejects = decoded([framed(1, b"\0" + ORDER)] * 2 + [framed(1, payload)], **registry)
    assert len(batch) + len(rejects) == 3


def test_a_descriptor_that_will_not_do_is_refused_with_the_remedy(descriptor, tmp_path):
    with pytest.raises(SettingError, match=r"shop\.Order, shop\.Refund"):
        objects([ORDER], **descriptor | {"protobuf_message": None})
    (tmp_path / "part").write_bytes(FileDescriptorSet(file=[SHOP]).SerializeToString())
    (tmp_path / "text").write_text('syntax = "proto3";')
    for name, cause in ("part", "place.proto, which is missing"), ("text", "include_imports"), ("none", "Cannot read"):
        with pytest.raises(SettingError, match=cause):
            objects([ORDER], protobuf_descriptor=str(tmp_path / name))
