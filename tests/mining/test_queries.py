import datetime
import json
import signal
import subprocess
import sys
from decimal import Decimal
from itertools import pairwise

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamfold as sf
from streamfold.app.terminal.browsing import as_records
from streamfold.archive.export import whole_file
from streamfold.archive.format.manifest import Position
from streamfold.archive.format.place import Place
from streamfold.archive.query import conditions
from streamfold.archive.query.filtering import Filter
from streamfold.archive.read import arrow
from streamfold.archive.write.sectioning import Sectioner
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import read as read_tuples
from tests.mining.archives import START
from tests.support import cli

field = pc.field


def trips():
    """Six sections of 200. `job` rises, and each `site` is in two sections whose ranges of text all overlap."""
    random, n = np.random.default_rng(0), np.arange(1200)
    return pa.table(
        {
            "when": pa.array(START + n * 10**6, pa.timestamp("us", "UTC")),
            "job": n // 100,
            "site": np.where(n % 2, np.array(["k", "m", "o'; --"])[n // 400], np.array(["a", "z"])[n % 4 // 2]),
            "delay": pa.array(random.integers(-20, 200, 1200), mask=n % 13 == 0),
            "fare": random.normal(20, 5, 1200).round(2),
        }
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("queries") / "trips"
    sf.fold(trips(), path, section_size=200, max_error=0, keep=["job"], categories=["site"]).close()
    return path


@pytest.fixture(scope="module")
def stored(folder):
    with sf.open(folder) as archive:
        yield archive


@pytest.fixture
def read(monkeypatch):
    """For each section that is asked for, by its first offset, the columns."""
    asked, table = {}, arrow.table

    def noting(parts, wanted, rows=None):
        for part in parts:
            asked.setdefault(part.stored.entry.extent.first.offset, set()).update(wanted.names)
        return table(parts, wanted, rows)

    monkeypatch.setattr(arrow, "table", noting)
    return asked


def offsets(archive):
    return archive.table(columns="offset")[0].to_pylist()


ATOMS = st.one_of(
    st.builds(lambda low: field("job") > low, st.integers(-1, 12) | st.floats(-1, 12)),
    st.builds(lambda low: field("delay") <= low, st.integers(-30, 210)),
    st.builds(lambda low: field("fare") >= low, st.floats(0, 40)),
    st.builds(lambda low: field("offset") < low, st.integers(0, 1300)),
    st.builds(lambda site: field("site") == site, st.sampled_from("akmq")),
    st.builds(lambda sites: field("site").isin(sites), st.lists(st.sampled_from("akmq"), min_size=1)),
    st.sampled_from([field("delay").is_null(), field("site").is_null(), field("fare") * 5 > field("delay")]),
)
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda each: st.builds(lambda a, b, how: [a & b, a | b, ~a][how], each, each, st.integers(0, 2)),
    max_leaves=4,
)


@given(EXPRESSIONS)
def test_a_filter_gives_other_tuples_than_arrow_on_the_whole_table(stored, expression):
    assert offsets(stored.filter(expression)) == stored.table().filter(expression)["offset"].to_pylist()


@pytest.mark.parametrize(
    "query",
    [
        "select site, count(*), sum(delay), max(fare) from archive group by 1 order by 1",
        "select count(*) from archive",
        "select fare, job from archive where delay > 60 and site in ('k', 'm') order by all",
        "select count(*) from archive where delay is null or job = 3",
        "select count(*) from archive a join archive b on a.delay = b.job",
        "select job from archive where \"when\" >= '2024-05-01 00:19:00' order by fare desc, job limit 3",
        "select job from archive limit 1",
        "select fare from archive where job = 99",
    ],
)
def test_sql_answers_otherwise_than_duckdb_on_the_input(stored, query):
    with duckdb.connect() as connection:
        connection.execute("set TimeZone = 'UTC'").register("archive", trips())
        assert stored.sql(query).to_pylist() == connection.sql(query).to_arrow_table().to_pylist()


def with_own_duckdb(archive):
    with duckdb.connect() as connection:
        return connection.register("t", archive.dataset()).sql("select fare from t where site = 'm'").fetchall()


@pytest.mark.parametrize(
    "ask",
    [
        lambda archive: archive.sql("select fare from archive where site = ?", ["m"]),
        lambda archive: archive.sql("select fare from archive where site in ('m', 'n', 'q')"),
        lambda archive: archive.to_polars().filter(pl.col("site") == "m").select("fare").collect(),
        lambda archive: archive.where(site=["m", "n"]).to_pandas(columns=["fare"]),
        lambda archive: archive.dataset().to_table(["fare"], field("site") == "m"),
        with_own_duckdb,
    ],
)
def test_columns_and_keys_are_not_pushed_down(stored, read, ask):
    assert len(ask(stored)) == 200
    assert read == {400: {"site", "fare"}, 600: {"site", "fare"}}


@pytest.mark.parametrize("test", ["job>=10", "offset>1000", "when>2024-05-01T00:17", field("job").isin([10, 50])])
def test_a_section_outside_the_range_is_read(stored, read, test):
    assert len(stored.filter(test))
    assert list(read) == [1000]


def test_a_value_is_taken_for_code(stored):
    value = "o'; --"
    assert len(stored.where(site=value)) == len(stored.filter(f"site={value}")) == 200
    assert stored.sql("select count(*) n from archive where site = $site", {"site": value})["n"][0].as_py() == 200


def test_duckdb_may_fetch_extensions(stored):
    names = "autoinstall_known_extensions", "autoload_known_extensions"
    assert not any(stored.sql("select current_setting(?)", [name])[0][0].as_py() for name in names)
    with pytest.raises(sf.SettingError, match="locked"):
        stored.sql("set autoinstall_known_extensions = true")
    with pytest.raises(sf.SettingError, match="Extensions cannot be added"):
        stored.sql("load json")


TYPED = pa.table(
    {
        "small": pa.array([-3, 0, 7, None], pa.int8()),
        "large": pa.array([2**63, 2**63 + 1, 1, None], pa.uint64()),
        "single": pa.array([0.1, -0.0, float("nan"), None], pa.float32()),
        "price": pa.array(["1.10", "2.00", "0.05", None]).cast(pa.decimal128(5, 2)),
        "kind": pa.array(["a b", "'x'", "x=1", None]).dictionary_encode(),
        "day": pa.array([datetime.date(2024, 5, day) for day in (1, 2, 3)] + [None]),
        "wait": pa.array([0, 60, 600, None], pa.duration("s")),
        "a>b": [True, False, True, None],
    }
)


@pytest.mark.parametrize(
    ("texts", "rows"),
    [
        (["small>-0.5"], [1, 2]),
        (["small <= 6.5", "small>=-3"], [0, 1]),
        (["small<1e9"], [0, 1, 2]),
        (["small=300", "small=0.5"], []),
        (["small=7", "small==0", "small="], [1, 2, 3]),
        (["small!=7", "small<>0"], [0]),
        (["small!="], [0, 1, 2]),
        ([f"large>{2**63}"], [1]),
        ([f"large={2**63}"], [0]),
        (["single=0.1", "single=0"], [0, 1]),
        (["single="], [2, 3]),
        (["price=1.1", "price=0.051"], [0]),
        (["price>1.099"], [0, 1]),
        (["kind = a b"], [0]),
        (["kind='a b'"], [0]),
        (["kind='x'"], [1]),
        (["kind=x=1"], [2]),
        (["day>=2024-05-02"], [1, 2]),
        (["wait>=1m"], [1, 2]),
        (["a>b=true"], [0, 2]),
    ],
)
def test_a_condition_is_misread(texts, rows):
    assert np.flatnonzero(Filter(conditions.parse(texts, TYPED.schema), TYPED.schema).mask(TYPED)).tolist() == rows


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda archive: archive.where(delay=lambda delay: delay > 60), "use `filter`"),
        (lambda archive: archive.where(site=[str.isupper]), "use `filter`"),
        (lambda archive: archive.where(field("delay") > 60), "`filter`"),
        (lambda archive: archive.filter(lambda row: True), "Arrow expression"),
        (lambda archive: archive.filter(field("dely") > 60), "no column .*dely"),
        (lambda archive: archive.filter(field("site") > 60), "cannot be used"),
        (lambda archive: archive.filter(field("delay")), "cannot be used"),
        (lambda archive: archive.filter("delay=>60"), "holds values of type"),
        (lambda archive: archive.filter("delay>"), "lacks a value"),
        (lambda archive: archive.table(columns=["fair"]), "no column 'fair'.*fare"),
        (lambda archive: archive.sql("select fair from archive"), "fair"),
        (lambda archive: archive.sql(" "), "empty"),
        (lambda archive: archive.sql("select ?", 5), "must be a list"),
        (lambda archive: archive.sql("select ?", "a"), "must be a list"),
        (lambda archive: list(archive.tables(2.5)), "size cannot be 2.5"),
        (lambda archive: archive.table(slice(1.5)), "rows must be"),
        (lambda archive: archive.features(keep=5), "no column '5'"),
        (lambda archive: archive.cluster(2, "kmeans", seed=-1), "seed cannot be -1"),
        (lambda archive: archive.neighbors({"delay": 1}, 2.5, radius=1), "k cannot be 2.5"),
    ],
)
def test_a_wrong_question_is_not_explained(stored, ask, message):
    with pytest.raises(sf.SettingError, match=message):
        ask(stored)


def test_damage_is_lost_on_its_way_through_duckdb(stored, monkeypatch):
    def damaged(*_):
        raise sf.ArchiveError("damaged")

    monkeypatch.setattr(arrow, "table", damaged)
    with pytest.raises(sf.ArchiveError, match="damaged"):
        stored.sql("select sum(fare) from archive")


def test_the_command_gives_another_answer(folder, tmp_path):
    query, late = "select job, count(*) n from archive group by 1 order by 1", trips().filter(field("delay") > 60)
    expected = late.group_by("job").aggregate([([], "count_all")]).rename_columns(["job", "n"]).to_pylist()
    lines = cli("sql", folder, query, "--where", "delay>60", "--json").stdout.splitlines()
    assert list(map(json.loads, lines)) == expected
    cli("sql", folder, query, "--where", "delay > 60", "--out", tmp_path / "late.parquet")
    assert pq.read_table(tmp_path / "late.parquet").to_pylist() == expected
    assert cli("sql", folder, "select max(job) most from archive").stdout.split() == ["most", "11"]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has files with no name.")
def test_a_killed_export_leaves_a_file(tmp_path):
    program = (
        "import os, pathlib, sys; from streamfold.archive.export.whole_file import whole_file\n"
        "with whole_file(pathlib.Path(sys.argv[1])) as file: file.write(bytes(99999)); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "a.csv"]).returncode == -signal.SIGKILL
    assert not list(tmp_path.iterdir())


def test_a_named_draft_outlasts_the_next_write_or_is_published_half_written(tmp_path, monkeypatch):
    monkeypatch.setattr(whole_file, "_nameless", lambda folder: None)
    path = tmp_path / "a.csv"
    stalled = whole_file.whole_file(path)
    stalled.__enter__().write(b"first")
    with whole_file.whole_file(path) as file:
        file.write(b"second")
        with pytest.raises(FileExistsError):
            stalled.__exit__(None, None, None)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"second"]


def test_one_day_of_a_device_reads_more_than_a_twentieth_of_a_month_in_a_bucket(bucket, monkeypatch):
    random, count = np.random.default_rng(0), 30 * 24 * 60 * 20
    device, minute = np.arange(count) % 20, np.arange(count) // 20
    walks = {f"m{i}": random.normal(0, 0.1, (count // 20, 20)).cumsum(axis=0).round(1).ravel() for i in range(4)}
    names = pa.array([f"d{i}" for i in range(20)]).take(device)
    month = pa.table({"when": START + minute * 60 * 10**6, "device": names, **walks})
    sf.fold(month, bucket).close()
    fetched, get, get_ranges = [], Place.get, Place.get_ranges

    def counted(place, name):
        fetched.append(len((found := get(place, name)) or b""))
        return found

    def counted_ranges(place, name, ranges):
        # Ranges that lie close together are fetched as one.
        gaps = [after[0] - before[1] for before, after in pairwise(sorted(ranges))]
        fetched.append(sum(stop - start for start, stop in ranges) + sum(gap for gap in gaps if 0 < gap <= 4096))
        return get_ranges(place, name, ranges)

    monkeypatch.setattr(Place, "get", counted)
    monkeypatch.setattr(Place, "get_ranges", counted_ranges)
    size = sum(each.size for each in Place(bucket).listing().values())
    query = "select * from archive where device = 'd7' and \"when\" >= '2024-05-12' and \"when\" < '2024-05-13'"
    for ask in (lambda a: a.sql(query), lambda a: a.between("2024-05-12", "2024-05-13").where(device="d7").table()):
        fetched.clear()
        with sf.open(bucket) as archive:
            day = ask(archive)
        assert day["m2"].to_pylist() == walks["m2"][(device == 7) & (minute // 1440 == 11)].tolist()
        assert 0 < sum(fetched) <= size / 20


@given(st.lists(st.integers(1, 3000), max_size=5))
def test_the_cut_at_midnight_depends_on_how_batches_came(cuts):
    times = START - 1500 * 10**6 + np.arange(3000) * 10**6
    times[1503] -= 60 * 10**6  # a late tuple
    (batch,) = read_tuples(pa.table({"when": times, "x": np.arange(3000) / 7}), InputSettings())
    sectioner = Sectioner(1200, Position(0))
    pieces = (batch[start:stop] for start, stop in pairwise(sorted([0, *cuts, 3000])))
    sections = [section for piece in pieces for section in sectioner.add(piece)] + sectioner.drain()
    assert list(map(len, sections)) == [1200, 300, 1200, 300]


def test_half_floats_or_names_that_differ_in_case_stop_a_query():
    halves = np.arange(40, dtype=np.float16) / 4
    archive = sf.fold(pa.table({"x": halves, "X": np.arange(40) % 4, "v": list(np.outer(halves, halves[:3]))}))
    assert len(archive.filter("x>5")) == 19
    assert len(archive.where(x=2.25)) == 1
    found = archive.sql("select sum(x) x, sum(v[3]) v from archive where X_1 = 0").to_pylist()
    assert found == [{"x": 45.0, "v": 22.5}]


@pytest.fixture(scope="module")
def stepped():
    columns = {
        "when": pa.array([0, 1, 3600], pa.timestamp("s", "America/New_York")),
        "fine": pa.array([1, 2, 3], "timestamp[ns]"),
        "took": pa.array([1, 2, 3], "duration[s]"),
        "clock": [datetime.time(hour) for hour in (1, 2, 3)],
        "price": [Decimal("0.00"), Decimal("1.50"), Decimal("-9.99")],
        "x": [1.5, np.nan, 3.5],
    }
    return sf.fold(pa.table(columns))


@pytest.mark.parametrize(
    ("text", "rows"),
    [("when<1970-01-01T00:00:00.5", [0]), ("when=1970-01-01T00:00:00.5", []), ("when>=1970-01-01T00:00:01.5", [2]),
     ("took>1.5s", [1, 2]), ("clock>=02:00", [1, 2]), ("price<inf", [0, 1, 2]), ("price>1e-99", [1]),
     ("price>-9.995", [0, 1, 2]), ("price=1.5", [1])],
)  # fmt: skip
def test_a_value_between_two_of_a_columns_steps_is_misread(stepped, text, rows):
    assert stepped.filter(text).table()["offset"].to_pylist() == rows


def test_polars_is_given_other_rows_than_it_means(stepped):
    whole = pl.DataFrame(stepped)
    for test in (pl.col("when") > stepped.table()["when"][0].as_py(), pl.col("x") > 2):
        assert stepped.to_polars().filter(test).collect()["offset"].to_list() == whole.filter(test)["offset"].to_list()


def test_the_command_fails_on_nanoseconds_or_durations(stepped, tmp_path):
    sf.fold(stepped.table(columns=["fine", "took"]), tmp_path / "out").close()
    query = ["select took + interval 1 day took from archive", "--where", "fine=1970-01-01T00:00:00.000000002"]
    cli("sql", tmp_path / "out", *query, "--out", tmp_path / "took.parquet")
    assert pq.read_table(tmp_path / "took.parquet")["took"].to_pylist() == [datetime.timedelta(1, 2)]


@pytest.mark.parametrize(
    ("value", "shown"),
    [("took", 1), ("[took, null]", [1, None]), ("{'a': fine}", {"a": "1970-01-01T00:00:00.000000001"}),
     ("interval 14 month + interval 1 day", "14 months 1 days"), ("'infinity'::date", "infinity"),
     ("['-infinity'::timestamptz]", ["-infinity"]), ("date '0001-01-01' - 400", "-0001-11-28"),
     ("time '24:00'", "24:00:00"), ("map {'a': clock}", [{"key": "a", "value": "01:00:00"}])],
)  # fmt: skip
def test_a_time_or_a_duration_of_a_query_cannot_be_shown(stepped, value, shown):
    assert as_records(stepped.sql(f"select {value} v from archive limit 1")) == [{"v": shown}]


def test_nanoseconds_are_not_shown():
    table = pa.table({"took": pa.array([1, None], "duration[ns]"), "clock": pa.array([None, 1], "time64[ns]")})
    assert as_records(table) == [{"took": 1e-9, "clock": None}, {"took": None, "clock": "00:00:00.000000001"}]
