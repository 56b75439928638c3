import json
import os
import signal

import numpy as np
import pandas as pd
import pytest

import streamfold as sf
from streamfold.app.local.runner import Runner
from streamfold.app.replay import publishing
from streamfold.client import Producer
from streamfold.errors import BrokerError
from streamfold.kafka import administration
from tests.tools.support import GRID, administer, application, blobs, command, consume, create, lines, produce

START = 1_700_000_000


def fill(broker, name, count=3000, partitions=3, **options):
    """Tuple i has the id i and the timestamp START + i seconds, and is in partition i % partitions."""
    create(broker, name, partitions)
    messages = (json.dumps({"id": i, "x": x, "y": y}).encode() for i, (x, y) in enumerate(blobs(count).tolist()))
    placed = (
        {"value": each, "partition": i % partitions, "timestamp_ms": (START + i) * 1000}
        for i, each in enumerate(messages)
    )
    produce(broker, name, placed, **options)


def replay(broker, name, *flags, **options):
    return command(broker, "replay", "--topic", name, "--keep", "id", *GRID, *flags, **options)


def ids(out):
    with sf.open(out) as archive:
        return sorted(archive.table()["id"].to_pylist())


def result(out):
    with sf.open(out) as archive:
        return archive.table().to_pydict(), (out / "clusters.jsonl").read_bytes(), (out / "cells.msgpack").read_bytes()


def test_two_replays_give_the_same_bytes_and_commit_nothing(broker, name, tmp_path):
    fill(broker, name)
    groups = administer(broker, lambda admin: admin.list_consumer_groups())
    for out in "ab":
        replay(broker, name, "--out", tmp_path / out)
    assert ids(tmp_path / "a") == list(range(3000))
    assert result(tmp_path / "a") == result(tmp_path / "b")
    assert set(administer(broker, lambda admin: admin.list_consumer_groups())) <= set(groups)
    assert "--overwrite" in replay(broker, name, "--out", tmp_path / "a", status=1).stderr


def test_the_windows_do_not_depend_on_the_number_of_partitions(broker, name, tmp_path):
    seen = []
    for partitions in (1, 3):
        fill(broker, f"{name}{partitions}", partitions=partitions)
        replay(broker, f"{name}{partitions}", "--out", tmp_path / str(partitions))
        updates = map(json.loads, (tmp_path / str(partitions) / "clusters.jsonl").read_text().splitlines())
        seen.append(
            [(each["window"]["end"], sorted(found["tuples"] for found in each["clusters"])) for each in updates]
        )
    assert len(seen[0]) == 6 and seen[0] == seen[1]


def test_a_time_window_over_several_partitions_leads_to_the_right_records(broker, name, tmp_path):
    seen = []
    for partitions in (1, 3):
        topic, out = f"{name}{partitions}", tmp_path / str(partitions)
        fill(broker, topic, partitions=partitions)
        replay(broker, topic, "--out", out, "--window", "10m", "--slide", "5m")
        updates = list(map(json.loads, (out / "clusters.jsonl").read_text().splitlines()))
        examples = [example for update in updates for found in update["clusters"] for example in found["examples"]]
        seen.append([each["offset"] * partitions + each["partition"] for each in examples])
        with sf.open(out) as archive:
            for found in updates[5]["clusters"]:
                assert len(archive.members(found["id"], seq=5)) == found["tuples"] > 0
    assert seen[0] and seen[0] == seen[1]


def test_a_range_holds_exactly_its_tuples_late_ones_too(broker, name, tmp_path):
    fill(broker, name, 300)
    late = {"value": b'{"id": 300, "x": 0.5, "y": 0.5}', "timestamp_ms": (START + 150) * 1000}
    produce(broker, name, [{"value": b"junk from another time", "timestamp_ms": (START + 9000) * 1000}, late])
    replay(broker, name, "--out", tmp_path / "times", "--from", START + 100, "--to", START + 200)
    assert ids(tmp_path / "times") == [*range(100, 200), 300]
    replay(broker, name, "--out", tmp_path / "offsets", "--from-offset", "10,2:19", "--to-offset", 20)
    assert ids(tmp_path / "offsets") == [i for i in range(30, 60) if i % 3 < 2 or i == 59]
    for flags, complaint in [
        (["--from", "2001-01-01", "--to", "2001-01-02"], "no tuples in that range"),
        (["--from", "2001-01-02", "--to", "2001-01-01"], "not before"),
        (["--from-offset", "7:0"], "no partition 7"),
        (["--to-offset", "-1"], "cannot be"),
    ]:
        assert complaint in replay(broker, name, "--out", tmp_path / "none", *flags, status=1).stderr
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("in_a_column", [True, False])
def test_a_range_goes_by_the_tuples_own_times_not_by_when_they_were_sent(broker, name, tmp_path, in_a_column):
    times = pd.date_range("2014-04-01", periods=240, freq="h")
    frame = pd.DataFrame(blobs(240), columns=["x", "y"]).assign(id=range(240))
    with Producer(name, broker.address) as producer:
        producer.send(frame.assign(time=times)) if in_a_column else producer.send(frame, times=times)
    replay(broker, name, "--out", tmp_path, "--from", "2014-04-02", "--to", "2014-04-04")
    assert ids(tmp_path) == list(range(24, 72))


def test_own_times_are_found_behind_other_first_messages(broker, name, tmp_path):
    create(broker, name)
    produce(broker, name, [b'{"id": -1, "x": 0.5, "y": 0.5}'] * 20)
    with Producer(name, broker.address) as producer:
        producer.send(pd.DataFrame(blobs(240), columns=["x", "y"]).assign(id=range(240)), times=START + np.arange(240))
    replay(broker, name, "--out", tmp_path, "--from", START + 100, "--to", START + 200)
    assert ids(tmp_path) == list(range(100, 200))


def test_an_empty_range_says_which_times_it_went_by(broker, name, tmp_path):
    create(broker, name)
    produce(broker, name, [b'{"id": %d, "at": "2014-04-01T10:00:00Z", "x": 0.5, "y": 0.5}' % i for i in range(30)])
    flags = ["--out", tmp_path, "--from", "2014-04-01", "--to", "2014-04-02"]
    assert "unless --time-column" in replay(broker, name, *flags, status=1).stderr
    replay(broker, name, *flags, "--time-column", "at")
    assert ids(tmp_path) == list(range(30))


def test_a_bad_message_is_saved_with_its_place_and_sets_the_status(broker, name, tmp_path):
    fill(broker, name, 90)
    produce(broker, name, [{"value": b"{", "partition": 1}])
    assert "Partition 1, offset 30" in replay(broker, name, "--out", tmp_path, status=3).stderr
    [saved] = map(json.loads, (tmp_path / "rejected.jsonl").read_text().splitlines())
    assert (saved["partition"], saved["offset"]) == (1, 30)
    assert ids(tmp_path) == list(range(90))


def test_an_interrupted_replay_resumes_to_the_same_result_though_the_topic_has_grown(
    broker, name, tmp_path, monkeypatch
):
    create(broker, name, 2, max_message_bytes=500_000)
    with Producer(name, broker.address, compression="none") as producer:
        producer.send(pd.DataFrame(blobs(300_000), columns=["x", "y"]).assign(id=range(300_000)))
    flags = ["--slide", 20_000, "--window", 20_000, "--section-size", 10_000]
    replay(broker, name, "--out", tmp_path / "whole", *flags)
    add = Runner.add

    def add_then_stop(runner, batch):
        add(runner, batch)
        if runner.tuples >= 40_000:
            monkeypatch.undo()
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Runner, "add", add_then_stop)
    cut = replay(broker, name, "--out", tmp_path / "cut", *flags, "--overwrite", status=1)
    assert "without --overwrite, resumes" in cut.stderr
    assert 0 < len(ids(tmp_path / "cut")) < 300_000
    produce(broker, name, [b'{"id": -1, "x": 0.5, "y": 0.5}'])
    assert "Resuming" in replay(broker, name, "--out", tmp_path / "cut", *flags).stderr
    assert result(tmp_path / "cut") == result(tmp_path / "whole")


def test_a_published_replay_is_watched_and_pulled_once_though_publishing_was_cut(broker, name, tmp_path, monkeypatch):
    fill(broker, name)
    flags, scratch = ["--name", name], {"STREAMFOLD_STATE_DIR": str(tmp_path / "state")}

    async def fail(*_):
        raise BrokerError("cut")

    with monkeypatch.context() as patch:
        patch.setattr(publishing, "_publish_archive", fail)
        replay(broker, name, *flags, env=scratch, status=1)
    for _ in range(2):
        replay(broker, name, *flags, env=scratch)
    assert not list((tmp_path / "state").iterdir())
    assert len(consume(broker, f"{name}-clusters")) == 6
    shown = lines(command(broker, "watch", *flags, "--from", "earliest", "--no-follow"))
    assert [(each["stream"], each["seq"]) for each in shown] == [(name, seq) for seq in range(6)]
    command(broker, "pull", *flags, "--out", tmp_path / "copy")
    assert ids(tmp_path / "copy") == list(range(3000))


def test_a_finished_replay_ends_the_same_way_when_it_is_repeated(broker, name, tmp_path):
    fill(broker, name, 300)
    stray = {"value": b'{"id": 300, "x": 0.5, "y": 0.5}', "timestamp_ms": (START + 50_000_000) * 1000}
    produce(broker, name, [stray])
    flags = ["--name", name, "--out", tmp_path, "--window", "1m", "--slide", "30s", "--json"]
    first, again = (replay(broker, name, *flags, status=3) for _ in range(2))
    assert lines(first)[0]["unclustered"] == 1 and lines(again) == lines(first)
    assert "interrupted" not in again.stderr


def test_pull_waits_for_a_replay_to_be_published_and_not_for_its_source(broker, name, tmp_path, monkeypatch):
    fill(broker, name, 300)
    flags = ["--name", name, "--to-offset", 50, "--out", tmp_path / "replay"]
    pull = ["pull", "--name", name, "--out", tmp_path / "copy", "--wait", 0]

    async def fail(*_):
        raise BrokerError("cut")

    with monkeypatch.context() as patch:
        patch.setattr(publishing, "_publish_archive", fail)
        replay(broker, name, *flags, status=1)
    assert "no replay has finished" in command(broker, *pull, status=1).stderr
    replay(broker, name, *flags)
    command(broker, *pull)
    assert ids(tmp_path / "copy") == list(range(150))


def test_a_live_applications_name_is_refused_and_never_taken_from_the_environment(broker, name, tmp_path):
    names = application(broker, name)
    fill(broker, name + "-source", 90)
    refused = replay(broker, name + "-source", "--name", name, "--out", tmp_path, status=1)
    assert "belongs to a live application" in refused.stderr
    replay(broker, name + "-source", "--out", tmp_path, env={"STREAMFOLD_NAME": name})
    assert [len(consume(broker, topic)) for topic in names.names] == [1, 0, 0, 0, 0, 0, 0]
    assert administer(broker, lambda admin: administration.partition_counts(admin, names.names)) == dict.fromkeys(
        names.names, 1
    )


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_a_topic_that_the_broker_compresses_is_read(broker, name, tmp_path, codec):
    create(broker, name, compression_type=codec)
    X = np.tile(blobs(100), (20, 1))
    with Producer(name, broker.address, compression="none") as producer:
        producer.send(X[:1000])
    with Producer(name, broker.address, compression=codec) as producer:
        producer.send(X[1000:])
    command(broker, "replay", "--topic", name, "--out", tmp_path, *GRID)
    with sf.open(tmp_path) as archive:
        assert np.array_equal(archive.reconstruct(), X)
    assert sum(file.stat().st_size for file in (broker.folder / "data" / f"{name}-0").glob("*.log")) < X.nbytes / 2


def test_one_group_can_be_clustered_while_all_are_archived(broker, name, tmp_path):
    create(broker, name, 1)
    records = ({"id": i, "site": "ab"[i % 2], "x": x, "y": y} for i, (x, y) in enumerate(blobs(1200).tolist()))
    produce(broker, name, (json.dumps(record).encode() for record in records))
    replay(broker, name, "--out", tmp_path, "--group-by", "site", "--group", "site=b")
    updates = map(json.loads, (tmp_path / "clusters.jsonl").read_text().splitlines())
    assert {update["group"]["site"] for update in updates} == {"b"}
    assert ids(tmp_path) == list(range(1200))
