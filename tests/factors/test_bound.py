import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from streamfold.factors.matrices import dense
from streamfold.tuples.profile import Column, Profile
from tests.factors.support import (
    check,
    check_elements,
    clustered,
    documents,
    numbers,
    stored,
    tolerance_of,
    vectors,
    written,
)


def noise(tuples=600, width=12):
    return np.random.default_rng(1).normal(size=(tuples, width))


def changed(X, where, value):
    X[where] = value
    return X


HARD = {
    "clusters": clustered,
    "noise": noise,
    "offsets": lambda: noise() * np.tile([50, 0.01], 6) + np.tile([101_325, 40.7], 6),
    "offset at the limit of float32": lambda: (noise() * 3 + 1e7).astype(np.float32),
    "one huge value": lambda: changed(noise(), (7, 3), 1e12),
    "the greatest floats": lambda: changed(noise(), ([7, 8], [3, 3]), [1e308, -1e308]),
    "the greatest float32": lambda: changed(clustered(), (7, 3), 3e38),
    "all huge": lambda: noise() * 1e200,
    "all tiny": lambda: noise() * 1e-200,
    "huge and tiny columns": lambda: noise() * 10.0 ** np.arange(-30, 30, 5),
    "constant columns": lambda: changed(noise(), np.s_[:, ::2], 0.1),
    "zero tuples": lambda: changed(noise(), np.s_[::3], 0),
    "all zero": lambda: np.zeros((400, 8)),
    "all but three alike": lambda: changed(noise(), np.s_[3:], 2.5),
    "two tuples over and over": lambda: np.tile(noise(2), (200, 1)),
    "one tuple": lambda: noise(1),
    "two tuples": lambda: noise(2),
    "one column": lambda: noise(width=1),
    "wider than long": lambda: noise(260, 400),
    "heavy tails": lambda: np.random.default_rng(2).standard_cauchy((600, 12)) ** 3,
    "whole numbers": lambda: np.rint(noise() * np.arange(1, 13) ** 2 / 5),
    "flags": lambda: (noise(width=40) > 1).astype(np.float64),
    "missing": lambda: changed(changed(changed(noise(), noise()[::-1] > 1, np.nan), 5, np.nan), np.s_[:, 2], np.nan),
}


@pytest.mark.parametrize("max_error", ["auto", 0.1, None])
@pytest.mark.parametrize("profile", [vectors, numbers])
@pytest.mark.parametrize("name", HARD)
def test_hard_data_stays_within_its_bound_and_its_stored_errors(name, profile, max_error):
    X = HARD[name]()
    before = X.copy()
    check(stored(X, profile(X), max_error=max_error), X, max_error)
    assert np.array_equal(X, before, equal_nan=True)


@pytest.mark.parametrize("max_error", [0.1, None])
@pytest.mark.parametrize(
    "name", ["zero tuples", "all zero", "one huge value", "missing", "flags", "offsets", "one tuple"]
)
def test_hard_sparse_data_stays_within_its_bound(name, max_error):
    X = sp.csr_array(HARD[name]())
    check(stored(X, max_error=max_error), X, max_error)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    tuples=st.sampled_from([3, 256, 300, 700]),
    width=st.integers(1, 20),
    kind=st.sampled_from(["vectors", "float32", "numbers", "sparse", "sparse bytes"]),
    max_error=st.sampled_from([None, "auto", 0.0, 1e-7, 0.01, 0.1, 3.0]),
    coder=st.sampled_from(["greedy", "nearest"]),
)
def test_random_mixtures_of_columns_stay_within_their_bound(seed, tuples, width, kind, max_error, coder):
    random = np.random.default_rng(seed)
    X = clustered(tuples, width, seed, random.choice([0, 0.01, 1]), np.float64)
    X = X * 10.0 ** random.integers(-3, 4, width) + random.choice([0, 0, 1e3], width)
    X = np.where(random.random(width) < 0.3, np.rint(X), X)
    for value, share in (0, 0.7), (np.nan, 0.05), (-9999, 0.03), (1e12, 0.002):
        X[random.random(X.shape) < random.choice([0, share])] = value
    X = {"float32": X.astype(np.float32), "sparse": sp.csr_array(X), "sparse bytes": sp.csr_array(X % 4 // 1)}.get(
        kind, X
    )
    profile = numbers(X, c0={"transform": "asinh"}, c2={"precision": 0}) if kind == "numbers" else vectors(X)
    profile = vectors(X, type="uint8") if kind == "sparse bytes" else profile
    check(stored(X, profile, max_error=max_error, coder=coder), X, max_error)


def test_well_behaved_data_gets_the_whole_tolerance_of_the_definition():
    X = np.repeat(noise(3000), np.arange(3000) % 4 + 1, axis=0)
    assert stored(X, max_error=0.1).tolerance == pytest.approx(tolerance_of(X), rel=1e-4)


@pytest.mark.parametrize("sparse", [False, True])
def test_each_vector_has_its_own_tolerance(sparse):
    loud, quiet, flat = 1e6 * clustered(), clustered(seed=1, noise=0.5) + 7, np.full((1500, 20), 0.5, np.float32)
    parts = {"loud": loud, "quiet": quiet, "flat": flat}
    columns = [Column(name=name, role="vector", type="float32", width=part.shape[1]) for name, part in parts.items()]
    X, profile = np.hstack(list(parts.values())), Profile(columns=(replace(columns[0], sparse=sparse), *columns[1:]))
    section = stored(sp.csr_array(X) if sparse else X, profile)
    check(section, sp.csr_array(X) if sparse else X)
    for name, part in parts.items():
        found = dense(section.values())[:, profile.spans[name]]
        assert np.linalg.norm(found - part, axis=1).max() <= tolerance_of(part)
        if not profile.by_name[name].sparse:
            check_elements(found, part)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_data_that_is_never_negative_stays_so(form):
    X = np.maximum(clustered(width=40, noise=0.3), 0)
    section = stored(form(X))
    check(section, form(X))
    assert section.tolerance > 0 and section.features().min() == section.values().min() == 0


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("markers", [[-9999], [9.97e36], [-999.9, 1e20]])
def test_fill_values_come_back_exactly_and_do_not_coarsen_the_rest(markers, form):
    random = np.random.default_rng(0)
    clean = random.uniform(0, 10, (3000, 24)).astype(np.float32)
    filled, missing = random.random((2, *clean.shape)) < 0.03
    X = np.where(filled, random.choice(markers, clean.shape), np.where(missing, np.nan, clean)).astype(np.float32)
    section = stored(form(X))
    check(section, form(X))
    assert np.array_equal(dense(section.features())[filled], X[filled])
    assert 0 < section.tolerance <= 1.01 * tolerance_of(clean)
    mined = section.approximated.factored().plus(section.approximated.refinements(np.arange(len(X)))[0])
    assert np.allclose(dense(mined.product())[filled], X[filled], rtol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_a_fill_value_in_a_hundredth_of_one_element_is_found(seed):
    X = noise(3000, 24)
    clean, filled = tolerance_of(X), np.random.default_rng(seed + 1).choice(3000, 33, replace=False)
    X[filled, 3] = -9999
    section = stored(X)
    assert (section.features()[filled, 3] == -9999).all() and section.tolerance <= 1.01 * clean


@pytest.mark.parametrize(("scale", "max_error"), [(1e307, 2), (1, 1e300)])
def test_a_tolerance_that_would_overflow_is_still_a_bound(scale, max_error):
    section = stored(noise(300, 200).astype(np.float64) * scale, max_error=max_error)
    assert np.isfinite(section.errors).all() and section.tolerance is not None


def test_one_wide_element_leaves_the_others_their_detail_and_a_whole_one_is_exact():
    X = noise(3000, 24) * [5000, *[1] * 11, *[1e-20] * 11, 40]
    X[:, -1] = np.rint(X[:, -1])
    section = written(X)
    check(section.read_factors(), X, "auto")
    assert np.array_equal(section.read_factors().values()[:, -1], X[:, -1])
    assert section.entry.size < X.nbytes / 10


@pytest.mark.parametrize("X", [noise(width=16), np.rint(100 * noise(width=40)), documents()])
def test_short_arrays_and_whole_numbers_are_exact_unless_a_bound_is_given(X):
    assert np.array_equal(dense(stored(X).values()), dense(X))
    assert stored(X).tolerance == 0 < stored(X, max_error=0.1).tolerance


def test_one_huge_value_neither_coarsens_nor_widens_the_rest():
    X = clustered(dtype=np.float64)
    plain, spiked = stored(X), stored(changed(X.copy(), (7, 3), 1e12))
    assert spiked.tolerance == pytest.approx(plain.tolerance, rel=0.01)
    assert spiked.nbytes < plain.nbytes + len(X) + 500
    assert spiked.values([7])[0, 3] == 1e12


def test_under_pure_factors_whole_numbers_come_back_whole_and_all_numbers_inside_their_range():
    X = np.column_stack([np.rint(np.exp(3 * noise(width=3))), np.abs(noise(width=4))])
    section = stored(X, numbers(X, c0={"transform": "asinh"}, c4={"type": "float32"}), max_error=None)
    values = section.values()
    assert np.array_equal(values[:, :3], np.rint(values[:, :3]))
    assert (values[:, :4] >= X[:, :4].min(axis=0)).all() and (values[:, :4] <= X[:, :4].max(axis=0)).all()


def test_vectors_of_bytes_come_back_as_bytes():
    X = np.clip(np.rint(128 + 200 * clustered()), 0, 255)
    section = stored(X, vectors(X, type="uint8"), max_error=0.1)
    check(section, X)
    assert np.array_equal(section.values(), section.values().astype(np.uint8))


@pytest.mark.parametrize("max_error", [0.1, None])
def test_columns_keep_their_own_precision(max_error):
    X = changed(noise() * 100, (5, 0), np.nan)
    X[:, 2] = np.rint(X[:, 2])
    precisions = {"c0": 0, "c1": 0.03, "c2": 2.5, "c3": 1e-15, "c4": 1000}
    section = stored(X, numbers(X), precision=precisions, max_error=max_error)
    for read in section.values(), section.features():
        assert (np.nanmax(np.abs(read - X), axis=0)[:5] <= list(precisions.values())).all()


def test_positions_are_exact_in_about_three_bytes():
    X = np.round([40.74, -73.98] + 0.03 * noise(20_000, 2), 4)
    section = written(X, numbers(X))
    assert np.array_equal(section.read_factors().values(), X)
    assert section.entry.size < 3 * len(X)


@pytest.mark.parametrize("max_error", ["auto", 0.1, None])
def test_numbers_beside_a_sparse_vector_keep_every_promise(max_error):
    beside = np.column_stack([np.rint(np.exp(5 + noise(width=1))), noise(width=2)])
    X = sp.hstack([beside, documents()], format="csr")
    first = numbers(beside, c0={"transform": "asinh"}, c1={"precision": 0}).columns
    section = stored(
        X, Profile(columns=(*first, Column(name="x", role="vector", width=5000, sparse=True))), max_error=max_error
    )
    check(section, X, max_error)
    values = section.values()[:, :2].toarray()
    assert np.array_equal(values, np.column_stack([np.rint(values[:, 0]), beside[:, 1]]))


@pytest.mark.parametrize("max_error", ["auto", 0.1, None])
def test_a_billion_sparse_columns_take_no_memory(max_error):
    stored(documents(), max_error=max_error).features()
    X = documents(width=10**9)
    tracemalloc.start()
    section = stored(X, max_error=max_error)
    missed = section.features() - X
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert (np.sqrt(missed.power(2).sum(axis=1)) <= section.errors).all()


def test_the_papers_method_does_not_densify_sparse_tuples_that_share_no_column():
    X = sp.csr_array((np.ones(60_000), np.arange(60_000), np.arange(0, 60_001, 200)))
    section = stored(X, max_error=None, coder="nearest", centroids=2, loadings=1)
    assert section.features([0]).nnz <= 10_000


def test_a_stream_with_no_numbers_has_sections_too():
    section = stored(np.zeros((300, 0)), Profile(columns=()))
    assert section.features().shape == section.residuals().shape == (300, 0)
    assert not section.errors.any()
