import numpy as np
import pytest

from streamfold.archive.write.resealing import merge, without
from streamfold.factors.compaction.planning import plan
from streamfold.factors.matrices import dense
from streamfold.factors.section.outline import Outline
from streamfold.factors.settings import FactorSettings
from tests.factors.support import check, clustered, documents, in_store, numbers, vectors, written

METHODS = ["rebuild", "factor", "hybrid"]


def cut(X, size, profile=None, **settings):
    return [written(X[start : start + size], profile, **settings) for start in range(0, X.shape[0], size)]


def compacted(sections, method="hybrid", on_request=True, **settings):
    merged = merge(sections, FactorSettings(**settings), method, on_request=on_request)
    return merged and in_store(merged)


def size(sections):
    return sum(section.entry.size for section in sections)


def outline_of(section):
    return section.entry.extent.outline


def features(*sections):
    return np.concatenate([dense(section.read_factors().features()) for section in sections])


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
        assert merged.read_factors().approximated.centroids <= 16
        check(merged.read_factors(), X[: merged.entry.tuples], None)
    assert not profile or np.array_equal(merged.read_factors().values()[:, 7], X[:, 7])


@pytest.mark.parametrize("method", METHODS)
def test_pure_factors_shrink_at_little_cost_in_error(method):
    X = clustered(4000, 200)
    sections = cut(X, 500, max_error=None)
    merged = compacted(sections, method, max_error=None)
    assert size([merged]) < size(sections) and merged.read_factors().nbytes < sum(
        s.read_factors().nbytes for s in sections
    )
    assert np.linalg.norm(features(merged) - X) < 1.1 * np.linalg.norm(features(*sections) - X)


def test_hybrid_rebuilds_before_the_loadings_grow_as_dense_as_factor_makes_them():
    X = clustered(3000, 60, noise=5)
    settings = {"max_error": None, "coder": "nearest", "loadings": 3, "centroids": 60, "max_centroids": 60}
    densest = {}
    for method in "factor", "hybrid":
        merged, *rest = cut(X, 300, **settings)
        for section in rest:
            merged = compacted([merged, section], method, **settings)
            densest[method] = max(densest.get(method, 0), outline_of(merged).loadings)
    assert 3 < densest["hybrid"] <= 9 < densest["factor"]


@pytest.mark.parametrize("max_error", ["auto", 0.1])
@pytest.mark.parametrize("method", METHODS)
def test_small_sections_of_a_table_merge_with_new_factors_and_no_added_error(method, max_error):
    X = np.round(clustered(4800, 12, dtype=np.float64), 3)
    sections = cut(X, 600, numbers(X), max_error=max_error)
    assert plan(list(map(outline_of, sections)), FactorSettings(), on_request=True) == [range(8)]
    merged = compacted(sections, method, max_error=0.5)
    assert size([merged]) < size(sections) and np.array_equal(features(merged), features(*sections))
    assert 1 < outline_of(merged).centroids < sum(outline_of(section).centroids for section in sections)
    check(merged.read_factors(), X)
    before, after = (
        sum(each.read_factors().residuals().power(2).sum() for each in run) for run in (sections, [merged])
    )
    assert after < min(1.35 * before, 0.75 * len(X) * X.var(axis=0).sum())


def test_vectors_under_a_bound_are_never_merged_since_that_would_add_error():
    assert compacted(cut(clustered(900, noise=0.001), 300)) is None


def test_a_quiet_section_is_not_drowned_by_a_loud_neighbour():
    X = np.concatenate([clustered(400, 100) / 1e4, np.random.default_rng(0).normal(size=(400, 100))], dtype="f4")
    assert compacted(cut(X, 400, max_error=None), max_error=None) is None


@pytest.mark.parametrize("X", [clustered(5000), documents(5000, 900)], ids=["dense", "sparse"])
def test_small_sections_compact_to_what_folding_them_at_once_gives(X):
    sections, settings = cut(X, 50, max_error=0.1), FactorSettings(section_size=50)
    assert plan(list(map(outline_of, sections)), settings, on_request=True) == [range(100)]
    assert compacted(sections).entry.factors.checksum == written(X, max_error=0.1).entry.factors.checksum


def test_unasked_a_few_small_sections_stay_exact_until_more_come():
    X = clustered(600)
    merged = compacted(cut(X, 50), on_request=False)
    assert outline_of(merged).provisional and np.array_equal(features(merged), X)


def test_sections_stored_exactly_for_good_stay_exact():
    sections = [written(np.tile(row, (300, 1))) for row in clustered(8)]
    merged = compacted(sections)
    assert outline_of(merged).tolerance == 0 and np.array_equal(features(merged), np.repeat(clustered(8), 300, axis=0))


def test_provisional_sections_among_pure_ones_come_under_the_cap():
    X = documents(900, 900)
    sections = [written(X[at : at + 300], vectors(X), provisional=at == 300, max_error=None) for at in (0, 300, 600)]
    merged = compacted(sections, max_error=None, max_centroids=10)
    check(merged.read_factors(), X, None)
    assert outline_of(merged).centroids <= 10 and features(merged).any()


def filled():
    X = np.abs(clustered(1800)) * np.geomspace(1, 1e4, 24, dtype=np.float32)
    X[::7, 3], X[::11, 5], X[:, 8] = -9999, np.nan, np.rint(X[:, 8])
    return X, None


@pytest.mark.parametrize("share", [0.01, 0.7])
@pytest.mark.parametrize("max_error", ["auto", 0.1, None])
@pytest.mark.parametrize("data", [filled, lambda: (documents(1800, 900) / np.float32(3), None), untidy])
def test_removing_tuples_leaves_the_values_of_the_others_as_they_were(data, max_error, share):
    X, profile = data()
    section, erased = written(X, profile, max_error=max_error), np.random.default_rng(0).random(1800) < share
    left = in_store(without(section, erased)).read_factors()
    assert np.array_equal(dense(left.values()), dense(section.read_factors().values(~erased)), equal_nan=True)
    check(left, X[~erased], None)
    assert without(section, np.ones(1800, bool)) is None


@pytest.mark.parametrize("max_error", ["auto", 0, None])
def test_a_removed_tuple_leaves_no_centroid_or_range_that_shows_it(max_error):
    X = clustered(1000)
    X[500:503] = 40 * np.abs(clustered(1, seed=5)) + 100
    section = written(X, max_error=max_error)
    sealed = without(section, X[:, 0] > 50)
    assert sealed.extent.first == section.entry.extent.first
    assert not any(value.tobytes() in sealed.factors + sealed.columns + sealed.summary for value in X[500])
    left, direction = in_store(sealed).read_factors(), X[500] / np.linalg.norm(X[500])
    C = left.factors()[0]
    assert (np.abs(C @ direction) < 0.9 * np.linalg.norm(C, axis=1)).all()
    refinement = left.approximated and left.approximated.contents.refinement
    assert not refinement or refinement.greatest.max() < 50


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
    assert len(outlines) <= 50 and rewrites <= 2


def test_full_sections_under_a_bound_are_left_alone():
    assert plan([outline(40_000, 1.0)] * 16, FactorSettings(), on_request=True) == []


def test_a_partition_over_its_cap_is_merged_whole():
    settings = FactorSettings(max_error=None, max_centroids=250)
    assert plan([outline(10**6)] * 2, settings, on_request=False) == []
    assert plan([outline(10**6)] * 3, settings, on_request=False) == [range(3)]
