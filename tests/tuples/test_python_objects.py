from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

from streamfold.errors import InputError
from streamfold.tuples.batch import concatenate
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import read
from streamfold.tuples.values.frames import unique_names
from tests.tuples.helpers import columns, dense, roles, whole

X = np.arange(60).reshape(20, 3) * 7 % 11


def test_a_float32_array_is_not_copied():
    array = X.astype(np.float32)
    assert np.shares_memory(whole(array).values, array)


@pytest.mark.parametrize(
    "data",
    [
        *(X.astype(dtype) for dtype in ("u1", "i8", "f2", ">f4", "f8", np.longdouble, object, str)),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        np.broadcast_to(X, X.shape),
        np.ma.array(X),
        X.tolist(),
        list(X),
        [X[:7], X[7:].tolist()],
        sp.coo_array(X),
        sp.csc_matrix(X.astype("f4")),
    ],
)
def test_any_layout_or_number_type_gives_the_same_values(data):
    values = whole(data).values
    assert np.array_equal(dense(values), X)
    assert sp.issparse(values) == sp.issparse(data)
    assert values.has_canonical_format if sp.issparse(values) else values.flags.carray


def test_a_generator_may_reuse_its_buffer():
    def batches(buffer):
        for value in range(3):
            buffer[:] = value
            yield buffer

    assert whole(batches(np.empty((1, 2), np.float32))).values.tolist() == [[0, 0], [1, 1], [2, 2]]


def test_finer_values_after_float32_ones_are_not_rounded():
    assert whole([np.ones((2, 1), np.float32), np.array([[1e9 + 0.1]])]).values[-1, 0] == 1e9 + 0.1


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_infinity_in_a_long_vector_is_rejected_but_nan_and_huge_values_are_not(form):
    array, rejects = np.tile(np.array([[1, np.nan], [np.inf, 0], [3e38, -3e38]], np.float32), 9), []
    batch = whole(form(array), rejects=rejects)
    assert np.array_equal(dense(batch.values), array[[0, 2]], equal_nan=True)
    assert [reject.offset for reject in rejects] == [1]


def test_masked_values_and_markers_are_missing():
    assert columns(whole(np.ma.masked_equal([[1, 2], [-200, 4]], 2), missing=-200)) == {
        "vector": [[1, None], [None, 4]]
    }


def test_naming_a_position_splits_an_array_into_columns():
    batch = whole(X, keep=[2])
    assert roles(batch.profile) == {"0": "number", "1": "number", "2": "kept"}
    assert columns(batch)["2"] == X[:, 2].tolist()


def test_the_callers_sparse_matrix_is_left_as_it_was():
    matrix = sp.csr_array(([1.0, 2.0, 0.0], [2, 0, 1], [0, 3]), (1, 3))
    assert whole(matrix).values.indices.tolist() == [0, 2]
    assert matrix.indices.tolist() == [2, 0, 1]


TABLE = {
    "when": [datetime(2024, 1, 1, tzinfo=UTC), None, datetime(2024, 1, 3, tzinfo=UTC)],
    "x": [1.5, None, 3],
    "id": [2**62, 2**62 + 1, 5],
    "kind": ["a", None, "a"],
    "on": [True, False, None],
    "v": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]],
}
ROWS = [dict(zip(TABLE, row, strict=True)) for row in zip(*TABLE.values(), strict=True)]


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame(TABLE).astype({"kind": "category"}),
        pd.DataFrame(TABLE).set_index("when"),
        pl.DataFrame(TABLE, strict=False).with_columns(pl.col("kind").cast(pl.Categorical)),
        pa.table(TABLE),
        pa.table(TABLE).to_reader(1),
        ROWS,
        iter([ROWS[:1], ROWS[1], pa.table(TABLE)[2:]]),
    ],
    ids=["pandas", "pandas with an index", "polars", "Arrow", "Arrow stream", "dicts", "mixed"],
)
def test_frames_and_records_give_the_same_columns(data):
    batch = whole(data)
    assert columns(batch) == TABLE | {"on": [True, False, None]}
    assert list(roles(batch.profile).values()) == ["time", "number", "kept", "category", "category", "vector"]
    assert batch.times[0] == batch.times[1] == 1704067200e6


def test_odd_column_types_are_kept():
    table = pa.table(
        {
            "price": [Decimal("1.25"), Decimal("2.50")],
            "took": pa.array([1500, 20], pa.duration("ms")),
            "hash": pa.array([2**64 - 1, 1], pa.uint64()),
            "tags": [["a"], ["b", "c"]],
            "raw": [b"\xff", b"a"],
        }
    )
    assert columns(whole(table)) == {
        "price": [1.25, 2.5],
        "took": [1.5, 0.02],
        "hash": [2**64 - 1, 1],
        "tags": ['["a"]', '["b","c"]'],
        "raw": [b"\xff", b"a"],
    }


def test_numpy_values_inside_records_are_numbers():
    record = {"x": np.float32(1.5), "v": np.arange(2), "at": np.datetime64("2024-01-01T10:00")}
    assert columns(whole([record])) == {"x": [1.5], "v": [[0, 1]], "at": [datetime(2024, 1, 1, 10)]}


def test_one_record_is_read_under_a_given_profile():
    profile = whole(ROWS).profile
    assert columns(whole([{"x": "2", "kind": "new"}], profile))["v"] == [[None, None]]
    assert whole(X[0], whole(X).profile).values.tolist() == [X[0].tolist()]


def test_batches_whose_profile_grew_are_joined_with_missing_values():
    first = whole([{"s": {"indices": [1], "values": [2]}, "x": 1, "id": 1}])
    later = whole([{"s": {"indices": [3], "values": [4]}, "x": 2, "id": "b", "y": 5, "kind": "k"}], first.profile)
    assert first.profile.merged(later.profile) == later.profile == later.profile.merged(first.profile)
    assert columns(concatenate([first, later])) == {
        "s": [[0, 2, 0, 0], [0, 0, 0, 4]],
        "x": [1, 2],
        "id": ["1", "b"],
        "y": [None, 5],
        "kind": [None, "k"],
    }


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (X.astype(complex), "real numbers"),
        (np.zeros((3, 0)), "shape"),
        ([X, X[:, :2]], "2 numbers"),
        (42, "Give an array"),
        (sp.csr_array((1, 2**30)), "limit"),
    ],
)
def test_what_cannot_be_tuples_is_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        whole(data)


@pytest.mark.parametrize("data", [[], np.zeros((0, 3)), pd.DataFrame({"x": []})])
def test_no_data_gives_no_batch(data):
    assert list(read(data, InputSettings())) == []


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([date(2024, 1, 1), datetime(2024, 1, 2, 10, 30)], ["2024-01-01", "2024-01-02 10:30:00"]),
        ([datetime(2024, 1, 2), 5], ["2024-01-02 00:00:00", "5"]),
        ([pd.Timestamp("2024-01-01 00:00:00.123456789"), None], ["2024-01-01 00:00:00.123456789", None]),
        ([date(2024, 1, 1), None], [date(2024, 1, 1), None]),
        ([Decimal("1.5"), 2], [Decimal("1.5"), 2]),
    ],
)
def test_no_object_of_a_pandas_column_is_changed_to_suit_the_others(values, expected):
    frame = pd.DataFrame({"v": pd.Series(values, dtype=object), "x": [1.5, 2.5]})
    assert whole(frame, keep="v").table["v"].to_pylist() == expected


def test_maps_in_a_pandas_column_do_not_get_a_column_for_each_key():
    frame = pd.DataFrame({"x": np.arange(600) % 7, "m": [{"seen": {f"k{at}": at}} for at in range(600)]})
    found = columns(whole(frame))
    assert (list(found), found["m"][5]) == (["x", "m"], '{"seen":{"k5":5}}')


def test_drop_reaches_into_arrows_maps():
    maps = pa.array([[("card", "4111"), ("shop", "a")]], pa.map_(pa.string(), pa.string()))
    assert columns(whole(pa.table({"x": [1.5], "m": maps}), drop="m.card"))["m"] == ['[["shop","a"]]']


IDS = [2**60 + 1, None]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Series(IDS, dtype="Int64"), IDS),
        (pl.Series(IDS), IDS),
        (pa.array(IDS), IDS),
        (np.ma.array([IDS[0], 7], mask=[False, True]), IDS),
        ([np.int64(IDS[0]), None], IDS),
        (np.array(["é".encode(), b"a"]), ["é", "a"]),
        (np.array([b"\xff", b"a"]), [b"\xff", b"a"]),
    ],
)
def test_a_dict_of_columns_keeps_their_values(column, expected):
    assert whole({"x": [1.5, 2.5], "v": column}).table["v"].to_pylist() == expected


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"v": pl.Series([1], dtype=pl.Int128)}),
        pl.DataFrame({"v": pl.Series([Decimal(1)], dtype=pl.Object)}),
        pd.DataFrame({"v": pd.Series(["\udc80"], dtype=object)}),
    ],
)
def test_a_column_that_arrow_cannot_hold_is_refused_by_name(frame):
    with pytest.raises(InputError, match="column 'v'"):
        whole(frame)


def test_repeated_names_are_numbered():
    assert unique_names(["a", "a.2", "a", "a", "a.2"]) == ["a", "a.2", "a.1", "a.3", "a.2.1"]
    assert unique_names(["a"] * 50_000)[-1] == "a.49999"


@pytest.mark.parametrize("nested", [lambda value: {"a": value}, lambda value: [value], lambda value: [{"a": [value]}]])
def test_a_time_inside_a_frames_objects_is_not_cut_to_a_date(nested):
    cells = [nested(date(2024, 1, 1)), None, nested(datetime(2024, 1, 1, 5, 30))]
    assert "05:30" in columns(whole(pd.DataFrame({"x": [1.5, 0.5, 1], "o": cells})))["o"][2]


def test_a_frames_dicts_with_gaps_still_get_dotted_names():
    cells = [{"a": 1.5, "d": date(2024, 1, 1)}, None, {"a": np.nan}, {"a": 1}]
    assert columns(whole(pd.DataFrame({"o": cells})))["o.a"] == [1.5, None, None, 1]


def test_times_of_day_widen_to_the_finer_unit():
    parts = [{"x": [1.5], "t": pa.array([1], pa.time64(unit))} for unit in ("us", "ns")]
    batch = concatenate(list(read(parts[1], InputSettings(), whole(parts[0]).profile)))
    assert batch.table["t"].combine_chunks() == parts[1]["t"]
    assert whole(list(map(pa.table, parts))).table["t"].combine_chunks() == pa.array([1000, 1], pa.time64("ns"))


def test_numpy_times_in_steps_keep_their_value():
    assert columns(whole({"d": np.array([15, 3], "m8[10ms]")}))["d"] == [0.15, 0.03]


@pytest.mark.parametrize("kind", ["m8[ps]", "V2", [("a", "f8")]])
def test_a_numpy_column_that_cannot_be_held_is_refused(kind):
    with pytest.raises(InputError, match="Convert it"):
        whole({"x": np.ones(2), "d": np.zeros(2, kind)})
