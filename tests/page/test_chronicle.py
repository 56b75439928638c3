import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamfold as sf
from streamfold.app.page import chronicle
from streamfold.app.page.detail import picture_of
from streamfold.app.page.status import Monitor
from streamfold.grid.publish.updates import Event, in_group
from streamfold.kafka.pulses import Pulse
from tests.page.support import blobs, update


@given(st.integers(1, 900), st.integers(0, 899))
def test_thinning_keeps_the_events_the_peak_and_the_newest_slide(slides, peak):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chronicle, "MOST_FRAMES", 100)
        made = chronicle.Chronicle()
        for seq in range(slides):
            made.add(update(seq, events=[Event("appear", [], [1])] * (seq % 40 == 0), tuples=9 + (seq == peak)), seq)
    kept = {frame.seq for frame in made.groups[""].frames.values()}
    assert min(slides, 50) <= len(kept) <= 100
    assert kept >= {*range(0, slides, 40), slides - 1, min(peak, slides - 1)}


def test_a_frame_has_the_largest_clusters_and_those_of_its_events():
    made = chronicle.Chronicle()
    made.add(update(0, clusters=500, events=[Event("appear", [], [3])]), 0)
    (frame,) = made.groups[""].frames.values()
    assert (frame.cluster_count, len(frame.clusters), frame.clusters[0], frame.clusters[-1][0]) == (
        500,
        64,
        (499, 509, 519),
        3,
    )


def test_a_group_is_shown_in_the_words_that_choose_it():
    told, group = chronicle.Chronicle(), {"paid": True, "site": None}
    told.add(update(0, group=group), 0)
    [shown] = told.groups.values()
    assert in_group(group, ",".join(shown.words))


def test_a_picture_puts_each_cluster_where_it_is():
    grid = sf.GridClusterer(window=2000, slide=2000, cell_size=1.0, min_density=3)
    (slide,) = grid.update(blobs(2000, [(0, 5), (20, -5)]))
    picture = picture_of(grid.cells)
    places = [
        column["low"] + column["step"] * np.array(steps)
        for column, steps in zip(picture["columns"], picture["steps"], strict=True)
    ]
    assert len(slide.clusters) == 2
    for cluster in slide.clusters:
        weights = np.where(np.array(picture["ids"]) == cluster.id, picture["counts"], 0)
        assert np.average(places, axis=1, weights=weights) == pytest.approx(cluster.centroid, abs=0.1)


def test_a_busy_stream_is_live_while_it_keeps_up_and_not_once_it_falls_behind():
    monitor, conditions = Monitor(), []
    for now in range(30):
        reached = 1000 * min(now, 15) - 900 + 100 * max(0, now - 15)
        grid = Pulse(now, reached=reached, rate=1000 if now < 16 else 100)
        conditions.append(monitor.gauges({0: Pulse(now, rate=5)}, {0: grid}, 1000 * now, now).condition)
    assert set(conditions[:16]) == {"live"} and set(conditions[22:]) == {"catching up"}


def test_a_worker_whose_clock_is_wrong_is_judged_by_whether_its_pulse_changes():
    for skew in (-3600, 3600):
        monitor = Monitor()
        seen = [Pulse(min(now, 3) + skew, reached=0) for now in range(12)]
        conditions = [monitor.gauges({0: pulse}, {0: pulse}, 0, now).condition for now, pulse in enumerate(seen)]
        assert (conditions[2], conditions[-1]) == ("live", "stopped")


def test_a_partition_that_nobody_processes_is_named():
    gauges = Monitor().gauges({0: Pulse(9, rate=7), 1: Pulse(0, rate=5)}, {0: Pulse(9, reached=40)}, 100, 9)
    assert (gauges.condition, gauges.rate, gauges.lag) == ("partly stopped", 7, 60)
    assert gauges.problems == ["No worker is processing partition 1."]
