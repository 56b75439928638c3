"""Seeded faults against workers, three brokers and an S3 server, then the check that nothing was lost or doubled.

python -m tests.worker.chaos [--faults 200] [--tuples 5000000] [--seed 0]
"""

import argparse
import itertools
import os
import random
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.broker import Cluster
from tests.s3 import S3Server
from tests.worker.launcher import STEPS
from tests.worker.promise import Stream
from tests.worker.support import QUICK, Application, until

WORKERS, PARTITIONS = 3, 6
SETTINGS = QUICK | {"session_timeout": "3s", "flush_after": "500ms", "slide": 2500}
SETTINGS |= {"cell_size": None, "min_density": None}
#: In the proportions in which they come.
KINDS = ["kill"] * 14 + ["freeze"] * 8 + ["wipe"] * 4 + ["refusal"] * 3 + ["stop", "rebalance", "outage"] * 2
KINDS += ["leader_kill", "leader_freeze", "rolling_restart", "erase", "settings"]


class Chaos:
    """The application's settings have an `archive_url` on `s3`, and this process has the server's environment."""

    def __init__(self, cluster, s3, application, seed):
        self.cluster, self.s3, self.application = cluster, s3, application
        self._runs = 1
        self.stream = Stream(application)
        self.random = random.Random(seed)
        self.tally = Counter()
        self.workers = [self._start(slot).ready() for slot in range(WORKERS)]
        self._steps = {kind: itertools.cycle(self.random.sample(STEPS, len(STEPS))) for kind in KINDS}
        self._portion = 0
        for changelog in (application.topics.sections_changelog, application.topics.cells_changelog):
            self._configure(changelog)

    def run(self, kinds, tuples):
        self._portion = -(-tuples // len(kinds))
        for number, kind in enumerate(kinds, 1):
            getattr(self, f"_{kind}")()
            if number % 10 == 1:
                self.stream.transact(self.random.randrange(PARTITIONS))
            self.stream.feed(max(self._portion // 10, number * self._portion - self.stream.count))
            self._recover()
            yield number, kind
        self.stream.settle(90 + tuples / 20_000)
        self.stream.check(self._runs)

    def _kill(self):
        self._spring("kill", signal.SIGKILL).end()

    def _wipe(self):
        worker = self._spring("wipe", signal.SIGKILL)
        worker.end()
        worker.wipe()

    def _freeze(self):
        """It wakes only once the others have taken its partitions and written to them."""
        worker = self._spring("freeze", signal.SIGSTOP)
        self.application.shared_out([other for other in self.workers if other is not worker])
        self.stream.feed(self._portion // 4)
        time.sleep(self.random.uniform(0, 1.5))
        worker.raise_signal(signal.SIGCONT)

    def _stop(self):
        self.stream.feed(self._portion // 2)
        assert self.random.choice(self.workers).end(signal.SIGTERM) == 0
        self.tally["SIGTERM"] += 1

    def _rebalance(self):
        self.stream.feed(self._portion // 2)
        self._start(WORKERS).ready().end()
        self.tally["a fourth worker joins and dies"] += 1

    def _refusal(self):
        names = self.application.topics
        topic = self.random.choice(sorted(set(names.names) - {names.profile}))
        self._configure(topic, max_message_bytes=self.random.choice([100, 100, 1000]))
        self.stream.feed(self._portion // 2)
        time.sleep(1)
        self._configure(topic)
        self.tally[f"writes to {topic.removeprefix(names.name + '-')} refused"] += 1

    def _leader_kill(self):
        leader = self._leader()
        leader.stop(kill=True)
        self._work_without_it()
        leader.start()
        self._in_sync("a leader is killed")

    def _leader_freeze(self):
        leader = self._leader()
        leader.process.send_signal(signal.SIGSTOP)
        self._work_without_it()
        leader.process.send_signal(signal.SIGCONT)
        self._in_sync("a leader freezes")

    def _rolling_restart(self):
        for broker in self.cluster.brokers.values():
            self.stream.feed(self._portion // 4)
            broker.restart()
            self._in_sync("a broker restarts in its turn")

    def _outage(self):
        """The bucket is frozen or gone, and tuples keep flowing."""
        gone = self.random.random() < 0.3
        self.s3.stop() if gone else self.s3.process.send_signal(signal.SIGSTOP)
        self._work_without_it()
        self.s3.start() if gone else self.s3.process.send_signal(signal.SIGCONT)
        self.tally["the bucket is killed" if gone else "the bucket freezes"] += 1

    def _erase(self):
        self.stream.feed(self._portion // 2)
        partition = self.random.randrange(PARTITIONS)
        self.stream.erase(partition, self.random.randrange(len(self.stream.good[partition])))
        self.tally["a message is erased"] += 1

    def _settings(self):
        """The workers restart in turn with another window, which starts one new run."""
        self.application.settings = self.application.settings | {"window": self.application.settings["window"] + 100}
        for worker in list(self.workers):
            self.stream.feed(self._portion // 4)
            assert worker.end(signal.SIGTERM) == 0
            self._recover()
        self._runs += 1

        def begun():
            self.stream.feed(self._portion // 10)
            return len({each.run for each in self.application.messages(self.application.topics.clusters)}) == self._runs

        until(begun, "the new run")
        self.tally["the window changes in a rolling restart"] += 1

    def _leader(self):
        self.stream.feed(self._portion // 4)
        names = self.application.topics
        topic = self.random.choice([names.points, names.sections_changelog, self.application.source])
        return until(lambda: self.cluster.leader(topic), "a leader")

    def _work_without_it(self):
        self.stream.feed(self._portion // 2)
        count = self.stream.count
        until(lambda: self.application.arrived() >= count, "the workers to go on", 180)

    def _in_sync(self, fault):
        until(self.cluster.in_sync, "the brokers to catch up", 180)
        self.tally[fault] += 1

    def _spring(self, kind, number):
        """The first worker to reach the next step in turn. If none does soon, any worker, wherever it is."""
        step = next(self._steps[kind])
        for worker in self.workers:
            worker.arm(step, number)
        sprung, start, fed = [], time.monotonic(), 0
        while not sprung and (waited := time.monotonic() - start) < 2.4:
            if waited >= 0.8 * fed:
                fed += 1
                self.stream.feed(self._portion // 4)
            sprung = [worker for worker in self.workers if not worker.armed]
            time.sleep(0.005)
        for worker in self.workers:
            worker.trap[0] = 0
        victim = sprung[0] if sprung else self.random.choice(self.workers)
        time.sleep(0.05)
        for worker in self.workers:
            worker.raise_signal(number if worker is victim else signal.SIGCONT)
        self.tally[f"{kind} before {step}" if sprung else f"{kind} at a random moment"] += 1
        return victim

    def _recover(self):
        """Start the workers that were ended. One that ended by itself is a failure."""

        def ready(slot):
            worker = self.workers[slot]
            worker.raise_signal(signal.SIGCONT)
            if not worker.process.is_alive():
                assert worker.process.exitcode in (0, -signal.SIGKILL), worker.log.read_text()[-3000:]
                worker = self.workers[slot] = self._start(slot)
            try:
                return worker.get("/ready")[0] == 200
            except OSError:
                return False

        until(lambda: all([ready(slot) for slot in range(WORKERS)]), "the workers to be ready")

    def _start(self, slot):
        disk = self.application.folder / f"disk-{slot}"
        return self.application.start(["frequent snapshots"], environment=self.s3.environment, state_dir=disk)

    def _configure(self, topic, **changed):
        """Kafka compacts the changelogs all the time, as it would over weeks."""
        eager = {"segment_ms": 2000, "min_cleanable_dirty_ratio": 0.05, "delete_retention_ms": 5000}
        self.application.configure(topic, **(eager if topic.endswith("changelog") else {}) | changed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--tuples", type=int, default=5_000_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    kinds = list(itertools.islice(itertools.cycle(KINDS), options.faults))
    random.Random(options.seed).shuffle(kinds)
    folder = Path(tempfile.mkdtemp(prefix="streamfold-chaos-"))
    print(f"The workers' logs are in {folder}.", flush=True)
    with (
        Cluster(folder / "kafka") as cluster,
        S3Server(folder / "s3") as s3,
        Application(cluster, "chaos", folder, PARTITIONS, SETTINGS | {"archive_url": s3.url()}) as application,
    ):
        for variable in [variable for variable in os.environ if variable.startswith("AWS_")]:
            del os.environ[variable]
        os.environ.update(s3.environment)
        chaos = Chaos(cluster, s3, application, options.seed)
        for number, kind in chaos.run(kinds, options.tuples):
            print(f"{number:4} {kind:16} {chaos.stream.count:10,} tuples", flush=True)
        for fault, count in sorted(chaos.tally.items()):
            print(f"{count:4} × {fault}")
        changelog = application.read(application.topics.sections_changelog)
        fenced = sum(len(worker.events("another worker has")) for worker in application.workers)
        updates = application.messages(application.topics.clusters)
        print(
            f"{len(kinds)} faults, {chaos.stream.count:,} tuples: none lost, none doubled, none changed. "
            f"{len({each[:2] for each in updates}):,} updates in {len(updates):,} messages; {fenced} commits fenced; "
            f"Kafka compacted partition 0's changelog to {len(changelog):,} of {changelog[-1].offset + 1:,} records."
        )


if __name__ == "__main__":
    main()
