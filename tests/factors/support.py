"""Slow, obvious versions of the definitions, and the check that every kind of section must pass."""

import math

import numpy as np
import scipy.sparse as sp

from streamfold.factors.coding.fold import fold_section
from streamfold.factors.matrices import dense
from streamfold.factors.section.codec import decode, encode
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.features import to_features
from streamfold.tuples.profile import Column, Profile


def vectors(X, **column):
    column = {"type": X.dtype.name, **column}
    return Profile(columns=(Column(name="x", role="vector", width=X.shape[1], sparse=sp.issparse(X), **column),))


def numbers(X, **special):
    """A number column for each column of X. `c3={...}` gives column 3 more fields."""
    names = [f"c{place}" for place in range(X.shape[1])]
    return Profile(columns=tuple(Column(name=name, role="number", **special.get(name, {})) for name in names))


def clustered(tuples=1500, width=24, seed=0, noise=0.05, dtype=np.float32):
    centres = np.random.default_rng(99).normal(size=(12, width))
    random = np.random.default_rng(seed)
    return (centres[random.integers(12, size=tuples)] + noise * random.normal(size=(tuples, width))).astype(dtype)


def documents(tuples=600, width=5000, seed=0):
    """Word counts on eight topics, as CSR."""
    topics = np.random.default_rng(99).integers(width, size=(8, 40))
    random = np.random.default_rng(seed)
    words = topics[random.integers(8, size=(tuples, 1)), random.integers(40, size=(tuples, 25))]
    words[:, :3] = random.integers(width, size=(tuples, 3))
    entries = np.ones(words.size, np.float32), (np.repeat(np.arange(tuples), 25), words.ravel())
    return sp.csr_array(entries, shape=(tuples, width))


def stored(X, profile=None, provisional=False, **settings):
    """X folded, written and read again."""
    profile = profile or vectors(X)
    return decode(encode(fold_section(X, profile, FactorSettings(**settings), provisional=provisional)), profile)


def scales_of(features, profile):
    scales = np.ones(profile.width)
    for column in profile.numeric:
        place = profile.spans[column.name].start
        present = features[:, place][~np.isnan(features[:, place])]
        if column.role == "number" and len(present):
            distances = np.abs(present - np.median(present))
            if distances.any():
                scales[place] = np.median(distances) or np.median(distances[distances > 0])
    return scales


def lengths(offsets):
    """Each row's length, missing values aside, with no overflow."""
    return np.hypot.reduce(np.where(np.isnan(offsets), 0, offsets), axis=1, initial=0)


def tolerance_of(X, profile, max_error=0.1):
    features = dense(to_features(X, profile)).astype(np.float64)
    centre = [np.median(line[~np.isnan(line)]) if not np.isnan(line).all() else 0 for line in features.T]
    distances = np.sort(lengths((features - centre) / scales_of(features, profile)))
    kept = distances[: len(distances) - math.ceil(len(distances) / 100)]
    return max_error * np.hypot.reduce(kept, initial=0) / math.sqrt(max(len(kept), 1))


def errors_of(section, X):
    """The greater of the errors of each tuple's features and values, in the section's scales."""
    profile = section.profile
    truth = dense(to_features(X, profile)).astype(np.float64)
    free = np.ones(profile.width, bool)
    for column in profile.numeric:
        free[profile.spans[column.name]] = column.precision is None
    both = dense(section.features()), dense(to_features(section.values(), profile))
    for features in both:
        assert np.array_equal(np.isnan(features), np.isnan(truth))
    return np.maximum(*(lengths(((features - truth) / section.scales)[:, free]) for features in both))


def check(section, X, max_error=0.1):
    """All that a section promises about X. With `max_error=None` the tolerance is not recomputed."""
    assert len(section) == X.shape[0]
    assert (errors_of(section, X) <= section.errors).all()
    assert (section.errors <= section.tolerances).all()
    if max_error is not None:
        assert section.tolerance <= tolerance_of(X, section.profile, max_error)
        deviations = scales_of(dense(to_features(X, section.profile)).astype(np.float64), section.profile)
        assert (section.scales <= deviations * (1 + 1e-9)).all()
    features, (C, Z) = section.features(), section.factors()
    assert sp.issparse(features) == sp.issparse(X)
    features, total = dense(features), dense(Z @ C) + dense(section.residuals())
    assert np.array_equal(np.isnan(total), np.isnan(features))
    sizes = lengths(features) + lengths(dense(abs(Z) @ abs(C)))
    assert (lengths(total - features) <= 100 * np.finfo(features.dtype).eps * sizes).all()
    some = np.random.default_rng(0).integers(len(section), size=7)
    assert np.array_equal(dense(section.features(some)), features[some], equal_nan=True)
    assert np.array_equal(dense(section.values(some)), dense(section.values())[some], equal_nan=True)
