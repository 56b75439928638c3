import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import streamfold as sf
from streamfold.errors import SettingError
from tests.mining.archives import archive_of, as_array, blobs, flows, fold_flows, scaled


def queries_for(archive, count):
    """Stored tuples, and points between two of them."""
    X, random = as_array(archive.reconstruct()), np.random.default_rng(count)
    first, second = X[random.integers(6, len(X), size=(2, count))]
    return first + (np.arange(count) % 2)[:, None] * 0.3 * (second - first)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("count", [1, 9])
def test_neighbours_differ_from_brute_force(archive, metric, count):
    queries = queries_for(archive, count)
    expected = cdist(queries / archive.scales, scaled(archive), metric)
    distances, rows = archive.neighbors(queries, 7, metric=metric)
    close = {"rtol": 1e-5, "atol": 2e-5 if metric == "euclidean" else 1e-6}
    np.testing.assert_allclose(distances, np.sort(expected)[:, :7], **close)
    np.testing.assert_allclose(distances, np.take_along_axis(expected, rows, 1), **close)
    assert all(len(set(own)) == 7 for own in rows)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_radius_gives_other_tuples_than_brute_force(archive, metric):
    queries = queries_for(archive, 4)
    expected = cdist(queries / archive.scales, scaled(archive), metric)
    levels = np.unique(expected.round(12))
    radius = levels[40:42].mean()
    for own, distances, rows in zip(expected, *archive.neighbors(queries, radius=radius, metric=metric), strict=True):
        assert sorted(rows) == np.flatnonzero(own <= radius).tolist()
        np.testing.assert_allclose(distances, np.sort(own[rows]), atol=1e-9)


def test_a_radius_of_zero_misses_the_tuple_itself(archive):
    query = archive.reconstruct([77])
    assert 77 in archive.neighbors(query, radius=0)[1][0]


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 60), st.sampled_from([1e-30, 1.0, 1e30]), st.data())
def test_tiny_or_extreme_archives_are_searched_wrongly(tuples, width, k, size, data):
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    X = (random.integers(-2, 3, (tuples, width)) * size).astype(data.draw(st.sampled_from(["f4", "f8"])))
    archive, k = sf.fold(X, section_size=data.draw(st.integers(5, 70))), min(k, tuples)
    expected = np.sort(cdist(X[:3].astype(float) / size, scaled(archive) / size))[:, :k]
    np.testing.assert_allclose(archive.neighbors(X[:3], k)[0] / size, expected, atol=1e-5)
    assert np.isfinite(archive.outliers(3)[1]).all()
    for method in ("pddp", "kmeans"):
        assert archive.cluster(k, method).sizes.sum() == tuples


def test_rounding_hides_the_neighbours_in_tight_groups_far_apart():
    X = blobs(width=3, spread=1e-3)[0]
    np.testing.assert_allclose(sf.fold(X).neighbors(X[:20], 5)[0], np.sort(cdist(X[:20], X))[:, :5], rtol=1e-3)


def test_more_queries_than_a_group_are_mixed_up():
    archive = archive_of("noise")
    assert archive.neighbors(archive.reconstruct(slice(600)), 1)[1][:, 0].tolist() == list(range(600))


def test_a_raw_record_does_not_find_its_own_tuple():
    archive, records = archive_of("flows"), flows().take([17, 640]).to_pylist()
    assert archive.neighbors(records[0], 3)[1][0] == 17
    assert archive.neighbors(records, 1)[1].tolist() == [[17], [640]]
    assert archive.neighbors(pd.DataFrame(records), 1)[1].tolist() == [[17], [640]]


def test_a_row_of_a_frame_or_of_the_table_does_not_find_its_own_tuple():
    archive = archive_of("flows")
    row = archive.to_pandas([77]).iloc[0]
    for query in (archive.table([77]), archive.to_pandas([77]), archive.table([77]).to_pylist()[0], row, row[::-1]):
        assert archive.neighbors(query, 1)[1].item() == 77
    plain = pd.DataFrame(blobs(200, 6)[0], columns=list("abcdef"))
    assert sf.fold(plain, max_error=0).neighbors(plain.iloc[3][::-1], 1)[1].item() == 3


def test_a_misspelled_field_is_ignored():
    with pytest.raises(SettingError, match="no column 'presure'"):
        archive_of("flows").neighbors({"presure": 101_400, "m0": 4}, 5)


def test_fields_that_a_record_lacks_count():
    archive = archive_of("flows")
    distances, rows = archive.neighbors({"pressure": 101_400}, 5)
    column = archive.columns.index("pressure")
    expected = abs(archive.reconstruct()[:, column] - 101_400) / archive.scales[column]
    np.testing.assert_allclose(distances, np.sort(expected)[:5], atol=1e-6)
    rows = archive.neighbors({"protocol": "udp"}, 50)[1]
    assert set(archive.table(rows)["protocol"].to_pylist()) == {"udp"}


def test_one_large_valued_column_decides_everything():
    archive = archive_of("flows")
    rows = archive.neighbors(archive.reconstruct(slice(50)), 10)[1]
    protocols = np.array(flows()["protocol"].to_pylist())
    assert (protocols[rows] == protocols[:50, None]).all()


def test_missing_values_poison_mining():
    frame = flows().to_pandas()
    frame.loc[::7, "pressure"] = np.nan
    frame.loc[400:799, "size"] = np.nan
    archive = fold_flows(frame)
    distances, rows = archive.neighbors(archive.reconstruct([0, 1, 500]), 2)
    assert rows[:, 0].tolist() == [0, 1, 500]
    assert np.isfinite(distances).all()
    assert archive.cluster(3, "kmeans").entropy(frame["protocol"]) == 0
    assert archive.outliers(1)[1] < 5
    assert np.isfinite(archive.as_operator() @ np.ones(archive.shape[1])).all()


def with_gaps(sparse, **settings):
    """Pressure is missing at the start of a section, here and there, and in all of the last section."""
    random, frame = np.random.default_rng(0), flows().to_pandas()
    gaps = (random.random(1200) < 0.2) | (np.arange(1200) < 100) | (np.arange(1200) >= 800)
    frame.loc[gaps, "pressure"] = np.nan
    frame.loc[random.random(1200) < 0.2, "m1"] = np.nan
    if sparse:
        frame["words"] = [{"indices": [at % 50], "values": [0.5], "dim": 50} for at in range(1200)]
    return fold_flows(frame, **settings)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("settings", [{}, {"max_error": None}, {"max_error": 0}, {"precision": {"pressure": 0}}])
def test_a_missing_number_is_not_one_typical_value_in_every_search(sparse, settings):
    archive = with_gaps(sparse, **settings)
    mined = archive.as_operator() @ np.eye(archive.shape[1])
    assert np.abs(mined[:, archive.columns.index("pressure")] - 101_325).max() < 300
    queries = mined[[0, 150, 500, 900]]
    expected = cdist(queries / archive.scales, mined / archive.scales)
    np.testing.assert_allclose(archive.neighbors(queries, 7)[0], np.sort(expected)[:, :7], atol=1e-4)
    for own, rows in zip(expected, archive.neighbors(queries, radius=1.5)[1], strict=True):
        assert set(rows) == set(np.flatnonzero(own <= 1.5))


def test_a_vector_of_zeros_has_no_cosine_distance():
    X = np.array([[0.0, 0.0], [1.0, 0.0], [-2.0, 0.0]])
    assert sf.fold(X).neighbors([3, 0], 3, metric="cosine")[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((np.zeros(23), 1), {}, "24 features"),
        ((np.zeros((2, 2, 24)), 1), {}, "24 features"),
        ((np.zeros(24), 1501), {}, "only 1,500 tuples"),
        ((np.zeros(24), 0), {}, "from 1 up"),
        ((np.zeros(24), 2.5), {}, "whole number"),
        ((np.full(24, np.inf), 1), {}, "infinite"),
        ((np.full(24, np.nan), 1), {}, "no value"),
        ((["a"] * 24, 1), {}, "vectors of numbers"),
        ((np.zeros(24),), {"radius": -1}, "radius"),
        ((np.zeros(24),), {"metric": "manhattan"}, "euclidean or cosine"),
    ],
)
def test_a_wrong_query_is_not_explained(arguments, options, message):
    with pytest.raises(SettingError, match=message):
        archive_of("blobs").neighbors(*arguments, **options)
