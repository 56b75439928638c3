from decimal import Decimal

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
