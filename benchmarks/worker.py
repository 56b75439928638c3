"""The Faust worker on a real broker, doing the whole job with default settings."""

import asyncio
import itertools
import json
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
import pyarrow.csv
from aiokafka import TopicPartition

from benchmarks import table_sets, workloads
from benchmarks.measure import Row
from benchmarks.worker_peers import embedded
from streamfold.kafka import clients
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import read
from tests.broker import Broker
from tests.support import STREAMFOLD
from tests.worker.support import Application, block, until

SECTION, PARTITIONS, BLOCK = 40_000, 4, 2000
#: A worker is held still while its backlog is written, and must not lose its partitions meanwhile.
SETTINGS = {"web_port": 0, "session_timeout": "60s", "threads": 1}


class Bench:
    def __init__(self, broker, folder):
        self.broker, self.folder = broker, Path(folder)

    def application(self, **settings):
        return Application(self.broker, "b" + secrets.token_hex(4), self.folder, PARTITIONS, SETTINGS | settings)

    def peer(self, name, application, warm_up, total):
        place = self.broker.address, application.source, self.folder / secrets.token_hex(4)
        command = [sys.executable, "-m", "benchmarks.worker_peers", name, *place, warm_up, total]
        return float(
            subprocess.run(list(map(str, command)), capture_output=True, check=True, timeout=300).stdout.split()[-1]
        )


def rows(quick):
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder) / "kafka") as broker:
        bench = Bench(broker, folder)
        yield from single_messages(bench, "KDD, JSON objects", kdd_objects(), 1 if quick else 6, quick)
        yield from blocks(bench, quick)
        if not quick:
            yield from single_messages(bench, "Devices, nested JSON", nested_devices(), 3, quick)
            yield two_workers_with_groups(bench, nested_devices())
            yield slow_stream(bench, flights(3000))
            yield from growing_history(bench)


def kdd_objects():
    names = (workloads.KDD_FILE.parent / "kddcup.names").read_text().splitlines()[1:]
    names = [line.partition(":")[0] for line in names if line.endswith(("continuous.", "symbolic."))]
    table = pyarrow.csv.read_csv(workloads.KDD_FILE, pyarrow.csv.ReadOptions(column_names=[*names, "label"]))
    drawn = np.random.default_rng(0).permutation(len(table))[: 5 * SECTION]
    return [msgspec.json.encode(row) for row in table.drop_columns("label").take(drawn).to_pylist()]


def flights(count):
    table = pyarrow.csv.read_csv(workloads.DATA / "flights" / "flights-120k.csv.gz")
    return [msgspec.json.encode(row) for row in table.slice(0, count).to_pylist()]


def nested_devices():
    table = table_sets.devices()
    return [
        msgspec.json.encode(
            {
                "time": row["time"],
                "device": {"id": row["device"], "site": row["site"], "sent": row["sent"]},
                "readings": {name: row[name] for name in ("temperature", "humidity", "status")},
                "loc": {"lat": row["latitude"], "lon": row["longitude"]},
            }
        )
        for row in table.to_pylist()
    ]


def single_messages(bench, data, messages, laps, quick):
    job, tuples = "Worker, one tuple a message", laps * PARTITIONS * SECTION
    with bench.application() as application:
        ours, _ = drain(application, [application.start()], messages, 1, tuples)
        idle = bench.peer("faust", application, 2000, 12_000 if quick else 40_000)
        yield Row(job, data, ours, "tuples/CPU s", "a Faust agent that does nothing", idle, ">= 6", "Kafka")
        if not quick:
            quix = bench.peer("quix", application, PARTITIONS * SECTION, PARTITIONS * SECTION + tuples)
            yield Row(job, data, ours, "tuples/CPU s", "Quix Streams, same library", quix, ">= 2", "Kafka")


def blocks(bench, quick):
    X = workloads.kdd()[0][: 12 * SECTION]
    messages = [block(X[start : start + BLOCK]) for start in range(0, len(X), BLOCK)]
    tuples, data = (3 if quick else 9) * PARTITIONS * SECTION, "KDD, blocks of 1 MB"
    with bench.application() as application:
        worker = application.start()
        ours, wall = drain(application, [worker], messages, BLOCK, tuples)
        alone = embedded_rate(bench.folder / "embedded", X, tuples)
        yield Row("Worker", data, ours, "tuples/CPU s", "the embedded runner", alone, ">= 0.6", "Kafka")
        yield latency(application, "Update after its slide, p99", messages, wall / 2, 3 if quick else 15)
        if quick:
            return
        yield restart(application, worker, messages)
        yield flat_memory(application, application.start().ready(), messages)
    with bench.application() as application:
        two, _ = drain(application, [application.start(), application.start()], messages, BLOCK, tuples)
        yield Row("Two workers", data, 1e6 / two, "CPU µs/tuple", "one worker", 1e6 / ours, "<= 1.1", "Kafka")
    with bench.application() as application:
        worker = application.start(max_error="none", compact_every="1s")
        _, wall = drain(application, [worker], messages, BLOCK, 3 * PARTITIONS * SECTION)
        before = worker.metric("compactions_total")
        yield latency(application, "The same while compacting (max_error=none)", messages, wall / 2, 15)
        assert worker.metric("compactions_total") > before


def two_workers_with_groups(bench, messages):
    """The broker takes the cores here, so the rate goes by the CPU time of the busier worker."""
    rates, tuples = [], 3 * PARTITIONS * SECTION
    for count in (1, 2):
        with bench.application(group_by="device.site") as application:
            workers = [application.start() for _ in range(count)]
            application.shared_out(workers, grids=PARTITIONS)
            backlog(application, workers, messages, 1, 2 * PARTITIONS * SECTION)
            before = at_rest(workers)
            backlog(application, workers, messages, 1, tuples)
            rates.append(tuples / max(at_rest(workers) - before))
    data = "Devices, nested JSON, 23 groups"
    return Row("Two workers with group_by", data, rates[1], "tuples/CPU s", "one worker", rates[0], ">= 1.7", "Kafka")


def at_rest(workers):
    """Each worker's CPU seconds, once all are idle: one may have points on their way from another, and not know it."""
    seconds = np.zeros(len(workers))
    while True:
        before, seconds = seconds, np.array([worker.metrics()["process_cpu_seconds_total"] for worker in workers])
        if max(seconds - before) < 0.05:
            return seconds
        time.sleep(0.5)


def slow_stream(bench, messages):
    """Ten minutes at 5 messages a second, with the stream and every timer ten times as fast."""

    async def send():
        async with clients.producer(application.connection) as producer:
            start, partitions = time.monotonic(), np.random.default_rng(0).integers(PARTITIONS, size=len(messages))
            for number, message in enumerate(messages):
                await asyncio.sleep(start + number / 50 - time.monotonic())
                await producer.send(application.source, message, partition=int(partitions[number]))

    with bench.application(flush_after="3s", quiet_after="1s", compact_every="3s") as application:
        worker = application.start().ready()
        asyncio.run(send())
        until(lambda: application.count() == len(messages), "the tuples")
        written = worker.metric("changelog_bytes_total") / len(messages)
    raw, data = np.mean(list(map(len, messages))), "Flights, JSON objects, 5 a second"
    return Row("Written to the changelog", data, written, "bytes/tuple", "the messages", raw, "<= 0.333", "Kafka")


def growing_history(bench):
    """A worker with `archive_url`, after 200 sections and after 2,000."""
    messages, found = [block(each) for each in np.split(workloads.noise(100_000, 6), 100)], []
    settings = {"archive_url": bench.folder / "history", "section_size": 1000, "compact_every": "1s"}
    with bench.application(**settings, session_timeout="2s", cell_size=1.0, min_density=3) as application:
        worker = application.start()
        for added, total in (200, 200), (1800, 2000):
            produce(application, messages, added)
            until(lambda w=worker, total=total: w.metric("bucket_tuples") == 1000 * total, "the move", 900)
            rounds = [time.sleep(1) or worker.metric("round_seconds") for _ in range(9)]
            disk = sum(512 * file.stat().st_blocks for file in Path(worker.started["state"]).glob("*/sections/*/*"))
            worker.end(signal.SIGTERM)
            worker.wipe()
            worker = application.start()
            until(lambda w=worker: w.assigned, "its partitions")
            start = time.monotonic()
            while "partition" in worker.get("/ready")[1]:
                time.sleep(0.02)
            found.append((disk / 1e3, time.monotonic() - start, 1000 * np.median(rounds) / PARTITIONS))
    measures = ("A worker's disk", "kB"), ("Restoring on an empty disk", "s"), ("A round of compaction", "ms")
    for (job, unit), small, large in zip(measures, *found, strict=True):
        yield Row(job, "2,000 sections in archive_url", large, unit, "200 sections", small, "<= 1.5", "Kafka")


def produce(application, messages, count):
    async def send():
        async with clients.producer(application.connection, max_batch_size=990_000) as producer:
            stream, sent = itertools.cycle(messages), []
            for partition in range(PARTITIONS):
                batch = producer.create_batch()
                for message in itertools.islice(stream, count // PARTITIONS):
                    while batch.append(key=None, value=message, timestamp=None) is None:
                        sent.append(await producer.send_batch(batch, application.source, partition=partition))
                        batch = producer.create_batch()
                sent.append(await producer.send_batch(batch, application.source, partition=partition))
            await asyncio.gather(*sent)

    asyncio.run(send())


def backlog(application, workers, messages, size, tuples):
    """CPU seconds and wall seconds until `tuples`, which are all there at once, are archived and clustered."""

    def totals():
        found = [worker.metrics() for worker in workers]
        names = "process_cpu_seconds_total", "streamfold_tuples_total", "streamfold_updates_total"
        return np.array([sum(each[name] for each in found) for name in names]), found

    before, _ = totals()
    for worker in workers:
        worker.raise_signal(signal.SIGSTOP)
    produce(application, messages, tuples // size)
    for worker in workers:
        worker.raise_signal(signal.SIGCONT)
    start = time.monotonic()
    while True:
        time.sleep(0.2)
        now, found = totals()
        cpu, read, updates = now - before
        busy = any(each["streamfold_waiting_tuples"] or each["streamfold_grid_lag"] for each in found)
        if read >= tuples and updates and not busy:
            return cpu, time.monotonic() - start


def drain(application, workers, messages, size, tuples):
    """Tuples a CPU second and a wall second, once the kernels are loaded and the window is full."""
    application.shared_out(workers)
    backlog(application, workers, messages, size, PARTITIONS * SECTION)
    cpu, wall = backlog(application, workers, messages, size, tuples)
    return tuples / cpu, tuples / wall


def embedded_rate(folder, X, tuples):
    laps = (X[start : start + 10_000] for start in itertools.cycle(range(0, len(X), 10_000)))
    warm_up, start, done = PARTITIONS * SECTION, None, 0
    with embedded(folder) as runner:
        for batch in read(laps, InputSettings()):
            runner.add(batch)
            done += len(batch)
            if start is None and done >= warm_up:
                start = done, time.process_time()
            if done >= warm_up + tuples:
                return (done - start[0]) / (time.process_time() - start[1])


def latency(application, job, messages, rate, seconds):
    """From just before the block that closes a slide is sent until a subscriber has the update."""
    sent_at, waits = {}, []

    async def subscribe(consumer):
        async for record in consumer:
            now, ranges = time.monotonic(), json.loads(record.value)["window"]["ranges"]
            ends = [
                (each["last"][1] < BLOCK - 1, sent_at.get((each["partition"], each["last"][0]), 0)) for each in ranges
            ]
            waits.append(now - max(ends)[1])

    async def run():
        async with (
            clients.consumer(application.connection) as consumer,
            clients.producer(application.connection) as out,
        ):
            consumer.assign([TopicPartition(application.topics.clusters, 0)])
            await consumer.seek_to_end()
            following, start = asyncio.create_task(subscribe(consumer)), time.monotonic()
            for number in range(int(rate * seconds / BLOCK / 20 + 1) * 20):
                due = start + number * BLOCK / rate
                await asyncio.sleep(due - time.monotonic())
                partition = number % PARTITIONS
                sending = await out.send(application.source, messages[number % len(messages)], partition=partition)
                sending.add_done_callback(lambda done, at=due: sent_at.update({done.result()[1:4:2]: at}))
            await asyncio.sleep(1)
            following.cancel()

    asyncio.run(run())
    data = f"KDD blocks at {rate:,.0f} tuples/s, half the top rate"
    return Row(job, data, 1000 * np.percentile(waits, 99), "ms", target="<= 250", interface="Kafka")


def flat_memory(application, worker, messages):
    """Peak memory over 2M tuples of a backlog ten times the worker's size, beside that over a backlog of just those."""

    def peak(blocks):
        worker.raise_signal(signal.SIGSTOP)
        produce(application, messages, blocks)
        worker.raise_signal(signal.SIGCONT)
        seen = [worker.metrics()]
        while seen[-1]["streamfold_tuples_total"] - seen[0]["streamfold_tuples_total"] < 1_900_000:
            time.sleep(0.2)
            seen.append(worker.metrics())
        return max(each["process_resident_memory_bytes"] for each in seen) / 1e6

    short = peak(1100)
    usual = worker.metrics()["process_resident_memory_bytes"]
    long = peak(int(10 * usual / len(messages[0])))
    data = f"a backlog of {10 * usual / 1e9:.1f} GB in 1 MB messages"
    return Row("Worker's peak memory", data, long, "MB", "a backlog of 1 GB", short, "<= 1.2", "Kafka")


def restart(application, worker, messages):
    """From the start of a new process after kill -9 until it has published an update about new tuples."""
    tuples, seq = worker.metric("archived_tuples"), application.updates()[-1]["seq"]
    worker.end()
    produce(application, messages, 20)
    start = time.monotonic()
    with subprocess.Popen([*STREAMFOLD, "worker", *application.arguments()], stderr=subprocess.DEVNULL) as process:
        until(lambda: int(application.read(application.topics.clusters, last=1)[0].key.split(b"/")[1]) > seq, "")
        seconds = time.monotonic() - start
        process.kill()
    return Row(
        "Restart after kill -9", f"{tuples:,.0f} KDD tuples stored", seconds, "s", target="<= 10", interface="Kafka"
    )
