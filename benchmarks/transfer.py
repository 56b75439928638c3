"""`send`, `replay` and `pull` on a real broker, and what each topic costs. The CPU time is the client's alone."""

import subprocess
import tempfile
from pathlib import Path

import msgspec
import numpy as np

from benchmarks import workloads
from benchmarks.commands import STREAMFOLD, cost, readings, run, write_csv
from benchmarks.measure import Row, timed
from streamfold.app.local.demo_stream import SETTINGS, demo_stream
from streamfold.app.options import flag
from streamfold.client import Producer
from streamfold.factors.settings import FactorSettings
from streamfold.kafka.topics import Topics
from tests.broker import Broker, missing

KAFKA = "Kafka"


def rows(quick: bool):
    if missing():
        return
    with tempfile.TemporaryDirectory() as scratch, Broker(scratch) as broker:
        folder = Path(scratch)
        yield from _producers(broker, 200_000 if quick else 1_000_000)
        for tuples in (200_000,) if quick else (1_000, 2_000_000):
            write_csv(file := folder / f"readings-{tuples}.csv", readings(tuples))
            yield from _commands(broker, file, f"{tuples:,} readings, CSV", tuples)
        if quick:
            return
        np.save(file := folder / "wide.npy", workloads.noise(50_000, 768))
        yield from _commands(broker, file, "50,000 x 768 noise, npy", 50_000)
        yield from sizes(broker)


def sizes(broker):
    with Producer("kdd.source", broker.address, partitions=4) as blocks:
        blocks.send(workloads.KDD_FILE)
    yield from _topic_sizes(broker, "kdd", "KDD, in blocks", blocks.sent, ["--keep", "41"])
    flags = [word for name, value in SETTINGS.items() for word in (flag(name), value)]
    # A section that has not filled when it is flushed is stored exactly at first, so the two cases are measured apart.
    for name, tuples in (("full", 8 * FactorSettings().section_size), ("unfilled", 5_000)):
        with Producer(f"{name}.source", broker.address, partitions=1) as singly:
            for table in demo_stream(tuples):
                for record in table.to_pylist():
                    singly.send(record)
        yield from _topic_sizes(broker, name, f"demo stream, a tuple a message, {name} sections", tuples, flags)


def _producers(broker, tuples):
    from confluent_kafka import Producer as Librdkafka

    X = readings(tuples)
    few = X[:50_000]

    def ours(parts):
        with Producer("python", broker.address, partitions=4) as producer:
            for part in parts:
                producer.send(part)

    def theirs():
        producer = Librdkafka(
            {"bootstrap.servers": broker.address, "enable.idempotence": True, "compression.type": "zstd"}
        )
        for row in few:
            producer.produce("python", msgspec.msgpack.encode(row.tolist()))
        producer.flush()

    in_blocks, singly = timed(lambda: ours([X]), 2)[0], timed(lambda: ours(few), 2)[0]
    peer = "confluent-kafka, a tuple a message", len(few) / timed(theirs, 2)[0]
    yield Row("Producer.send, an array", f"{tuples:,} readings", tuples / in_blocks, "tuples/s", *peer, interface=KAFKA)
    yield Row("Producer.send, single tuples", "50,000 readings", len(few) / singly, "tuples/s", *peer, interface=KAFKA)


def _commands(broker, file, data, tuples):
    topic, at = file.stem, ["--broker", broker.address]
    sent = cost(*STREAMFOLD, "send", file, "--topic", topic, "--partitions", 4, *at)
    yield Row("send", data, tuples / sent.cpu, "tuples/s", interface=KAFKA, peak_mb=sent.peak_mb)
    embedded = "streamfold run on the file", tuples / run(file, repeats=2 if tuples <= 1000 else 1).cpu
    replayed = cost(*STREAMFOLD, "replay", "--topic", topic, "--name", f"{topic}-again", "--out", f"{file}.replay", *at)
    yield Row("replay, published", data, tuples / replayed.cpu, "tuples/s", *embedded, "", KAFKA, replayed.peak_mb)
    pull = [*STREAMFOLD, "pull", "--name", f"{topic}-again", "--out", f"{file}.copy", *at]
    pulled = cost(*pull)
    yield Row("pull", data, tuples / pulled.cpu, "tuples/s", interface=KAFKA, peak_mb=pulled.peak_mb)
    if tuples > 1000:
        yield Row("pull, with nothing new", data, cost(*pull).cpu, "s", interface=KAFKA)


def _topic_sizes(broker, name, data, tuples, flags):
    """What one worker writes to each topic, before Kafka or the grid deletes any of it."""
    at, source = ["--broker", broker.address], f"{name}.source"
    quiet = [
        "--flush-after",
        "8s",
        "--state-dir",
        broker.folder / "state",
        "--web-port",
        "0",
        "--log-level",
        "warning",
    ]
    with subprocess.Popen([*STREAMFOLD, "worker", "--topic", source, "--name", name, *flags, *quiet, *at]) as worker:
        try:
            cost(*STREAMFOLD, "pull", "--name", name, "--out", broker.folder / name, "--wait", 600, *at)
        finally:
            worker.terminate()
    names = Topics(name)
    for topic in (source, names.sections_changelog, names.points, names.cells_changelog, names.clusters, names.cells):
        size = sum(log.stat().st_size for log in (broker.folder / "data").glob(f"{topic}-[0-9]*/*.log"))
        job = "bytes written to " + ("the source, with zstd" if topic == source else topic.replace(name, "NAME", 1))
        yield Row(job, data, size / tuples, "bytes a tuple", interface=KAFKA)
