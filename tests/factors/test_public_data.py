"""The sizes and errors that the project claims, on real data."""

import numpy as np

from benchmarks import workloads
from streamfold.factors.compaction.compact import compact
from streamfold.factors.matrices import squared_norms
from streamfold.factors.settings import FactorSettings
from tests.factors.support import check, stored, written
from tests.support import public_data


def relative_error(restored, X):
    return np.sqrt(squared_norms(restored - X).sum() / squared_norms(X - X.mean(axis=0)).sum())


def test_kdd_stays_small_and_close_and_halving_its_centroids_costs_little():
    public_data("kdd99")
    X = workloads.kdd()[0][: 4 * workloads.KDD_SECTION]
    parts = np.split(X, 4)
    bounded = (stored_part := written(parts[0])).read_factors()
    check(bounded, parts[0])
    assert bounded.nbytes < 7 * len(bounded) and stored_part.entry.size < 2.5 * len(bounded)
    sections = [stored(part, max_error=None).approximated for part in parts]
    error = relative_error(np.concatenate([section.features() for section in sections]), X)
    assert error < 0.018 and sum(section.nbytes for section in sections) < 9 * len(X)
    merged = compact(sections, FactorSettings(max_error=None), "rebuild")
    assert merged.centroids <= sum(section.centroids for section in sections) / 2
    assert relative_error(merged.features(), X) < 1.1 * error


def test_gas_drift_is_far_smaller_within_its_bound():
    public_data("gas-drift")
    X = workloads.gas_drift()[0]
    section = written(X)
    check(section.read_factors(), X)
    assert section.entry.size < X.nbytes / 50


def test_reuters_is_smaller_than_csr_with_the_bound_and_without():
    public_data("reuters")
    X = workloads.reuters()[0]
    bounded = (section := written(X)).read_factors()
    assert (np.sqrt(squared_norms(bounded.features() - X)) <= bounded.errors).all()
    assert section.entry.size < 8 * X.nnz / 4
    assert stored(X, max_error=None).nbytes < 8 * X.nnz / 20
