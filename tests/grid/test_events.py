import numpy as np
import pytest

from streamfold import GridClusterer
from tests.grid.support import blobs, events

A, B, C = [0, 0], [30, 0], [15, 30]
MODES = pytest.mark.parametrize("mode", [{}, {"cell_size": 1.0, "min_density": 8}], ids=["automatic", "fixed"])


def played(phases, **mode):
    grid = GridClusterer(window=5000, slide=500, **mode)
    return grid, [grid.update(phase) for phase in phases]


def told(updates):
    return [event.type for event in events(updates)]


@MODES
@pytest.mark.parametrize("seed", range(3))
def test_a_scripted_stream_gives_exactly_its_events(mode, seed):
    random = np.random.default_rng(seed)
    script = [[A, B], [A, B, C], [A, B], [A, B, C]]
    _, updates = played([blobs(random, 8000, centers) for centers in script], **mode)
    assert [told(phase) for phase in updates] == [["appear", "appear"], ["appear"], ["vanish"], ["appear"]]
    first, [new], [gone], [back] = map(events, updates)
    assert all(event.startup for event in first) and not new.startup and not back.startup
    assert (new.seen_before, back.seen_before, back.previous) == (False, True, new.to[0])
    assert gone["from"] == new.to and back.to[0] > new.to[0]
    assert all(event.examples for event in (new, gone, back))


@MODES
@pytest.mark.parametrize("seed", range(3))
def test_groups_that_meet_and_part_merge_once_and_split_once(mode, seed):
    random = np.random.default_rng(seed)
    gaps = [
        np.full(6000, 12.0),
        np.linspace(12, 0, 12_000),
        np.zeros(8000),
        np.linspace(0, 14, 14_000),
        np.full(8000, 14.0),
    ]
    phases = [
        random.normal(size=(len(gap), 2)) + np.outer(gap * random.choice([-0.5, 0.5], len(gap)), [1, 0]) for gap in gaps
    ]
    _, updates = played([np.concatenate(phases)], **mode)
    a, b, merge, split = events(updates[0])
    assert (merge.type, merge.from_) == ("merge", a.to + b.to)
    assert (split.type, split.from_, split.to[0]) == ("split", merge.to, merge.to[0])
    assert split.to[1] not in merge.from_


@MODES
def test_a_steady_noisy_stream_keeps_its_ids_and_raises_nothing(mode):
    random = np.random.default_rng(0)
    X = np.where(
        random.random((55_000, 1)) < 0.1, random.uniform(-10, 40, (55_000, 2)), blobs(random, 55_000, [A, B, C], 1.5)
    )
    grid, (_, steady) = played([X[:5000], X[5000:]], **mode)
    assert len(steady) == 100 and told(steady) == []
    assert {frozenset(cluster.id for cluster in update.clusters if cluster.distinct > 100) for update in steady} == {
        frozenset(grid.predict([A, B, C]).tolist())
    }


@MODES
def test_a_drifting_cluster_keeps_its_id(mode):
    random = np.random.default_rng(0)
    X = blobs(random, 40_000, [A, B]) + np.outer(np.linspace(0, 25, 40_000), [0, 1])
    assert told(played([X], **mode)[1][0]) == ["appear", "appear"]


@MODES
def test_a_cluster_that_is_new_while_the_window_fills_is_not_start_up(mode):
    random = np.random.default_rng(0)
    _, (_, later) = played([blobs(random, 2500, [A]), blobs(random, 2000, [A, B])], **mode)
    assert [(event.type, event.startup) for event in events(later)] == [("appear", False)]


def test_an_id_that_has_gone_never_comes_back():
    X = np.random.default_rng(0).uniform(0, 25, (30_000, 2))
    gone, last = set(), set()
    for update in played([X], cell_size=1.0, min_density=10)[1][0]:
        ids = {cluster.id for cluster in update.clusters}
        assert not ids & gone and len(ids) == len(update.clusters)
        gone, last = gone | (last - ids), ids
    assert len(gone) > 500


def test_a_small_sudden_cluster_is_announced():
    random = np.random.default_rng(0)
    later = np.concatenate([blobs(random, 485, [A]), blobs(random, 15, [[20.5, 20.5]], 0.05)])
    assert told(played([blobs(random, 8000, [A]), later], cell_size=1.0, min_density=8)[1][1]) == ["appear"]


@MODES
@pytest.mark.parametrize("kind", ["one tuple", "many tuples", "replay"])
def test_a_burst_of_copies_raises_one_flood_and_no_cluster(mode, kind):
    random = np.random.default_rng(0)
    calm, burst = blobs(random, 6250, [A, B]), blobs(random, 4750, [A, B])
    copies = {"one tuple": np.array([C]), "many tuples": random.uniform(50, 9000, (20, 2)), "replay": calm[-4000:]}[
        kind
    ]
    chosen = random.random(4750) < 0.6
    burst[chosen] = copies[np.arange(chosen.sum()) % len(copies)]
    _, (_, flooded, after) = played([calm, burst, blobs(random, 6000, [A, B])], **mode)
    [flood] = events(flooded + after)
    assert flood.type == "flood" and flood.copies > 100
    if kind == "one tuple":
        assert [np.concatenate([calm, burst])[example.offset].tolist() for example in flood.examples] == [C]
        assert flood.to == []


def test_a_stream_that_always_repeats_itself_is_no_flood_after_its_start():
    X = np.random.default_rng(0).integers(0, 12, (30_000, 2))
    assert "flood" not in told(played([X[:500], X[500:]], cell_size=4, min_density=2)[1][1])


def test_without_suppression_copies_make_a_false_cluster():
    X = np.concatenate([blobs(np.random.default_rng(0), 450, [A]), np.tile(C, (50, 1))])
    found = [
        played([X], cell_size=1.0, min_density=8, suppress_duplicates=on)[0].predict([C])[0] for on in (True, False)
    ]
    assert found[0] == -1 and found[1] >= 0


@MODES
def test_novel_lists_the_new_tuples_farthest_from_any_cluster(mode):
    X = blobs(np.random.default_rng(0), 3000, [A, B])
    X[[2600, 2700, 100]] = [[15, 40], [15, -90], [500, 500]]
    novel = played([X], **mode)[1][0][-1].novel
    assert [found.offset for found in novel[:2]] == [2700, 2600]
    assert novel[0].distance == pytest.approx(np.hypot(15, 90), rel=0.05)


def test_hundreds_of_clusters_keep_their_ids():
    random = np.random.default_rng(0)
    centers = np.indices((20, 20)).reshape(2, -1).T * 5 + 0.5
    updates = GridClusterer(20_000, 5000, cell_size=1, min_density=3).update(blobs(random, 60_000, centers, 0.1))
    assert len({tuple(cluster.id for cluster in update.clusters) for update in updates[2:]}) == 1
    assert len(updates[-1].clusters) == 400
