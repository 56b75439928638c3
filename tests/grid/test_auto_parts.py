"""The parts of automatic mode, against slow and obvious versions."""

import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from streamfold.grid.auto.centroids import (
    CellMoments,
    Centroids,
    choose_centroids,
    index_of,
    most_cells,
    nearest_in,
    sample,
)
from streamfold.grid.auto.density import NEAR, Density
from streamfold.grid.auto.draw import draw_map, survey_of
from streamfold.grid.auto.groups import INNER_DIP, JOINS, GroupTable, gather_boundaries, join_groups
from streamfold.grid.auto.map import Map
from streamfold.grid.auto.network import Network
from streamfold.grid.auto.space import MapSpace, lattice_steps
from tests.grid.shape_sets import blobs

VALUES = st.sampled_from([0, 1, -1, 1 + 2**-52, 1e-300, 1e149]) | st.floats(-1e6, 1e6)


def tables(widths):
    return arrays(float, st.tuples(st.integers(1, 120), st.sampled_from(widths)), elements=VALUES)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(tables([1, 2, 3]), st.integers(1, 32))
def test_the_tree_misses_no_neighbour(points, k):
    queries, k = np.concatenate([points, points * 0.7 + 0.1]), min(k, len(points))
    found, squares = index_of(points).nearest(queries, k)
    expected = cdist(queries, points, "sqeuclidean")
    assert np.allclose(squares, np.sort(expected, axis=1)[:, :k], atol=0)
    assert np.allclose(squares, np.take_along_axis(expected, found, axis=1), atol=0)


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("kind", ["even", "lattice", "heavy", "tiny"])
def test_a_large_batch_does_not_get_other_neighbours_than_small_ones(width, kind):
    X = np.random.default_rng(width).normal(size=(4000, width))
    X = {"even": X, "lattice": np.rint(X * 9), "heavy": np.sinh(X * 8), "tiny": X * 1e-120}[kind]
    index, queries = index_of(X[:2000]), np.concatenate([X[1000:], X[:500] + 0.5])
    found, squares = nearest_in(index, queries)
    assert np.allclose(squares, cdist(queries, X[:2000], "sqeuclidean").min(axis=1), atol=0)
    in_parts = [
        np.concatenate(each) for each in zip(*(nearest_in(index, part) for part in np.split(queries, 35)), strict=True)
    ]
    assert np.array_equal(found, in_parts[0]) and np.array_equal(squares, in_parts[1])


@pytest.mark.parametrize("width", [5, 8, 9, 64])
def test_a_hasty_search_is_not_far_off(width):
    X, _ = blobs(np.random.default_rng(0).normal(0, 5, (10, width)), 1500)
    index = index_of(X[:1000])
    assert nearest_in(index, X[:1000])[0].tolist() == list(range(1000))
    ratios = nearest_in(index, X[1000:])[1] / cdist(X[1000:], X[:1000], "sqeuclidean").min(axis=1)
    assert ratios.min() > 0.999
    assert ratios.mean() < 1.05


@pytest.mark.parametrize(("count", "k"), [(5, 5), (33, 32), (70, 32), (1024, 9), (1024, 32)])
def test_lists_miss_none_of_many_neighbours(count, k):
    X = np.random.default_rng(count).lognormal(size=(count, 13))
    found, squares = index_of(X).nearest(X * 0.9, k)
    expected = cdist(X * 0.9, X, "sqeuclidean")
    assert np.allclose(squares, np.sort(expected, axis=1)[:, :k], rtol=1e-4)
    assert np.allclose(squares, np.take_along_axis(expected, found, axis=1), rtol=1e-4)


@pytest.mark.parametrize(
    ("width", "cells", "checksum"), [(2, 4096, 4180250092), (7, 2048, 3626920979), (20, 1024, 3202138279)]
)
def test_a_map_of_format_1_does_not_label_otherwise_than_it_did(width, cells, checksum):
    """The checksums are of the labels that version 0.1.0 gives."""
    random, space = np.random.default_rng(width), MapSpace(np.zeros(width), np.ones(width))
    centroids = Centroids(random.integers(-500, 500, (cells, width)), np.zeros(cells, np.int16))
    state = Map(space, centroids, index_of(np.zeros((1, 1))), np.full(cells, 99), np.arange(cells)).state()
    del state["probes"]
    loaded, X = Map.from_state(state), random.uniform(-500, 500, (2000, width))
    for each in (loaded, Map.from_state(loaded.state())):
        assert zlib.crc32(each.label(X).astype("<i8")) == checksum


def test_a_network_is_no_other_than_its_matrices():
    random = np.random.default_rng(0)
    layers, terms = [random.normal(size=shape) for shape in ((64, 8), (32, 65), (1, 33))], random.normal(size=(50, 7))
    expected = terms
    for layer in layers:
        expected = (expected if expected is terms else expected.clip(0)) @ layer[:, :-1].T + layer[:, -1]
    assert Network.of(layers).log_odds(terms.astype(np.float32)) == pytest.approx(expected[:, 0], abs=1e-3)


def test_joined_summaries_are_no_other_than_those_of_the_joined_cells():
    X = np.random.default_rng(0).normal(size=(400, 3))
    density, groups = Density(CellMoments.of(X, np.arange(400), 1.0), X), (X[:, :2] > 0) @ [1, 2]
    table, expected = GroupTable.of(density, groups), GroupTable.of(density, np.array([0, 1, 2, 1])[groups])
    join_groups(table, 1, 3, table.pairs.tolist().index([1, 3]))
    left = gather_boundaries(table, len(table.pairs), np.array([0, 1, 2, 1]), np.zeros(6), np.empty(25, np.int32))
    table.columns[:, JOINS : INNER_DIP + 1] = 0
    for ours, theirs in zip(table[:3], expected[:3], strict=True):
        assert np.allclose(ours[:3], theirs[:3])
    assert np.allclose(np.sort(table.boundaries[:left], axis=0), np.sort(expected.boundaries, axis=0))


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
    density = Density(CellMoments.of(X, cells, 2.0), X)
    assert abs(np.median(density.near[cells] - levels)) < 0.1
    assert np.corrcoef(density.near[cells], levels)[0, 1] > 0.95


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_the_width_is_not_taken_for_the_dimension(dimension):
    X = np.random.default_rng(0).random((1000, dimension)) @ np.random.default_rng(1).normal(size=(dimension, 8))
    assert Density(CellMoments.of(X, np.arange(1000), 1.0), X).dimension == pytest.approx(dimension, rel=0.2)


def test_a_sample_does_not_keep_time_with_the_stream():
    rows = sample(np.arange(4096), 512)
    assert len(set(rows.tolist())) == 512
    assert np.bincount(rows % 8).min() > 40


def test_flags_and_continuous_values_are_not_taken_for_a_lattice():
    random = np.random.default_rng(0)
    columns = [random.normal(0, 1, 2000).round(1), random.normal(size=2000), random.integers(2, size=2000)]
    assert lattice_steps(np.sort(columns).T) == pytest.approx([0.1, 0, 0])


@pytest.mark.filterwarnings("error")
@settings(max_examples=200, deadline=None, derandomize=True)
@given(tables([1, 2, 5, 12]), st.booleans(), st.sampled_from([0.01, 1.0, 100.0]))
def test_no_finite_window_breaks_the_drawing(points, own_units, detail):
    survey = survey_of(points, np.full(points.shape[1], own_units), detail)
    drawing = draw_map(survey, np.full(len(points), -1), detail)
    rows = np.arange(len(points))
    assert np.array_equal(drawing.map.cells(points, rows), Map.from_state(drawing.map.state()).cells(points, rows))
    assert set(drawing.map.clusters.tolist()) - {-1} == set(range(len(drawing.firm)))
