import json
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamfold as sf
from streamfold.errors import InputError, SettingError
from streamfold.tuples.features import to_features, to_values
from streamfold.tuples.inference.profile_text import describe, from_toml, to_toml
from streamfold.tuples.values.times import to_microseconds, to_ticks
from tests.support import cli
from tests.tuples.helpers import columns, roles, whole, written

N = 3000


def flows():
    random = np.random.default_rng(0)
    return {
        "start": 1_700_000_000_000 + np.cumsum(random.integers(0, 50, N)),
        "src": [f"10.0.{a}.{b}" for a, b in random.integers(0, 4, (N, 2))],
        "srcPort": random.integers(1024, 65536, N),
        "dst_port": random.choice([22, 53, 80, 443], N),
        "proto": random.choice([6, 17], N),
        "volume": np.rint(10 ** random.uniform(0, 9, N)),
        "duration": random.exponential(2, N),
        "ttl": random.choice([63, 64, 128], N),
        "meter": np.cumsum(random.poisson(40, N)),
        "cookie": random.integers(2**60, 2**62, N),
        "note": [f"seen by probe {at}" for at in range(N)],
        "zone": random.choice(["dmz", "lan"], N),
    }


FLOW_ROLES = ["time", "kept", "kept", "category", "category", *["number"] * 3, "kept", "kept", "kept", "category"]


def test_flows_get_their_roles_with_no_settings():
    profile = whole(pa.table(flows())).profile
    assert list(roles(profile).values()) == FLOW_ROLES
    assert [column.name for column in profile.columns if column.transform == "asinh"] == ["volume"]
    assert profile.by_name["volume"].knee <= 2


def test_flows_come_back_with_exact_codes_and_equal_relative_errors():
    sent = flows()
    back = sf.fold(pa.table(sent)).table()
    for name in ("start", "src", "srcPort", "dst_port", "proto", "cookie"):
        assert back[name].to_pylist() == list(sent[name])
    volume = back["volume"].to_numpy()
    errors = np.abs(np.log(np.maximum(volume, 1) / sent["volume"]))
    assert volume.min() >= 0
    assert errors[sent["volume"] < 1e3].mean() < 1.5 * errors[sent["volume"] > 1e6].mean() + 0.01


def test_a_servers_port_stays_a_category_despite_a_tail_of_rare_ones():
    ports = np.where(np.arange(N) % 6, 443, np.arange(N) * 7 % 65536)
    assert roles(whole(pa.table({"port": ports, "x": np.ones(N)})).profile)["port"] == "category"


def test_a_value_far_above_the_knee_is_still_a_finite_feature():
    batch = whole(pa.table({"x": np.r_[np.logspace(-30, 0, 99) * np.tile([1, 9, 3], 33), -1e300]}))
    features = to_features(batch.values, batch.profile)
    assert np.abs(features).max() < 800
    assert np.allclose(to_values(features, batch.profile), batch.values, rtol=1e-9, atol=0)


@pytest.mark.parametrize("factor", [1e-6, 0.37, 1e4])
def test_roles_and_features_do_not_depend_on_units(factor):
    def standardised(batch):
        centers, scales = np.array([(column.center, column.scale) for column in batch.profile.numeric]).T
        return (to_features(batch.values, batch.profile) - centers) / scales

    table = flows()
    scaled = whole(pa.table(table | {name: table[name] * factor for name in ("volume", "duration", "ttl", "meter")}))
    assert list(roles(scaled.profile).values()) == FLOW_ROLES
    assert np.allclose(standardised(scaled), standardised(whole(pa.table(table))))
    assert np.allclose(to_values(to_features(scaled.values, scaled.profile), scaled.profile), scaled.values)


@pytest.mark.parametrize("seed", range(5))
def test_a_thin_tail_is_heavy_and_an_exponential_one_is_not(seed):
    random = np.random.default_rng(seed)
    size = random.lognormal(6, 0.4, 20_000) * np.where(random.random(20_000) < 0.03, 1 + random.pareto(1, 20_000), 1)
    profile = whole(pa.table({"a": size, "b": random.exponential(300, 20_000)})).profile
    assert [column.transform for column in profile.columns] == ["asinh", "none"]


def test_distant_groups_one_wild_value_and_sorting_leave_a_number_plain():
    random = np.random.default_rng(1)
    normal = random.normal(size=N)
    table = {
        "groups": normal + 500 * (random.random(N) < 0.3),
        "apart": 1 + normal / 20 + 500 * (random.random(N) < 0.3),
        "wild": np.r_[1e12, 50 + normal[1:]],
        "sorted": np.sort(normal),
        "constant": np.zeros(N),
        "response_time": random.uniform(1, 9, N),
    }
    profile = whole(pa.table(table)).profile
    assert {(column.role, column.transform) for column in profile.columns} == {("number", "none")}
    assert all(0 < column.scale < 10 for column in profile.columns)


def test_a_position_is_marked_and_is_what_the_grid_sees():
    steps = np.linspace(0, 1, 50)
    table = pa.table(
        {"speed": np.cos(steps * 40), "pickupLng": steps - 74, "pickupLat": 40 + steps, "lat_ms": steps % 0.1}
    )
    profile = whole(table).profile
    assert profile.grid_columns == ("pickupLat", "pickupLng")
    assert [column.degrees for column in profile.columns] == [None, "longitude", "latitude", None]


def test_settings_override_the_roles():
    table = pa.table(flows())
    profile = whole(table, keep="VOLUME", categories="ttl", grid_columns="meter").profile
    assert [profile.by_name[name].role for name in ("volume", "ttl", "meter")] == ["kept", "category", "number"]
    only = whole(table, columns="srcPort,src").profile
    assert {name: role for name, role in roles(only).items() if role != "kept"} == {
        "start": "time",
        "src": "category",
        "srcPort": "number",
    }


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"keep": "volum"}, "Did you mean 'volume'"),
        ({"keep": "ttl", "columns": "ttl"}, "also be kept"),
        ({"time_column": "zone"}, "as a time"),
        ({"drop": "volum"}, "Did you mean 'volume'"),
        ({"encoding": "utf-9"}, "no encoding"),
        ({"profile": "nowhere.toml"}, "Cannot use the profile"),
    ],
)
def test_a_wrong_setting_is_named(given, message):
    with pytest.raises((SettingError, InputError), match=message):
        whole(pa.table(flows()), **given)


def test_a_category_past_the_limit_is_refused():
    with pytest.raises(InputError, match="--keep"):
        whole(pa.table({"c": np.arange(12_000), "x": np.zeros(12_000)}), categories="c")


def test_the_same_settings_or_none_leave_a_stored_profile_and_words_cannot_become_its_time():
    table = pa.table(flows())
    profile = whole(table, keep="ttl").profile
    assert whole(table, profile, keep="ttl").profile == whole(table, profile).profile == profile
    with pytest.raises(SettingError):
        whole(table, profile, time_column="zone")


def test_toml_gives_the_profile_back_and_every_column_is_described():
    profile = whole(pa.table(flows() | {'a "b"\n': np.ones((N, 2)).tolist()}), missing="-1").profile
    assert from_toml(to_toml(profile)) == profile
    assert all(name in " ".join(describe(profile)) for name in profile.by_name)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "columns = []",
        *(
            f'[[columns]]\nname = "x"\n{rest}'
            for rest in ('role = "numbr"', 'role = "number"\nscale = 0', 'role = "kept"\ntype = "x"')
        ),
    ],
)
def test_a_wrong_profile_file_is_refused(tmp_path, text):
    with pytest.raises(SettingError, match="Cannot use the profile"):
        whole([{"x": 1}], profile=written(tmp_path, text, "p.toml"))


def test_inspect_prints_a_profile_that_can_be_edited_and_passed_back(tmp_path):
    path = written(tmp_path, "x,y,tag\n1.5,2,a\n3,4,b\n5,oops,a\n6,7,a\n")
    printed = cli("inspect", path)
    edited = written(tmp_path, printed.stdout.replace('"y"\nrole = "number"', '"y"\nrole = "kept"'), "p.toml")
    found = json.loads(cli("inspect", "-", "--profile", edited, "--json", input=path.read_text()).stdout)
    assert [(column["role"], column.get("type")) for column in found["columns"]][1] == ("kept", "string")
    assert "no tuples" in cli("inspect", written(tmp_path, ""), status=1).stderr


def test_inspect_gives_a_topic_the_profile_of_the_file_that_was_sent(tmp_path, broker, name):
    path = written(tmp_path, "when,x,tag\n" + "".join(f"13/01/2024 10:{at},{at % 7}.5,a\n" for at in range(10, 40)))
    cli("send", path, "--broker", broker.address, "--topic", name)
    assert cli("inspect", "--broker", broker.address, "--topic", name).stdout == cli("inspect", path).stdout


@pytest.mark.parametrize(
    "value",
    [
        *("2024-05-01T10:00", "2024-05-01 10:00:00.000Z", "2024-05-01T12:00+02:00", "2024-05-01T10", "2024/5/1 10:00"),
        *("1 May 2024 10:00", "May 1, 2024 10:00 AM", "Wed, 01 May 2024 10:00:00 GMT", "01/May/2024:05:00:00 -0500"),
        *(1714557600, 1714557600.0, "1714557600000", 1714557600 * 10**6, np.int64(1714557600 * 10**9)),
        *(datetime(2024, 5, 1, 10), datetime(2024, 5, 1, 10, tzinfo=UTC), np.datetime64("2024-05-01T10:00:00", "ns")),
    ],
)
def test_a_time_is_the_same_however_it_is_written(value):
    assert to_microseconds(value) == 1714557600 * 10**6


def test_a_date_is_its_midnight():
    assert {to_microseconds(value) for value in ("2024-05-01", "20240501", date(2024, 5, 1))} == {1714521600 * 10**6}


@pytest.mark.parametrize("value", ["01/02/2024", "2024-02-30", "2024-05-01T25:00", "soon", "", None, 1e300, True])
def test_an_unclear_time_is_not_guessed(value):
    with pytest.raises(SettingError, match="as a time"):
        to_microseconds(value)


@given(
    st.lists(st.datetimes(datetime(1000, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(
        ["%Y-%m-%dT%H:%M:%S.%f", "%d.%m.%Y %H:%M:%S,%f", "%d %B %Y, %I:%M:%S.%f %p", "%Y/%m/%d_%H.%M.%S.%f"]
    ),
)
def test_times_match_pythons_whatever_their_neighbours(times, spelling):
    text = [time.strftime(spelling) for time in times]
    expected = np.array(times, "M8[us]").astype(int).tolist()
    assert to_ticks(text, date_order="dmy").tolist() == expected
    assert to_ticks([*text, "junk", None], date_order="dmy").tolist()[:-2] == expected


@pytest.mark.parametrize(
    ("name", "cell", "stored", "time"),
    [
        ("date", "20240131", datetime(2024, 1, 31), "2024-01-31"),
        ("date", "45322.5", datetime(2024, 1, 31, 12), "2024-01-31T12"),
        ("date", "45322.33333", datetime(2024, 1, 31, 8), "2024-01-31T08"),
        ("date", "45322.5000028935", datetime(2024, 1, 31, 12, 0, 0, 250000), "2024-01-31T12:00:00.25"),
        ("ts", "1706702400.25", 1706702400.25, "2024-01-31T12:00:00.25"),
        ("at", "9999-12-31T01:00:00", datetime(9999, 12, 31, 1), "9999-12-31T01"),
    ],
)
def test_a_time_column_is_found_and_comes_back(tmp_path, name, cell, stored, time):
    batch = whole(written(tmp_path, f"{name},x\n{cell},1\n{cell},2\n"))
    assert (columns(batch)[name][0], batch.times[0]) == (stored, np.datetime64(time, "us").astype(int))


def test_nanoseconds_come_back():
    batch = whole([{"at": "2024-01-31T12:00:00.123456789Z", "x": 1}])
    assert (batch.table["at"][0].value, batch.times[0]) == (1706702400123456789, 1706702400123456)


def with_empty_column(folder, empty=""):
    return written(folder, "v,x,y\n" + "".join(f"{empty},{at * 3 % 7},{at * 5 % 11}\n" for at in range(400)))


@pytest.mark.parametrize("empty", ["", "NA"])
@pytest.mark.parametrize(
    ("cell", "start", "role", "order"),
    [
        (lambda at: at * 7 % 13 + 0.5, 400, "number", "xyv"),
        (lambda at: "ab"[at % 2], 400, "category", "xyv"),
        (lambda at: f"note {at}", 400, "kept", "vxy"),
        (lambda at: 404, 799, "number", "xyv"),
    ],
)
def test_a_column_that_starts_empty_gets_its_role_from_its_first_values(
    tmp_path, small_chunks, empty, cell, start, role, order
):
    rest = pa.table({"v": [cell(at) if at >= start else None for at in range(400, 800)], "x": [1] * 400})
    archive = sf.fold([with_empty_column(tmp_path, empty), rest], section_size=150)
    expected = [cell(at) if at >= start else None for at in range(800)]
    for _ in range(2):
        assert (roles(archive.profile)["v"], "".join(archive.profile.by_name)) == (role, order)
        assert archive.table()["v"].to_pylist() == expected
        assert len(archive.cluster(2).labels) == 800
        archive.compact()
    if role == "number":
        np.testing.assert_array_equal(archive.reconstruct()[:, 2], np.array(expected, float))
    else:
        assert len(archive.where(v=None)) == start


def test_a_column_that_stays_empty_comes_back_and_a_later_file_may_fill_it(tmp_path):
    path, out = with_empty_column(tmp_path), tmp_path / "out"
    profile = written(tmp_path, to_toml(whole(path).profile), "profile.toml")
    assert "empty so far: v" in cli("run", path, "--out", out, "--profile", profile, "--distinct-by", "v").stderr
    with sf.open(out) as archive:
        assert (len(archive.where(v=None)), len(archive.where(v="a"))) == (400, 0)
        archive.export(tmp_path / "back.csv")
        assert columns(whole(tmp_path / "back.csv"))["v"] == [None] * 400
    for size in (50, 60):
        later = written(tmp_path, "v,x,y\n" + "".join(f"{at * 7 % size}.5,1,2\n" for at in range(size)))
        cli("run", later, "--out", out, "--profile", profile, "--append")
    assert sf.open(out).reconstruct([400, 401]).tolist() == [[1, 2, 0.5], [1, 2, 7.5]]
    assert roles(whole(later, profile=str(profile), keep="V").profile)["v"] == "kept"
