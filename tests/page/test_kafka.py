import asyncio
from contextlib import asynccontextmanager

import msgspec

from streamfold.app.page import from_topics as page_kafka
from streamfold.app.page.frames import MOST_FRAMES
from streamfold.grid.publish.updates import Range
from streamfold.kafka import administration, clients, wire
from streamfold.kafka.connection import Connection
from streamfold.kafka.topics import Topics, ensure
from tests.page.support import update
from tests.tools import support
from tests.worker.support import Application


def test_kafka_is_read_only_while_someone_looks_and_only_so_far_back(broker, name, tmp_path, monkeypatch):
    connection, open_topics, open_log = Connection(broker=broker.address), set(), page_kafka.open_log

    @asynccontextmanager
    async def noted(connection, topic, **options):
        async with open_log(connection, topic, **options) as log:
            open_topics.add(topic)
            yield log
        open_topics.remove(topic)

    async def publish(seqs, run):
        async with clients.producer(connection) as producer:
            for seq in seqs:
                (record,) = wire.split(run, seq, msgspec.json.encode(update(seq, run)))
                await producer.send(Topics(name).clusters, record.value, record.key)

    async def look_until(show, run, seq):
        while not (frames := (await show.state(None)).frames) or (frames[-1].run, frames[-1].seq) != (run, seq):
            await asyncio.sleep(0.05)
        return [frame.seq for frame in frames]

    async def scenario(source):
        await ensure(connection, source, name)
        async with asyncio.timeout(90), page_kafka.KafkaShow(connection, name) as show:
            await publish(range(1000), "a")
            assert not open_topics
            assert await look_until(show, "a", 999) == list(range(1000 - MOST_FRAMES, 1000))
            assert open_topics
            assert await show.picture("a", 999) is None, "it has no cells"
            while open_topics:
                await asyncio.sleep(0.05)
            await publish([0, 1, 1, 0, 2], "b")
            assert await look_until(show, "b", 2) == [0, 1, 2]

    monkeypatch.setattr(page_kafka, "open_log", noted)
    monkeypatch.setattr(page_kafka, "_LINGER", 1)
    asyncio.run(scenario(Application(broker, name, tmp_path).source))


def test_lag_is_that_of_the_new_source_after_a_reset(broker, name):
    names, connection = Topics(name), Connection(broker=broker.address)

    def begin(run, messages):
        source = f"{name}-{run}"
        support.create(broker, source)
        support.produce(broker, source, [b"[1]"] * messages)
        asyncio.run(ensure(connection, source, name))
        support.produce(broker, names.profile, [{"value": b"first", "headers": [("topic", source.encode())]}])
        for seq in range(messages):
            shown = msgspec.to_builtins(update(seq, run))
            shown["window"]["ranges"] = [Range(0, (0, 0), (0, 0))]
            support.produce(broker, names.clusters, support.on_wire(run, seq, msgspec.json.encode(shown)))

    async def look_until(show, condition):
        while not condition(await show.look()):
            await asyncio.sleep(0.05)

    async def scenario():
        async with asyncio.timeout(60), page_kafka.KafkaShow(connection, name) as show:
            await look_until(show, lambda gauges: gauges.lag == 2)
            await asyncio.to_thread(support.administer, broker, lambda admin: administration.delete(admin, names.names))
            await look_until(show, lambda gauges: gauges.problems)
            await asyncio.to_thread(begin, "b", 8)
            await look_until(show, lambda gauges: not gauges.problems)
            state = await show.state(None)
            return state.frames[-1].run, state.gauges.lag

    begin("a", 3)
    assert asyncio.run(scenario()) == ("b", 7)
