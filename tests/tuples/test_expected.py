"""The short ways for messages of the expected shape give just what the long way does."""

import json
from unittest.mock import patch

import msgspec
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import settings as effort
from hypothesis import strategies as st

from streamfold.tuples.messages import decoding
from streamfold.tuples.messages.expected import as_expected
from streamfold.tuples.values import narrowing, objects
from streamfold.tuples.values.known_json import from_known
from streamfold.tuples.values.nesting import Fields
from tests.tuples.helpers import columns, decoded

RECORDS = [
    {"x": at / 3, "kind": "ab"[at % 2], "m": {"y": at % 7, "é": True}, "v": [at / 2, 1], "tags": {f"k{at}": 1}}
    for at in range(30)
]
ARRAYS = [[at / 3, 1.5, -at] for at in range(30)]
PROFILES = {"objects": decoded(RECORDS)[0].profile, "arrays": decoded(ARRAYS)[0].profile}
NUMBERS = (
    st.floats() | st.decimals(-999, 999, places=3).map(float) | st.integers(-(2**63), 2**64 - 1) | st.integers(-9, 9)
)
ODD = st.sampled_from([None, True, False, "2.5", "é", 'a"\\\n', "", [1, 2], ["]"], {}, {"z": 1}, {"y": 0.5}])
VALUES = st.one_of(NUMBERS, NUMBERS, ODD)
OBJECTS = st.builds(
    lambda changes, indent: json.dumps(RECORDS[5] | changes, indent=indent, ensure_ascii=False).encode(),
    st.dictionaries(st.sampled_from(["x", "x", "kind", "m", "m.y", "v", "tags"]), VALUES, max_size=2),
    st.sampled_from([None, 1]),
)
DAMAGED = st.builds(
    lambda data, at, new: data[: at % len(data)] + new + data[at % len(data) + 1 :],
    OBJECTS,
    st.integers(0, 999),
    st.sampled_from([b"", *(bytes([each]) for each in b'{}[]",:\\-.0e \x00\xff')]),
)


def outcome(values, profile):
    batch, rejects = decoded(values, profile)
    stored = {name: repr(cells) for name, cells in columns(batch).items()}, repr(batch.table.to_pydict())
    return batch.profile, stored, batch.offsets.tolist(), [(each.offset, each.original) for each in rejects]


def assert_same_both_ways(values, profile):
    with patch.object(decoding, "as_expected", return_value=None), patch.object(decoding, "uniform", return_value=None):
        expected = outcome(values, profile)
    with patch.object(objects, "_COMPILED", 1):
        assert outcome(values, profile) == expected
    assert outcome(values, profile) == expected


@effort(max_examples=300)
@given(st.lists(OBJECTS, min_size=1, max_size=3), st.lists(DAMAGED, max_size=1))
def test_objects(whole, damaged):
    assert_same_both_ways([*whole, *damaged], PROFILES["objects"])


SPELLINGS = "-0 -0.0 01 1. .5 1e 1E+2 1e999 9007199254740993 9007199254740993.0 0.1234567890123456789 1e-400 truex nul"
SPELLINGS += ' 9223372036854775807 9223372036854775808 -9223372036854775808 18446744073709551617 NaN 1,"x":2 [1} 1}'


@pytest.mark.parametrize("beside", [b"1", b"0.5"])
def test_numbers_in_every_spelling(beside):
    for number in SPELLINGS.encode().split():
        assert_same_both_ways([b'{"x":%b}' % beside, b'{"x":%b}' % number], PROFILES["objects"])


@given(st.lists(st.lists(VALUES, min_size=2, max_size=4), max_size=3), st.sampled_from([msgspec.json, msgspec.msgpack]))
def test_arrays(odd, codec):
    assert_same_both_ways([codec.encode(each) for each in (*odd, *ARRAYS[:2])], PROFILES["arrays"])


@given(st.lists(st.dictionaries(st.sampled_from(["x", "n", "m.y"]), VALUES, max_size=1), min_size=1, max_size=2))
def test_msgpack_objects(changes):
    usual = [each | {"n": 3} for each in RECORDS]
    assert_same_both_ways([msgspec.msgpack.encode(usual[5] | each) for each in changes], decoded(usual)[0].profile)


def test_usual_messages_take_them():
    for usual, profile in zip((RECORDS, ARRAYS), PROFILES.values(), strict=True):
        packed = list(map(msgspec.msgpack.encode, usual))
        assert as_expected(packed, msgspec.msgpack, profile, Fields(profile)).length == 30
    texts = list(map(msgspec.json.encode, [*RECORDS, {"m": None, "kind": "\n"}]))
    assert from_known(texts, Fields(PROFILES["objects"])).length == 31


CELLS = st.none() | st.text("-+.,019eE NA", max_size=4) | st.decimals(-(10**9), 10**9, places=5).map(str)


@effort(max_examples=200)
@given(st.lists(CELLS, min_size=1, max_size=3), st.sampled_from([None, ".", ","]), st.booleans())
def test_cells_of_a_table(cells, decimal, by_value):
    text = pa.array(["x", "7", *cells], pa.string())[1:]
    expected = narrowing.narrowest(text, decimal, by_value=by_value)
    with patch.object(narrowing, "_COMPILED", 1):
        found = narrowing.narrowest(text, decimal, by_value=by_value)
    assert (found.type, repr(found.to_pylist())) == (expected.type, repr(expected.to_pylist()))
