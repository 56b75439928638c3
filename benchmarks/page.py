"""What the live page costs a real worker, and the time and size of a long run's report.

A worker's speed is bound by its CPU, so the page's cost is the CPU time that a viewer adds, as a share of one core.
It is the small difference of two large and noisy figures if the worker is busy. So this worker has nothing to do, and
the slides of a fast stream are published to its topics from here.
"""

import asyncio
import json
import tempfile
import time
from itertools import count
from pathlib import Path

import aiohttp
import msgspec
import numpy as np

import streamfold as sf
from benchmarks.measure import Row, timed
from streamfold.app.local.demo_stream import SETTINGS, demo_stream
from streamfold.app.local.ingest import LocalInput, ingest
from streamfold.app.page.report import write_report
from streamfold.archive.folder import Folder
from streamfold.kafka import clients, wire
from tests.broker import Broker, missing
from tests.worker.support import Application

SLIDES_A_SECOND = 30


def rows(quick: bool):
    with tempfile.TemporaryDirectory() as scratch:
        yield from _report(Folder(Path(scratch, "run")), 100_000 if quick else 1_000_000)
        if not missing():
            yield from _page(Path(scratch), quick)


def _report(folder, tuples):
    ingest(LocalInput(demo_stream(tuples), "demo"), folder, "overwrite", SETTINGS)
    seconds, size = timed(lambda: write_report(folder), repeats=2)
    data = f"demo, {tuples:,} tuples"
    yield Row("Report", data, seconds, "s")
    yield Row("Report: size", data, size / 1e6, "MB")


def _page(scratch, quick):
    random = np.random.default_rng(0)
    lattice = 10 * random.integers(30, size=(30_000, 2)) + random.random((30_000, 2))
    wide = random.normal(0, 4, (8, 64))[random.integers(8, size=30_000)] + random.normal(size=(30_000, 64))
    streams = {
        "64 columns, 8 clusters": _slide(wide),
        "2 columns, 900 clusters": _slide(lattice, cell_size=1.0, min_density=3),
    }
    with Broker(scratch / "kafka") as broker, Application(broker, "page", scratch) as application:
        worker = application.start().ready()
        seqs, seconds = count(), 3 if quick else 8
        alone = _share(worker, seconds)
        for name, slide in list(streams.items())[: 1 if quick else None]:
            for viewers in (1,) if quick else (1, 10):
                share = asyncio.run(_watched_share(application, worker, slide, seqs, viewers, seconds)) - alone
                job = f"Live page: a worker's time, {viewers} viewer{'s' * (viewers > 1)}"
                data = f"{name}, {SLIDES_A_SECOND} slides a second"
                yield Row(job, data, 100 * share, "% of a core", target="<= 5", interface="Kafka")


def _slide(tuples, **settings):
    grid = sf.GridClusterer(**settings)
    return grid.update(tuples)[-1], grid.cells.to_bytes()


async def _watched_share(application, worker, slide, seqs, viewers, seconds):
    async with asyncio.TaskGroup() as group:
        drawn = [asyncio.Event() for _ in range(viewers)]
        tasks = [group.create_task(_view(worker.started["web"], event)) for event in drawn]
        tasks.append(group.create_task(_publish(application, *slide, seqs)))
        await asyncio.wait_for(asyncio.gather(*(event.wait() for event in drawn)), 60)
        share = await asyncio.to_thread(_share, worker, seconds)
        for task in tasks:
            task.cancel()
    return share


def _share(worker, seconds):
    before, start = _cpu_seconds(worker), time.monotonic()
    time.sleep(seconds)
    return (_cpu_seconds(worker) - before) / (time.monotonic() - start)


def _cpu_seconds(worker):
    lines = worker.get("/metrics")[1].splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("process_cpu_seconds_total"))


async def _publish(application, update, cells, seqs):
    async with clients.producer(application.connection) as producer:
        for seq in seqs:
            message = msgspec.json.encode(msgspec.structs.replace(update, run="bench", seq=seq))
            for topic, value in ((application.topics.cells, cells), (application.topics.clusters, message)):
                for key, part, headers in wire.split("bench", seq, value):
                    await producer.send(topic, part, key, 0, headers=headers)
            await asyncio.sleep(-time.monotonic() % (1 / SLIDES_A_SECOND))


async def _view(address, drawn):
    """Makes the requests of an open page."""
    version = ""
    async with aiohttp.ClientSession(address, raise_for_status=True) as session:
        while True:
            state = json.loads(await (await session.get("/page/state", params={"group": "", "known": version})).read())
            version = state["version"]
            if frames := state["frames"]:
                newest = max(frames, key=lambda frame: frame["at"])
                detail = await session.get("/page/detail", params={"run": newest["run"], "seq": newest["seq"]})
                if await detail.json():
                    drawn.set()
            await asyncio.sleep(1)
