"""Slow, obvious versions of the definitions, and the check that every kind of section must pass."""

import math

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.archive.format.store import MemoryStore
from streamfold.archive.write.sealing import seal
from streamfold.archive.write.writer import Writer
from streamfold.factors.matrices import dense
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import Batch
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


def batch_of(X, profile, first=0):
    table = {c.name: dense(X[:, profile.spans[c.name]])[:, 0] for c in profile.scalars}
    table = pa.table({name: pa.array(values, from_pandas=True) for name, values in table.items()})
    return Batch(
        profile,
        X.astype(profile.dtype, copy=False),
        table,
        None,
        first + np.arange(X.shape[0]),
        np.zeros(X.shape[0], np.int32),
    )


def in_store(sealed):
    store = MemoryStore()
    writer = Writer(store, 0)
    store.apply(writer.append(sealed))
    return writer.stored(writer.entries)[0]


def written(X, profile=None, provisional=False, **settings):
    return in_store(seal(batch_of(X, profile or vectors(X)), FactorSettings(**settings), provisional=provisional))


def stored(X, profile=None, **settings):
    """X folded, written and read again."""
    return written(X, profile, **settings).read_factors()


def lengths(offsets):
    """Each row's length, missing values aside, with no overflow."""
    return np.hypot.reduce(np.where(np.isnan(offsets), 0, offsets), axis=1, initial=0)


def tolerance_of(X, max_error=0.1):
    X = dense(X).astype(np.float64)
    centre = [np.median(line[~np.isnan(line)]) if not np.isnan(line).all() else 0 for line in X.T]
    distances = np.sort(lengths(X - centre))
    kept = distances[: len(distances) - math.ceil(len(distances) / 100)]
    return max_error * np.hypot.reduce(kept, initial=0) / math.sqrt(max(len(kept), 1))


def errors_of(section, X):
    """The greater of the errors of each tuple's features and values, in the section's scales."""
    profile = section.profile
    truth = dense(to_features(X, profile)).astype(np.float64)
    both = dense(section.features()), dense(to_features(section.values(), profile))
    for features in both:
        assert np.array_equal(np.isnan(features), np.isnan(truth))
    return np.maximum(*(lengths((features - truth) / section.scales) for features in both))


def check_elements(found, X, share=0.25):
    """Each element of a dense vector stays in its range, with an RMS error that is a small share of its deviation."""
    for line, truth in zip(found.T.astype(np.float64), X.T.astype(np.float64), strict=True):
        line, truth = line[~np.isnan(truth)], truth[~np.isnan(truth)]
        if len(truth):
            assert truth.min() <= line.min() and line.max() <= truth.max()
            unit = np.abs(truth).max() or 1
            assert np.sqrt(np.mean((line / unit - truth / unit) ** 2)) <= share * np.std(truth / unit)


def check(section, X, max_error=0.1):
    """All that a section promises about X."""
    assert len(section) == X.shape[0]
    assert (errors_of(section, X) <= section.errors).all()
    assert (section.errors <= section.tolerances).all()
    if max_error is not None and [column.role for column in section.profile.numeric] == ["vector"]:
        max_error = 0.1 if max_error == "auto" else max_error
        assert section.tolerance <= tolerance_of(X, max_error) and (section.scales[:1000] == 1).all()
        if not sp.issparse(X):
            check_elements(section.values(), X, max(0.25, 1.25 * max_error))
    features, (C, Z) = section.features(), section.factors()
    assert sp.issparse(features) == sp.issparse(X)
    features, total = dense(features), dense(Z @ C) + dense(section.residuals())
    assert np.array_equal(np.isnan(total), np.isnan(features))
    sizes = lengths(features) + lengths(dense(abs(Z) @ abs(C)))
    assert (lengths(total - features) <= 100 * np.finfo(features.dtype).eps * sizes).all()
    some = np.random.default_rng(0).integers(len(section), size=7)
    assert np.array_equal(dense(section.features(some)), features[some], equal_nan=True)
    assert np.array_equal(dense(section.values(some)), dense(section.values())[some], equal_nan=True)
