import json
from itertools import pairwise

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamfold as sf
from streamfold.app.page.frames import MOST_FRAMES, Reel, picture_of
from streamfold.app.page.from_topics import KafkaShow
from streamfold.grid.publish.updates import Event
from streamfold.kafka.connection import Connection
from tests.page.support import blobs, update


@given(st.integers(0, 10_000), st.integers(1, 1500), st.integers(1, 40))
def test_thinning_loses_no_count_and_keeps_the_newest_slide(first, slides, every):
    reel = Reel()
    for seq in range(first, first + slides):
        reel.add(update(seq, events=[Event("appear", [], [seq])] * (seq % every == 0)), source=-seq)
    frames = reel.frames
    assert min(slides, MOST_FRAMES // 2) <= len(frames) <= MOST_FRAMES
    assert frames[-1].seq == first + slides - 1
    assert {later.seq - earlier.seq for earlier, later in pairwise(frames[:-1])} <= {reel.stride}
    assert sum(frame.arrived for frame in frames) == 10 * slides
    assert sum(frame.event_count for frame in frames) == sum(seq % every == 0 for seq in range(first, first + slides))
    assert all(reel.source("a", frame.seq) == -frame.seq for frame in frames)


def test_a_live_reel_stays_small_whatever_the_stream_holds():
    reel = Reel(longest_stride=2)
    events = [Event("merge", list(range(100)), [0])] * 20 + [Event("flood", copies=7)]
    for seq in range(1000):
        reel.add(update(seq, clusters=50, events=events), source=seq)
    assert [frame.seq for frame in reel.frames] == list(range(1001 - 2 * MOST_FRAMES, 1000, 2))
    assert len(reel._sources) == MOST_FRAMES
    assert len(msgspec.json.encode(reel.frames)) < 400_000
    last = reel.frames[-1]
    assert (last.cluster_count, last.clusters[0], last.event_count) == (50, (49, 59, 69), 42)
    assert "flood" in {event.type for event in last.events}


def test_a_later_run_follows_the_earlier_one_on_the_timeline():
    reel = Reel()
    for run, seq in [("a", 7), ("a", 8), ("b", 0), ("b", 1)]:
        reel.add(update(seq, run))
    assert [frame.at for frame in reel.frames] == [7, 8, 9, 10]


def test_the_rate_counts_no_gap_and_falls_to_zero_when_updates_stop():
    show = KafkaShow(Connection(broker="127.0.0.1:1"), "never-connected")
    show.add(update(0, arrived=999), 0, None)
    assert show.rate(0) is None
    for seq in range(50, 100):
        show.add(update(seq, arrived=100 if seq < 70 else 500), seq / 2, None)
    assert show.rate(50) == pytest.approx(1000)
    assert show.rate(100) == 0
    show.add(update(0, run="after-a-reset"), 101, None)
    assert [frame.run for frame in show.reel.frames] == ["after-a-reset"]


def test_a_picture_puts_each_cluster_where_it_is():
    grid = sf.GridClusterer(window=2000, slide=2000, cell_size=1.0, min_density=3)
    (slide,) = grid.update(blobs(2000, [(0, 5), (20, -5)]))
    picture = json.loads(picture_of(grid.cells))
    centres = picture["low"] + (np.c_[picture["columns"], picture["rows"]] + 0.5) * picture["size"]
    assert len(slide.clusters) == 2
    for cluster in slide.clusters:
        weights = np.where(np.array(picture["ids"]) == cluster.id, picture["counts"], 0)
        assert np.average(centres, axis=0, weights=weights) == pytest.approx(cluster.centroid, abs=0.1)
