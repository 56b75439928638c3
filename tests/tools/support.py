"""Talking to the test broker from plain test code."""

import asyncio
import json
import subprocess
import time
from contextlib import contextmanager

import numpy as np
from click.testing import CliRunner

from streamfold.app.cli.main import streamfold
from streamfold.grid.publish.updates import Update, Window
from streamfold.kafka import administration, clients, topics, wire
from streamfold.kafka.connection import Connection
from streamfold.kafka.reading import open_log
from tests.support import STREAMFOLD

#: A worker that stores and publishes at once what it has.
EAGER = [
    "--flush-after",
    "500ms",
    "--quiet-after",
    "1s",
    "--session-timeout",
    "3s",
    "--web-port",
    "0",
    "--threads",
    "1",
]

#: A grid that finds the two `blobs`.
GRID = ["--cell-size", "1", "--min-density", "3", "--window", "1000", "--slide", "500"]


def connect(broker):
    return Connection(broker=broker.address)


def command(broker, *arguments, status=0, **options):
    """Run the command line in this process, which saves a second of imports. `broker` may be a plain address."""
    words = [*map(str, arguments), "--broker", getattr(broker, "address", broker)]
    done = CliRunner().invoke(streamfold, words, catch_exceptions=False, **options)
    assert done.exit_code == status, done.output
    return done


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def administer(broker, work):
    async def run():
        async with clients.admin(connect(broker)) as admin:
            return await work(admin)

    return asyncio.run(run())


def create(broker, topic, partitions=1, **configs):
    wanted = topics.Topic(topic, partitions, {key.replace("_", "."): str(value) for key, value in configs.items()})
    administer(broker, lambda admin: administration.create(admin, [wanted]))


def application(broker, name, partitions=1):
    """The topics of an application whose source is the topic `name`."""
    create(broker, name, partitions)
    asyncio.run(administration.ensure(connect(broker), name, name))
    produce(broker, f"{name}-profile", [{"value": b"first", "headers": [("topic", name.encode())]}])
    return topics.Topics(name)


def produce(broker, topic, records, **options):
    """Each record is a value, or the keywords of aiokafka's `send`. Returns their offsets."""

    async def run():
        async with clients.producer(connect(broker), **options) as producer:
            keywords = (record if isinstance(record, dict) else {"value": record} for record in records)
            sent = [await producer.send(topic, **{"partition": 0} | each) for each in keywords]
            return [(await future).offset for future in sent]

    return asyncio.run(run())


def consume(broker, topic):
    async def run():
        async with open_log(connect(broker), topic) as log:
            return [record async for records in log.read(await log.extents()) for record in records]

    return asyncio.run(run())


def update(seq, run="r1", clusters=(), events=()):
    window = Window(start=None, end="2026-01-01T00:00:00Z", tuples=10, distinct=10, noise=1)
    return Update(stream="s", run=run, seq=seq, window=window, clusters=list(clusters), events=list(events))


def on_wire(run, seq, value):
    return [record._asdict() for record in wire.split(run, seq, value)]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


@contextmanager
def running(*arguments, **options):
    """A command in the background, which is killed if it is still there at the end."""
    with subprocess.Popen([*STREAMFOLD, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def blobs(count, seed=0):
    """Points round (0, 0) and (10, 10) in turn."""
    return np.random.default_rng(seed).normal(0, 0.5, (count, 2)) + 10 * (np.arange(count) % 2)[:, None]
