"""Automatic mode as the window slides."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score as ari

from benchmarks import workloads
from streamfold import GridClusterer
from streamfold.grid.auto.automatic import Automatic
from streamfold.grid.mode import WindowContents
from streamfold.grid.snapshot import pack, unpack
from tests.grid.shape_sets import blobs
from tests.support import public_data

CORNERS = [[0, 0], [20, 0], [0, 20]]


def events_of(updates):
    return [event.type for update in updates for event in update.events]


def test_ids_of_the_shapes_stream_do_not_change():
    public_data("shapes")
    X, truth = workloads.shapes_stream(1_100_000)
    grid = GridClusterer()
    updates = grid.update(X)[-100:]
    assert len({frozenset(cluster.id for cluster in update.clusters) for update in updates}) == 1
    assert ari(truth[-100_000:], grid.predict(X[-100_000:])) >= 0.95


@pytest.mark.parametrize("copies", [1, 30])
def test_a_flood_that_slows_the_filling_of_the_window_does_not_change_the_clusters(copies):
    public_data("shapes")
    X, truth = workloads.shape("chameleon-t8-8k")
    random, grid = np.random.default_rng(0), GridClusterer()
    grid.update(random.permutation(np.concatenate([X, random.choice(X[truth < 0][:200], copies * len(X))])))
    grid.flush()
    assert ari(truth, grid.predict(X)) > ari(truth, GridClusterer().fit_predict(X)) - 0.01


@pytest.mark.parametrize("window", [1000, 20_000])
def test_a_steady_noisy_stream_does_not_flicker(window):
    X, _ = blobs(CORNERS, 12 * window)
    X[::10] = np.random.default_rng(1).uniform(-10, 40, X[::10].shape)
    updates = GridClusterer(window, window // 10).update(X)
    assert events_of(updates) == ["appear"] * 3


@pytest.mark.parametrize(("apart", "width"), [(20, 2), (4, 2), (5, 12)])
def test_a_steady_stream_raises_no_event_in_a_thousand_slides(apart, width):
    X, _ = blobs(np.eye(3, width) * apart, 101_000)
    assert events_of(GridClusterer(1000, 100).update(X)[10:]) == []


@pytest.mark.parametrize("width", [2, 128])
def test_a_late_group_is_not_missed_or_taken_for_a_split(width):
    centres = np.random.default_rng(3).normal(0, 3, (11, width)) if width > 2 else np.array([*CORNERS, [40, 40]])
    grid = GridClusterer(5000, 500)
    grid.update(blobs(centres[:-1], 15_000)[0])
    assert grid.predict(centres[-1:])[0] == -1
    X, truth = blobs(centres, 5000, seed=1)
    assert events_of(grid.update(X)) == ["appear"]
    assert ari(truth, grid.predict(X)) > 0.98
    assert events_of(grid.update(blobs(centres[:-1], 6000, seed=2)[0])) == ["vanish"]


def test_a_cluster_that_rises_from_clutter_is_not_missed():
    random, grid = np.random.default_rng(0), GridClusterer(10_000, 1000)
    assert events_of(grid.update(random.random((20_000, 2)))) == []
    X = random.random((10_000, 2))
    X[::20] = random.normal(0.5, 0.005, X[::20].shape)
    assert events_of(grid.update(X)) == ["appear"]


@pytest.mark.parametrize(("growth", "travel"), [(1, 60), (8, 0), (1 / 8, 0)])
def test_drift_of_place_or_scale_does_not_lose_the_clusters(growth, travel):
    X, truth = blobs(CORNERS, 16_000)
    age = np.linspace(0, 1, len(X))[:, None]
    X = X * growth**age + travel * age
    grid = GridClusterer(1000, 200)
    assert events_of(grid.update(X)) == ["appear"] * 3
    assert ari(truth[-1000:], grid.predict(X[-1000:])) > 0.98


def test_uber_airports_are_not_lost_or_joined_to_manhattan():
    path = public_data("uber") / "uber-raw-data-apr14.csv.zip"
    with zipfile.ZipFile(path) as folder:
        rides = pd.read_csv(folder.open(path.stem))
    times = pd.to_datetime(rides["Date/Time"], format="%m/%d/%Y %H:%M:%S").to_numpy()
    order = np.argsort(times, kind="stable")
    X, times = rides[["Lat", "Lon"]].to_numpy()[order], times[order]
    places = np.array([[40.755, -73.98], [40.645, -73.783], [40.772, -73.869], [40.692, -74.18]])
    grid, days = GridClusterer("1d", "1h"), []
    for day in np.arange("2014-04-01", "2014-04-11", dtype="M8[D]"):
        today = times.astype("M8[D]") == day
        grid.update(X[today], times[today])
        labels, distances = grid.predict(X[today]), np.linalg.norm(X[today] - places[:, None], axis=2)
        days.append([np.bincount(labels[near] + 1).argmax() - 1 for near in distances < 0.01])
    assert len(set(days[0]) - {-1}) == 4
    assert days == [days[0]] * 10


def slide(mode, window, slots, X):
    """Put `X` in some slots of the window, in place of what they held."""
    mode.remove(window, slots[window.placed[slots]])
    window.coordinates[slots], window.placed[slots] = X, True
    window.cells[slots] = mode.add(window, slots)
    grouping = mode.close(window)
    if grouping.moved is not None:
        window.cells[:] = grouping.moved
    return grouping


def empty_window(size, width):
    return WindowContents(np.full(size, -1), np.zeros(size, bool), np.zeros(size, int), np.zeros((size, width)))


@pytest.mark.parametrize(("width", "most_bytes"), [(2, 25_000), (6, 30_000), (64, 80_000)])
def test_a_published_map_is_not_large_and_labels_as_the_window_does(width, most_bytes):
    X, _ = blobs(np.random.default_rng(0).normal(0, 10, (5, width)), 20_000)
    mode, window = Automatic(np.zeros(width, bool), 1.0), empty_window(20_000, width)
    grouping = slide(mode, window, np.arange(20_000), X)
    published = pack(grouping.labeller.state())
    groups = dict(zip(grouping.cells.tolist(), grouping.groups.tolist(), strict=True))
    assert len(published) < most_bytes
    assert Automatic.labeller(unpack(published)).label(X).tolist() == [groups.get(c, -1) for c in window.cells.tolist()]


@pytest.mark.parametrize("width", [2, 20])
def test_a_restored_mode_does_not_go_another_way(width):
    X = blobs(np.eye(width)[:2] * 20, 9000)[0] + np.linspace(0, 1, 9000)[:, None] ** 6 * 10

    def maps(restoring):
        mode, window = Automatic(np.zeros(width, bool), 1.0), empty_window(3000, width)
        for rows in np.arange(9000).reshape(-1, 500):
            if restoring:
                state, mode = unpack(pack(mode.state())), Automatic(np.zeros(width, bool), 1.0)
                mode.load(state)
            yield pack(slide(mode, window, rows % 3000, X[rows]).labeller.state())

    plain = list(maps(False))
    assert 2 < len(set(plain)) < len(plain)
    assert list(maps(True)) == plain
