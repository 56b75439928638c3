from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import pdist

from streamfold import GridClusterer
from streamfold.errors import SettingError
from streamfold.grid.cells import Cells
from streamfold.grid.clusterer.arrays import batch_of, plain_profile
from streamfold.grid.coordinates.ordering import Spool
from streamfold.grid.coordinates.placing import points_of
from streamfold.grid.coordinates.points import Points
from streamfold.grid.host import GridHost
from streamfold.grid.settings import GridSettings
from streamfold.tuples import sources
from streamfold.tuples.batch import Batch
from streamfold.tuples.profile import Column, Profile
from streamfold.tuples.settings import InputSettings
from tests.grid.support import blobs, start, wire

FIXED = {"cell_size": 1.0, "min_density": 3}


def points(X, **settings):
    return points_of(batch_of(X, plain_profile(X)), GridSettings(**settings))


def named(values, grid_columns=(), **options):
    """A batch with a number for each list of floats, and for each list of text a category."""
    texts = {name: column for name, column in values.items() if isinstance(column[0], str)}
    numbers = np.column_stack([column for name, column in values.items() if name not in texts]).astype(float)
    columns = (
        Column(name=name, role="category" if name in texts else "number", **options.get(name, {})) for name in values
    )
    profile, count = Profile(columns=tuple(columns), grid_columns=grid_columns), len(numbers)
    return Batch(profile, numbers, pa.table(texts), None, np.arange(count), np.zeros(count, np.int32))


def closed(batches, **settings):
    host, slides = GridHost(GridSettings(slide=10_000, **settings), stream="s", run="r"), []
    for batch in batches:
        host = GridHost.restore(host.snapshot())
        slides += [*host.add_batch(batch), *host.flush()]
    return slides


def test_equal_values_have_equal_fingerprints_whatever_their_form():
    X = np.array([[1, 0, 3], [0, 0, 0], [3, 0, 1], [1, 3, 0], [-1, 0, 3]])
    expected = points(X).fingerprints
    assert len(set(expected)) == 5
    for form in (X.astype(np.float32), np.where(X == 0, -0.0, X), sp.csr_array(X), np.asfortranarray(X)):
        np.testing.assert_array_equal(points(form).fingerprints, expected)
    assert len(set(points(np.array([[np.nan, 1], [-np.nan, 1], [0, 1]])).fingerprints)) == 2


def test_fingerprints_of_small_whole_numbers_do_not_collide():
    X = np.indices((20,) * 4).reshape(4, -1).T
    assert len(np.unique(points(X).fingerprints)) == len(X)


def test_a_sketch_keeps_distances_and_is_the_same_dense_sparse_or_cut():
    X = sp.random_array((60, 500), density=0.05, rng=0).tocsr()
    sketch = points(X).coordinates
    assert np.abs(pdist(sketch) / pdist(X.toarray()) - 1).mean() < 0.1
    np.testing.assert_allclose(points(X.toarray()).coordinates, sketch, atol=1e-5)
    np.testing.assert_array_equal(points(X[7:8]).coordinates, sketch[7:8])


def test_billions_of_sparse_columns_take_no_memory_and_may_widen():
    narrow, wide = (sp.csr_array(([2.0], [5], [0, 1]), shape=(1, width)) for width in (100, 2**40))
    np.testing.assert_array_equal(points(narrow).coordinates, points(wide).coordinates)
    with pytest.raises(SettingError, match="Fixed mode takes up to"):
        points(wide, **FIXED)


@pytest.mark.parametrize("times", [None, np.array([5, -(10**15), 10**17])])
def test_points_cross_the_wire_unchanged(times):
    sent = replace(points(np.array([[0.1, np.nan], [1e300, 2], [3, 4]])), times=times, partition=3)
    got = Points.from_bytes(sent.to_bytes())
    for name, value in vars(sent).items():
        np.testing.assert_array_equal(getattr(got, name), value, strict=True)


@pytest.mark.parametrize("grid_columns", [(), ("x", "y")])
def test_distinct_by_counts_each_vehicle_at_a_depot(grid_columns):
    batch = named({"x": [1.0] * 50, "y": [2.0] * 50, "car": [f"car {i % 25}" for i in range(50)]}, grid_columns)
    [cluster] = closed([batch], distinct_by=("car",), **FIXED)[0].update.clusters
    assert (cluster.tuples, cluster.distinct, cluster.centroid) == (50, 25, (1, 2))
    if grid_columns:
        assert closed([batch], **FIXED)[0].update.window.distinct == 1


@pytest.mark.parametrize("mode", [{}, FIXED], ids=["automatic", "fixed"])
def test_categories_keep_tuples_apart(mode):
    X = np.random.default_rng(0).normal(0.5, 0.05, (600, 2))
    batch = named({"x": X[:, 0], "kind": ["tcp", "udp"] * 300, "y": X[:, 1]})
    update, cells = closed([batch], **mode)[0]
    assert update.columns == ["x", "y"] and len(update.clusters) == 2
    assert np.median(cells.label(batch)[::2]) != np.median(cells.label(batch)[1::2])


def test_centroids_and_bounds_are_in_the_users_units():
    X = blobs(np.random.default_rng(0), 2000, [[10, 10], [30, 16]], 0.3)
    values = {"heat": X[:, 0] * 1000 + 5, "bytes": np.sinh(X[:, 1]) * 2}
    batch = named(
        values,
        heat={"center": 2e4, "scale": 1e4},
        bytes={"transform": "asinh", "knee": 2.0, "center": 13.0, "scale": 3.0},
    )
    update, cells = closed([batch])[0]
    low, high = sorted(update.clusters, key=lambda cluster: cluster.centroid)
    np.testing.assert_allclose(
        [low.centroid, high.centroid], [[10_005, 2 * np.sinh(10)], [30_005, 2 * np.sinh(16)]], rtol=0.05
    )
    members = batch.values[cells.label(batch.values) == low.id]
    np.testing.assert_allclose(low.bounds, [members.min(axis=0), members.max(axis=0)], rtol=0.2)


def test_a_tuple_with_no_position_is_noise():
    X = np.random.default_rng(0).normal(0, 0.2, (100, 2))
    X[:30, 1] = np.nan
    grid, found = start(X, **FIXED)
    grid.add(found)
    update, cells = grid.flush()[0]
    assert update.window.noise == 30 and (cells.label(X)[:30] == -1).all()


@pytest.mark.parametrize("mode", [{}, FIXED, {"cell_size": (1.0, 1.0), "min_density": 3}])
@pytest.mark.parametrize("added", [1, 80])
def test_clusters_and_duplicates_outlast_a_profile_that_grows(mode, added):
    X = blobs(np.random.default_rng(0), 1000, [[0.5, 0.5], [9.5, 9.5]], 0.1)
    values = {"x": X[:, 0], "y": X[:, 1]}
    grown = values | {f"later {i}": np.full(1000, np.nan) for i in range(added)}
    before, after = closed([named(values), named(grown)], **mode)
    assert after.update.window.distinct == 1000
    assert (
        [cluster.id for cluster in after.update.clusters]
        == [cluster.id for cluster in before.update.clusters]
        == [0, 1]
    )
    assert [event.type for event in after.update.events] == []


@pytest.mark.parametrize("mode", [{}, {"cell_size": 0.002, "min_density": 3}], ids=["automatic", "fixed"])
def test_published_cells_label_a_subscribers_tuples_and_draw_a_map(mode):
    X = blobs(np.random.default_rng(0), 4000, [[40.75, -74.0], [40.64, -73.78]], 0.003)
    batch = named({"fare": np.arange(4000.0), "Lat": X[:, 0], "Lon": X[:, 1]}, ("Lat", "Lon"))
    update, cells = closed([batch], **mode)[0]
    got, labels = Cells.from_bytes(cells.to_bytes()), cells.label(batch)
    assert (got.run, got.seq) == ("r", 0)
    assert [np.count_nonzero(labels == cluster.id) for cluster in update.clusters] == [
        c.tuples for c in update.clusters
    ]
    for form in (batch, batch.values, X, pa.table({"Lon": X[:, 1], "Lat": X[:, 0]})):
        np.testing.assert_array_equal(got.label(form), labels)
    picture = got.density_map()
    assert picture.axes == ("Lon", "Lat") and picture.counts.sum() > 3900
    fullest = picture.counts.argmax()
    assert got.label([picture.y[fullest], picture.x[fullest]]) == picture.ids[fullest] >= 0


def test_wide_tuples_are_drawn_along_their_main_directions():
    grid, found = start(blobs(np.random.default_rng(0), 1500, np.eye(3, 128) * 40))
    grid.add(found)
    update, cells = grid.flush()[0]
    picture = cells.density_map()
    centers = [(picture.x[picture.ids == c.id].mean(), picture.y[picture.ids == c.id].mean()) for c in update.clusters]
    assert update.columns is None and len(centers) == 3 and pdist(centers).min() > 30


def test_a_revised_profile_ends_the_run_and_begins_another():
    first = named({"x": [1.0] * 9, "y": [2.0] * 9})
    later = replace(first, profile=msgspec.structs.replace(first.profile, revision=1, grid_columns=("y",)))
    host = GridHost(GridSettings(**FIXED), stream="s", run="r")
    slides = [*host.add_batch(first), *host.add_batch(later), *host.finish()]
    assert [(each.run, each.seq, each.columns) for each, _ in slides] == [("r", 0, ["x", "y"]), ("r.r1", 0, ["y"])]


def test_a_narrow_table_carries_one_word_for_each_category_and_none_for_its_numbers():
    batch = named({"x": [1.0, 2.0], "kind": ["a", "b"], "y": [3.0, 4.0], "site": ["c", "c"]})
    found = Points.from_bytes(points_of(batch, GridSettings()).to_bytes())
    assert [[found.legend[code] for code in row] for row in found.details.tolist()] == [["a", "c"], ["b", "c"]]


def test_a_restore_changes_nothing_where_a_new_column_turns_64_numbers_into_a_sketch():
    X = blobs(np.random.default_rng(0), 1200, [[0] * 64, [9] * 64]) * np.geomspace(1, 100, 64)
    first = named({f"c{i}": X[:200, i] for i in range(64)})
    later = named({f"c{i}": X[200:, i] for i in range(64)} | {"kind": ["a"] * 1000})
    host = GridHost(GridSettings(slide=200), stream="s", run="r")
    list(host.add_batch(first)), list(host.add_batch(later[:1]))
    restored = GridHost.restore(host.snapshot())
    assert wire(restored.add_batch(later[1:])) == wire(host.add_batch(later[1:]))


def test_a_slide_of_categories_may_close_after_the_first_number_has_come():
    grid = GridClusterer("10s", "5s", suppress_duplicates=False, cell_size=1, min_density=3)
    grid.update([{"kind": "a"}] * 10, np.zeros(10))
    [update] = grid.update([{"kind": "a", "x": 0.5}], [8])
    assert update.columns is None and update.clusters[0].description == "kind = a"
    assert grid.cells.density_map().counts.sum() == 10


def test_cells_label_by_their_own_roles_a_batch_that_is_read_in_later_ones():
    X = blobs(np.random.default_rng(0), 500, [[0.5, 0.5, 5.5], [9.5, 9.5, 0.5]], 0.1)
    batch = named(dict(zip("xyz", X.T, strict=True)), grid_columns=("x", "y"))
    [slide] = closed([batch], **FIXED)
    later = replace(batch, profile=msgspec.structs.replace(batch.profile, grid_columns=("z", "x"), revision=1))
    np.testing.assert_array_equal(slide.cells.label(later), slide.cells.label(batch))


def test_bounds_of_a_heavy_tail_stay_finite():
    sizes = 1e300 * blobs(np.random.default_rng(0), 1000, [[20], [90]])[:, 0]
    [slide] = closed([named({"size": sizes}, size={"transform": "asinh", "knee": 1e-10})])
    bounds = np.array([cluster.bounds for cluster in slide.update.clusters])
    assert (bounds.min(), bounds.max()) == pytest.approx((sizes.min(), sizes.max()), rel=0.2)


def widening(**dim):
    """Lots of records whose sparse vector gets wider, with a number and a category after it."""
    return [
        [
            {"words": {"indices": [top * (i % 2)], "values": [3.5], **dim}, "size": i % 2 * 10 + 2 + lot / 9 + i / 1e3}
            | {"kind": "ab"[i % 2], "site": "s"}
            for i in range(50)
        ]
        for lot, top in enumerate([1, 1, 3, 1, 6, 1])
    ]


@pytest.mark.parametrize("grouped", [{}, {"group_by": "site"}])
@pytest.mark.parametrize("window", [{"window": 200, "slide": 40}, {"window": "200s", "slide": "40s"}])
def test_columns_stay_in_place_when_a_sparse_one_before_them_widens(window, grouped):
    def seen(lots):
        grid, updates = GridClusterer(**FIXED, **window, **grouped, columns="words,size,kind"), []
        for number, lot in enumerate(lots):
            updates += grid.update(lot, times=50 * number + np.arange(50))
            grid._host = GridHost.restore(grid._host.snapshot())
            updates.append(grid.predict(lots[4] + lots[0]).tolist())
        return [
            [(c.id, c.tuples, round(c.centroid[-1], 6)) for c in each.clusters] + [e.type for e in each.events]
            if hasattr(each, "events")
            else each
            for each in updates + grid.flush()
        ]

    assert seen(widening()) == seen(widening(dim=7))


@pytest.mark.parametrize("held", [1 << 22, 1])
def test_sorted_points_stay_in_place_when_a_sparse_column_widens(held):
    """Some come last under the first profile, as from a worker that has not seen the wider ones."""
    settings = GridSettings(cell_size=(1.0, 1.0, 20.0), min_density=3, window="1h")
    batches = [batch for lot in widening() for batch in sources.read(lot, InputSettings(columns=("words", "size")))]
    with GridHost(settings, stream="s", run="r", sort=True) as host:
        host._spool = Spool(run=held)
        for batch in batches:
            assert not list(host.add_batch(replace(batch, times=np.zeros(50, np.int64))))
        [slide] = host.finish()
    found = sorted((cluster.tuples, int(cluster.centroid[-1])) for cluster in slide.update.clusters)
    assert found == [(50, 12), (100, 12), (150, 2)]  # elements that came later have no side
    assert [len(set(slide.cells.label(batch)) - {-1}) for batch in batches] == [2] * 6
