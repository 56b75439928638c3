"""What a worker makes of the messages in its topic."""

import json
import time
from signal import SIGCONT, SIGSTOP
from types import SimpleNamespace

import numpy as np
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from streamfold.agents.points import records as points_log
from streamfold.kafka.topics import REJECTED_BYTES
from tests.worker.support import QUICK, block, tuples, until


def as_json(values):
    return [json.dumps(value).encode() for value in values]


def test_bad_first_message_does_not_fix_the_shape_and_its_neighbours_go_on(application):
    app, good = application(settings=QUICK | {"flush_after": "60s"}), tuples(50)
    worker = app.start().ready()
    app.send([b"[1, 2]"])
    until(lambda: app.read(app.topics.profile) and worker.metric("lag") == 0, "the first message")
    now = time.time()
    app.send([b"\xff\xfe", b"", *as_json(good.tolist()), block(good[:3], times=[now, "soon", now])])
    until(lambda: app.count() == 52, "the tuples")
    rejected = {each.key: each for each in app.read(app.topics.rejected)}
    assert {key: each.value for key, each in rejected.items() if key != b"0/53/1"} == {
        b"0/0": b"[1, 2]",
        b"0/1": b"\xff\xfe",
        b"0/2": b"",
    }
    headers = dict(rejected[b"0/53/1"].headers)
    assert b"not a time" in headers.pop("cause")
    assert headers == {"topic": app.source.encode(), "partition": b"0", "offset": b"53", "row": b"1"}
    assert np.array_equal(app.archived()[2], np.concatenate([good, good[[0, 2]]]))


def test_reject_keeps_its_key_and_headers(application):
    app = application()
    app.send([block(tuples(500))])
    bad = SimpleNamespace(value=b"\xff", key=b"device-7", timestamp=None, headers=[("cause", b"mine"), ("trace", b"1")])
    app.put(app.source, [bad])
    app.start().ready()
    (rejected,) = until(lambda: app.read(app.topics.rejected), "the reject")
    assert (rejected.key, rejected.value) == (b"0/1", b"\xff")
    assert list(rejected.headers)[-3:] == [("key", b"device-7"), ("header.cause", b"mine"), ("header.trace", b"1")]


def test_worker_that_rejects_nearly_everything_says_so_and_is_not_ready(application):
    app = application()
    worker = app.start().ready()
    app.send([b"hello"] * 30)
    until(lambda: worker.events("Nearly everything is rejected"), "the error")
    status, body = worker.get("/ready")
    assert status == 503 and "rejected" in body
    assert worker.get("/live")[0] == 200
    app.send([block(tuples(500))])
    worker.ready()
    until(lambda: app.count() == app.arrived() == 500, "the tuples after them")
    assert [each.value for each in app.read(app.topics.rejected)] == [b"hello"] * 30


def test_message_too_large_for_the_rejected_topic_is_cut_and_stops_nothing(application):
    app = application()
    app.send([block(tuples(500))])
    app.send([b"x" * 5_000_000, block(tuples(10, 1))], compression_type="zstd", max_request_size=1 << 23)
    app.start()
    until(lambda: app.count() == 510, "the tuples")
    (rejected,) = app.read(app.topics.rejected)
    assert dict(rejected.headers)["cut-from"] == b"5000000"
    assert 1_050_000 < len(rejected.value) < REJECTED_BYTES


def test_field_that_appears_later_on_two_workers_gets_one_role(application):
    app = application(2, QUICK | {"cell_size": None, "min_density": None})
    workers = [app.start(), app.start()]
    app.shared_out(workers)
    records = [{"a": float(a), "b": float(b), "c": float(c)} for a, b, c in tuples(400)[:, :3]]
    app.send((number % 2, message) for number, message in enumerate(as_json(records)))
    until(lambda: app.arrived() == 400, "the first tuples")
    late = as_json(record | {"d": number / 7} for number, record in enumerate(records))
    app.send((number % 2, message) for number, message in enumerate(late))
    until(lambda: app.count() == app.arrived() == 800, "the later tuples")
    profiles = [(writer := app.writer(number)).stored(writer.entries)[-1].summary.profile for number in (0, 1)]
    assert profiles[0] == profiles[1]
    assert [column.name for column in profiles[0].numeric] == ["a", "b", "c", "d"]


def test_compressed_batches_are_read(application):
    app = application()
    for seed, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        app.send([block(tuples(300, seed))], compression_type=codec)
    app.start()
    until(lambda: app.count() == 1200, "the tuples")


def test_offsets_that_expired_unread_are_reported_but_not_those_from_before_the_application(application):
    app = application()

    def expire(before):
        where = TopicPartition(app.source, 0)
        app.admin(lambda admin: admin.delete_records({where: RecordsToDelete(before_offset=before)}))

    app.send(block(tuples(300, seed)) for seed in range(3))
    expire(1)
    first = app.start()
    until(lambda: app.writer().position.offset == 3, "the first tuples")
    first.end()
    app.send(block(tuples(300, seed)) for seed in range(3, 8))
    expire(6)
    second = app.start()
    until(lambda: app.count() == app.arrived() == 1200, "the remaining tuples")
    assert not first.events("lost")
    (lost,) = second.events("Data is lost")
    assert (lost["level"], lost["partition"], lost["first"], lost["last"]) == ("error", 0, 3, 5)
    assert second.metric("expired_offsets_total") == 3


def test_backlog_is_limited_by_its_bytes_however_well_it_is_compressed(application):
    """400 MB of messages in under a megabyte of Kafka's, all of which one fetch brings."""
    app = application()
    worker = app.start()
    app.send([block(tuples(300))])
    until(lambda: app.count() == 300, "the first tuples")
    usual = peak = worker.metrics()["process_resident_memory_bytes"]
    worker.raise_signal(SIGSTOP)
    app.send([b"[1, 2, 3, 4, 5, 6]" + b" " * 1_000_000] * 400, compression_type="zstd")
    worker.raise_signal(SIGCONT)
    while (now := worker.metrics())["streamfold_tuples_total"] < 700:
        peak = max(peak, now["process_resident_memory_bytes"])
    assert peak - usual < 150e6


def timed_updates(app, workers):
    """An hour of tuples, one a second each from three senders, already in the topic when the workers start."""
    times = (1_700_000_000 + np.arange(3600)) * 10**6
    senders = [tuples(3600, seed) for seed in range(3)]
    if app.partitions == 1:
        messages = [(0, block(np.stack(senders, 1).reshape(-1, 6), times=np.repeat(times, 3).tolist()))]
    else:
        # Short messages and long ones, so that the partitions are read at very different speeds.
        sizes = (3600, 1200, 4)
        messages = [
            (number, block(senders[number][at : at + size], times=times[at : at + size].tolist()))
            for number, size in enumerate(sizes)
            for at in range(0, 3600, size)
        ]
    app.send(messages)
    for _ in range(workers):
        app.start(["small allowance"])
    last = np.datetime64(int(times[-1]), "us")
    until(lambda: (found := app.updates()) and np.datetime64(found[-1]["window"]["end"][:-1]) >= last, "the slides")
    for update in (updates := app.updates()):
        del update["stream"], update["run"], update["window"]["ranges"], update["novel"]
        for part in update["clusters"] + update["events"]:
            del part["examples"]
    return updates


def test_time_windows_do_not_depend_on_partitions_or_workers(application):
    settings = QUICK | {"window": "10m", "slide": "1m", "quiet_after": "2s"}
    one = timed_updates(application(1, settings), workers=1)
    # The fourth partition stays empty, so no slide can close until it is found idle.
    many = timed_updates(application(4, settings), workers=2)
    assert len(one) == 61 and one[-1]["clusters"]
    assert many == one


def test_partitions_that_wake_together_lose_no_tuple_to_the_one_that_is_read_first(application):
    app = application(3, QUICK | {"window": "1m", "slide": "1m", "quiet_after": "4s"})
    app.start().ready()

    def idle(end):
        entries = (points_log.decode(record.value) for record in app.read(app.topics.points))
        resting = {each.partition for each in entries if isinstance(each, points_log.Idle) and each.end.offset == end}
        return resting == {0, 1, 2}

    for hour in range(2):
        until(lambda end=hour: idle(end), "all partitions to fall idle")
        times = ((1_700_002_800 + hour * 3600 + np.arange(3600)) * 10**6).tolist()
        app.send((number, block(tuples(3600, 3 * hour + number), times=times)) for number in range(3))
    until(lambda: len(app.updates()) >= 120, "the slides")
    assert [(each["window"]["tuples"], each["window"]["late"]) for each in app.updates()] == [(180, 0)] * 120


def test_partition_far_ahead_in_time_waits_for_the_slowest(application):
    app = application(2, QUICK | {"window": "10m", "slide": "1m", "quiet_after": "1h"})
    worker = app.start(["small allowance"]).ready()

    def send(partition, hour):
        times = (1_700_000_000 + hour * 3600 + np.arange(3600)) * 10**6
        app.send([block(tuples(3600, hour * 2 + partition), times=times.tolist())], partition)

    send(0, 0)
    until(lambda: worker.metric("paused"), "the pause")
    send(0, 1)
    until(lambda: worker.metric("lag") == 1, "the lag")
    assert worker.metric("tuples_total") == 3600
    send(1, 0)
    send(1, 1)
    until(lambda: app.count() == 4 * 3600, "all tuples")
    assert worker.metric("late_tuples_total") == 0
