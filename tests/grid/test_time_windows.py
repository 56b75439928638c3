from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfold.errors import InputError
from streamfold.grid.coordinates.ordering import Spool
from streamfold.grid.coordinates.points import concatenate
from streamfold.grid.host import GridHost
from streamfold.grid.window import eventtime
from tests.grid.support import SECOND, blobs, check_slide, feed, start

FIXED = {"window": "10s", "slide": "2s", "grace": "1s", "cell_size": 1.0, "min_density": 2}
YEAR = 365 * 86_400


def stream(count, seed=0):
    return blobs(np.random.default_rng(seed), count, [[0, 0], [8, -8]]).round(1)


def second(text):
    return np.datetime64(text[:-1], "us").astype(np.int64) / SECOND


def ends(slides):
    return [second(slide.update.window.end) for slide in slides]


def outcome(slides):
    """All that must not depend on the partitions."""
    return [
        (
            (update.window.end, update.window.tuples, update.window.distinct),
            [(cluster.id, cluster.tuples, cluster.centroid, cluster.bounds) for cluster in update.clusters],
            [(event.type, event.from_, event.to) for event in update.events],
        )
        for update, _ in slides
    ]


@given(st.integers(0, 999), st.sampled_from(["2s", "7s", "10s"]), st.lists(st.integers(0, 200), max_size=6))
def test_each_window_holds_just_the_tuples_that_had_come_with_its_times(seed, window, cuts):
    random = np.random.default_rng(seed)
    X, seconds = (
        stream(200, seed),
        (np.arange(200) / 8 - 9 - random.exponential(3, 200) * (random.random(200) < 0.3)).round(2),
    )
    grid, points = start(X, seconds, **FIXED | {"window": window})
    slides = feed(grid, points, cuts) + grid.flush(final=True)
    for slide in slides:
        span = slide.update.window
        came = np.arange(200) <= span.ranges[0].last[0]
        check_slide(slide, X[came & (seconds >= second(span.start)) & (seconds < second(span.end))], 1.0, 2)
    assert sum(update.window.arrived for update, _ in slides) + grid.late == 200


@pytest.mark.parametrize("mode", [FIXED, {"window": "10s", "slide": "2s", "grace": "1s"}], ids=["fixed", "automatic"])
@pytest.mark.parametrize("partitions", [2, 5])
def test_clusters_do_not_depend_on_partitions_or_their_speeds(mode, partitions):
    random = np.random.default_rng(partitions)
    X, seconds = stream(3000), (np.arange(3000) / 50 + random.random(3000) * 0.8).round(1)
    grid, points = start(X, seconds, **mode)
    alone = grid.add(points) + grid.flush()
    grid, owners = start(X, seconds, partitions, **mode)[0], random.integers(partitions, size=3000)
    left, slides = [replace(points[owners == p], partition=p) for p in range(partitions)], []
    while any(map(len, left)):
        p = random.integers(partitions)
        count = random.integers(1, 30 + 300 * p)
        slides += grid.add(left[p][:count])
        left[p] = left[p][count:]
    assert outcome(slides + grid.flush()) == outcome(alone)


def test_a_silent_partition_holds_slides_back_until_it_is_idle():
    grid, points = start(stream(300), np.arange(300) / 10, partitions=2, **FIXED)
    assert grid.add(points[:200]) == []
    assert grid.runs_ahead(0) and not grid.runs_ahead(1)
    assert ends(grid.idle(1)) == [2, 4, 6, 8, 10, 12, 14, 16, 18]
    assert not grid.runs_ahead(0)
    assert grid.add(replace(points[200:201], partition=1)) == []
    assert grid.add(points[201:]) == []


def test_a_late_tuple_leaves_with_its_own_slide_and_an_older_one_is_counted():
    seconds = [*range(30), 25.5, 3, *range(30, 45)]
    grid, points = start(np.arange(len(seconds), dtype=float)[:, None], seconds, **FIXED)
    windows = {second(update.window.end): update.window for update, _ in grid.add(points)}
    assert [windows[end].tuples for end in (28, 30, 34, 36)] == [10, 11, 11, 10]
    assert windows[30].late == grid.late == 1


@pytest.mark.parametrize("strays", [[0], [1], [150], [150, 151], range(100, 150), range(3, 300, 7)])
@pytest.mark.parametrize("leap", [86_400, 70 * YEAR])
def test_a_far_future_time_never_moves_the_clock(strays, leap):
    seconds = np.arange(400) / 10
    seconds[list(strays)] += leap
    grid, points = start(stream(400), seconds, **FIXED)
    assert ends(grid.add(points) + grid.flush(final=True)) == list(range(2, 41, 2))
    assert (grid.late, grid.ahead) == (0, len(strays))


def test_far_future_times_that_sorting_brought_together_do_not_move_the_clock():
    seconds = np.arange(400) / 10 + 70 * YEAR * (np.arange(400) >= 200)
    grid, points = start(stream(400), seconds, **FIXED)
    assert ends(grid.add(points) + grid.flush(final=True))[-1] == 20 and grid.ahead == 200


def test_far_future_tuples_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(eventtime, "_MOST_AHEAD", 10)
    seconds = np.arange(400) / 10 + YEAR * (np.arange(400) % 2)
    grid, points = start(stream(400), seconds, **FIXED)
    grid.add(points), grid.flush()
    assert sum(len(part[1]) for parts in grid.grids.schedule.waiting.values() for part in parts) <= 10
    assert grid.ahead == 200


@pytest.mark.parametrize("pause", [60, 3 * 86_400, YEAR])
def test_a_stream_that_resumes_after_a_pause_is_believed_and_loses_nothing(pause):
    seconds = np.arange(400) / 10 + pause * (np.arange(400) >= 100)
    grid, points = start(stream(400), seconds, **FIXED)
    slides = grid.add(points)
    assert ends(slides) == [*range(2, 21, 2), *range(pause + 12, pause + 39, 2)]
    assert sum(update.window.arrived for update, _ in slides + grid.flush()) == 400


def test_a_trickle_slower_than_the_window_is_published_at_each_flush():
    grid, points = start(stream(5), np.arange(5) * 100, **FIXED)
    for at in range(5):
        slides = grid.add(points[at : at + 1])
        assert grid.pending
        assert ends(slides + grid.flush())[-1] == at * 100 + 2


def test_flushing_a_quiet_stream_never_runs_ahead_of_its_tuples():
    grid, points = start(stream(8), np.arange(8) / 10, **FIXED)
    for at in range(8):
        grid.add(points[at : at + 1])
        [(update, _)] = grid.flush()
        assert (second(update.window.end), update.window.tuples, update.seq) == (2, at + 1, at)


def test_a_time_window_with_no_times_says_what_to_give():
    grid, points = start(stream(5), **FIXED)
    with pytest.raises(InputError, match="time_column"):
        grid.add(points)


@pytest.mark.parametrize("run", [600, 3000, 10**6])
@pytest.mark.parametrize("order", ["blocks", "shuffled", "reversed"])
def test_a_file_out_of_order_gives_the_windows_of_the_sorted_file(run, order, tmp_path):
    grid, points = start(stream(1500), np.arange(1500) // 30, **FIXED)
    expected = grid.add(points) + grid.flush()
    rows = np.arange(1500)
    rows = {"blocks": rows.reshape(-1, 5).T.ravel(), "shuffled": rows * 7919 % 1500, "reversed": rows[::-1]}[order]
    with Spool(str(tmp_path), run) as spool:
        for part in np.array_split(rows, 20):
            spool.add(points[part])
        drained = list(spool.drain())
    assert sorted(concatenate(drained).offsets) == list(range(1500))
    grid = start(stream(1), [0], **FIXED)[0]
    assert outcome([slide for part in drained for slide in grid.add(part)] + grid.flush()) == outcome(expected)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("run", [600, 10**6])
def test_shuffled_partitions_give_the_windows_of_one_sorted_stream_and_keep_their_numbers(run, monkeypatch):
    monkeypatch.setattr("streamfold.grid.host.Spool", lambda: Spool(run=run))
    grid, points = start(stream(1500), np.arange(1500) // 30, **FIXED)
    expected = grid.add(points) + grid.flush()
    # Partition 1 is empty, and partition 3 ends early.
    owners = np.where(np.arange(1500) < 200, 3, np.arange(1500) % 2 * 2)
    with GridHost(grid.settings, stream="s", run="r", partitions=4, sort=True) as host:
        for part in np.array_split(np.arange(1500) * 7919 % 1500, 20):
            for partition in range(4):
                own = replace(points[part[owners[part] == partition]], partition=partition)
                assert not list(host.add(own, grid.profile))
        slides = list(host.finish())
    assert outcome(slides) == outcome(expected)
    examples = [example for slide in slides for found in slide.update.clusters for example in found.examples]
    assert examples and all(example.partition == owners[example.offset] for example in examples)


def test_the_last_slide_closes_when_the_stream_goes_quiet_and_the_stream_goes_on():
    X, seconds = stream(200), np.arange(200) / 10
    grid, points = start(X, seconds, **FIXED)
    slides = grid.add(points[:50])
    assert not list(grid.tick())
    slides += grid.add(points[50:52])
    assert not list(grid.tick())
    slides += grid.tick()
    assert ends(slides) == [2, 4, 6] and slides[-1].update.window.tuples == 52 and not list(grid.tick())
    later = grid.add(points[52:]) + grid.flush()
    assert ends(later) == list(range(8, 21, 2)) and grid.late == 0
    for slide, end in zip(later, ends(later), strict=True):
        check_slide(slide, X[(seconds >= end - 10) & (seconds < end)], 1.0, 2)
