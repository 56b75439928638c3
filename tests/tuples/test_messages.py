import json
import tracemalloc
from itertools import pairwise, permutations

import msgpack
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import settings as effort
from hypothesis import strategies as st

from streamfold.errors import InputError
from streamfold.tuples.batch import concatenate
from streamfold.tuples.messages.blocks import pack
from streamfold.tuples.messages.decoding import decode, infer_profile, original
from tests.tuples.helpers import columns, decoded, dense, messages, roles, settings, whole, written

X = np.array([[1, 2.5, 0], [0, 0, 4]], np.float32)
RECORDS = [{"x": at % 7, "m": {"y": at % 3 / 2}, "v": [at, 1], "kind": "ab"[at % 2], "id": at} for at in range(30)]


def block(array=X, **changes):
    fields = {"v": 1, "shape": list(array.shape), "dtype": array.dtype.str, "data": array.tobytes()}
    return msgpack.packb(fields | changes)


def csr_block(indices=(0, 1, 2), indptr=(0, 2, 3), shape=(2, 3)):
    places = {"indices": np.array(indices, "<i4").tobytes(), "indptr": np.array(indptr, "<i4").tobytes()}
    return block(X[X != 0], shape=shape, **places)


def packed(data, *arguments, **named):
    return [message for message, _ in pack(data, settings(), *arguments, **named)]


@pytest.mark.parametrize(
    "values",
    [
        X.tolist(),
        [b" [1.0, 25e-1, 0]\n", b'\xef\xbb\xbf[0, "0", 4]'],
        [msgpack.packb(row) for row in X.tolist()],
        [{"indices": [1, 0], "values": [2.5, 1], "dim": 3}, {"indices": [2, 0], "values": [4, 0]}],
        [block()],
        [block(X.astype(">f8"))],
        [csr_block()],
        [block(X[:1]), X[1].tolist()],
    ],
)
@pytest.mark.parametrize("first", [None, X, sp.csr_array(X)], ids=["own", "dense", "sparse"])
def test_every_form_of_a_vector_gives_the_same_values(values, first):
    profile = None if first is None else whole(first).profile
    batch, rejects = decoded(values, profile)
    assert (dense(batch.values).tolist(), rejects) == (X.tolist(), [])
    assert profile is None or batch.profile is profile


def test_key_order_number_spelling_and_blocks_change_nothing():
    plain = decoded(RECORDS)[0]
    other = [
        {"id": float(r["id"]), "kind": r["kind"], "v": r["v"], "m.y": r["m"]["y"], "x": float(r["x"])} for r in RECORDS
    ]
    for values in (other, list(map(msgpack.packb, other)), packed(RECORDS), [*packed(other[:9]), *RECORDS[9:]]):
        batch, rejects = decoded(values, plain.profile)
        assert (batch.profile, batch.table, rejects) == (plain.profile, plain.table, [])
        assert batch.values.tobytes() == plain.values.tobytes()
    assert decoded(packed(RECORDS))[0].profile == plain.profile


def test_tuples_know_their_message_and_its_time():
    sent = messages([[1, 2, 3], block(times=[1_600_000_000, 1_600_000_001_500]), block()])
    batch, _ = decode(sent, 4, infer_profile(sent, settings()), settings())
    assert (batch.partition, batch.offsets.tolist(), batch.rows.tolist()) == (
        4,
        [100, 101, 101, 102, 102],
        [0, 0, 1, 0, 1],
    )
    assert (batch.times // 1000).tolist() == [
        1_700_000_000_000,
        1_600_000_000_000,
        1_600_000_001_500,
        *[1_700_000_000_002] * 2,
    ]


def test_a_field_is_the_time_only_when_asked():
    values = [{"ts": 1_600_000_000, "x": 1}, {"x": 2}]
    asked, unasked = decoded(values, time_column="ts")[0], decoded(values)[0]
    assert (asked.times // 1000).tolist() == [1_600_000_000_000, 1_700_000_000_001]
    assert (unasked.times[0], roles(unasked.profile)["ts"]) == (1_700_000_000_000_000, "kept")


BAD = {
    "malformed": (b"[1, 2", "JSON"),
    "not text": (b'["\xff", 2, 3]', "JSON"),
    "tombstone": (None, "no value"),
    "a lone number": (b"7", "neither"),
    "narrow": ([1, 2], "2 numbers"),
    "too large a number": (b"[1, 1e999, 3]", "JSON"),
    "deep": (b"[" * 100_000 + b"]" * 100_000, "nested"),
    "deep in msgpack": (b"\x91" * 40 + b"\x01", "nested"),
    "oversized": (b"[" + b"1," * 3_000_000 + b"1]", "MiB"),
    "many fields": ({f"f{at}": 1 for at in range(5000)}, "fields"),
    "Avro": (b"\x00\x00\x00\x00\x01\x02", "--schema-registry"),
    "index past dim": ({"indices": [3], "values": [1], "dim": 3}, "sparse"),
    "vast dim": ({"indices": [0], "values": [1], "dim": 2**40}, "sparse"),
    "narrow block": (block(X[:, :2].copy()), "2 numbers"),
    "vast block": (block(shape=[10**6, 10**6]), "bytes of data"),
    "many empty rows": (block(shape=[10**12, 0], data=b""), "limit"),
    "block of objects": (block(dtype="O"), "dtype"),
    "newer block": (block(v=2, dtype=7), "newer"),
    "too few times": (block(times=[1]), "times"),
    "CSR past its width": (csr_block(indices=(0, 1, 9)), "block"),
    "CSR out of order": (csr_block(indptr=(0, 9, 3)), "indptr"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_message_is_rejected_alone_even_if_it_is_first(name):
    value, cause = BAD[name]
    values = [value, [1, 2, 3], [4, 5, 6], value, *[[7, 8, 9]] * 20]
    tracemalloc.start()
    batch, rejects = decoded(values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (batch.offsets.tolist(), roles(batch.profile)) == ([101, 102, *range(104, 124)], {"vector": "vector"})
    assert [(reject.offset, reject.row) for reject in rejects] == [(100, None), (103, None)]
    assert cause in rejects[0].cause
    assert rejects[0].original == (messages([value])[0].value or b"")
    assert peak < 20e6


@pytest.mark.parametrize("first", [{"hello": "world"}, [1, 2]])
def test_a_stranger_is_stored_and_changes_no_feature(first):
    usual = decoded(RECORDS * 10)[0].profile
    batch, rejects = decoded([first, *RECORDS * 10])
    [added] = batch.profile.columns[len(usual.columns) :]
    assert (batch.profile.columns[:-1], added.role, rejects) == (usual.columns, "kept", [])
    assert batch.table[added.name][0].as_py() in ("world", "[1,2]")


def test_nothing_usable_gives_no_profile():
    assert infer_profile(messages([b"?", None, b"{}"]), settings()) is None


def test_a_bad_row_of_a_block_leaves_the_others_and_holds_its_true_values():
    wide = np.ones((22, 20))
    wide[1, :2] = -np.inf, 7
    batch, [reject] = decoded([block(wide)])
    assert (batch.rows.tolist(), reject.offset, reject.row) == ([0, *range(2, 22)], 100, 1)
    assert json.loads(reject.original) == wide[1].tolist()


def test_only_an_accepted_message_grows_the_profile():
    profile = decoded(RECORDS)[0].profile
    assert decoded([RECORDS[0] | {"m.y": 2, "new": 1}], profile)[0].profile is profile
    batch, rejects = decoded([RECORDS[0], RECORDS[1] | {"new": 1.5, "kind": "c", "id": "z"}], profile)
    found = columns(batch)
    assert (found["new"], found["kind"], found["id"], rejects) == ([None, 1.5], ["a", "c"], ["0", "z"], [])


def test_a_record_with_a_field_called_shape_is_not_a_block():
    assert columns(decoded([msgpack.packb({"v": 1, "shape": "round"})])[0]) == {"v": [1], "shape": ["round"]}


def test_arrays_with_text_are_numbered_columns():
    batch, _ = decoded([[1, "tcp", 2.5, "ok"], [3, "udp", 4, "ok"]], keep=3)
    assert roles(batch.profile) == {"0": "number", "1": "category", "2": "number", "3": "kept"}


def test_a_block_may_name_its_columns():
    assert columns(decoded([block(columns=["a", "b", "c"])])[0]) == {"a": [1, 0], "b": [2.5, 0], "c": [0, 4]}


def test_a_file_sent_as_blocks_gives_what_reading_it_gives(tmp_path, small_chunks):
    rows = [
        f"{1 + at // 9}/4/2014 0:{at % 60:02};{at % 9},5;{2**63 + at};{at % 4} W;{'' if at % 5 else 'é'};0{at}"
        for at in range(200)
    ]
    path = written(tmp_path, "\n".join(["when;x;id;power;kind;zip", *rows]))
    blocks = list(pack(path, settings(), 600))
    batch, rejects = decoded([message for message, _ in blocks], keep="zip")
    direct = whole(path, keep="zip")
    assert (columns(batch), batch.profile, rejects) == (columns(direct), direct.profile, [])
    assert batch.times.tolist() == direct.times.tolist()
    assert sum(count for _, count in blocks) == 200


@pytest.mark.parametrize("data", [np.arange(6000.0).reshape(-1, 3), sp.random_array((2000, 999), density=0.01, rng=0)])
def test_blocks_fit_their_limit_and_carry_times(data):
    blocks = packed(data, 5000, times=np.arange(2000))
    batch, _ = decoded(blocks)
    assert max(map(len, blocks)) <= 5000 < 1.3 * np.median(list(map(len, blocks)))
    assert np.array_equal(dense(batch.values), dense(data))
    assert batch.times.tolist() == list(range(0, 2000 * 10**6, 10**6))
    with pytest.raises(InputError, match="times"):
        packed(data, times=[1, 2])


def test_text_that_looks_like_a_number_is_sent_as_text():
    profile = decoded([{"x": 1, "version": "1.2.3"}])[0].profile
    for data in ([{"x": 1, "version": "1.10"}], pa.table({"x": [1], "version": ["1.10"]})):
        assert columns(decoded(packed(data), profile)[0])["version"] == ["1.10"]


def test_a_tuple_too_large_for_a_message_is_rejected_by_the_sender():
    rejects = []
    blocks = packed([{"x": 1}, {"x": 2, "note": "a" * 999}, {"x": 3}], 500, on_reject=rejects.append)
    assert (columns(decoded(blocks)[0])["x"], [reject.offset for reject in rejects]) == ([1, 3], [1])


def test_a_tuple_can_be_shown_as_it_was_sent():
    assert original(block(), 1) == [0, 0, 4]
    assert original(packed([{"x": 1, "s": "a"}])[0], 0) == original(b'{"x": 1, "s": "a"}', 0) == {"x": 1, "s": "a"}
    assert original(b"?", 0) is original(block(), 2) is None


SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.integers(0, 3),
    st.floats(),
    st.sampled_from(
        ["", "1", "1.0", "007", "2,5", "1,234", "NA", "true", "a", "2024-01-31", "[1,2]", " 4 ", "1e400", "0x1"]
    ),
)
KEYS = st.sampled_from(["x", "m", "y", "m.y", "v", "kind", "id", "ts", "indices", "values", "dim", "vector", "0", ""])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3), max_leaves=6
)
NEARLY_GOOD = st.dictionaries(st.sampled_from(["x", "v", "kind", "id", "ts"]), VALUES, max_size=2).map(
    RECORDS[1].__or__
)
ENCODED = st.builds(
    lambda value, binary: msgpack.packb(value) if binary else json.dumps(value).encode(),
    NEARLY_GOOD | VALUES,
    st.booleans(),
)
GOOD = [
    block(),
    csr_block(),
    *packed([record | {"at": np.datetime64("2024")} for record in RECORDS[:3]], times=[1, 2, 3]),
]
DAMAGED = st.builds(
    lambda data, at, new: data[: at % len(data)] + new + data[at % len(data) + 1 :],
    st.sampled_from(GOOD) | ENCODED,
    st.integers(0, 999),
    st.binary(max_size=2),
)
PROFILES = [
    decoded([record | {"ts": "2024-01-01"} for record in RECORDS], time_column="ts")[0].profile,
    whole(X).profile,
    whole(sp.csr_array(X)).profile,
    whole(X, keep=2).profile,
]


@effort(max_examples=400)
@given(st.lists(st.binary(max_size=20) | ENCODED | DAMAGED, max_size=5), st.sampled_from([None, *PROFILES]))
def test_any_bytes_give_tuples_or_a_rejection(values, profile):
    sent = messages(values)
    if profile := profile or infer_profile(sent, settings()):
        batch, rejects = decode(sent, 0, profile, settings())
        assert profile.merged(batch.profile) == batch.profile
        assert batch.values.shape == (len(batch), batch.profile.width)
        assert not np.isinf(batch.values.data if sp.issparse(batch.values) else batch.values).any()
        accounted = {*batch.offsets.tolist(), *(reject.offset for reject in rejects)}
        assert accounted == {message.offset for message in sent}


@effort(max_examples=200)
@given(st.lists(NEARLY_GOOD, min_size=2, max_size=6), st.sets(st.integers(1, 5), min_size=1))
def test_a_message_does_not_depend_on_its_neighbours(values, cuts):
    sent = messages(values)
    profile = decode(sent, 0, PROFILES[0], settings())[0].profile
    together, rejects = decode(sent, 0, profile, settings())
    parts = [decode(sent[a:b], 0, profile, settings()) for a, b in pairwise([0, *sorted(cuts), 9])]
    apart = concatenate([batch for batch, _ in parts])
    assert together.profile == apart.profile == profile
    assert (columns(together), together.times.tolist()) == (columns(apart), apart.times.tolist())
    assert [reject.offset for reject in rejects] == [reject.offset for _, some in parts for reject in some]


@pytest.mark.parametrize(("other", "text"), [("a7", "a7"), (True, "true")])
def test_a_kept_field_of_whole_numbers_fractions_and_a_third_kind_becomes_text(other, text):
    for pairs in permutations([(1, "1"), (2.5, "2.5"), (other, text)]):
        batch, rejects = decoded([{"x": 0.5, "tag": value} for value, _ in pairs], keep="tag")
        assert (columns(batch)["tag"], rejects) == ([spelled for _, spelled in pairs], [])


def test_a_row_of_a_data_frame_is_one_tuple():
    frame = pd.DataFrame({"a": [1.5, 0.5], "b": [2.5, 0.5], "c": [3.5, 0.5]})
    assert [original(message, 0) for message in packed(frame.iloc[0])] == [{"a": 1.5, "b": 2.5, "c": 3.5}]
    assert [original(message, 0) for message in packed(pd.DataFrame(X).iloc[0])] == [X[0].tolist()]
