import numpy as np
import pandas as pd
import pytest

from benchmarks.alerts import attacks
from streamfold import GridClusterer
from streamfold.grid.cells import Cells
from streamfold.grid.newcomers import distances
from tests.grid.support import blobs, events
from tests.support import public_data


def alerts(updates):
    return [event for event in events(updates) if event.type == "appear" and not (event.startup or event.seen_before)]


def planted(random, background, group):
    """`background` with the tuples of `group` at random places in it."""
    rows = np.sort(random.choice(len(background), len(group), replace=False))
    background[rows] = group
    return background, rows


@pytest.mark.parametrize(("width", "noise"), [(2, 0), (2, 0.1), (12, 0.02), (100, 0)])
def test_a_small_tight_group_gets_a_cluster_and_one_alert_and_is_known_when_it_returns(width, noise):
    random, size = np.random.default_rng(width), 70 if noise > 0.05 else 45
    centers, place = np.eye(3, width) * 30, np.where(np.arange(width) < 4, 15.0, 0)

    def usual(count):
        return np.where(
            random.random((count, 1)) < noise, random.uniform(-10, 40, (count, width)), blobs(random, count, centers)
        )

    grid = GridClusterer(20_000, 5000)
    assert not alerts(grid.update(usual(25_000)))
    X, rows = planted(random, usual(5000), blobs(random, size, [place], 0.2 if width == 2 else 1))
    [alert] = alerts(updates := grid.update(X))
    [cluster] = [cluster for cluster in updates[-1].clusters if [cluster.id] == alert.to]
    assert 0.9 * size <= cluster.distinct <= 1.2 * size and all(
        example.offset - 25_000 in rows for example in alert.examples
    )
    assert (Cells.from_bytes(grid.cells.to_bytes()).label(X[rows]) == cluster.id).mean() >= 0.9
    assert [(event.type, event.from_) for event in events(grid.update(usual(30_000)))] == [("vanish", alert.to)]
    X, _ = planted(random, usual(5000), blobs(random, size, [place], 0.2 if width == 2 else 1))
    assert [(event.type, event.previous) for event in events(grid.update(X))] == [("appear", cluster.id)]


def test_steady_noise_is_not_taken_for_a_drift_that_brought_the_group():
    caught = 0
    for seed in range(20):
        random = np.random.default_rng(seed)
        X = np.where(
            random.random((30_000, 1)) < 0.1,
            random.uniform(-10, 40, (30_000, 2)),
            blobs(random, 30_000, np.eye(3, 2) * 30),
        )
        planted(random, X[25_000:], blobs(random, 70, [[15, 15]], 0.2))
        caught += len(alerts(GridClusterer(20_000, 5000).update(X))) == 1
    assert caught >= 13


def test_a_small_group_keeps_its_id_as_it_grows_large():
    random, grid = np.random.default_rng(0), GridClusterer(20_000, 2000)
    grid.update(blobs(random, 22_000, [[0, 0], [30, 0]]))
    slides = [
        planted(random, blobs(random, 2000, [[0, 0], [30, 0]]), blobs(random, n, [[15, 25]]))[0]
        for n in [20, 20, 40, 200, *[900] * 8]
    ]
    updates = grid.update(np.concatenate(slides))
    [event] = events(updates)
    assert updates[1].events == [event] and grid.predict([[15, 25]]) == event.to


def test_a_rare_group_that_was_always_there_raises_no_alert():
    random = np.random.default_rng(0)
    X = np.where(
        random.random((150_000, 1)) < 0.002,
        blobs(random, 150_000, [[20, 20, 20]], 0.1),
        random.standard_t(3, (150_000, 3)),
    )
    assert not alerts(GridClusterer(30_000, 3000).update(X))


@pytest.mark.parametrize("mode", [{}, {"cell_size": 1.0, "min_density": 8}], ids=["automatic", "fixed"])
def test_old_tuples_keep_the_id_when_their_cluster_parts_with_a_larger_new_group(mode):
    random, grid = np.random.default_rng(0), GridClusterer(12_000, 1000, **mode)
    bridge = np.column_stack([random.uniform(0, 12, 2000), random.normal(0, 0.7, 2000)])
    grid.update(
        np.concatenate(
            [
                random.permutation([*bridge, *blobs(random, 1000, [[0, 0]])]),
                blobs(random, 9000, [[0, 0], [-60, 0], [-60, 0]]),
            ]
        )
    )
    [old] = grid.predict([[0, 0]])
    updates = grid.update(blobs(random, 8000, [[12, 0]] * 8 + [[0, 0], [-60, 0]]))
    [alert] = alerts(updates)
    assert grid.predict([[0, 0], [12, 0]]).tolist() == [old, *alert.to]


def test_start_up_ends_with_the_first_window_though_copies_keep_it_filling():
    random = np.random.default_rng(0)
    X = np.repeat(np.concatenate([blobs(random, 1500, [[0, 0]]), blobs(random, 6000, [[0, 0], [30, 0]])]), 4, axis=0)
    updates = GridClusterer(5000, 500, cell_size=1, min_density=4).update(X)
    assert not any(event.startup for event in events(updates[10:])) and len(alerts(updates)) == 1


def test_the_distance_loops_equal_the_obvious_sums():
    random = np.random.default_rng(0)
    rows, points, space = random.normal(size=(150, 7)), random.normal(size=(300, 7)), random.uniform(0.5, 2, (2, 7))
    blocks, apart = distances.in_blocks(rows, space), np.linalg.norm((points[:, None] - rows) * space[1], axis=2)
    np.testing.assert_allclose(distances.nearest(points, space, blocks, False), apart.min(axis=1), rtol=1e-5)
    np.testing.assert_array_equal(
        distances.neighbours(points, space, blocks, np.full(300, 3.0)), (apart <= 3).sum(axis=1)
    )
    far = distances.beyond(
        points, random.integers(9, size=300, dtype=np.int32), np.ones(300, bool), space, rows, blocks, 2.0
    )
    np.testing.assert_array_equal(far, apart.min(axis=1) > 2)


def test_a_large_group_that_lands_within_a_loose_small_one_raises_its_own_alert():
    random, grid = np.random.default_rng(0), GridClusterer(40_000, 4000)
    grid.update(blobs(random, 44_000, [[0, 0], [30, 0]]))
    for count, place, spread in [(50, [15, 60], 3), (2000, [19, 60], 0.2)]:
        X, _ = planted(random, blobs(random, 4000, [[0, 0], [30, 0]]), blobs(random, count, [place], spread))
        assert (
            len(alerts(grid.update(np.concatenate([X, blobs(random, 20_000 * (count > 50), [[0, 0], [30, 0]])])))) == 1
        )


@pytest.mark.parametrize("seed", range(3))
def test_drifting_devices_are_no_new_groups_and_do_not_hide_one(seed):
    random, age = np.random.default_rng(seed), np.arange(100_000)[:, None] / 300_000
    device = random.integers(200, size=len(age))
    homes = random.normal(0, 3, (5, 10))[np.arange(200) % 5] + random.normal(0, 0.5, (200, 10))
    readings = homes[device] + random.normal(0, 0.4, (len(age), 10))
    readings[:, ::3] += np.sin(20 * age + np.arange(4))
    readings[-7000::100] = random.normal(0, 0.4, (70, 10)) + 25 * np.eye(10)[1]
    wear = 60 * age * random.random((200, 1))[device]
    updates = GridClusterer().update(pd.DataFrame(np.hstack([readings, wear])).add_prefix("x"))
    [alert] = alerts(updates)
    assert all(example.offset in range(93_000, 100_000, 100) for example in alert.examples)
    assert len(updates[-1].clusters) == 6


@pytest.mark.parametrize("seed", range(4))
def test_the_front_of_a_moving_blob_is_no_new_group(seed):
    X = blobs(np.random.default_rng(seed), 16_000, [[0, 0], [20, 0], [0, 20]]) + np.linspace(0, 120, 16_000)[:, None]
    assert not alerts(GridClusterer(1000, 200).update(X))


def test_attacks_in_kdd_raise_alerts_and_normal_traffic_few():
    public_data("kdd99")
    kinds, false_alarms = (row.ours for row in attacks())
    assert kinds >= 8 and false_alarms <= 8
