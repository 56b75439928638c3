import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import streamfold as sf
from tests.mining.anomalies import FAMILIES, planted
from tests.mining.archives import archive_of, blobs, flows, scaled


def defined(X, unseen, numbers):
    """The score of the manual, the slow way."""
    drawn = np.random.default_rng(0).choice(len(X), min(2048, len(X)), replace=False)
    ratios, usual, measured = [], 0.0, drawn[-1024:]
    for size in sorted({min(size, len(X)) for size in (32, 128, 512, 2048)}):
        ninth = np.sort(cdist(X, X[drawn[:size]]))[:, 8]
        usual = max(np.quantile(ninth[measured], 0.75), usual / 32)
        ratios.append((np.hypot(ninth, unseen) / usual, np.quantile(ninth[measured], 0.99) / usual))
    scores, cap = ratios[0][0], max(2, ratios[-1][1])
    for ratio, high in ratios[1:]:
        knots = np.log([1e-99, 1, high, 1e99 * high]), np.log([1e-99, 1, cap, 1e99 * cap])
        scores = np.maximum(scores, np.exp(np.interp(np.log(ratio + 1e-99), *knots)) if high > cap else ratio)
    tails = np.zeros(len(X))
    for values in X.T[:numbers]:
        sample = np.sort(values[drawn])
        reached = np.minimum(sample.searchsorted(values, "right"), len(sample) - sample.searchsorted(values))
        tails -= np.log((reached + 1) / (len(sample) + 1))
    return np.maximum(scores, tails / max(np.quantile(tails[measured], 0.75), 1))


def test_outliers_differ_from_their_definition(archive):
    unseen = archive.errors if archive.sections[0].tolerance is None else 0
    expected = defined(scaled(archive), unseen, 0 if archive.profile.sparse else archive.profile.width)
    found = archive.outlier_scores()
    # Far out in a tail, a value that rounding has moved past its neighbour counts for a little more or less.
    np.testing.assert_allclose(found, expected, rtol=0.05)
    assert np.median(abs(found / expected - 1)) < 1e-3
    rows, scores = archive.outliers(12)
    np.testing.assert_allclose(scores, np.sort(found)[::-1][:12], rtol=1e-4)
    np.testing.assert_allclose(scores, found[rows], rtol=1e-4)


@pytest.mark.parametrize("kind", ["blobs", "sparse", "sparse records", "selection"])
def test_a_stored_tuple_given_anew_gets_another_score(kind):
    archive = archive_of(kind)
    np.testing.assert_allclose(archive.outlier_scores(archive.reconstruct()), archive.outlier_scores(), rtol=1e-3)


def test_a_new_record_is_scored_wrongly():
    archive, record = archive_of("flows"), flows().slice(5, 1).to_pylist()[0]
    assert archive.outlier_scores(record) < 1.5 < 5 < archive.outlier_scores(record | {"pressure": 103_000})
    assert archive.outlier_scores(flows().to_pandas()).shape == (1200,)


@pytest.mark.parametrize("family", FAMILIES)
def test_anomalies_of_some_kind_or_number_are_missed(family):
    sets = (planted(family, seed, 1500) for seed in range(100, 106))
    areas = [roc_auc_score(odd, sf.fold(pd.DataFrame(X).add_prefix("x")).outlier_scores()) for X, odd in sets]
    assert np.mean(areas) > 0.85


@pytest.mark.parametrize("share", [0.001, 0.02, 0.15])
def test_a_group_of_anomalies_vouches_for_itself(share):
    X, count = np.random.default_rng(0).normal(size=(5000, 6)), int(5000 * share)
    X[:count] = 8 + X[:count] / 100
    assert set(sf.fold(X).outliers(count)[0]) == set(range(count))


@pytest.mark.parametrize(("max_error", "groups"), [(0.1, 40), (None, 40), (0.1, 10), (0.1, 30), (0.1, 50)])
def test_planted_anomalies_are_not_the_top_outliers(max_error, groups):
    X, _ = blobs(30_000, groups=groups)
    random = np.random.default_rng(1)
    odd = random.choice(len(X), 40, replace=False)
    X[odd[:10]] = random.normal(0, 300, (10, 24))  # so far out that each gets a centroid
    X[odd[10:20]] = (X[:10] + X[10:20] + X[20:30]) / 3  # between the groups
    X[odd[20:30]] += random.normal(0, 2, (10, 24))  # just off a group
    X[odd[30:]] = random.normal(0, 5, 24)  # a burst of copies
    assert set(odd) <= set(sf.fold(X, max_error=max_error, section_size=20_000).outliers(50)[0])
