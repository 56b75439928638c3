"""The parts of automatic mode, against slow and obvious versions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from streamfold.grid.auto.centroids import CellFinder, choose_centroids, index_of, most_cells, nearest_in, sample
from streamfold.grid.auto.density import NEAR, Density
from streamfold.grid.auto.draw import draw_map
from streamfold.grid.auto.space import lattice_steps
from tests.grid.shape_sets import blobs

VALUES = st.sampled_from([0, 1, -1, 1 + 2**-52, 1e-300, 1e149]) | st.floats(-1e6, 1e6)


def tables(widths):
    return arrays(float, st.tuples(st.integers(1, 120), st.sampled_from(widths)), elements=VALUES)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(tables([1, 2, 3]), st.integers(1, 12))
def test_the_tree_misses_no_neighbour(points, k):
    queries, k = np.concatenate([points, points * 0.7 + 0.1]), min(k, len(points))
    found, squares = index_of(points).nearest(queries, k)
    expected = cdist(queries, points, "sqeuclidean")
    assert np.allclose(squares, np.sort(expected, axis=1)[:, :k], atol=0)
    assert np.allclose(squares, np.take_along_axis(expected, found, axis=1), atol=0)


@pytest.mark.parametrize("width", [5, 8, 9, 64])
def test_a_hasty_search_is_not_far_off(width):
    X, _ = blobs(np.random.default_rng(0).normal(0, 5, (10, width)), 1500)
    index = index_of(X[:1000])
    assert nearest_in(index, X[:1000])[0].tolist() == list(range(1000))
    ratios = nearest_in(index, X[1000:])[1] / cdist(X[1000:], X[:1000], "sqeuclidean").min(axis=1)
    assert ratios.min() > 0.999
    assert ratios.mean() < 1.05


@pytest.mark.parametrize("width", [2, 16])
@pytest.mark.parametrize("tuples", [500, 30_000])
def test_centroids_are_not_too_many_or_rounded_together(tuples, width):
    places = choose_centroids(np.random.default_rng(0).lognormal(size=(tuples, width)))[0].places()
    assert len(np.unique(places, axis=0)) == len(places)
    assert 0.95 <= len(places) / min(tuples, most_cells(width)) <= 1


def test_levels_of_cells_are_not_far_from_those_of_their_tuples():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    cells = np.unique(nearest_in(index_of(X[:1000]), X)[0], return_inverse=True)[1]
    levels = 0.5 * np.log(np.sort(cdist(X, X, "sqeuclidean"), axis=1)[:, : 2 * NEAR].mean(axis=1))
    density = Density(CellFinder.of(X, cells, 2.0))
    assert abs(np.median(density.near[cells] - levels)) < 0.1
    assert np.corrcoef(density.near[cells], levels)[0, 1] > 0.95


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_the_width_is_not_taken_for_the_dimension(dimension):
    X = np.random.default_rng(0).random((2000, dimension)) @ np.random.default_rng(1).normal(size=(dimension, 8))
    assert Density(CellFinder.of(X, np.arange(2000), 1.0)).dimension == pytest.approx(dimension, rel=0.2)


def test_a_sample_does_not_keep_time_with_the_stream():
    rows = sample(np.arange(4096), 512)
    assert len(set(rows.tolist())) == 512
    assert np.bincount(rows % 8).min() > 40


def test_flags_and_continuous_values_are_not_taken_for_a_lattice():
    random = np.random.default_rng(0)
    columns = [random.normal(0, 1, 2000).round(1), random.normal(size=2000), random.integers(2, size=2000)]
    assert lattice_steps(np.stack(columns, axis=1)) == pytest.approx([0.1, 0, 0])


@pytest.mark.filterwarnings("error")
@settings(max_examples=200, deadline=None, derandomize=True)
@given(tables([1, 2, 5, 12]), st.booleans(), st.sampled_from([0.01, 1.0, 100.0]))
def test_no_finite_window_breaks_the_drawing(points, own_units, detail):
    drawing = draw_map(points, np.full(len(points), -1), np.full(points.shape[1], own_units), detail)
    assert drawing.cells.tolist() == drawing.map.cells(points).tolist()
    assert set(drawing.map.clusters.tolist()) - {-1} == set(range(len(drawing.firm)))
