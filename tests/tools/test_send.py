import asyncio
import json
import socket
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from streamfold.client import AsyncProducer, Producer
from streamfold.errors import BrokerError, InputError, SettingError
from streamfold.kafka import administration
from streamfold.kafka.patches import failover
from streamfold.tuples.messages.decoding import decode, infer_profile, original
from streamfold.tuples.settings import InputSettings
from tests.support import cli
from tests.tools.support import administer, command, consume, create, lines, until


def received(broker, topic):
    records, settings = consume(broker, topic), InputSettings()
    batch, rejects = decode(records, 0, infer_profile(records, settings), settings)
    assert not rejects
    return batch


def test_blocks_fit_the_topics_limit_and_are_spread_over_its_partitions(broker, name, tmp_path):
    X = np.random.default_rng(0).random((20_000, 8))
    np.save(tmp_path / "x.npy", X)
    create(broker, name, 3, max_message_bytes=50_000)
    [result] = lines(command(broker, "send", tmp_path / "x.npy", "--topic", name, "--json"))
    blocks = np.bincount([record.partition for record in consume(broker, name)])
    assert (result["tuples"], result["blocks"]) == (20_000, blocks.sum())
    assert len(blocks) == 3 and np.ptp(blocks) <= 1
    assert np.array_equal(np.unique(received(broker, name).values, axis=0), np.unique(X, axis=0))


def test_a_bad_row_is_named_and_its_neighbours_are_sent_to_a_new_topic(broker, name):
    rows = [json.dumps({"a": i, "b": i / 2}) for i in range(50)]
    text = "\n".join([*rows[:10], '{"a": 1, "b":', *rows[10:]]) + "\n"
    done = cli(
        "send", "-", "--broker", broker.address, "--topic", name, "--partitions", 4, "--json", input=text, status=3
    )
    assert "line 11" in done.stderr
    assert lines(done) == [{"topic": name, "partitions": 4, "tuples": 50, "blocks": 1, "rejected": 1}]
    assert received(broker, name).values[:, -1].tolist() == [i / 2 for i in range(50)]


def test_an_unreadable_file_is_one_message_and_makes_no_topic(broker, name, tmp_path):
    assert "absent.csv" in command(broker, "send", tmp_path / "absent.csv", "--topic", name, status=1).stderr
    assert administer(broker, lambda admin: administration.partition_counts(admin, [name])) == {}


@pytest.mark.parametrize("arguments", [["send", __file__, "--topic", "t"], ["watch", "--name", "n"]])
def test_an_unreachable_broker_is_one_message(arguments):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = cli(*arguments, "--broker", f"127.0.0.1:{closed.getsockname()[1]}", status=1)
    assert done.stderr.count("\n") == 1 and "nothing is listening" in done.stderr


def test_a_server_that_never_answers_is_given_up_on(monkeypatch):
    monkeypatch.setattr(failover, "CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(BrokerError, match="no answer"):
        Producer("t", f"127.0.0.1:{silent.getsockname()[1]}").__enter__()


def test_times_and_sparse_rows_arrive_as_they_were_sent(broker, name):
    X, times = sp.random_array((40, 1000), density=0.01, format="csr", rng=0), 1_700_000_000 + np.arange(40)
    with Producer(name, broker.address) as producer:
        producer.send(X, times=times)
    batch = received(broker, name)
    assert producer.sent == 40
    assert np.array_equal(batch.values.toarray(), X.toarray())
    assert np.array_equal(batch.times, times * 10**6)


def test_single_tuples_and_frames_make_one_stream_from_asyncio(broker, name):
    async def run():
        async with AsyncProducer(name, broker.address) as producer:
            await producer.send(pd.DataFrame({"a": np.arange(30) / 4, "b": 2.5}))
            await producer.send({"a": np.float32(7.5), "b": 1.5})

    asyncio.run(run())
    assert received(broker, name).values.tolist() == [[i / 4, 2.5] for i in range(30)] + [[7.5, 1.5]]


def test_a_single_tuple_may_hold_numpy_values_and_times(broker, name):
    noon = "2026-05-01T12:00:00"
    with Producer(name, broker.address) as producer:
        producer.send(np.array([1.5, 2]))
        producer.send({"v": np.ones(2), "at": np.datetime64(noon), "or": pd.Timestamp(noon)})
        producer.send({"v": [1.0, 1.0], "at": datetime(2026, 5, 1, 12, tzinfo=UTC)})
        with pytest.raises(InputError, match="object is not a number"):
            producer.send({"v": object()})
        with pytest.raises(InputError, match="surrogates"):
            producer.send({"v": "\ud800"})
    first, second, third = (original(record.value, 0) for record in consume(broker, name))
    assert (first, second) == ([1.5, 2], {"v": [1, 1], "at": noon, "or": noon})
    assert pd.Timestamp(third["at"]) == pd.Timestamp(noon, tz="UTC")


def test_single_tuples_keep_their_order_among_blocks_and_need_no_flush(broker, name):
    X = np.c_[np.arange(10_010.0), np.ones(10_010)]
    with Producer(name, broker.address) as producer:
        for part in (*X[:10_000], X[10_000:-1], X[-1]):
            producer.send(part)
        until(lambda: len(consume(broker, name)) == 10_002)
    assert producer.sent == len(X)
    assert np.array_equal(received(broker, name).values, X)


def test_a_wait_that_is_cancelled_loses_none_of_the_single_tuples(broker, name):
    async def run():
        async def full(*_, **__):
            await asyncio.Future()

        async with AsyncProducer(name, broker.address) as producer:
            client = producer._deliveries._producer
            await producer.send([1.0, 2.0])
            client.send_batch = full
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
            with pytest.raises(asyncio.CancelledError):
                await producer.flush()
            del client.send_batch
        return producer.sent

    assert asyncio.run(run()) == len(consume(broker, name)) == 1


@pytest.mark.parametrize("data", [np.eye(3), [1.0, 2.0]])
def test_a_record_that_kafka_refuses_is_an_error_not_a_loss(broker, name, data):
    create(broker, name, cleanup_policy="compact")
    with pytest.raises(BrokerError), Producer(name, broker.address) as producer:
        producer.send(data)
    assert producer.sent == 0


def test_a_producer_outside_its_block_says_so_instead_of_losing_tuples(broker):
    with pytest.raises(SettingError, match="with Producer"):
        Producer("t", broker.address).send(np.eye(3))


@pytest.mark.parametrize("data", [np.eye(2), [1.0, 2.0]])
def test_sending_after_the_async_block_is_an_error_and_does_not_cancel_the_caller(broker, name, data):
    async def run():
        async with AsyncProducer(name, broker.address) as producer:
            await producer.send([0.0, 0.0])
        with pytest.raises(SettingError, match="async with"):
            await producer.send(data)
        return producer.sent

    assert asyncio.run(run()) == 1
