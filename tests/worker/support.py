"""An application on a real broker: its worker processes, and plain ways to write and read its topics."""

import asyncio
import json
import multiprocessing
import os
import shutil
import signal
import time
import urllib.error
import urllib.request
from collections import defaultdict
from contextlib import suppress

import msgpack
import numpy as np
from aiokafka import TopicPartition
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from prometheus_client.parser import text_string_to_metric_families

import streamfold as sf
from streamfold.archive.format.store import MemoryStore
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError
from streamfold.kafka import administration, clients, topics, wire
from streamfold.kafka.connection import Connection
from streamfold.tables.changelog import opened
from streamfold.tables.fencing import changes
from tests.support import cli
from tests.worker import launcher

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.worker.launcher"])
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

#: Small state and short waits, so that every step comes round often.
QUICK = {"flush_after": "1s", "quiet_after": "500ms", "compact_every": "500ms", "session_timeout": "3s", "web_port": 0}
QUICK |= {"section_size": 2000, "window": 5000, "slide": 1000, "cell_size": 1.0, "min_density": 3, "threads": 1}


def until(condition, what, seconds=90):
    """The first true value of `condition`. The limit is only there to end a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


def tuples(count, seed=0):
    """Six columns round four centres, all distinct."""
    random = np.random.default_rng(seed)
    return (4 * np.eye(6)[random.integers(4, size=count)] + random.normal(0, 0.3, (count, 6))).astype(np.float32)


def block(values, **fields):
    shape, dtype = values.shape, values.dtype.str
    return msgpack.packb({"v": 1, "shape": shape, "dtype": dtype, "data": values.tobytes(), **fields})


class Worker:
    def __init__(self, arguments, log, patches=(), environment=None):
        self.log = log
        self.trap = _forks.RawArray("i", 2)
        self.process = _forks.Process(
            target=launcher.main, args=(arguments, log, self.trap, patches, environment or {}), daemon=True
        )
        log.touch()
        self.process.start()

    def arm(self, step, number):
        """Have the worker raise signal `number` when it next comes to `step`."""
        self.trap[1] = number
        self.trap[0] = launcher.STEPS.index(step) + 1

    @property
    def armed(self):
        return bool(self.trap[0])

    def raise_signal(self, number):
        if self.process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    def end(self, number=signal.SIGKILL):
        """Its exit status."""
        self.raise_signal(number)
        self.process.join(60)
        return self.process.exitcode

    def events(self, message=""):
        lines = self.log.read_text().split("\n")[:-1]
        return [event for line in lines if line.startswith("{") if message in (event := json.loads(line))["message"]]

    @property
    def started(self):
        until(lambda: self.events("Started") or not self.process.is_alive(), "the worker to start")
        assert self.events("Started"), self.log.read_text()
        return self.events("Started")[0]

    def get(self, path):
        try:
            with _direct.open(self.started["web"] + path, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def ready(self):
        until(lambda: self.get("/ready")[0] == 200, f"readiness; see {self.log}")
        return self

    def metrics(self):
        """Each summed over partitions."""
        totals = defaultdict(float)
        for family in text_string_to_metric_families(self.get("/metrics")[1]):
            for sample in family.samples:
                totals[sample.name] += sample.value
        return totals

    def metric(self, name):
        return self.metrics()[f"streamfold_{name}"]

    @property
    def assigned(self):
        """Its partitions, and then its grids; None before its first assignment."""
        for last in self.events("Assigned")[-1:]:
            return last["partitions"] + [f"grid {number}" for number in last["grids"]]

    def wipe(self):
        """Delete the tables of a worker that has ended, and its identity too."""
        for event in self.events("Started"):
            shutil.rmtree(event["state"], ignore_errors=True)


def last_words(worker):
    """The one message of a worker that has given up."""
    worker.process.join(90)
    text = worker.log.read_text()
    assert worker.process.exitcode == 1 and "Traceback" not in text, text
    return text[text.index("Error: ") :]


class Application:
    """Use it in a `with` block, which kills its workers at the end."""

    def __init__(self, broker, name, folder, partitions=1, settings=QUICK):
        self.connection = Connection(broker=broker.address)
        self.name, self.source, self.topics = name, f"{name}-source", topics.Topics(name)
        self.folder, self.partitions, self.settings = folder, partitions, settings
        self.workers = []
        self.make_topic(self.source, partitions)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.end()

    def arguments(self, **settings):
        chosen = {"broker": self.connection.broker, "topic": self.source, "name": self.name}
        chosen |= {"state_dir": self.folder / "state", **self.settings, **settings}
        return [f"--{name.replace('_', '-')}={value}" for name, value in chosen.items() if value is not None]

    def start(self, patches=(), environment=None, **settings):
        log = self.folder / f"{self.name}-{len(self.workers)}.log"
        self.workers.append(Worker(self.arguments(**settings), log, patches, environment))
        return self.workers[-1]

    def shared_out(self, workers, grids=1):
        """Wait until these workers, and no others, have all partitions and the grid between them."""

        def settled():
            shares = [worker.assigned for worker in workers]
            return None not in shares and sum(map(len, shares)) == self.partitions + grids

        until(settled, "the partitions to be shared out")
        for worker in workers:
            worker.ready()

    def admin(self, request):
        async def ask():
            async with clients.admin(self.connection) as admin:
                return await request(admin)

        return asyncio.run(ask())

    def make_topic(self, topic, partitions=1, configs=None):
        self.admin(lambda admin: administration.create(admin, [topics.Topic(topic, partitions, configs or {})]))

    def configure(self, topic, **changed):
        """Set a topic's configs to its usual ones, but for `changed`."""
        replicas = len(self.connection.servers)
        usual = {each.name: each.replicated_configs(replicas) for each in self.topics.wanted(1)}[topic]
        configs = usual | {name.replace("_", "."): str(value) for name, value in changed.items()}
        self.admin(lambda admin: admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, configs)]))

    def send(self, messages, partition=0, **options):
        """Each message is bytes, or a partition and bytes. Returns their offsets."""

        async def produce():
            async with clients.producer(self.connection, **options) as producer:
                pairs = (message if isinstance(message, tuple) else (partition, message) for message in messages)
                sent = [await producer.send(self.source, value, partition=number) for number, value in pairs]
                return [(await each).offset for each in sent]

        return asyncio.run(produce())

    def put(self, topic, records, partition=0):
        """Write records that were read from a topic, with their keys, headers and timestamps."""

        async def produce():
            async with clients.producer(self.connection) as producer:
                for each in records:
                    await producer.send(topic, each.value, each.key, partition, each.timestamp, list(each.headers))
                await producer.flush()

        asyncio.run(produce())

    def send_in_transaction(self, messages, partition, *, commit):
        async def produce():
            async with clients.producer(self.connection, transactional_id=self.name) as producer:
                await producer.begin_transaction()
                sent = [await producer.send_and_wait(self.source, value, partition=partition) for value in messages]
                await (producer.commit_transaction() if commit else producer.abort_transaction())
                return [each.offset for each in sent]

        return asyncio.run(produce())

    def read(self, topic, partition=0, last=None):
        async def consume():
            async with opened(self.connection, TopicPartition(topic, partition)) as log:
                extent = await log.extent()
                start = extent.stop - last if last else extent.start
                return [record async for records, _ in log.to_end(start) for record in records]

        return asyncio.run(consume())

    def writer(self, partition=0):
        """A partition of the archive, as its changelog alone has it."""
        store = MemoryStore()
        store.records = dict(changes(self.read(self.topics.sections_changelog, partition))[0])
        return Writer(store, partition)

    def archived(self, partition=0):
        """The offsets, rows, values and tolerances of a partition's tuples."""
        writer, columns = self.writer(partition), defaultdict(list)
        for stored in writer.stored(writer.entries):
            section = stored.read_factors()
            parts = *stored.read_positions(), section.values(), section.tolerances
            for number, part in enumerate(parts):
                columns[number].append(part)
        return [np.concatenate(parts) for parts in columns.values()] or [np.zeros(0)] * 4

    def table(self):
        """The whole archive, by way of `pull`."""
        copy = self.folder / f"{self.name}-copy"
        cli("pull", "--broker", self.connection.broker, "--name", self.name, "--out", copy, "--overwrite")
        return sf.open(copy).table()

    def count(self):
        with suppress(ArchiveError):  # the log was compacted while it was being read
            return sum(entry.tuples for number in range(self.partitions) for entry in self.writer(number).entries)

    def messages(self, topic):
        joiner = wire.Joiner()
        return [whole for each in self.read(topic) if (whole := joiner.add(each.key, each.value, each.headers))]

    def updates(self):
        """Without repeats."""
        return list(
            {each._replace(value=0): json.loads(each.value) for each in self.messages(self.topics.clusters)}.values()
        )

    def arrived(self):
        return sum(update["window"]["arrived"] for update in self.updates())
