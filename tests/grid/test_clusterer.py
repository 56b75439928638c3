import copy
import json
import pickle
from datetime import timedelta

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

from streamfold import GridClusterer
from streamfold.errors import InputError, SettingError
from streamfold.grid.publish.updates import Update
from tests.grid.support import blobs

X = blobs(np.random.default_rng(0), 600, [[0, 0], [20, 5]])
FIXED = {"cell_size": 2, "min_density": 3}


def plain(updates):
    return [update.to_dict() | {"run": ""} for update in updates]


def test_fit_predict_finds_the_groups_of_a_small_set():
    labels = GridClusterer().fit_predict(X[:300])
    left = X[:300, 0] < 10
    assert len(set(labels) - {-1}) == 2 and (labels >= 0).mean() > 0.9
    assert not set(labels[left]) & set(labels[~left]) - {-1}


@pytest.mark.parametrize(
    "form", [np.ndarray.tolist, sp.csr_array, sp.coo_matrix, pd.DataFrame, pl.DataFrame, np.asfortranarray]
)
def test_every_form_of_the_same_numbers_gives_the_same_labels(form):
    grid = GridClusterer(**FIXED)
    expected = GridClusterer(**FIXED).fit_predict(X)
    np.testing.assert_array_equal(grid.fit_predict(form(X)), expected)
    np.testing.assert_array_equal(grid.predict(form(X)), expected)
    np.testing.assert_array_equal(grid.predict(X), expected)
    np.testing.assert_array_equal(GridClusterer(**FIXED).fit(X).predict(form(X)), expected)


@pytest.mark.parametrize("window", [{"window": 200, "slide": 50}, {"window": "20s", "slide": "5s"}])
@pytest.mark.parametrize("records", [False, True])
def test_single_tuples_give_the_same_updates_at_the_same_tuples(window, records):
    seconds = np.arange(600) / 10 - np.arange(600) % 7
    rows = [{"x": x, "y": y} for x, y in X.tolist()] if records else X
    grid, whole, reused = GridClusterer(**window, **FIXED), GridClusterer(**window, **FIXED), np.empty(2)
    updates = []
    for at in range(600):
        reused[:] = X[at]
        closed = grid.update(rows[at] if records else reused, seconds[at])
        assert all(update.window.ranges[0].last == (at, 0) for update in closed)
        updates += closed
    assert plain(updates + grid.flush()) == plain(whole.update(rows, seconds) + whole.flush())


def test_times_may_be_seconds_datetimes_or_a_column():
    moments = np.datetime64("2024-05-01") + np.arange(600) * np.timedelta64(1, "s")
    frame = pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "when": moments})
    seconds = moments.astype(np.int64)
    zoned = frame["when"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    found = [
        GridClusterer("2m", "1m", **FIXED).update(X, times) for times in (moments, seconds, zoned, moments.tolist())
    ]
    found.append(GridClusterer(timedelta(minutes=2), "1m", time_column="when", **FIXED).update(frame))
    assert all([update.window for update in updates] == [update.window for update in found[0]] for updates in found)
    assert found[0][1].window.start == "2024-05-01T00:00:00Z" and found[0][1].window.tuples == 120


def test_badly_late_tuples_are_not_dropped_in_silence_and_fit_sorts_them():
    seconds = np.arange(600.0).reshape(-1, 2).T.ravel()
    with pytest.warns(UserWarning, match="older than the window.*Sort"):
        GridClusterer("1m", "10s", **FIXED).update(X, seconds)
    assert GridClusterer("1m", "10s", **FIXED).fit(X, times=seconds).cells.density_map().counts.sum() >= 58


def test_predict_changes_nothing_and_sees_all_of_a_partial_fit():
    grid, other = GridClusterer(**FIXED), GridClusterer(**FIXED)
    assert grid.predict(X).tolist() == [-1] * 600
    labels = grid.partial_fit(X).predict(X)
    other.update(X)
    assert plain(grid.flush()) == plain(other.flush())
    np.testing.assert_array_equal(other.predict(X), labels)
    assert set(labels) >= {0, 1}


def test_an_update_reads_like_its_message():
    [update] = GridClusterer(slide=600, **FIXED).update(X)
    message = json.loads(msgspec.json.encode(update))
    assert list(message) == list(dict(update)) and message["v"] == update["v"] == 1
    assert message["events"][0]["from"] == update["events"][0]["from"] == []
    assert message["clusters"][0]["examples"][0].keys() == {"partition", "offset", "row"}
    assert msgspec.json.decode(msgspec.json.encode(update), type=Update) == update
    with pytest.raises(KeyError):
        update["keys"]


@pytest.mark.parametrize("mode", [{}, FIXED], ids=["automatic", "fixed"])
@pytest.mark.parametrize(
    "data",
    [np.zeros((0, 2)), [], np.zeros((1, 2)), np.ones((50, 3)), np.full((9, 2), np.nan), X[:3] * 1e306, X[:2, :1]],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_input_gives_no_cluster_and_no_error(mode, data):
    grid = GridClusterer(**mode)
    assert grid.fit_predict(data).tolist() == [-1] * len(data)
    assert grid.cells is None or grid.cells.to_bytes()


@pytest.mark.parametrize(
    ("data", "times", "message"),
    [
        (np.zeros((2, 3)), None, "3 values, but the grid's have 2"),
        ([0.0, np.inf], None, "infinite"),
        (np.zeros((2, 2, 2)), None, "two-dimensional"),
        (X[:2], [1.0], "2 tuples but 1 times"),
        (X[:2], [1.0, np.nan], "none missing"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_grid_as_it_was(data, times, message):
    grid = GridClusterer(**FIXED)
    grid.update(X[:10]), grid.update(X[10])
    with pytest.raises(InputError, match=message):
        grid.update(data, times)
    assert grid.flush()[0].window.tuples == 11


def test_a_flat_array_is_one_tuple_to_update_but_one_column_to_fit():
    assert GridClusterer(slide=1, **FIXED).update(X[:5, 0])[0].window.tuples == 1
    assert len(set(GridClusterer(**FIXED).fit_predict(X[:, 0])) - {-1}) == 2


def test_distinct_by_can_name_a_column_of_an_array_and_tells_large_ids_apart():
    rows = np.column_stack([np.zeros((40, 2), np.int64), 2**60 + np.arange(40) % 20])
    [update] = GridClusterer(slide=40, distinct_by=[2], **FIXED).update(rows)
    assert (update.columns, update.window.distinct, len(update.clusters)) == (["0", "1"], 20, 1)


def test_a_copy_goes_on_as_the_original_does():
    grid = GridClusterer(200, 50)
    grid.update(X[:320]), grid.update(X[320])
    assert copy.deepcopy(grid).update(X[321:]) == grid.update(X[321:])


@pytest.mark.parametrize("mode", [{}, FIXED])
def test_it_can_be_pickled(mode):
    grid = GridClusterer(400, 100, **mode).fit(X)
    loaded = pickle.loads(pickle.dumps(grid))
    np.testing.assert_array_equal(loaded.predict(X), grid.labels_)
    np.testing.assert_equal(loaded.cells.density_map(), grid.cells.density_map())
    assert loaded.update(X + 1) == grid.update(X + 1)


def test_a_flat_list_is_one_column_to_fit_too():
    column = X[:, 0]
    np.testing.assert_array_equal(*(GridClusterer(**FIXED).fit_predict(each) for each in (column.tolist(), column)))


def test_a_misspelt_setting_is_refused():
    with pytest.raises(SettingError, match="distinct_by"):
        GridClusterer(distinct="car")


@pytest.mark.parametrize("width", [3, 300])
def test_a_row_of_a_sparse_array_is_one_tuple(width):
    X = sp.csr_array(np.random.default_rng(0).poisson(0.7, (40, width)).astype(float))
    together, singly = GridClusterer(), GridClusterer()
    together.update(X)
    for row in range(40):
        singly.update(X[row])
    assert singly.flush()[0].window == together.flush()[0].window


@pytest.mark.parametrize("settings", [{}, {"cell_size": 6.0, "min_density": 20}])
def test_ids_outlast_a_new_field_though_windows_do_not_overlap(settings):
    random = np.random.default_rng(0)
    X = 3 + 12 * np.eye(3)[np.arange(9000) % 3] + random.normal(0, 0.5, (9000, 3))
    records = [dict(zip("abc", row, strict=True)) for row in X.tolist()]
    grid = GridClusterer(window=1500, slide=1500, **settings)
    updates = grid.update(records[:4500]) + grid.update([each | {"d": 3 + random.random()} for each in records[4500:]])
    assert len(updates[-1].columns) == 4
    assert [[cluster.id for cluster in update.clusters] for update in updates] == [[0, 1, 2]] * 6
    assert not [event for update in updates[1:] for event in update.events]


def test_it_survives_clone_and_works_in_a_pipeline():
    from sklearn.base import clone
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    grid = GridClusterer(window=900, detail=0.5, distinct_by=[]).fit(X)
    assert clone(grid).get_params() == grid.get_params() and clone(grid).cells is None
    pipeline = clone(make_pipeline(StandardScaler(), grid)).set_params(gridclusterer__detail=1)
    assert pipeline[-1].settings.detail == 1 and pipeline[-1].settings.window == 900
    labels = pipeline.fit_predict(X)
    np.testing.assert_array_equal(pipeline.predict(X), labels)
    assert len(set(labels) - {-1}) == 2 and "GridClusterer" in repr(pipeline)


def test_a_short_stream_has_a_history_and_a_long_one_the_usual_slides():
    rows = np.random.default_rng(0).integers(0, 45, (60_000, 2))
    updates = GridClusterer(**FIXED).update(rows)
    assert [update.window.arrived for update in updates] == [1000] * 8 + [2000] * 6 + [5000] * 4 + [10_000] * 2
    assert not [event for update in updates[1:] for event in update.events if event.type == "flood"]
