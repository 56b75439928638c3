"""Record a release's applications: `python -m tests.release.record PYTHON FORMAT`, where PYTHON has that release.

Each is killed with a snapshot of the grid, points after that snapshot, provisional sections, and tuples in no section.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from aiokafka import AIOKafkaProducer

from tests.broker import Broker
from tests.release.recording import APPLICATIONS, FORMATS, PARTITIONS, messages, save

#: So small a stream would never earn a snapshot, so the worker takes one when a file appears.
_WORKER = """
import os, runpy
from streamfold.agents.grid import Cost
Cost.outweighs = lambda *_: os.path.exists("snapshot") and not os.remove("snapshot")
runpy.run_module("streamfold.app", run_name="__main__")
"""
_CONFIGS = """
import json, sys
from streamfold.topics import Topics
print(json.dumps({topic.name: topic.configs for topic in Topics(sys.argv[1]).wanted(1)}))
"""


def send(address, topic, start, stop):
    async def produce():
        async with AIOKafkaProducer(bootstrap_servers=address) as producer:
            for partition, value in messages(start, stop):
                await producer.send(topic, value, partition=partition)

    asyncio.run(produce())


def record(python, address, name, folder, path):
    source, on = f"{name}-source", [f"--broker={address}", f"--name={name}", f"--topic={name}-source"]
    flags = [f"--{setting.replace('_', '-')}={value}" for setting, value in APPLICATIONS[name].items()]

    def call(*arguments):
        return subprocess.check_output([python, *arguments], cwd=folder)

    def stored(count):
        pull = "-m", "streamfold.app", "pull", *on[:2], "--out", name, "--wait", "300", "--json"
        while json.loads(call(*pull))["tuples"] < count:
            time.sleep(1)

    call("-m", "streamfold.app", "topics", *on, f"--partitions={PARTITIONS}")
    send(address, source, 0, 3100)
    command = [python, "-c", _WORKER, "worker", *on, *flags, "--web-port=0", "--compact-every=1h"]
    with subprocess.Popen(command, cwd=folder) as worker:
        try:
            stored(3100)
            call("-m", "streamfold.app", "watch", *on[:2], "--from", "earliest", "--count", "5")
            (folder / "snapshot").touch()
            time.sleep(5)
            assert not (folder / "snapshot").exists()
            send(address, source, 3100, 4300)
            stored(4300)
            time.sleep(5)
        finally:
            worker.kill()
    send(address, source, 4300, 4400)
    save(address, {source: {}} | json.loads(call("-c", _CONFIGS, name)), path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Broker(Path(scratch) / "kafka") as broker:
        for each in APPLICATIONS:
            record(sys.argv[1], broker.address, each, Path(scratch), FORMATS / sys.argv[2] / f"{each}.msgpack.xz")
