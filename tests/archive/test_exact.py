"""The storage rule, from what a user gives to what comes back."""

import json
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamfold as sf
from streamfold.app.local.erasing import erase_from
from streamfold.archive.folder import Folder
from streamfold.archive.format.keys import key_filter, may_be_in
from streamfold.archive.format.store import MemoryStore


def drifting(random, tuples, decimals):
    """A walk whose level shifts, and whose scale changes late."""
    values = np.cumsum(random.normal(size=tuples)) + 1e4 * (np.arange(tuples) > random.integers(tuples + 1))
    values[int(0.9 * tuples) :] *= random.choice([1, 1e-6, 1e9])
    return values if decimals is None else np.round(values, decimals)


def late(random, tuples, kind):
    """Small whole numbers, and the ends of their type's range at the very end."""
    values = random.integers(0, 100, tuples).astype(kind)
    values[-1] = random.choice(np.array([np.iinfo(kind).min, np.iinfo(kind).max], kind))
    return values


COLUMNS = {
    "float": lambda random, n: drifting(random, n, None),
    "price": lambda random, n: drifting(random, n, 2),
    "single": lambda random, n: drifting(random, n, 3).astype(np.float32),
    "extreme": lambda random, n: random.choice([0.0, -0.0, 5e-324, -1.7e308, 1.7e308, np.inf, np.nan, 0.1], n),
    "int8": lambda random, n: late(random, n, np.int8),
    "int64": lambda random, n: late(random, n, np.int64),
    "uint64": lambda random, n: late(random, n, np.uint64),
    "flag": lambda random, n: random.random(n) < 0.2,
    "amount": lambda random, n: pa.array(
        [Decimal(int(v)) / 100 for v in random.integers(10**9, size=n)], pa.decimal128(12, 2)
    ),
    "took": lambda random, n: pa.array(random.integers(10**12, size=n), pa.duration("ns")),
    "day": lambda random, n: pa.array(random.integers(19_000, 19_005, n, np.int32), pa.date32()),
    "at": lambda random, n: pa.array(
        1_700_000_000_000 + np.cumsum(random.integers(900, size=n)), pa.timestamp("ms", "UTC")
    ),
    "device": lambda random, n: random.choice(["a7", "é", "", "007", "NA"], n),
    "note": lambda random, n: [f"note {value}" for value in random.integers(10**6, size=n)],
    "size": lambda random, n: pa.DictionaryArray.from_arrays(
        random.integers(3, size=n, dtype=np.int8), ["S", "M", "L"], ordered=True
    ),
    "place": lambda random, n: pa.array(random.normal(size=(n, 3)).tolist()),
}


def with_gaps(values, missing):
    array = values if isinstance(values, pa.Array) else pa.array(values)
    return array.take(pa.array(np.arange(len(array)), mask=missing))


def assert_same(found, table):
    for name in table.column_names:
        got, wanted = found[name].combine_chunks(), table[name].combine_chunks()
        assert got.type == wanted.type, name
        if pa.types.is_floating(wanted.type):
            assert list(map(repr, got.to_pylist())) == list(map(repr, wanted.to_pylist())), name
        else:
            assert got.to_pylist() == wanted.to_pylist(), name


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    names=st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=7, unique=True),
    tuples=st.sampled_from([2, 40, 700, 1500]),
    gaps=st.sampled_from([0, 0.1, 0.9]),
    cuts=st.lists(st.floats(0, 1), max_size=4),
    section_size=st.sampled_from([100, 300, 40_000]),
    method=st.sampled_from(["hybrid", "factor", "rebuild"]),
)
def test_every_value_of_a_table_equals_its_input(seed, names, tuples, gaps, cuts, section_size, method):
    random = np.random.default_rng(seed)
    missing = (random.random((len(names), tuples)) < gaps) & (np.arange(tuples) > 0)
    columns = {name: with_gaps(COLUMNS[name](random, tuples), gap) for name, gap in zip(names, missing, strict=True)}
    table = pa.table({"n": np.arange(tuples)} | columns)
    ends = sorted({0, tuples, *(int(cut * tuples) for cut in cuts)})
    archive = sf.fold([table[start:stop] for start, stop in pairwise(ends)], section_size=section_size)
    for _ in range(2):
        assert_same(archive.table(), table)
        assert not archive.errors.any()
        (C, Z), features = archive.factors(), archive.reconstruct()
        sizes = np.abs(np.nan_to_num(features)) + abs(Z) @ np.abs(C)
        assert not (np.abs(Z @ C + archive.residuals() - features) > 1e-12 * sizes).any()
        archive.compact(method)
    some = random.integers(tuples, size=5)
    assert_same(archive.table(some), table.take(some))


def orders(tuples=3000):
    random = np.random.default_rng(0)
    ids = {name: random.integers(1, most, tuples) for name, most in (("customer", 9000), ("store", 40), ("sensor", 12))}
    total = np.round(random.lognormal(4, 1, tuples), 2)
    load = np.round(np.maximum(random.normal(3, 3, tuples), 0), 3)
    return pa.table({"invoice": 100_000 + np.arange(tuples), **ids, "total": total, "load_kw": load})


def test_a_file_of_totals_and_whole_number_ids_comes_back_cell_for_cell(tmp_path):
    pyarrow.csv.write_csv(orders(), tmp_path / "orders.csv")
    with sf.fold(tmp_path / "orders.csv", tmp_path / "archive") as archive:
        assert_same(archive.table(), orders())
        assert len(archive.where(sensor=7)) == orders()["sensor"].to_pylist().count(7)
        archive.export(tmp_path / "out.parquet")
    assert b"streamfold.approximate" not in (pq.read_schema(tmp_path / "out.parquet").metadata or {})


def test_rounding_keeps_zeros_whole_numbers_and_decimals_and_the_export_says_by_how_much(tmp_path):
    table = orders().append_column("net", orders()["total"].cast(pa.decimal128(10, 2), safe=False))
    archive = sf.fold(table, max_error=0.1)
    found = archive.table()
    assert_same(found, table.drop(["total", "load_kw"]))
    assert (found["load_kw"].to_numpy()[table["load_kw"].to_numpy() == 0] == 0).all()
    archive.export(tmp_path / "out.parquet")
    noted = json.loads(pq.read_schema(tmp_path / "out.parquet").metadata[b"streamfold.approximate"])
    assert [column["name"] for column in noted] == ["total", "load_kw"]
    for column in noted:
        missed = np.abs(found[column["name"]].to_numpy() - table[column["name"]].to_numpy())
        assert 0.5 * column["within"] < missed.max() <= column["within"] * (1 + 1e-9)
    missed = (archive.reconstruct() - sf.fold(table).reconstruct()) / archive.sections[0].scales
    assert (np.linalg.norm(missed, axis=1) <= archive.errors).all()


def test_machines_at_other_levels_do_not_blur_each_other():
    random, machine = np.random.default_rng(0), np.arange(3000) % 3
    pressure = np.round(np.array([20, 700, 5000])[machine] + random.uniform(-0.3, 0.3, 3000), 3)
    table = pa.table({"machine": np.array(["fan", "pump", "press"])[machine], "pressure": pressure})
    assert_same(sf.fold(table).table(), table)
    assert 0 < np.abs(sf.fold(table, max_error=0.1).table()["pressure"].to_numpy() - pressure).max() <= 0.1


def test_nested_coordinates_and_text_that_looks_like_an_array_come_back_as_they_were():
    random = np.random.default_rng(0)
    places, sizes = np.round(random.uniform(-90, 90, (600, 3)), 4).tolist(), np.round(random.random(600), 2).tolist()
    sequences = [json.dumps([str(step), str(step + 7)]) for step in range(2**40, 2**40 + 600)]
    records = [
        {"geometry": {"coordinates": place}, "mag": size, "source": {"sequence": sequence}}
        for place, size, sequence in zip(places, sizes, sequences, strict=True)
    ]
    found = sf.fold(records).table().to_pydict()
    assert (found["geometry.coordinates"], found["mag"], found["source.sequence"]) == (places, sizes, sequences)


def test_a_long_vector_is_the_only_thing_that_moves():
    X = np.random.default_rng(0).normal(size=(3000, 32)).astype(np.float32)
    archive = sf.fold(orders().append_column("embedding", pa.FixedSizeListArray.from_arrays(X.reshape(-1), 32)))
    found = archive.table()
    assert_same(found, orders())
    missed = np.linalg.norm(np.array(found["embedding"].to_pylist()) - X, axis=1)
    assert 0 < missed.max() <= archive.sections[0].tolerance == sf.fold(X).sections[0].tolerance
    assert archive.table([5, 3])["embedding"].equals(found["embedding"].take([5, 3]))


@pytest.mark.parametrize("precision", [0.05, {"to*": 0.05, "LOAD_KW": 0.05}])
def test_one_precision_or_a_pattern_serves_many_columns(precision):
    found = sf.fold(orders(), precision=precision).table()
    for name in "total", "load_kw":
        assert 0.01 < np.abs(found[name].to_numpy() - orders()[name].to_numpy()).max() <= 0.05 + 1e-12
    assert_same(found, orders().drop(["total", "load_kw"]))


def test_a_precision_that_names_no_column_is_refused():
    with pytest.raises(sf.SettingError, match=r"'totl', which matches no column.*total"):
        sf.fold(orders(), max_error=0.1, precision={"totl": 0})


def test_a_precision_bounds_each_element_of_a_vector():
    X = np.random.default_rng(0).normal(size=(600, 32))
    assert 0.009 < np.abs(sf.fold(X, precision=0.01).reconstruct() - X).max() <= 0.01
    assert np.array_equal(sf.fold(X, precision=0).reconstruct(), X)


@pytest.mark.parametrize(
    ("kind", "most", "precision"), [("uint8", 255, 1), ("int8", 127, 5), ("float16", 30, 0.01), ("float16", 3, 0.006)]
)
def test_a_rounded_value_is_within_its_stated_error_in_its_own_type(kind, most, precision):
    X = np.linspace(0, most, 300 * 20).reshape(300, 20).astype(kind)
    table = pa.table({"one": X[:, 0], "many": pa.FixedSizeListArray.from_arrays(X.reshape(-1), 20)})
    found = sf.fold(table, precision={"*": precision}).table()
    within = {each["name"]: each["within"] for each in json.loads(found.schema.metadata[b"streamfold.approximate"])}
    for name, cells in ("one", X[:, 0]), ("many", X):
        assert np.abs(np.array(found[name].to_pylist(), float) - cells).max() <= within.get(name, 0) <= precision


def test_pure_factors_leave_out_a_number_where_floats_do_not_hold_it():
    random = np.random.default_rng(0)
    counts, heat, load = random.integers(100, size=1800), *random.normal(size=(2, 1800))
    counts[5], heat[3] = 2**63 - 1, np.inf
    table = pa.table({"count": counts, "heat": heat, "load": load})
    archive = sf.fold(table, max_error=None, section_size=300, columns=table.column_names)
    archive.compact(max_centroids=8)
    assert_same(archive.table()[:300], table.drop(["load"])[:300])
    assert [len(section.rows) for section in archive.sections] == [300, 1500]


def test_types_that_widen_between_sections_are_unified_without_changing_a_value(tmp_path):
    parts = [np.arange(300, dtype=np.int8) % 9, np.arange(300) * 2**33, np.arange(300) + 0.5]
    for part in parts:
        archive = sf.fold(pa.table({"x": part, "y": np.arange(300)}), tmp_path / "archive", append=True)
    assert archive.table()["x"].to_pylist() == np.concatenate(parts).tolist()


def test_two_columns_of_many_are_read_without_the_others():
    table = pa.table({f"c{place}": np.random.default_rng(place).normal(size=3000) for place in range(40)})
    stored, fetched = sf.fold(table).parts[0].stored, []

    class Counting(MemoryStore):
        def get_ranges(self, key, ranges):
            fetched.extend(stop - start for start, stop in ranges)
            return super().get_ranges(key, ranges)

    store = Counting()
    store.records = stored.store.records
    assert_same(sf.Archive(store).table(columns=["c3", "c30"]), table.select(["c3", "c30"]))
    assert 0 < sum(fetched) < stored.entry.size / 8


def test_columns_can_take_other_roles_after_they_were_stored():
    kept, wanted = sf.fold(orders(), keep=["total"]).parts[0].stored, sf.fold(orders()).parts[0].stored
    section, expected = kept.under(wanted.summary.profile), wanted.read_factors().features()
    assert section.summary.numbers == wanted.summary.numbers != kept.summary.numbers
    C, Z = section.read_factors().factors()
    assert np.array_equal(section.read_factors().features(), expected)
    assert np.allclose(Z @ C + section.read_factors().residuals(), expected)


@pytest.mark.parametrize("kind", [pa.int64(), pa.string()])
def test_a_filter_of_keys_has_all_that_are_there_and_few_others(kind):
    keys = pa.array(np.random.default_rng(0).permutation(20_000)).cast(kind)
    found = may_be_in(key_filter(keys[5000:10_000], 10_000), keys)
    assert found[5000:10_000].all() and found[10_000:].mean() < 0.05
    assert key_filter(keys, 10_000) is None


@pytest.mark.parametrize("scales", [1, np.geomspace(1, 1e3, 40)], ids=["clipped", "corrected"])
def test_neighbours_of_vectors_that_are_never_negative_lie_where_their_reconstructions_do(scales):
    random = np.random.default_rng(0)
    X = np.maximum(random.normal(size=(12, 40))[random.integers(12, size=3000)] + random.normal(0, 0.3, (3000, 40)), 0)
    archive = sf.fold(np.repeat(X * scales, 2, axis=0))
    restored = archive.reconstruct()
    apart = np.linalg.norm(restored - restored[14], axis=1)
    distances, rows = archive.neighbors(restored[14], 6)
    assert distances == pytest.approx(apart[rows], abs=1e-5 * apart.mean()) and sorted(rows[:2]) == [14, 15]
    radius = np.sort(apart)[40:44].mean()
    assert sorted(archive.neighbors(restored[14], radius=radius)[1]) == list(np.flatnonzero(apart <= radius))


def test_a_stated_error_still_holds_once_most_tuples_are_erased(tmp_path):
    table = pa.table(dict(zip("abcdefghi", np.random.default_rng(0).normal(size=(9, 600)), strict=True)))
    sf.fold(table, tmp_path, max_error=None).close()
    erase_from(Folder(tmp_path), ["offset>0"], for_good=True)
    found = sf.open(tmp_path).table()
    within = {each["name"]: each["within"] for each in json.loads(found.schema.metadata[b"streamfold.approximate"])}
    assert all(abs(found[name][0].as_py() - table[name][0].as_py()) <= within[name] for name in table.column_names)
