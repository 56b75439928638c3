from decimal import Decimal

import msgpack
import numpy as np
import pyarrow as pa
import pytest

import streamfold as sf
from streamfold.tuples.inference.profile_text import to_toml
from streamfold.tuples.messages.blocks import pack
from tests.tuples.helpers import columns, decoded, roles, settings, whole, written


def table(folder, values, name="v"):
    return written(folder, f"{name};x\n" + "".join(f"{value};{at * 3 % 7}\n" for at, value in enumerate(values)))


def sent(path, **given):
    return decoded([message for message, _ in pack(path, settings())], **given)[0]


TEXTS = [["1.10", "1.1", "1.2"], ["1.9", "1.10", "1.11"], ["1,10", "1,1"], ["0.1234567890123456789", "0.5"]]


@pytest.mark.parametrize("role", ["keep", "categories"])
@pytest.mark.parametrize("values", TEXTS)
def test_text_that_its_value_would_not_give_back_stays_text(tmp_path, values, role):
    path, given = table(tmp_path, values), {role: ["v"]}
    assert sf.fold(path, **given).table()["v"].to_pylist() == values
    assert columns(whole([{"v": value, "x": 1} for value in values], **given))["v"] == values
    assert columns(sent(path, **given))["v"] == values


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1.50", "2.25", "3.00", "0"], [1.5, 2.25, 3, 0]),
        (["1,50", "2,25"], [1.5, 2.25]),
        (["1.5", "2.25", "3.0", "NA"], [1.5, 2.25, 3, None]),
        (["0.30000000000000004", "0.00012345678901234567"], [0.1 + 0.2, 0.00012345678901234567]),
        (["7.0", "8.0"], [7, 8]),
        (["1.500000e+00", "2.000000e-01"], [1.5, 0.2]),
        ([f"{at}.5" for at in range(300)] + ["0.250"], [at + 0.5 for at in range(300)] + [0.25]),
    ],
)
def test_kept_quantities_are_numbers(tmp_path, values, expected):
    assert columns(whole(table(tmp_path, values), keep="v"))["v"] == expected


def test_the_first_values_decide_whether_a_later_zero_counts(tmp_path, small_chunks):
    versions = ["1.8", "1.9"] * 50 + ["1.10"] * 100
    assert sf.fold(table(tmp_path, versions), keep="v").table()["v"].to_pylist() == versions
    assert columns(sent(table(tmp_path, versions), keep="v"))["v"] == versions
    prices = ["1.80", "1.95"] * 50 + ["1.1", "1.10"] * 50
    assert columns(whole(table(tmp_path, prices), keep="v"))["v"] == list(map(float, prices))


@pytest.mark.parametrize(
    ("name", "values"),
    [("app_version", ["1.10", "1.11"]), ("firmware", ["1.0", "2.0"]), ("icdCode", ["250.10", "1.20"])],
)
def test_versions_and_codes_are_known_by_their_names(tmp_path, name, values):
    for batch in (whole(table(tmp_path, values * 10, name)), sent(table(tmp_path, values * 10, name))):
        assert (roles(batch.profile)[name], columns(batch)[name]) == ("category", values * 10)


def test_a_decimal_that_float64_would_round_comes_back():
    amounts = [Decimal("12345678901234567.89"), Decimal("1.10")]
    back = columns(whole(pa.table({"v": amounts, "x": [1, 2]}), keep="v"))["v"]
    assert list(map(Decimal, back)) == amounts


def test_a_column_is_read_by_value_if_it_was_a_number(tmp_path):
    path = table(tmp_path, ["1.10", "1.2"])
    text = to_toml(whole(path).profile)
    for profile, given in ((text, {"keep": "v"}), (text.replace('"number"', '"kept"', 1), {})):
        batch = whole(path, profile=str(written(tmp_path, profile, "profile.toml")), **given)
        assert (roles(batch.profile)["v"], columns(batch)["v"]) == ("kept", [1.1, 1.2])


def test_a_large_id_that_came_late_is_not_rounded_by_a_later_fraction(small_chunks):
    parts = [pa.table({"id": ids, "x": [1.5] * len(ids)}) for ids in ([7] * 40, [2**53 + 1], [0.5])]
    assert sf.fold(parts).table()["id"].to_pylist()[-3:] == ["7", str(2**53 + 1), "0.5"]
    first = whole(parts[0]).profile
    large, fractional = (whole(part, first).profile for part in parts[1:])
    assert large.merged(fractional).by_name["id"].type == fractional.merged(large).by_name["id"].type == "string"


def test_large_whole_numbers_are_exact():
    values = [2**60 + 1, 2**60 + 2]
    assert sf.fold({"v": values, "x": [1, 2]}).table()["v"].to_pylist() == values


@pytest.mark.parametrize("fraction", ["", ",5", ".5"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("host", ["192.168.100.101", "192.168.178.120"] * 15),
        ("host", ["192.168.100.101"] * 29 + ["10.0.0.1"]),
        ("customer_id", ["123 456 789", "223 456 781"]),
    ],
)
def test_addresses_and_ids_in_groups_of_three_are_not_billions(tmp_path, name, values, fraction):
    rows = "".join(f"{value};{at * 3 % 7}{fraction}\n" for at, value in enumerate(values))
    path = written(tmp_path, f"{name};x\n{rows}")
    for batch in (whole(path), sent(path), whole([{name: value, "x": 1} for value in values])):
        assert (roles(batch.profile)[name], columns(batch)[name]) == ("kept", values)


def test_billions_with_points_are_numbers(tmp_path):
    path = table(tmp_path, ["1.234.567.890", "2.100.100.100", "3.500.000.000"])
    assert columns(whole(path))["v"] == [1234567890, 2100100100, 3500000000]


@pytest.mark.parametrize(
    ("values", "first"),
    [(pa.array([20240131, 20240201], pa.int32()), "2024-01-31"), (pa.array([45322.5, 45322.500001]), "2024-01-31T12")],
)
def test_a_frames_numbers_stay_numbers_when_they_are_its_time(values, first):
    frame = pa.table({"date": values, "x": [1.5, 2.5]})
    back = sf.fold(frame).table()
    assert back.select(frame.column_names).equals(frame)
    assert back["time"].to_numpy()[0] == np.datetime64(first)


@pytest.mark.parametrize("values", [["Sunset 2024-01-05", "Monthly 2024-01-06"], ["2024-01-05T10:00+99:00"] * 2])
def test_text_that_only_resembles_a_time_stays_text(tmp_path, values):
    assert columns(whole(table(tmp_path, values)))["v"] == values


@pytest.mark.parametrize("ending", [":00", "/10", "_1"])
def test_more_digits_after_a_number_are_not_its_unit(tmp_path, ending):
    values = [f"{at % 12 + 8}{ending}" for at in range(30)]
    assert columns(whole(table(tmp_path, values)))["v"] == values


def test_a_marker_is_found_in_float32():
    frame = pa.table({"v": pa.array([1.5, -999.9, 2], pa.float32())})
    assert whole(frame, missing="-999.9").table["v"].to_pylist() == [1.5, None, 2]


def test_fields_beside_a_sparse_vector_are_stored():
    records = [{"s": {"indices": [at], "values": [2.5], "unit": "kg"}} for at in range(2)]
    for data in (records, pa.Table.from_pylist(records)):
        assert columns(whole(data)) == {"s": [[2.5, 0], [0, 2.5]], "s.unit": ["kg", "kg"]}


def test_a_field_named_vector_may_have_another_length_as_any_field_may():
    records = [{"id": at, "vector": [at + 0.5, 1]} for at in range(30)]
    batch, rejects = decoded([*records, {"id": 30, "vector": []}, [1.5]])
    assert (batch.table.to_pylist()[-1], len(rejects)) == ({"id": 30, "vector._other": "[]"}, 1)


def test_an_extension_of_msgpack_keeps_its_bytes():
    batch, _ = decoded([msgpack.packb({"x": 1, "e": msgpack.ExtType(5, b"abc")})])
    assert columns(batch)["e"] == ['{"type":5,"data":"YWJj"}']


@pytest.mark.parametrize("kind", [pa.int32(), pa.float32(), pa.bool_(), pa.timestamp("ms"), pa.decimal128(9, 2)])
def test_a_frames_empty_column_keeps_its_type_and_may_later_hold_another(tmp_path, kind):
    table = pa.table({"x": [1.5, 2.5], "empty": pa.nulls(2, kind), "tags": [["a"], []]})
    assert sf.fold(table, tmp_path).table(columns=table.column_names).equals(table)
    found = sf.fold(table.set_column(1, "empty", [["a", "b"]]), tmp_path, append=True).table()
    assert found["empty"].to_pylist() == [None, None, "a", "b"]


def test_a_list_of_times_that_python_cannot_hold_is_refused_by_name():
    with pytest.raises(sf.InputError, match="'visits'"):
        sf.fold(pa.table({"x": [1.5], "visits": pa.array([[2**62]], pa.list_(pa.timestamp("us")))}))
