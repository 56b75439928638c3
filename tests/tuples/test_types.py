"""Every value reaches `Batch.table` as it was, in its own type, by every path."""

import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamfold.tuples.batch import concatenate
from streamfold.tuples.declared import as_declared, declared_type, with_others
from streamfold.tuples.inference.profile_text import from_toml, to_toml
from streamfold.tuples.messages.block_format import encode_block
from streamfold.tuples.messages.blocks import pack
from streamfold.tuples.profile import Levels, Profile
from streamfold.tuples.records import Hints, Records
from tests.tuples.helpers import columns, decoded, roles, settings, whole, written

TYPED = pa.table(
    {
        "when": pa.array([date(2024, 1, 31), None, date(9999, 12, 31)]),
        "tiny": pa.array([-128, None, 127], pa.int8()),
        "unsigned": pa.array([0, None, 2**32 - 1], pa.uint32()),
        "vast": pa.array([1, None, 2**64 - 1], pa.uint64()),
        "long": pa.array([-(2**63), None, 2**63 - 1]),
        "half": pa.array(np.array([0.1, 0, 65504], np.float16), mask=np.array([False, True, False])),
        "single": pa.array([0.1, None, -np.inf], pa.float32()),
        "whole": pa.array([1.0, None, -0.0]),
        "price": pa.array([Decimal("155.80"), None, Decimal("-0.01")], pa.decimal128(10, 2)),
        "fine": pa.array([Decimal("1234567890123456789.123456789"), None, 0], pa.decimal256(50, 9)),
        "took": pa.array([1500, None, -1], pa.duration("ms")),
        "seen": pa.array([1, None, 2**62], pa.timestamp("ns", "Europe/Berlin")),
        "clock": pa.array([time(1, 2, 3), None, time(23, 0)], pa.time64("us")),
        "raw": pa.array([b"\xff", None, b""]),
        "digits": ["007", "1.10", "5"],
        "figure": ["1.10", "2", "n/a"],
        "looks": ["[1,2]", "[3,4]", "[5,6]"],
        "dated": ["2024-01-01", "2024-01-02", None],
        "tags": [["a", None], None, []],
        "series": [[], [np.inf, 0.1, None], None],
        "items": [[{"sku": "007", "count": 2**62 + 1}], [], None],
        "size": pa.DictionaryArray.from_arrays(pa.array([2, None, 0], pa.int8()), ["S", "M", "L"], ordered=True),
    }
)


def declared(batch):
    table = pa.table({c.name: as_declared(batch.table[c.name], c) for c in batch.profile.scalars})
    assert table.schema.types == list(map(declared_type, batch.profile.scalars))
    return table


@pytest.mark.parametrize("path", ["Arrow", "row by row", "Arrow file", "blocks", "profile file"])
def test_every_type_comes_back(tmp_path, path):
    if path == "blocks":
        batch = decoded([block for row in range(3) for block, _ in pack(TYPED[row : row + 1], settings())])[0]
    elif path == "Arrow file":
        with pa.ipc.new_file(tmp_path / "typed", TYPED.schema) as file:
            file.write(TYPED)
        batch = whole(tmp_path / "typed")
    elif path == "profile file":
        batch = whole(TYPED, from_toml(to_toml(whole(TYPED).profile)))
    else:
        batch = whole(TYPED if path == "Arrow" else TYPED.to_reader(1))
    assert declared(batch).equals(TYPED)
    assert np.signbit(batch.table["whole"][2].as_py())
    found = {column.name: batch.values[:, batch.profile.spans[column.name].start] for column in batch.profile.numeric}
    assert (found["price"][0], found["took"][0], found["figure"][0], np.isnan(found["single"][2])) == (
        155.8,
        1.5,
        1.1,
        1,
    )


def test_records_keep_their_decimals_and_durations_and_lose_pandas_missing_values():
    records = [{"price": Decimal("1.10"), "took": timedelta(days=1), "n": 2}, {"price": pd.NA, "took": pd.NaT, "n": 3}]
    assert whole(records).table.to_pylist() == [records[0], {"price": None, "took": None, "n": 3}]


def test_a_data_frame_comes_back_with_its_categories_in_order():
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 2**60 + 1], "Int64"),
            "grade": pd.Categorical(["low", "high", None], ["low", "mid", "high"], ordered=True),
            "shop": pd.Categorical([30, 10, 30]),
            "took": pd.to_timedelta([1, 2, None], "s"),
        }
    )
    back = declared(whole(frame)).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    pd.testing.assert_frame_equal(back, frame)


def test_lists_come_back_as_json_once_a_value_is_no_such_list():
    first = whole(pa.table({"tags": [["a"]], "x": [1.5]}))
    for later, expected in ((["b", "c"], [["a"], ["b", "c"]]), ([7], ['["a"]', "[7]"]), ("1,2", ['["a"]', "1,2"])):
        assert declared(concatenate([first, whole([{"tags": later}], first.profile)]))["tags"].to_pylist() == expected


def test_a_categorical_column_takes_later_values():
    first = pa.table({"c": pa.DictionaryArray.from_arrays(pa.array([1], pa.int8()), ["b", "a"]), "x": [1.5]})
    for count in (3, 200, 300):
        later = [f"v{at}" for at in range(count)]
        batch = concatenate([whole(first), whole(pa.table({"c": later}), whole(first).profile)])
        assert declared(batch)["c"].to_pylist() == ["a", *later]


def test_a_declaration_that_does_not_suit_the_values_costs_none():
    for levels in (Levels(values=("a",)), Levels(index="int8")):
        records = Records(
            300, {"c": pa.array(range(300)), "x": pa.array([0.5] * 300)}, hints=Hints(levels={"c": levels})
        )
        assert declared(decoded([encode_block(records)])[0])["c"].to_pylist() == list(range(300))


MIXES = [
    [7, 2**53 + 1, 0.5],
    [-1, np.uint64(2**64 - 1), 3],
    [np.float32(0.1), 0.1, np.int8(5)],
    [Decimal("1.10"), Decimal("123456.789"), 2**62],
    [Decimal("1.10"), 0.1 + 0.2, 4],
    [np.datetime64("9999-12-31", "s"), np.datetime64(1, "ns"), np.datetime64(1, "ms")],
    [np.timedelta64(1, "s"), np.timedelta64(1, "ns"), np.timedelta64(5, "ms")],
]


def exact(array):
    if array.type == pa.string():
        text = array.to_pylist()
        return [pd.Timestamp(each).to_pydatetime(False) if ":" in each else Decimal(each) for each in text]
    if pa.types.is_timestamp(array.type):
        return exact(array.cast(pa.string()))
    return [each if isinstance(each, timedelta) else Decimal(str(each)) for each in array.to_pylist()]


@pytest.mark.parametrize("values", MIXES)
@pytest.mark.parametrize("given", [{}, {"keep": "v"}])
def test_types_widen_in_any_order_and_on_any_partition_without_changing_a_value(values, given):
    for order in permutations(values):
        tables = [pa.table({"t": [datetime(2024, 1, 1)], "v": pa.array([each]), "x": [0.5]}) for each in order]
        first = whole(tables[0], time_column="t", **given)
        apart = [first, *(whole(table, first.profile) for table in tables[1:])]
        assert reduce(Profile.merged, (batch.profile for batch in apart)) == concatenate(apart).profile
        expected = [exact(table["v"])[0] for table in tables]
        assert (
            exact(concatenate(apart).table["v"])
            == exact(whole(tables, time_column="t", **given).table["v"])
            == expected
        )


def test_short_arrays_keep_their_type_their_infinities_and_all_64_bits():
    assert whole(pa.table({"v": pa.array([[0.1, 2], None], pa.list_(pa.float32()))})).profile.dtype == "float32"
    assert whole([{"v": [1, 2]}]).profile.columns[0].type == "int64"
    for array in (np.array([[1, -np.inf], [3, 4]], np.float32), np.array([[1, 2], [2**63 + 1, 4]], np.uint64)):
        for batch in (whole(array), decoded([block for block, _ in pack(array, settings())])[0]):
            column = batch.profile.by_name["vector"]
            vectors = pa.array(list(batch.values.astype(column.type)))
            assert (
                with_others(vectors, batch.table["vector._other"].combine_chunks(), column).to_pylist()
                == array.tolist()
            )


@pytest.mark.parametrize("far", [False, True])
def test_int96_times_do_not_wrap_around(tmp_path, far):
    times = pa.array([datetime(9999, 12, 31), datetime(1, 1, 1)]) if far else pa.array([1, 2], pa.timestamp("ns"))
    table = pa.table({"x": [1.5, 2], "until": times})
    pq.write_table(table, tmp_path / "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert whole(tmp_path / "spark.parquet").table.equals(table)


def test_several_labels_of_one_tuple_are_not_a_fraction(tmp_path):
    path = written(tmp_path, "1,3 1:0.5\n2 2:1\n1,234 1:2\n", "multi.svm")
    for batch in (whole(path), decoded([block for block, _ in pack(path, settings())])[0]):
        assert columns(batch)["label"] == ["1,3", "2", "1,234"]


def test_change_events_are_timed_by_the_field_that_all_have_and_their_text_stays_text(tmp_path):
    events = [
        {
            "before": {"created_at": 1_600_000_000 + at, "price": at % 7 / 2} if at % 3 else None,
            "source": {"ts_ms": 1_700_000_000_000 + at, "sequence": f'[null,"{at}"]'},
            "ts_ms": 1_700_000_000_005 + at,
        }
        for at in range(1, 60)
    ]
    path = written(tmp_path, "\n".join(map(json.dumps, events)), "events.jsonl")
    for batch in (whole(path), decoded([block for block, _ in pack(path, settings())])[0]):
        assert (batch.profile.time.name, columns(batch)["source.sequence"][0]) == ("ts_ms", '[null,"1"]')


def test_geojson_points_are_clustered_on_their_place():
    points = [{"mag": 2.5, "geometry": {"type": "Point", "coordinates": [13.4 + at % 3, 52.6, 5]}} for at in range(9)]
    line = {"mag": 1, "geometry": {"type": "LineString", "coordinates": [[1, 2], [3, 4]]}}
    batch = whole([*points, line])
    assert batch.profile.grid_columns == ("geometry.latitude", "geometry.longitude")
    assert (columns(batch)["geometry.longitude"][-2:], roles(batch.profile)["geometry.coordinates"]) == (
        [15.4, None],
        "vector",
    )


def test_finer_digits_and_other_zones_that_come_late_are_not_lost():
    first = whole([{"at": "2024-01-31T12:00:00Z", "x": 1}])
    later = whole([{"at": "2024-01-31T13:00:00.000000001+01:00", "x": 2}], first.profile)
    noon = int(datetime(2024, 1, 31, 12, tzinfo=UTC).timestamp()) * 10**9
    assert concatenate([first, later]).table["at"].cast(pa.int64()).to_pylist() == [noon, noon + 1]
