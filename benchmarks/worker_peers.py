"""What a worker is measured beside, each in a process of its own. It prints its tuples a CPU second after a warm-up.

python -m benchmarks.worker_peers faust|quix BROKER TOPIC FOLDER WARM_UP TOTAL
"""

import os
import secrets
import sys
import time
from contextlib import contextmanager
from typing import NamedTuple


class Meter:
    def __init__(self, warm_up, total):
        self.warm_up, self.total = warm_up, total
        self.count, self.start = 0, None

    def add(self, tuples):
        self.count += tuples
        if self.start is None and self.count >= self.warm_up:
            self.start = self.count, time.process_time()
        elif self.count >= self.total:
            print("\n", (self.count - self.start[0]) / (time.process_time() - self.start[1]), flush=True)
            os._exit(0)


@contextmanager
def embedded(folder):
    """The embedded runner with default settings: the whole job, with no changelog and no points topic."""
    from streamfold.app.local.runner import Job, Runner
    from streamfold.archive.folder import Folder
    from streamfold.archive.settings import ArchiveSettings
    from streamfold.factors.settings import FactorSettings
    from streamfold.grid.settings import GridSettings

    out = Folder(folder)
    job = Job("benchmark", "kdd", FactorSettings(), ArchiveSettings(), GridSettings())
    with out.write() as store, Runner(store, {}, job) as runner:
        yield runner


def faust(broker, topic, folder, meter):
    """An agent that does nothing, and does not even parse its messages."""
    import faust

    name = secrets.token_hex(4)
    settings = {"web_enabled": False, "topic_disable_leader": True, "worker_redirect_stdouts": False}
    app = faust.App(name, broker=f"kafka://{broker}", datadir=folder, value_serializer="raw", **settings)

    @app.agent(app.topic(topic))
    async def idle(messages):
        async for _ in messages:
            meter.add(1)

    faust.Worker(app, quiet=True, loglevel="error", loop=app.loop).execute_from_commandline()


class _Message(NamedTuple):
    offset: int
    timestamp: int
    value: bytes
    key: bytes | None
    headers: tuple = ()


def quix(broker, topic, folder, meter):
    """Raw messages, in batches of 10,000, through the same decoder into the embedded runner."""
    from quixstreams import Application
    from quixstreams.sinks import BatchingSink

    from streamfold.tuples.messages.decoding import decode, infer_profile
    from streamfold.tuples.settings import InputSettings

    class Library(BatchingSink):
        profile = None

        def write(self, batch):
            messages = [_Message(item.offset, item.timestamp, item.value, item.key) for item in batch]
            self.profile = self.profile or infer_profile(messages, settings)
            runner.add(decode(messages, batch.partition, self.profile, settings)[0])
            meter.add(len(messages))

    settings = InputSettings()
    options = {"auto_offset_reset": "earliest", "commit_every": 10_000, "loglevel": "ERROR"}
    app = Application(broker, consumer_group=secrets.token_hex(4), state_dir=f"{folder}/quix", **options)
    app.dataframe(app.topic(topic, value_deserializer="bytes")).sink(Library())
    with embedded(folder) as runner:
        app.run()


if __name__ == "__main__":
    peer, *place, warm_up, total = sys.argv[1:]
    {"faust": faust, "quix": quix}[peer](*place, Meter(int(warm_up), int(total)))
