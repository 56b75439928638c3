"""What aiokafka does wrong on one broker, and that the patched clients do not."""

import asyncio

import pytest
import uvloop
from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.conn import create_conn

from streamfold.kafka import administration, clients
from streamfold.kafka.patches import failover
from streamfold.kafka.patches.clients import ORIGINALS, KafkaProducer, PassiveConsumer, topics_request
from streamfold.kafka.reading import open_log
from tests.broker import Broker
from tests.tools.support import administer, connect, create
from tests.worker.support import until


@pytest.fixture
def unpatched(monkeypatch):
    def call(job, run=asyncio.run):
        with monkeypatch.context() as context:
            for (owner, attribute), original in ORIGINALS.items():
                context.setattr(owner, attribute, original)
            return run(job)

    return call


async def values_of(broker, topic):
    async with open_log(connect(broker), topic) as log:
        return [record.value async for records in log.read(await log.extents()) for record in records]


def test_a_control_batch_that_the_cleaner_has_emptied_is_skipped(broker, name, unpatched):
    create(broker, name, cleanup_policy="compact", segment_ms=1, min_cleanable_dirty_ratio=0, delete_retention_ms=0)

    async def transact():
        # The marker gets an epoch of its own, as Java's producer gives every marker since Kafka 4.
        async with clients.producer(connect(broker), transactional_id=name) as first:
            await first.begin_transaction()
            await first.send_and_wait(name, b"aborted", b"a")
            async with clients.producer(connect(broker), transactional_id=name):
                pass

    async def roll_and_read():
        async with clients.producer(connect(broker)) as producer:
            await producer.send_and_wait(name, b"kept", b"b")
        try:
            await values_of(broker, name)
        except Exception as error:
            return "Control batch did not contain any records" in str(error)

    asyncio.run(transact())
    until(lambda: unpatched(roll_and_read()), "the cleaner to empty the marker")
    assert set(asyncio.run(values_of(broker, name))) == {b"kept"}


def test_a_producer_goes_on_past_the_last_sequence_number(broker, name, unpatched):
    async def send(topic):
        async with clients.producer(connect(broker)) as producer:
            producer._txn_manager._sequence_numbers[TopicPartition(topic, 0)] = 2**31 - 2
            for number in range(4):
                await producer.send_and_wait(topic, b"%d" % number)
        return await values_of(broker, topic)

    for topic in (name, f"{name}-unpatched"):
        create(broker, topic)
    assert asyncio.run(send(name)) == [b"0", b"1", b"2", b"3"]
    with pytest.raises(Exception, match="failed a request"):
        unpatched(send(f"{name}-unpatched"))


def test_asking_about_a_topic_does_not_create_it(java, tmp_path):
    async def look(consumer, topic):
        consumer.assign([TopicPartition(topic, 0)])
        await consumer._client.force_metadata_update()
        with pytest.raises((TimeoutError, errors.KafkaError)):
            await asyncio.wait_for(consumer.getone(), 1)

    async def ask():
        async with clients.consumer(connect(broker)) as ours:
            assert await ours.partition_count("ours") == 0
            await look(ours, "ours")
        async with AIOKafkaConsumer(bootstrap_servers=broker.address) as theirs:
            await look(theirs, "theirs")

    def existing():
        return administer(broker, lambda admin: administration.partition_counts(admin, ["ours", "theirs"]))

    with Broker(tmp_path, properties={"auto.create.topics.enable": "true"}) as broker:
        asyncio.run(ask())
        assert until(existing, "aiokafka's consumer to create its topic") == {"theirs": 1}


def test_clients_stop_cleanly_as_they_back_off_from_a_broker_that_is_away(broker, name, unpatched):
    def cut_off(client):
        """Returns an event that is set at each request that fails."""

        async def send(node, *_, **__):
            failed.set()
            raise errors.NodeNotReadyError(node)

        failed, client.send = asyncio.Event(), send
        return failed

    async def abandon():
        producer = KafkaProducer(bootstrap_servers=broker.address)
        await producer.start()
        await producer.send_and_wait(name, b"delivered")
        failed = cut_off(producer.client)
        delivery = await producer.send(name, b"held")
        await failed.wait()
        try:
            await producer.abandon()
        finally:
            await producer.client.close()
        return delivery.exception()

    async def stop():
        consumer = PassiveConsumer(bootstrap_servers=broker.address, fetch_max_wait_ms=10)
        await consumer.start()
        consumer.assign([TopicPartition(name, 0)])
        await consumer.position(TopicPartition(name, 0))
        await cut_off(consumer._client).wait()
        try:
            await consumer.stop()
        finally:
            await consumer._client.close()
        return consumer._closed

    create(broker, name)
    assert isinstance(asyncio.run(abandon()), errors.ProducerClosed)
    assert asyncio.run(stop())
    with pytest.raises(KeyError):
        unpatched(abandon())
    with pytest.raises(asyncio.CancelledError):
        unpatched(stop())


def test_a_request_on_a_connection_that_has_just_broken_can_be_retried(broker, unpatched):
    async def failure(turns):
        link = await create_conn(*broker.address.split(":"))
        link._writer.transport.abort()
        for _ in range(turns):
            await asyncio.sleep(0)
        with pytest.raises((RuntimeError, errors.KafkaError)) as raised:
            await link.send(topics_request([]))
        link.close()
        return raised.type

    async def failures():
        return {await failure(turns) for turns in range(5)}

    assert uvloop.run(failures()) == {errors.KafkaConnectionError}
    assert RuntimeError in unpatched(failures(), uvloop.run)


def test_a_task_that_is_cancelled_just_as_its_client_has_closed_ends(broker):
    async def work():
        async def close_and_cancel():
            await close()
            task.cancel()

        async with clients.admin(connect(broker)) as admin:
            task, close, admin._client.close = asyncio.current_task(), admin._client.close, close_and_cancel

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(work())


def test_a_consumer_stops_just_after_it_was_assigned_anew(broker, name):
    async def stop(turns):
        async def hold(*_, **__):
            fetching.set()
            await asyncio.Future()

        fetching, where = asyncio.Event(), TopicPartition(name, 0)
        async with clients.consumer(connect(broker)) as consumer:
            consumer._client.send = hold
            consumer.assign([where])
            consumer.seek(where, 0)
            await fetching.wait()
            consumer.assign([where])
            for _ in range(turns):
                await asyncio.sleep(0)
            await asyncio.wait_for(consumer._fetcher.close(), 20)

    create(broker, name)
    for turns in range(6):
        asyncio.run(stop(turns))


def test_metadata_is_asked_for_on_a_new_connection_once_the_old_one_is_silent(broker, monkeypatch):
    async def refreshed():
        async with clients.admin(connect(broker)) as admin:
            client = admin._client
            for link in client._conns.values():
                link._writer.transport.pause_reading()
            with monkeypatch.context() as context:
                context.setattr(failover, "CONNECT_SECONDS", 0.1)
                first = await client.force_metadata_update()
            return first, await client.force_metadata_update()

    assert asyncio.run(refreshed()) == (False, True)
