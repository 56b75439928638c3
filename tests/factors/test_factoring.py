import numpy as np
import pytest
import scipy.sparse as sp

from streamfold.errors import SettingError
from streamfold.factors.coding.coders import Demands, greedy, nearest
from streamfold.factors.factored import Factored
from streamfold.factors.matrices import squared_norms
from streamfold.factors.pddp.splitting import pddp
from streamfold.factors.settings import FactorSettings
from tests.factors.support import check, clustered, documents, stored, written


def scatter(X):
    return ((X - X.mean(axis=0)) ** 2).sum()


def plain_pddp(X, clusters):
    leaves = [np.arange(len(X))]
    while len(leaves) < clusters:
        rows = leaves.pop(int(np.argmax([scatter(X[leaf]) for leaf in leaves])))
        centred = X[rows] - X[rows].mean(axis=0)
        sides = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
        leaves += [rows[sides <= 0], rows[sides > 0]]
    return leaves


def groups(labels):
    return {frozenset(np.flatnonzero(labels == label).tolist()) for label in np.unique(labels)}


def least_squares(row, centroids):
    return np.linalg.lstsq(centroids.T, row, rcond=None)[0] @ centroids


def mixed_factors():
    random = np.random.default_rng(0)
    Z, R = (sp.random_array((400, width), density=0.1, rng=random, format="csr") for width in (30, 16))
    rows = np.arange(0, 400, 3)
    return Factored(Z, clustered(30, 16) * np.geomspace(9, 1, 16), R, rows, random.normal(size=(len(rows), 16)))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, None])
def test_pddp_splits_as_a_full_svd_would_on_dense_sparse_and_factored_rows(form):
    factored = mixed_factors()
    X = factored.product()
    tree, expected = pddp(form(X) if form else factored, 8, accuracy=1e-6), plain_pddp(X, 8)
    assert groups(tree.labels()) == {frozenset(leaf.tolist()) for leaf in expected}
    assert tree.scatters[tree.leaves()].sum() == pytest.approx(sum(scatter(X[leaf]) for leaf in expected), rel=1e-5)


def test_pddp_weights_count_as_copies():
    X, weights = clustered(200), np.arange(200) % 5 + 1
    assert groups(np.repeat(pddp(X, 9, weights).labels(), weights)) == groups(
        pddp(np.repeat(X, weights, 0), 9).labels()
    )


def test_a_cut_of_the_tree_is_the_tree_that_stopped_there():
    X = clustered(300)
    assert np.array_equal(pddp(X, 20).labels(6), pddp(X, 6).labels())


def test_pddp_stops_when_no_leaf_has_more_scatter_than_the_centroids():
    X = clustered(600)
    tree = pddp(X, 600, stop_ratio=1)

    def settled(clusters):
        leaves = [X[tree.labels(clusters) == label].astype(np.float64) for label in range(clusters)]
        return max(map(scatter, leaves)) <= scatter(np.array([leaf.mean(axis=0) for leaf in leaves]))

    assert [settled(clusters) for clusters in range(1, tree.clusters + 1)] == [False] * (tree.clusters - 1) + [True]


def test_pddp_leaves_identical_rows_together():
    assert pddp(np.repeat(np.eye(3), 50, axis=0), 10).clusters == 3


def test_each_greedy_pick_removes_the_most_error():
    random = np.random.default_rng(0)
    X, C = (random.normal(size=(height, 10)).astype(np.float32) for height in (40, 37))
    nothing = np.zeros(40)
    code = greedy(X, squared_norms(X), C, Demands(nothing, nothing, nothing, 4))
    for row, picks, fitted, left in zip(
        X, code.loadings.indices.reshape(40, 4), code.loadings @ C, code.left, strict=True
    ):
        for taken in range(4):
            errors = [np.linalg.norm(row - least_squares(row, C[[*picks[:taken], other]])) for other in range(37)]
            assert errors[picks[taken]] == pytest.approx(min(errors), rel=1e-4)
        assert fitted == pytest.approx(least_squares(row, C[picks]), abs=1e-4)
        assert left == pytest.approx(((row - fitted) ** 2).sum(), abs=1e-4)


def test_the_nearest_coder_survives_dependent_centroids():
    C = np.array([[1.0, 0], [2, 0], [3, 0], [0, 50]])
    assert nearest(np.array([[2.5, 1]]), C, 3) @ C == pytest.approx(np.array([[2.5, 0]]), abs=1e-6)


def test_nearest_with_given_sizes_and_no_bound_is_the_papers_method():
    X = mixed_factors().product() + 1
    centroids = np.array([X[leaf].mean(axis=0) for leaf in plain_pddp(X, 8)])
    closest = np.argsort(((X[:, None] - centroids) ** 2).sum(axis=2), axis=1)[:, :3]
    expected = np.array([least_squares(row, centroids[picks]) for row, picks in zip(X, closest, strict=True)])
    section = stored(X, max_error=None, coder="nearest", centroids=8, loadings=3)
    C, Z = section.factors()
    assert np.sort(C, axis=0) == pytest.approx(np.sort(centroids, axis=0), abs=2e-3)
    assert (np.diff(Z.indptr) == 3).all() and section.residuals().nnz == 0
    assert np.linalg.norm(section.features() - expected) < 1e-3 * np.linalg.norm(expected)


def test_given_sizes_are_not_exceeded():
    section = stored(clustered(), max_error=None, centroids=20, loadings=2)
    C, Z = section.factors()
    assert section.approximated.centroids == len(C) - 1 == 20
    assert np.diff(Z.indptr).max() == 2 + 1


def test_sizes_follow_the_data():
    tight, noise = (
        written(X).entry for X in (clustered(4000, noise=0.001), np.random.default_rng(0).normal(size=(2000, 256)))
    )
    assert 11 <= tight.extent.outline.centroids <= 30 and tight.extent.outline.loadings < 1.1
    assert noise.extent.outline.centroids == 0
    assert noise.size < 2000 * 256 * 4 / 8


def test_identical_tuples_cost_almost_nothing():
    assert written(np.tile(clustered(1), (40_000, 1))).entry.size < 1000


def test_sparse_pure_factors_are_far_smaller_than_their_tuples():
    X = documents(3000)
    section = stored(X, max_error=None)
    check(section, X, None)
    assert section.nbytes < 8 * X.nnz / 5
    assert np.linalg.norm((section.features() - X).data) < 0.85 * np.linalg.norm(X.data)


def test_folding_twice_gives_the_same_bytes():
    X = clustered(5000)
    assert len({written(X.copy()).entry.content for _ in range(2)}) == 1


@pytest.mark.parametrize(
    "wrong",
    [
        {"centroids": 0},
        {"centroids": 10**6},
        {"loadings": -1},
        {"max_centroids": 0},
        {"exact_for": "soon"},
        {"precision": -1},
    ],
)
def test_impossible_sizes_are_refused(wrong):
    with pytest.raises(SettingError, match=next(iter(wrong))):
        FactorSettings(**wrong)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_exact_features_have_centroids_that_say_where_each_tuple_lies(form):
    X = np.rint(100 * clustered(4000))
    section = stored(form(X), centroids=24)
    check(section, form(X), "auto")
    C, Z = section.factors()
    assert C.shape[0] <= 24 and (Z.sum(axis=1) == 1).all()
    assert scatter(X - Z @ C) < 0.05 * scatter(X)
