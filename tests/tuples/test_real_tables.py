"""Tables as people bring them, each of which could lose or change a value unnoticed."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamfold.errors import InputError
from streamfold.tuples.messages.blocks import pack
from tests.tuples.helpers import columns, decoded, roles, settings, whole, written

ROWS = 400


def measured(**more):
    """A data frame with enough measurements that its numbers are not stored exactly anyway."""
    return pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 5)), columns=list("abcde")).assign(**more)


def drawn(low, high, seed=1):
    return np.random.default_rng(seed).integers(low, high, ROWS)


@pytest.mark.parametrize(
    "rows",
    [
        "2,6;1,361\n3,70;980\n",
        "2,6;1,360\n3,75;1,292\n",
        "2,6;1,361\n3,70;1,212,400\n",
        "2,6;1.360;0.5\n3,7;2.400;1.5\n",
    ],
)
def test_thousands_beside_decimal_commas_are_not_read_as_fractions(tmp_path, rows):
    header = ";".join("abc"[: rows.count(";") // 2 + 1])
    with pytest.raises(InputError, match=r"column 'b'.*--decimal"):
        whole(written(tmp_path, f"{header}\n{rows}"))


def test_three_decimals_after_a_comma_need_no_setting(tmp_path):
    found = columns(whole(written(tmp_path, "a;b;c\n2,0;48,120;1.360\n3,7;48,455;980\n")))
    assert found == {"a": [2.0, 3.7], "b": [48.12, 48.455], "c": [1360, 980]}


@pytest.mark.parametrize("negative", ["-$10.50", "($10.50)", "(10.50)", "10.50-"])
def test_negative_amounts_stay_numbers(tmp_path, negative):
    unit = "$" * ("$" in negative)
    path = written(tmp_path, "a,amount\n" + f"1,{unit}7.25\n2,{negative}\n" * 5)
    assert columns(whole(path))["amount"] == [7.25, -10.5] * 5


def test_a_limit_of_detection_does_not_turn_measurements_into_words():
    frame = measured(lead=["<0.1" if value < 10 else f"{value / 100}" for value in drawn(0, 50)])
    batch = whole(frame)
    assert (roles(batch.profile)["lead"], batch.table["lead"].to_pylist()) == ("number", frame["lead"].tolist())
    assert batch.not_numbers() == {"lead": (frame["lead"] == "<0.1").sum()}
    assert whole(frame, missing=["<0.1"]).not_numbers() == {}


def test_only_whole_words_of_a_name_make_an_id():
    ids = {name: drawn(10**5, 10**6) for name in ("customerid", "order_no", "sku", "user_key", "deviceId")}
    features = {name: drawn(20, 90) for name in ("covid", "skid", "wave_number", "humid", "year")}
    found = roles(whole(measured(**ids, **features)).profile)
    assert list(found.values())[5:] == ["kept"] * 5 + ["number"] * 5


def test_a_zeek_log_has_its_names_and_no_bad_rows(tmp_path):
    top = "#separator \\x09\n#path\tconn\n#fields\tts\tproto\tduration\n#types\ttime\tenum\tinterval\n"
    log = written(tmp_path, top + "1700000000.5\ttcp\t0.25\n1700000001.5\tudp\t-\n#close\t2023-11-14\n", "conn.log")
    assert columns(whole(log)) == {
        "ts": [1700000000.5, 1700000001.5],
        "proto": ["tcp", "udp"],
        "duration": [0.25, None],
    }


def test_large_ids_are_not_rounded_in_lists_dicts_or_with_a_point(tmp_path):
    large = 2**60 + 1
    assert json.loads(columns(whole(measured(seen=[[large, 2]] * ROWS)))["seen"][0]) == [large, 2]
    assert columns(whole({"a": [0.5, 1.5], "id": [2**63 + 1, 1]}))["id"] == [2**63 + 1, 1]
    assert columns(whole(written(tmp_path, f"a,id\n0.5,{large}.0\n1.5,7.0\n")))["id"] == [large, 7]


def test_a_nested_field_and_a_dotted_column_of_one_name_both_survive():
    assert columns(whole(pa.table({"a": [{"b": 1.5}], "a.b": [2.5]}))) == {"a.b": [1.5], "a.b.1": [2.5]}


def test_periods_are_times():
    batch = whole(measured(p=pd.period_range("2020-01", periods=ROWS, freq="M")))
    assert str(columns(batch)["p"][1]) == "2020-02-01 00:00:00"


def test_short_files_that_spell_a_name_in_two_cases_share_its_column(tmp_path):
    paths = [written(tmp_path, "a,b\n1,2\n", "1.csv"), written(tmp_path, "B,a\n4,3\n", "2.csv")]
    assert columns(whole(paths)) == {"a": [1, 3], "b": [2, 4]}


def test_a_file_that_lacks_the_header_of_the_others_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"2\.csv has none of the columns"):
        whole([written(tmp_path, "a,b\n1,2\n", "1.csv"), written(tmp_path, "3,4\n5,6\n", "2.csv")])


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("table", [{"n": 2, "data": [{"a": 1}, {"a": 2}]}, {"a": {"0": 1.5, "1": 2.5}}])
def test_a_table_in_one_json_object_does_not_pass_for_one_tuple(tmp_path, table, indent):
    with pytest.raises(InputError, match="it is one object"):
        whole(written(tmp_path, json.dumps(table, indent=indent), "table.json"))


def test_a_declared_category_is_one_for_the_worker_too():
    sent = [block for block, _ in pack(measured(shop=pd.Categorical(drawn(100, 180))), settings())]
    assert roles(decoded(sent)[0].profile)["shop"] == "category"


def test_an_id_that_looks_like_an_exponent_stays_text(tmp_path):
    assert columns(whole(written(tmp_path, "a,id\n1e3,12E3\n2,7\n"))) == {"a": [1000, 2], "id": ["12E3", "7"]}
