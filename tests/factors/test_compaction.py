import numpy as np
import pytest

from streamfold.factors.compaction.compact import compact, plan
from streamfold.factors.matrices import dense
from streamfold.factors.section.codec import decode, encode
from streamfold.factors.section.outline import Outline
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import stack
from tests.factors.support import check, clustered, documents, errors_of, numbers, stored, vectors

METHODS = ["rebuild", "factor", "hybrid"]


def cut(X, size, profile=None, **settings):
    return [stored(X[start : start + size], profile, **settings) for start in range(0, X.shape[0], size)]


def compacted(sections, method="hybrid", on_request=True, **settings):
    merged = compact(sections, FactorSettings(**settings), method, on_request=on_request)
    return merged and decode(encode(merged), merged.profile)


def size(sections):
    return sum(len(encode(section)) for section in sections)


def untidy():
    """Numbers that drift, with repeats, gaps, a spike, whole numbers, an exact column and a constant stretch."""
    X = np.repeat(clustered(900, 12, dtype=np.float64), 2, axis=0) * np.linspace(10, 30, 900).repeat(2)[:, None]
    X[:, :3], X[::17, 4], X[700, 5], X[:300, 6], X[1200:1500] = np.rint(X[:, :3]), np.nan, 1e12, 3, X[1200]
    return X, numbers(X, c0={"transform": "asinh"}, c7={"precision": 0})


@pytest.mark.parametrize("coder", ["greedy", "nearest"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("data", [lambda: (clustered(1800), None), lambda: (documents(1800, 900), None), untidy])
def test_stored_errors_stay_true_and_the_cap_holds_through_many_compactions(data, method, coder):
    X, profile = data()
    settings = {"max_error": None, "coder": coder, "max_centroids": 16}
    merged, *rest = cut(X, 300, profile, centroids=12, **settings)
    for run in rest[:1], rest[1:2], rest[2:4], rest[4:]:
        merged = compacted([merged, *run], method, **settings)
        assert merged.outline.centroids <= 16
        check(merged, X[: len(merged)], None)
    assert not profile or np.array_equal(merged.values()[:, 7], X[:, 7])


@pytest.mark.parametrize("method", METHODS)
def test_pure_factors_shrink_at_little_cost_in_error(method):
    X = clustered(4000, 200)
    sections = cut(X, 500, max_error=None)
    merged = compacted(sections, method, max_error=None)
    assert size([merged]) < size(sections) and merged.nbytes < sum(section.nbytes for section in sections)
    before = np.concatenate([section.features() for section in sections])
    assert np.linalg.norm(merged.features() - X) < 1.1 * np.linalg.norm(before - X)


def test_hybrid_rebuilds_before_the_loadings_grow_as_dense_as_factor_makes_them():
    X = clustered(3000, 60, noise=5)
    settings = {"max_error": None, "coder": "nearest", "loadings": 3, "centroids": 60, "max_centroids": 60}
    densest = {}
    for method in "factor", "hybrid":
        merged, *rest = cut(X, 300, **settings)
        for section in rest:
            merged = compacted([merged, section], method, **settings)
            densest[method] = max(densest.get(method, 0), merged.outline.loadings)
    assert 3 < densest["hybrid"] <= 9 < densest["factor"]


@pytest.mark.parametrize("method", METHODS)
def test_tolerances_stay_as_first_fixed_through_many_compactions(method):
    X = clustered(2400, 300, noise=0.01)
    X[::300] += clustered(8, 300, noise=1) / 4
    sections = cut(X, 300, centroids=100)
    tolerances = np.concatenate([section.tolerances for section in sections])
    for centroids in 200, 50:
        sections = [compacted(sections, method, centroids=centroids)]
        assert np.array_equal(sections[0].tolerances, tolerances)
        check(sections[0], X, None)


@pytest.mark.parametrize("method", METHODS)
def test_a_compaction_that_gains_nothing_is_refused(method):
    assert compacted(cut(np.random.default_rng(0).normal(size=(900, 20)), 300), method) is None


def test_sections_in_different_scales_are_not_merged_under_a_bound():
    X = clustered(600, noise=0.001, dtype=np.float64)
    assert compacted(cut(X, 300, numbers(X))) is None


def test_a_quiet_section_is_not_drowned_by_a_loud_neighbour():
    X = np.concatenate([clustered(400, 100) / 1e4, np.random.default_rng(0).normal(size=(400, 100))], dtype="f4")
    assert compacted(cut(X, 400, max_error=None), max_error=None) is None


@pytest.mark.parametrize("X", [clustered(5000), documents(5000, 900)], ids=["dense", "sparse"])
def test_small_sections_compact_to_what_folding_them_at_once_gives(X):
    sections, settings = cut(X, 50), FactorSettings(section_size=50)
    assert plan([section.outline for section in sections], settings, on_request=True) == [range(100)]
    assert encode(compact(sections, settings)) == encode(stored(X))


def test_unasked_a_few_small_sections_stay_exact_until_more_come():
    X = clustered(600)
    merged = compacted(cut(X, 50), on_request=False)
    assert merged.outline.provisional and np.array_equal(merged.values(), X)


def test_sections_stored_exactly_for_good_stay_exact():
    sections = [stored(np.tile(row, (300, 1))) for row in clustered(8)]
    merged = compacted(sections)
    assert merged.tolerance == 0 and not errors_of(merged, stack([section.values() for section in sections])).any()


def test_provisional_sections_among_pure_ones_come_under_the_cap():
    X = documents(900, 900)
    sections = [stored(X[at : at + 300], vectors(X), provisional=at == 300, max_error=None) for at in (0, 300, 600)]
    merged = compacted(sections, max_error=None, max_centroids=10)
    check(merged, X, None)
    assert merged.outline.centroids <= 10 and dense(merged.features()).any()


def outline(tuples, tolerance=None, provisional=False, centroids=100):
    errors = {"mean_error": 0.5, "greatest_error": 1.0} if tolerance != 0 else {"mean_error": 0, "greatest_error": 0}
    return Outline(
        tuples=tuples, centroids=centroids, loadings=3, provisional=provisional, tolerance=tolerance, **errors
    )


def run_periodically(arriving, count, settings):
    """The sections left after `count` have come, and how often a tuple was rewritten on average."""
    outlines, rewritten = [], 0
    for _ in range(count):
        outlines.append(arriving)
        for run in reversed(plan(outlines, settings, on_request=False)):
            tuples = sum(outlines[place].tuples for place in run)
            waiting = arriving.provisional and tuples < 20_000
            outlines[run.start : run.stop] = [outline(tuples, 0 if waiting else arriving.tolerance and 1.0, waiting)]
            rewritten += tuples
    return outlines, rewritten / (count * arriving.tuples)


def test_merged_sections_are_final_so_each_tuple_is_rewritten_once():
    outlines, rewrites = run_periodically(outline(1000), 800, FactorSettings(section_size=1000, max_error=None))
    assert [each.tuples for each in outlines] == [8000] * 100 and rewrites == 1


def test_a_slow_stream_keeps_few_sections_at_a_bounded_cost():
    outlines, rewrites = run_periodically(outline(50, 0, provisional=True), 3000, FactorSettings())
    assert len(outlines) <= 16 and rewrites <= 12


def test_full_sections_under_a_bound_are_left_alone():
    assert plan([outline(40_000, 1.0)] * 16, FactorSettings(), on_request=True) == []


def test_a_partition_over_its_cap_is_merged_whole():
    settings = FactorSettings(max_error=None, max_centroids=250)
    assert plan([outline(10**6)] * 2, settings, on_request=False) == []
    assert plan([outline(10**6)] * 3, settings, on_request=False) == [range(3)]
