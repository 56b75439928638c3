import numpy as np
import pytest
from scipy.sparse.linalg import lsqr, svds
from sklearn.cluster import KMeans

import streamfold as sf
from streamfold.errors import SettingError
from streamfold.mining.clustering.result import entropy
from tests.mining.archives import KINDS, archive_of, as_array, blobs, documents, scaled

#: Beside a value of 1e12, sums of squares in float64 say nothing about the other tuples.
ordinary = pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "some noisy"])


def scatter(X, labels):
    return sum(np.square(X[labels == label] - X[labels == label].mean(axis=0)).sum() for label in set(labels))


def plain_pddp(X, k):
    labels = np.zeros(len(X), int)
    for fresh in range(1, k):
        widest = max(range(fresh), key=lambda label: scatter(X[labels == label], labels[labels == label]))
        rows = np.flatnonzero(labels == widest)
        centred = X[rows] - X[rows].mean(axis=0)
        labels[rows[svds(centred, 1, random_state=0)[0][:, 0] > 0]] = fresh
    return labels


def test_pddp_differs_from_the_plain_algorithm(archive):
    X, found = scaled(archive), archive.cluster(4, refine=False)
    assert found.scatter == pytest.approx(scatter(X, found.labels), rel=1e-4)
    assert found.scatter == pytest.approx(scatter(X, plain_pddp(X, 4)), rel=0.02)
    means = np.array([X[found.labels == label].mean(axis=0) for label in range(4)])
    np.testing.assert_allclose(as_array(found.centroids) / archive.scales, means, rtol=1e-5, atol=1e-4)
    assert found.sizes.tolist() == np.bincount(found.labels).tolist()


def test_refining_spoils_the_clusters_or_their_tree(archive):
    X, found = scaled(archive), archive.cluster(8)
    assert found.scatter == pytest.approx(scatter(X, found.labels), rel=1e-4)
    assert found.scatter < 1.01 * archive.cluster(8, refine=False).scatter
    assert found.sizes.min() > 0
    halves = found.tree.cut(2)[found.labels]
    assert found.tree.sizes[1:3].tolist() == np.bincount(halves).tolist()
    assert found.tree.scatters[1:3].sum() == pytest.approx(scatter(X, halves), rel=1e-4)


def test_cutting_the_tree_differs_from_stopping_early():
    archive = archive_of("blobs")
    found = archive.cluster(9, refine=False)
    np.testing.assert_array_equal(found.tree.cut(4)[found.labels], archive.cluster(4, refine=False).labels)
    assert found.tree.sizes[0] == len(archive)


@pytest.mark.parametrize("method", ["pddp", "kmeans"])
@pytest.mark.parametrize("groups", [2, 5, 9])
def test_the_stopping_test_misses_plain_groups(method, groups):
    X, classes = blobs(groups=groups, width=40, spread=0.1)
    found = sf.fold(X).cluster(method=method)
    assert found.entropy(classes) < 0.01
    assert groups <= len(found.sizes) <= 2 * groups


def test_topics_are_lost_in_pure_factors():
    assert archive_of("pure sparse").cluster(12, "kmeans").entropy(documents()[1]) < 0.01


@ordinary
def test_kmeans_differs_from_scikit_learn_from_the_same_start(kind):
    archive = archive_of(kind)
    X = scaled(archive)
    # Stored tuples would be tied for nearest, being quantised, and either way of breaking a tie is right.
    start = X[np.arange(6) * 41] + np.random.default_rng(0).normal(0, 0.1, (6, X.shape[1])) * X.std(axis=0)
    expected = KMeans(6, init=start, n_init=1).fit(X)
    found = archive.cluster(6, "kmeans", init=start * archive.scales)
    assert found.scatter == pytest.approx(expected.inertia_, rel=0.005)
    own = np.square(X - as_array(found.centroids)[found.labels] / archive.scales).sum()
    assert found.scatter == pytest.approx(own, rel=1e-3)


@pytest.mark.parametrize("method", ["pddp", "kmeans"])
def test_one_huge_value_swamps_the_other_clusters(method):
    archive = archive_of("some noisy")
    found = archive.cluster(12, method)
    assert found.scatter == pytest.approx(scatter(scaled(archive), found.labels), rel=1e-3)
    assert found.entropy(blobs()[1]) < 0.02


def test_an_empty_cluster_stays_empty():
    archive = archive_of("blobs")
    found = archive.cluster(method="kmeans", init=np.vstack([archive.reconstruct(slice(4)), np.full(24, 1e6)]))
    assert found.sizes.min() > 0


@pytest.mark.parametrize("method", ["pddp", "kmeans"])
def test_identical_tuples_break_clustering(method):
    archive = sf.fold(np.ones((50, 7)))
    found = archive.cluster(3, method)
    assert (found.scatter, len(set(found.labels))) == (0, 1)
    assert archive.components(2).variances.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 1501}, "only 1,500 tuples"),
        ({"k": 0}, "from 1 up"),
        ({"k": 2, "method": "dbscan"}, "pddp or kmeans"),
        ({"k": 2, "init": np.zeros((2, 24))}, "kmeans"),
        ({"k": 2, "method": "kmeans", "init": np.zeros((3, 24))}, "3 centroids"),
    ],
)
def test_a_wrong_clustering_is_not_explained(options, message):
    with pytest.raises(SettingError, match=message):
        archive_of("blobs").cluster(**options)


def test_entropy_is_not_the_papers():
    labels = np.array([0, 0, 0, 0, 1, 1, 1])
    assert entropy(labels, ["a", "a", "b", "b", "c", "c", None]) == pytest.approx(4 / 6 * np.log(2))


@pytest.mark.parametrize("columns", [1, 3])
def test_the_operator_differs_from_the_features(archive, columns):
    random = np.random.default_rng(0)
    V, U = random.normal(size=(archive.shape[1], columns)), random.normal(size=(len(archive), columns))
    for operator, X in (
        (archive.as_operator(), as_array(archive.reconstruct())),
        (archive.as_operator(scaled=True), scaled(archive)),
    ):
        assert (abs(operator @ V - X @ V) <= 1e-5 * (abs(X) + abs(X).mean(axis=1)[:, None]) @ abs(V)).all()
        assert (abs(operator.T @ U - X.T @ U) <= 1e-5 * (abs(X).T + 1e-3) @ abs(U)).all()


def test_scipys_solvers_fail_on_the_operator():
    archive = archive_of("noise")
    X, wanted = scaled(archive), np.arange(32.0)
    np.testing.assert_allclose(lsqr(archive.as_operator(), X @ wanted, atol=1e-10, btol=1e-10)[0], wanted, atol=1e-4)
    np.testing.assert_allclose(svds(archive.as_operator(), 3)[1], np.linalg.svd(X)[1][2::-1], rtol=1e-5)


@ordinary
@pytest.mark.parametrize("narrow", [0, 1500])
def test_components_differ_from_the_svd(kind, narrow, monkeypatch):
    monkeypatch.setattr("streamfold.mining.linear._NARROW", narrow)
    archive = archive_of(kind)
    X, found = scaled(archive), archive.components(2)
    X = X - X.mean(axis=0)
    gram = X.T @ X if X.shape[1] < len(X) else X @ X.T
    variances = np.linalg.eigvalsh(gram)[::-1] / (len(X) - 1)
    np.testing.assert_allclose(found.variances, variances[:2], rtol=1e-4)
    np.testing.assert_allclose(found.shares, variances[:2] / variances.sum(), rtol=1e-4)
    np.testing.assert_allclose(found.scores(), X @ as_array(found.directions).T, atol=1e-3 * variances[0] ** 0.5)
    np.testing.assert_allclose(found.scores().var(axis=0, ddof=1), variances[:2], rtol=1e-4)
