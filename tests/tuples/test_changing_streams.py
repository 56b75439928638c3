"""Streams whose fields come, go and change type, and whose first tuples mislead."""

import json
import tracemalloc
from datetime import UTC, date, datetime
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from streamfold.errors import InputError, SettingError
from streamfold.tuples.batch import concatenate
from streamfold.tuples.inference.overrides import with_roles
from streamfold.tuples.inference.revision import Reviser
from streamfold.tuples.messages.blocks import pack
from streamfold.tuples.messages.decoding import decode, infer_profile
from tests.tuples.helpers import columns, decoded, messages, roles, settings, whole, written

GREETINGS = [{"test": True, "msg": "hello", "n": 0}] * 3


def readings(count, **more):
    random = np.random.default_rng(count)
    pairs = random.normal((20, 900), (2, 50), (count, 2)).round(2).tolist()
    return [{"temp": temp, "load": load, "kind": "ab"[int(load) % 2]} | more for temp, load in pairs]


def placed(count):
    places = np.random.default_rng(1).normal((52, 13), 0.1, (count, 2)).tolist()
    return [each | {"loc": {"lat": lat, "lon": lon}} for each, (lat, lon) in zip(readings(count), places, strict=True)]


def followed(first, later, step=1, **given):
    """All tuples as a worker reads them when `later` comes `step` at a time, and the profile after each step."""
    sent, chosen = messages([*first, *later]), settings(**given)
    profiles, batches, reviser = [infer_profile(sent[: len(first)], chosen)], [], Reviser(chosen)
    for start, end in pairwise([0, *range(len(first), len(sent), step), len(sent)]):
        batch, rejects = decode(sent[start:end], 0, profiles[-1], chosen)
        assert rejects == []
        profiles.append(profiles[-1].merged(reviser.see(batch) or batch.profile))
        batches.append(batch.conformed(profiles[-1]))
    return concatenate(batches), profiles


def features(profile):
    return [column.name for column in profile.columns if column.role != "kept"]


@pytest.mark.parametrize("first", [GREETINGS, [{"note": "1 of us says hello to all, " * 9}], [{"temp": 0, "load": 0}]])
@pytest.mark.parametrize("step", [7, 400])
def test_tests_at_the_start_are_stored_and_do_not_decide_the_features(first, step):
    batch, profiles = followed(first, readings(400), step)
    assert (profiles[0].judged, profiles[0].revision) == (len(first), 0)
    assert (features(batch.profile), batch.profile.judged, batch.profile.revision) == (["temp", "load", "kind"], 0, 1)
    assert 25 < batch.profile.by_name["load"].scale < 100
    assert [{k: v for k, v in row.items() if v is not None} for row in batch.table.to_pylist()] == first + readings(400)


@pytest.mark.parametrize("step", [1, 60])
def test_test_arrays_of_another_length_do_not_shut_the_real_ones_out(step):
    real = np.random.default_rng(0).normal(size=(60, 4))
    batch, _ = followed([[0, 0]] * 3, real.tolist(), step)
    texts = batch.table["vector._other"].drop_null().to_pylist() if step == 1 else []
    vectors = columns(batch)["vector.4"][3 + len(texts) :]
    assert ([*map(json.loads, texts), *vectors], len(texts) < 20) == (real.tolist(), True)
    assert (batch.profile.grid_columns, batch.profile.revision) == (("vector.4",), 1)


def test_a_slow_stream_that_is_what_it_seemed_settles_with_no_revision():
    profile = followed(readings(25), readings(500), 20)[0].profile
    assert (profile.judged, profile.revision) == (0, 0)


@pytest.mark.parametrize("before", [5, 300])
def test_a_late_position_is_what_the_grid_clusters(before):
    profile = followed(readings(before), placed(400), 9)[0].profile
    assert (profile.grid_columns, profile.revision > 0) == (("loc.lat", "loc.lon"), True)
    latitude = profile.by_name["loc.lat"]
    assert (latitude.degrees, 0.05 < latitude.scale < 0.2) == ("latitude", True)


def test_settings_may_name_fields_that_the_greetings_lack_but_not_misspell_them():
    profile = followed(GREETINGS, placed(100), 10, grid_columns="loc.lat,loc.lon", keep="load")[0].profile
    assert (features(profile), profile.by_name["loc.lon"].center) == (
        ["loc.lat", "loc.lon", "temp", "kind"],
        pytest.approx(13, 0.01),
    )
    with pytest.raises(SettingError, match="Did you mean 'temp'"):
        decoded(readings(3), keep="tmp")


def test_a_stream_that_began_with_many_heartbeats_gains_its_features():
    batch, _ = followed([{"alive": True, "n": at % 3} for at in range(300)], readings(1100), 15)
    assert {"temp", "load", "kind"} < set(features(batch.profile))


@pytest.mark.parametrize("step", [1, 450])
@pytest.mark.parametrize("nested", [True, False])
def test_ever_new_keys_are_kept_whole_and_later_fields_work(step, nested):
    maps = [{f"k{at}x{key}": key for key in range(10)} for at in range(160 if step == 1 else 450)]
    sent = [each | ({"m": keys} if nested else keys) for each, keys in zip(readings(len(maps)), maps, strict=True)]
    tracemalloc.start()
    batch, _ = followed(
        sent[:step], [*sent[step:], *(each | {"late": at % 4 / 2} for at, each in enumerate(readings(9)))], max(step, 3)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    for row, keys in zip(batch.table.to_pylist(), maps, strict=False):
        spread = {name.removeprefix("m."): value for name, value in row.items() if "x" in name and value is not None}
        assert spread | json.loads(row["m" if nested else "_other"] or "{}") == keys
    assert len(batch.profile.columns) < (140 if step == 1 else 6)
    assert (roles(batch.profile)["late"], peak < 40e6) == ("number", True)


def test_an_object_with_many_optional_fields_is_no_map():
    sent = [{"m": {f"f{(at * 7 + key) % 90}": at / 7 % 3 for key in range(5)}} for at in range(400)]
    assert len(decoded(sent)[0].profile.numeric) == 90


def test_a_number_field_that_turns_into_words_keeps_them_and_counts_them():
    words = [each | {"temp": f"A{at}"} for at, each in enumerate(readings(5))]
    batch, _ = followed(readings(300), [*words, {"temp": "1.10", "load": "007", "kind": "a"}])
    assert batch.table["temp"].to_pylist()[-7:] == [
        str(readings(300)[-1]["temp"]),
        *(f"A{at}" for at in range(5)),
        "1.10",
    ]
    assert (batch.table["load"][-1].as_py(), batch.values[-1].tolist()) == ("007", [1.1, 7])
    assert (np.isnan(batch.values[:, 0]).sum(), batch.not_numbers()) == (5, {"temp": 5})


@pytest.mark.parametrize("given", [{}, {"keep": "v"}])
@pytest.mark.parametrize(
    "late", ["007", "02014", "0x1F", "+4915112345678", "12345678901234567890123", "0.1234567890123456789"]
)
def test_a_late_name_in_a_column_of_numbers_stays_as_written(tmp_path, small_chunks, given, late):
    path = written(tmp_path, "v,x\n" + "".join(f"{at * 7 % 13},{at % 3}\n" for at in range(200)) + f"{late},1\n")
    assert whole(path, **given).table["v"].to_pylist()[-2:] == [str(199 * 7 % 13), late]


def test_values_that_do_not_fit_a_vector_are_kept_beside_it():
    odd = [[1.5], "none", [1, "two"], [1, float("inf")], [2**60 + 1, 0], ["007", 1]]
    batch, _ = followed(readings(300, v=[0.5, 1]), [{"temp": 1, "v": value} for value in odd])
    stored = batch.table["v._other"].to_pylist()[-7:]
    assert stored == [None, "[1.5]", "none", '[1,"two"]', "[1,Infinity]", f"[{2**60 + 1},0]", '["007",1]']
    assert batch.not_numbers() == {"v": 6}


def test_times_in_messages_and_late_ones_are_timestamps(tmp_path, small_chunks):
    batch, _ = followed(readings(300, at="2024-01-31T11:00:00+01:00", ended=None), readings(1, ended="2024-02-01"))
    assert (batch.table["at"][0].as_py(), batch.table["ended"][-1].as_py()) == (
        datetime(2024, 1, 31, 10, tzinfo=UTC),
        date(2024, 2, 1),
    )
    path = written(tmp_path, "x,when\n" + "1,\n2,\n" * 60 + "3,2024-01-31 10:00:00\n")
    for given in ({}, {"time_column": "when"}):
        assert whole(path, **given).table["when"][-1].as_py() == datetime(2024, 1, 31, 10)
    assert whole(path, time_column="when").times[-1] == 1706695200e6


def keyed(values, keys, headers=(), profile=None, **given):
    sent = [each._replace(key=key, headers=headers) for each, key in zip(messages(values), keys, strict=True)]
    return decode(sent, 0, profile or infer_profile(sent, settings(**given)), settings(**given))


def test_keys_and_named_headers_are_stored_and_a_reject_keeps_them():
    headers = (("trace", b"t1"), ("secret", b"s"))
    keys = [b"007", None, "é".encode(), (7).to_bytes(4), b"bad"]
    batch, [reject] = keyed([*readings(4), b"?"], keys, headers)
    assert (columns(batch)["key"], roles(batch.profile)["key"]) == (["007", None, "é", "0x00000007"], "kept")
    assert (reject.key, reject.headers) == (b"bad", headers)
    sent = [each._replace(headers=headers) for each in messages([block for block, _ in pack(readings(3), settings())])]
    chosen = settings(headers="tra*")
    assert decode(sent, 0, infer_profile(sent, chosen), chosen)[0].table.to_pylist()[2] == readings(3)[2] | {
        "headers.trace": "t1"
    }


def test_a_field_called_key_and_the_messages_key_both_survive():
    both = keyed(readings(3, key="field"), [b"k"] * 3)[0]
    assert (columns(both)["key"][0], columns(both)["_key"][0]) == ("field", "k")
    later = keyed(readings(3, key="field"), [b"k"] * 3, profile=keyed(readings(3), [b"k"] * 3)[0].profile)[0]
    assert (columns(later)["key"][0], columns(later)["_key"][0]) == ("k", "field")


def test_dropped_fields_are_stored_nowhere():
    secrets = {"user": {"name": "SECRET"}, "items": [{"card": "SECRET", "n": 1}]}
    sent = [each | secrets | {"m": {f"k{at}": 1, f"pin{at}": "SECRET"}} for at, each in enumerate(readings(60))]
    drop = "User,items.card,m.pin*,key"
    batch = keyed(sent, [b"SECRET"] * 60, drop=drop)[0]
    blocks = [block for block, _ in pack(sent, settings())]
    for each in (batch, decoded(sent, batch.profile)[0], decoded(blocks, drop=drop)[0], whole(sent, drop=drop)):
        assert each.table.to_pylist()[0] == readings(60)[0] | {"items": '[{"n":1}]', "m": '{"k0":1}'}
    assert not any(b"SECRET" in block for block, _ in pack(sent, settings(drop=drop)))


def test_each_setting_for_roles_replaces_its_earlier_value():
    first = whole(placed(300), keep="load", categories="temp").profile
    second = with_roles(first, settings(keep="kind"))
    assert (features(second), roles(second)["temp"], second.revision) == (
        ["temp", "load", "loc.lat", "loc.lon"],
        "category",
        1,
    )
    assert with_roles(second, settings(keep="kind")) is with_roles(second, settings()) is second
    third = with_roles(second, settings(columns="load,temp"))
    assert (features(third), third.grid_columns) == (["temp", "load"], ())
    plain = with_roles(third, settings(), exactly=True)
    assert (roles(plain), plain.grid_columns) == (roles(whole(placed(300)).profile), ("loc.lat", "loc.lon"))
    assert first.merged(plain) is plain.merged(first) is plain


def test_a_column_that_becomes_a_number_is_measured_from_the_next_tuples():
    profile = with_roles(whole(readings(300), keep="load").profile, settings(), exactly=True)
    revised = Reviser(settings()).see(decoded(readings(150), profile)[0])
    assert (revised.revision, 40 < revised.by_name["load"].scale < 60) == (2, True)


def test_a_stored_vector_leaves_the_grid_or_the_mining_but_stays_a_vector():
    batch = whole(readings(50, v=[1.5, 2]))
    stored = with_roles(batch.profile, settings(keep="v"))
    assert (roles(stored)["v"], stored.grid_columns) == ("vector", ("temp", "load", "kind"))
    mined = with_roles(batch.profile, settings(columns="load"), mining=True)
    assert batch.conformed(mined).values[:, 0].tolist() == columns(batch)["load"]
    assert mined.width == 1


def test_another_table_is_not_added_to_a_stream_by_mistake():
    with pytest.raises(InputError, match="does not fit the stream"):
        whole(pa.table({"other": [1.5]}), whole(readings(9)).profile)


@pytest.mark.parametrize("other", [{}, {"a": 1}])
def test_an_empty_object_is_stored(other):
    records = readings(3, e={}) + readings(3, e=other)
    batch, _ = followed(records, records * 20, 120)
    assert batch.table["e"].to_pylist() == [None if each["e"] else "{}" for each in records] * 21
    assert roles(batch.profile)["e"] == "kept"


def test_a_field_named_vector_may_hold_words():
    batch = whole(readings(5, vector=["a", "b"]) + readings(1, vector=["c"]))
    assert columns(batch)["vector"] == ['["a","b"]'] * 5 + ['["c"]']


def test_a_setting_may_name_a_field_that_is_null_at_first():
    first = whole(readings(2, g=None), keep="G")
    assert columns(first)["g"] == [None, None]
    assert columns(whole(readings(1, g="a"), first.profile))["g"] == ["a"]


def test_drop_reaches_the_elements_of_arrays_and_the_places_of_points():
    batch, _ = followed([[1.5, "card 4111", "a"]] * 3, [[0.5, "card 4112", "b"]], drop="1")
    assert batch.table.to_pydict() == {"0": [1.5] * 3 + [0.5], "1": [None] * 4, "2": [*"aaab"]}
    assert "latitude" not in columns(whole([{"type": "Point", "coordinates": [13.5, 52.5]}], drop="latitude"))


def test_a_category_with_too_many_values_does_not_stop_a_young_stream():
    later = [{"x": at % 7, "c": f"k{at}"} for at in range(10_100)]
    batch, _ = followed(later[:3], later, len(later), categories="c")
    assert (len(batch), batch.profile.judged) == (10_103, 0)
