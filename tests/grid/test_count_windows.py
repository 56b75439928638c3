import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfold.errors import InputError, SettingError
from streamfold.grid.host import GridHost
from streamfold.grid.settings import GridSettings
from streamfold.grid.window import schedule
from tests.grid.support import blobs, check_slide, count_window, feed, start, wire

CUTS = st.lists(st.integers(0, 400), max_size=8)


def repeating(seed, width, count=240):
    random = np.random.default_rng(seed)
    pool = random.normal(0, 0.25, (random.integers(5, count), width)) + random.integers(-3, 3, width) + 0.5
    pool[:, random.integers(width, size=2)] *= 5
    return pool.round(1)[random.integers(len(pool), size=count)]


@given(
    st.integers(0, 999),
    st.integers(1, 12),
    st.integers(30, 90),
    st.integers(15, 30),
    st.integers(1, 4),
    st.booleans(),
    CUTS,
)
def test_fixed_clusters_equal_a_recomputation_of_each_window(seed, width, window, slide, density, suppress, cuts):
    X = repeating(seed, width)
    grid, points = start(
        X, window=window, slide=slide, cell_size=1.0, min_density=density, suppress_duplicates=suppress
    )
    slides = feed(grid, points, cuts) + grid.flush()
    assert [slide.update.seq for slide in slides] == list(range(-(-len(X) // slide)))
    for found in slides:
        stop = min((found.update.seq + 1) * slide, len(X))
        rows = count_window(X[:stop], window, suppress)
        check_slide(found, rows, 1.0, density, suppress)
        [span] = found.update.window.ranges
        assert [row for row in range(len(X)) if span.first <= (row, 0) <= span.last] == [*range(stop - len(rows), stop)]
        for cluster in found.update.clusters:
            offsets = [example.offset for example in cluster.examples]
            assert stop - len(rows) <= min(offsets) and set(found.cells.label(X[offsets])) == {cluster.id}


@pytest.mark.parametrize("mode", [{}, {"cell_size": 0.7, "min_density": 3}], ids=["automatic", "fixed"])
@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("width", [2, 100])
def test_neither_batch_cuts_nor_a_restore_change_a_byte(mode, timed, width):
    random = np.random.default_rng(width)
    phases = [blobs(random, 700, np.eye(3, width)[list(some)] * 9, 0.3) for some in [(0, 1), (0, 2), (0, 1)]]
    X = np.concatenate(phases)[np.sort(random.integers(2100, size=3000))]
    seconds = np.arange(3000) / 20 - random.exponential(2, 3000)
    settings = {"window": "20s", "slide": "5s"} if timed else {"window": 400, "slide": 100}
    grid, points = start(X, seconds, **settings, **mode)
    whole = grid.add(points) + grid.flush()
    grid, again = start(X, seconds, **settings, **mode)[0], []
    for part in np.array_split(np.arange(3000), 17):
        grid = grid.restored()
        again += feed(grid, points[part], random.integers(170, size=3))
    again += grid.flush()
    assert wire(again) == wire(whole)
    assert [slide.cells.to_bytes() for slide in again] == [slide.cells.to_bytes() for slide in whole]


def test_a_restore_under_other_settings_or_from_damaged_bytes_is_refused():
    snapshot = start(np.zeros((1, 2)), window=50)[0].snapshot()
    with pytest.raises(SettingError, match="window 50, not 60"):
        GridHost.restore(snapshot, GridSettings(window=60))
    with pytest.raises(InputError, match="damaged"):
        GridHost.restore(snapshot[:-3])


def test_far_apart_cells_never_share_a_key():
    X = np.array([[0.0, 0.0], [2.0**32, 0], [0, 2.0**32], [2.0**64, 0], [-(2.0**64), 0], [1e300, 1e300], [2.0**16, 1]])
    grid, points = start(X, cell_size=1.0, min_density=1)
    grid.add(points)
    assert len(set(grid.flush()[0].cells.label(X))) == len(X)


def test_cells_that_touch_only_at_a_corner_stay_apart():
    grid, points = start(np.array([[-0.5, -0.5], [0.5, 0.5], [0.5, 1.5]]), cell_size=1.0, min_density=1)
    grid.add(points)
    assert sorted(cluster.distinct for cluster in grid.flush()[0].update.clusters) == [1, 2]


def test_a_flood_neither_pushes_tuples_out_nor_takes_memory(monkeypatch):
    monkeypatch.setattr(schedule, "_ENTRIES", 0)
    random = np.random.default_rng(0)
    X = random.normal(size=(60_000, 2))
    X[random.random(len(X)) < 0.99] = [9.0, 9.0]
    grid, points = start(X, window=200, slide=100, cell_size=1.0, min_density=2)
    last = grid.add(points)[-1].update
    rows = count_window(X, 200)
    assert grid.grids.schedule.entries <= 8 * 200
    assert last.window.tuples == pytest.approx(len(rows), rel=0.05)
    held = grid.grids.clusters.window
    np.testing.assert_array_equal(np.unique(held.coordinates[held.placed], axis=0), np.unique(rows, axis=0))


def test_memory_does_not_grow_when_every_tuple_lands_in_a_new_cell():
    X = np.arange(120_000.0).reshape(-1, 2) * 5
    grid, points = start(X, window=1000, slide=500, cell_size=1.0, min_density=2)
    grid.add(points[:10_000])
    tracemalloc.start()
    grid.add(points[10_000:])
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 300_000


def test_a_flush_with_nothing_new_publishes_nothing():
    grid, points = start(np.zeros((5, 2)))
    assert not grid.pending and grid.flush() == []
    grid.add(points)
    assert grid.pending and len(grid.flush()) == 1
    assert not grid.pending and grid.flush() == []
    assert grid.grids.duplicates == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window": 0}, "window cannot be 0"),
        ({"window": "soon"}, "such as 10s"),
        ({"window": "1m", "slide": 10}, "both as times"),
        ({"window": 10, "slide": 20}, "longer than window"),
        ({"cell_size": 1.0}, "both cell_size and min_density"),
        ({"cell_size": float("nan"), "min_density": 1}, "above 0"),
        ({"cell_size": 1.0, "min_density": 0}, "min_density cannot be 0"),
        ({"cell_size": (1.0, 1.0, 1.0), "min_density": 1}, "3 sides"),
        ({"cell_size": 1.0, "min_density": 1, "detail": 2}, "automatic mode"),
        ({"grace": "5"}, "grace cannot be"),
        ({"distinct_by": ("car",)}, "no such column"),
    ],
)
def test_a_wrong_setting_names_its_cause(settings, message):
    with pytest.raises(SettingError, match=message):
        start(np.zeros((1, 2)), **settings)
