"""The short way for messages of the expected shape gives just what the long way does."""

from unittest.mock import patch

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfold.tuples.messages import decoding as decoding
from streamfold.tuples.messages.expected import as_expected
from tests.tuples.helpers import columns, decoded

RECORDS = [{"x": at / 3, "kind": "ab"[at % 2], "y": at % 7 / 2, "v": [at / 2, 1]} for at in range(30)]
ARRAYS = [[at / 3, 1.5, -at] for at in range(30)]
NUMBERS = st.floats(-1e6, 1e6) | st.integers(-(2**63), 2**63) | st.booleans() | st.none()
ODD = st.sampled_from(["2.5", "b", "", [1, 2], [1], {}, {"z": 1}, float("inf"), float("nan")])
VALUES = st.one_of(NUMBERS, NUMBERS, ODD)
CODECS = st.sampled_from([msgspec.json, msgspec.msgpack])


def outcome(values, profile):
    batch, rejects = decoded(values, profile)
    return batch.profile, columns(batch), batch.offsets.tolist(), [(each.offset, each.original) for each in rejects]


def assert_same_both_ways(usual, odd, codec):
    profile, values = decoded(usual)[0].profile, [codec.encode(each) for each in (*odd, *usual[:2], *odd)]
    with patch.object(decoding, "as_expected", return_value=None):
        expected = outcome(values, profile)
    assert outcome(values, profile) == expected


@given(st.lists(st.dictionaries(st.sampled_from(["x", "y", "kind", "v"]), VALUES, max_size=2), max_size=3), CODECS)
def test_objects(changes, codec):
    assert_same_both_ways(RECORDS, [RECORDS[5] | change for change in changes], codec)


@given(st.lists(st.lists(VALUES, min_size=2, max_size=4), max_size=3), CODECS)
def test_arrays(odd, codec):
    assert_same_both_ways(ARRAYS, odd, codec)


@pytest.mark.parametrize("usual", [ARRAYS])
def test_usual_messages_take_it(usual):
    records = as_expected(list(map(msgspec.json.encode, usual)), msgspec.json, decoded(usual)[0].profile)
    assert records.length == len(usual)
