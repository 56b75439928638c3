import asyncio
import json

import click
import msgspec
import numpy as np
import pytest

from streamfold.app.terminal.watching import event_lines, update_lines
from streamfold.client import AsyncSubscriber, Producer, Subscriber
from streamfold.errors import BrokerError, SettingError
from streamfold.grid.publish.updates import Cluster, Event, Example
from streamfold.kafka import administration, clients, topics, wire
from streamfold.kafka.reading import open_log
from tests.tools.support import (
    GRID,
    administer,
    application,
    blobs,
    command,
    connect,
    consume,
    create,
    lines,
    on_wire,
    produce,
    update,
)


def publish(broker, name, *updates):
    records = [
        record for each in updates for record in wire.split(each.run, each.seq, msgspec.json.encode(each), each.key)
    ]
    records = [record._asdict() for record in records]
    produce(broker, f"{name}-clusters", records)


def cluster(id, width=2):
    return Cluster(id=id, tuples=9, distinct=9, centroid=(0.123456789,) * width, bounds=((), ()), examples=())


def seqs(broker, name, start):
    with Subscriber(name, broker.address, start=start, follow=False) as subscriber:
        return [(each.run, each.seq) for each in subscriber]


def test_repeats_are_dropped_and_a_new_run_starts_afresh(broker, name):
    application(broker, name)
    assert seqs(broker, name, "newest") == []
    publish(broker, name, *map(update, (0, 1, 2, 1, 2, 3)), update(0, "r2"))
    produce(broker, f"{name}-clusters", [b"a stranger's"])
    publish(broker, name, update(1, "r2"))
    assert seqs(broker, name, "earliest") == [("r1", 0), ("r1", 1), ("r1", 2), ("r1", 3), ("r2", 0), ("r2", 1)]
    assert seqs(broker, name, "newest") == [("r2", 1)]
    assert seqs(broker, name, "next") == []


def test_a_group_is_followed_alone_from_its_own_newest_update(broker, name, monkeypatch):
    monkeypatch.setattr("streamfold.client.subscriber._LOOK_BACK", 2)
    application(broker, name)
    sent = [("a", 0), ("b", 0), ("a", 1), ("a", 1), *(("b", seq) for seq in range(1, 9))]
    publish(broker, name, *(msgspec.structs.replace(update(seq), group={"tenant": each}) for each, seq in sent))
    for group, start, expected in [("a", "earliest", [0, 1]), ({"tenant": "a"}, "newest", [1]), ("c", "newest", [])]:
        with Subscriber(name, broker.address, start=start, follow=False, group=group) as subscriber:
            assert [(each.group, each.seq) for each in subscriber] == [({"tenant": "a"}, seq) for seq in expected]
    assert len(seqs(broker, name, "earliest")) == 11


def test_the_terminal_shows_descriptions_and_the_group():
    told = msgspec.structs.replace(cluster(2), description="flag = REJ")
    shown = update(3, clusters=[told], events=[Event(type="vanish", from_=[1], description="port\x1b high")])
    first, second, third = click.unstyle(update_lines(msgspec.structs.replace(shown, group={"site": 7}))).splitlines()
    assert "site=7" in first and second == "    #2 9  flag = REJ" and third.endswith(" high") and third.isprintable()


def test_an_update_larger_than_a_kafka_message_is_delivered_whole(broker, name):
    application(broker, name)
    large = update(1, clusters=[cluster(i, 768) for i in range(300)])
    publish(broker, name, update(0), large)
    assert len(consume(broker, f"{name}-clusters")) > 3
    with Subscriber(name, broker.address) as subscriber:
        assert next(subscriber) == large
        assert subscriber.poll() is None


def test_an_aborted_transaction_is_never_read_and_its_marker_does_not_hang_the_end(broker, name):
    names = application(broker, name)

    async def write():
        async with clients.producer(connect(broker), transactional_id=name) as producer:
            for seq, end in ((0, producer.commit_transaction), (1, producer.abort_transaction)):
                await producer.begin_transaction()
                [record] = on_wire("r1", seq, msgspec.json.encode(update(seq)))
                await producer.send_and_wait(names.clusters, **record)
                await end()

    asyncio.run(write())
    assert seqs(broker, name, "earliest") == [("r1", 0)]


def test_a_log_with_nothing_to_read_does_not_wait(broker, name):
    async def poll():
        async with open_log(connect(broker), topic) as log, asyncio.timeout(20):
            log.seek({0: 0}, {0: 0})
            return await log.poll()

    topic = application(broker, name).clusters
    assert asyncio.run(poll()) == {}


def test_nothing_is_fetched_past_the_end_of_a_stretch(broker, name):
    async def run():
        async with open_log(connect(broker), name) as log:
            values = [(await log.record_at(0, offset)).value for offset in (1, 0)]
            return values, log._consumer.paused()

    create(broker, name)
    produce(broker, name, [b"a", b"b"])
    assert asyncio.run(run()) == ([b"b", b"a"], {(name, 0)})


def test_an_async_subscriber_outside_its_block_says_so(broker, name):
    async def run():
        subscriber = AsyncSubscriber(name, broker.address)
        for _ in ("before", "after"):
            with pytest.raises(SettingError, match="async with"):
                await subscriber.poll()
            async with subscriber:
                assert await subscriber.poll() is None

    application(broker, name)
    asyncio.run(run())


def test_a_follower_goes_on_after_a_reset(broker, name):
    names = application(broker, name)
    publish(broker, name, *map(update, range(5)))
    with Subscriber(name, broker.address) as subscriber:
        assert next(subscriber).seq == 4
        administer(broker, lambda admin: administration.delete(admin, names.names))
        application(broker, name)
        publish(broker, name, update(0, "r2"))
        assert subscriber.poll(60).run == "r2"


def test_a_follower_that_was_busy_during_a_reset_misses_nothing_of_the_new_run(broker, name):
    def reset():
        administer(broker, lambda admin: administration.delete(admin, names.names))
        application(broker, name)
        publish(broker, name, *(update(seq, "r2") for seq in range(8)))

    async def run():
        async with AsyncSubscriber(name, broker.address) as subscriber:
            assert (await anext(subscriber)).seq == 4
            subscriber._updates.pause()
            await asyncio.to_thread(reset)
            return [(await subscriber.poll(20)).seq for _ in range(3)]

    names = application(broker, name)
    publish(broker, name, *map(update, range(5)))
    assert asyncio.run(run()) == [0, 1, 2]


def test_a_late_update_of_an_earlier_run_is_not_taken_for_a_reset(broker, name):
    application(broker, name)
    publish(broker, name, update(0), update(0, "r2"))
    with Subscriber(name, broker.address) as subscriber:
        assert next(subscriber).run == "r2"
        publish(broker, name, update(1), update(1, "r2"))
        assert [(each.run, each.seq) for each in (next(subscriber), next(subscriber))] == [("r1", 1), ("r2", 1)]


def test_records_come_from_the_source_of_the_run_in_hand(broker, name):
    names, example = application(broker, name), Example(partition=0, offset=0, row=0)
    create(broker, name + "-other")
    produce(broker, name, [b"[1]"])
    produce(broker, name + "-other", [b"[2]"])
    publish(broker, name, update(0), update(1))
    with Subscriber(name, broker.address) as subscriber:
        assert (next(subscriber).run, subscriber.record(example)) == ("r1", [1])
        administer(broker, lambda admin: administration.delete(admin, names.names))
        asyncio.run(administration.ensure(connect(broker), name + "-other", name))
        produce(broker, names.profile, [{"value": b"first", "headers": [("topic", f"{name}-other".encode())]}])
        publish(broker, name, update(0, "r2"))
        assert (subscriber.poll(60).run, subscriber.record(example)) == ("r2", [2])


def test_tuples_are_labelled_by_the_cells_of_the_update_in_hand(broker, name, tmp_path):
    with Producer(name, broker.address) as producer:
        producer.send(np.r_[blobs(1000), blobs(1000) + 100])
    command(broker, "replay", "--topic", name, "--name", name, "--out", tmp_path, *GRID)
    probes = np.array([[0.1, 0.1], [10.1, 10.1], [100.1, 100.1], [50, 50]])

    async def run():
        async with AsyncSubscriber(name, broker.address, start="earliest", follow=False) as subscriber:
            return [(each, await subscriber.label(probes)) async for each in subscriber]

    labelled = asyncio.run(run())
    assert [(labels >= 0).tolist() for _, labels in labelled] == [
        [True, True, False, False],
        [True, True, False, False],
        [True, True, True, False],
        [False, False, True, False],
    ]
    for each, labels in labelled:
        centroids = {found.id: found.centroid for found in each.clusters}
        assert all(
            np.allclose(centroids[label], probe, atol=1)
            for label, probe in zip(labels, probes, strict=True)
            if label >= 0
        )
    with Subscriber(name, broker.address) as subscriber:
        assert subscriber.label(probes).tolist() == labelled[-1][1].tolist()


def test_labels_are_refused_rather_than_taken_from_another_slides_cells(broker, name):
    names = application(broker, name)
    produce(broker, names.cells, on_wire("r1", 8, b"later"))
    publish(broker, name, update(7))
    with Subscriber(name, broker.address) as subscriber, pytest.raises(BrokerError, match="expired"):
        subscriber.label(np.zeros((1, 2)))


def test_watch_pipes_plain_json_lines_and_ends_after_a_count(broker, name):
    application(broker, name)
    publish(broker, name, *map(update, range(4)))
    shown = lines(command(broker, "watch", "--name", name, "--from", "earliest", "--count", 3))
    assert shown == [json.loads(msgspec.json.encode(update(seq))) for seq in range(3)]
    assert "has no topic" in command(broker, "watch", "--name", name + "x", "--no-follow", status=1).stderr


def test_watch_prints_the_chosen_events_with_their_records(broker, name):
    application(broker, name)
    with Producer(name, broker.address) as producer:
        producer.send({"host": "a", "load": 1.5})
        producer.send([{"host": "b", "load": 2.5}, {"host": "c", "load": 3.5}])
        producer.send({"up": {True: 1}})
    examples = [Example(partition=0, offset=offset, row=row) for offset, row in ((0, 0), (1, 1), (99, 0), (2, 0))]
    events = [Event(type="vanish", from_=[1]), Event(type="appear", to=[2], examples=examples)]
    publish(broker, name, update(0), update(1, events=events))
    [shown] = lines(command(broker, "watch", "--name", name, "--from", "earliest", "--no-follow", "--events", "appear"))
    assert (shown["seq"], shown["type"], shown["to"]) == (1, "appear", [2])
    records = [example["record"] for example in shown["examples"]]
    assert records == [{"host": "a", "load": 1.5}, {"host": "c", "load": 3.5}, None, "{'up': {True: 1}}"]
    assert "no event 'born'" in command(broker, "watch", "--name", name, "--events", "born", status=1).stderr


def test_names_and_values_from_the_stream_cannot_steer_the_terminal():
    event = Event(type="appear", to=[2], seen_before=True, previous=1)
    shown = msgspec.structs.replace(update(3, clusters=[cluster(2)], events=[event]), columns=["x\x1b]0;t\x07", "y"])
    example = {"partition": 0, "offset": 1, "row": 0, "record": {"note": "\x9b2J"}}
    text = click.unstyle(update_lines(shown) + event_lines(shown, event, [example]))
    assert "#2 9" in text and "y=0.123457 (seen before as #1)" in text
    assert all(char.isprintable() or char == "\n" for char in text)


def test_an_example_is_found_in_a_partition_that_was_added_meanwhile(broker, name):
    application(broker, name)
    produce(broker, name, [b"[1]"])
    with Subscriber(name, broker.address) as subscriber:
        assert subscriber.record(Example(partition=0, offset=0, row=0)) == [1]
        administer(broker, lambda admin: administration.create(admin, [topics.Topic(name, 2, grows=True)]))
        produce(broker, name, [{"value": b"[2]", "partition": 1}])
        assert subscriber.record(Example(partition=1, offset=0, row=0)) == [2]
