import asyncio
import json
from contextlib import asynccontextmanager

import msgspec

from streamfold.app.page import from_topics, survey
from streamfold.grid.publish.updates import Event
from streamfold.kafka import administration, clients, wire
from streamfold.kafka.connection import Connection
from streamfold.kafka.topics import Topics
from streamfold.tuples.settings import InputSettings
from tests.page.support import update
from tests.tools import support
from tests.worker.support import Application


def shown(connection, name):
    return from_topics.KafkaShow(connection, name, InputSettings(), share=0.5)


def test_kafka_is_read_only_while_someone_looks_and_then_as_far_back_as_it_goes(broker, name, tmp_path, monkeypatch):
    connection, open_topics, open_log = Connection(broker=broker.address), set(), survey.open_log

    @asynccontextmanager
    async def noted(connection, topic, **options):
        async with open_log(connection, topic, **options) as log:
            open_topics.add(topic)
            yield log
        open_topics.remove(topic)

    async def publish(seqs, run):
        async with clients.producer(connection) as producer:
            for seq in seqs:
                message = msgspec.json.encode(update(seq, run, events=[Event("appear", [], [1])] * (seq == 3)))
                for key, value, headers in wire.split(run, seq, message):
                    await producer.send(Topics(name).clusters, value, key, headers=headers)

    async def look_until(show, count):
        while len(frames := (await show.state(None, "")).frames) < count:
            await asyncio.sleep(0.05)
        return frames

    async def scenario(source):
        await administration.ensure(connection, source, name)
        async with asyncio.timeout(90), shown(connection, name) as show:
            await publish(range(400), "a")
            assert not open_topics
            assert 399 in [frame.seq for frame in await look_until(show, 1)]
            frames = sorted(await look_until(show, 400), key=lambda frame: frame.at)
            assert [frame.seq for frame in frames] == list(range(400)) and frames[3].events
            assert json.loads(await show.detail(frames[3]))["picture"] is None, "it has no cells"
            while open_topics:
                await asyncio.sleep(0.05)
            await publish([0, 1, 1, 0, 2], "b")
            assert [frame.seq for frame in await look_until(show, 403) if frame.run == "b"] == [0, 1, 2]

    monkeypatch.setattr(survey, "open_log", noted)
    monkeypatch.setattr(from_topics, "_LINGER", 1)
    monkeypatch.setattr(wire, "PART_BYTES", 200)
    asyncio.run(scenario(Application(broker, name, tmp_path).source))


def test_lag_is_that_of_the_new_source_after_a_reset(broker, name):
    names, connection = Topics(name), Connection(broker=broker.address)

    def begin(run, messages):
        source = f"{name}-{run}"
        support.create(broker, source)
        support.produce(broker, source, [b"[1]"] * messages)
        asyncio.run(administration.ensure(connection, source, name))
        support.produce(broker, names.profile, [{"value": b"first", "headers": [("topic", source.encode())]}])
        support.produce(broker, names.clusters, support.on_wire(run, 0, msgspec.json.encode(update(0, run))))

    async def look_until(show, condition):
        while not condition(await show.look()):
            await asyncio.sleep(0.05)

    async def scenario():
        async with asyncio.timeout(60), shown(connection, name) as show:
            await look_until(show, lambda gauges: gauges.lag == 3)
            await asyncio.to_thread(support.administer, broker, lambda admin: administration.delete(admin, names.names))
            await look_until(show, lambda gauges: gauges.problems)
            await asyncio.to_thread(begin, "b", 8)
            await look_until(show, lambda gauges: gauges.lag and not gauges.problems)
            state = await show.state(None, "")
            return [frame.run for frame in state.frames], state.gauges.lag

    begin("a", 3)
    assert asyncio.run(scenario()) == (["b"], 8)
