"""Seeded faults against real workers on a real broker, then the check that nothing was lost or doubled.

python -m tests.worker.chaos [--faults 200] [--tuples 5000000] [--seed 0]
"""

import argparse
import itertools
import random
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.broker import Broker
from tests.worker.launcher import STEPS
from tests.worker.promise import Stream
from tests.worker.support import QUICK, Application, until

WORKERS, PARTITIONS = 3, 6
SETTINGS = QUICK | {"session_timeout": "2s", "flush_after": "500ms", "slide": 2500}
SETTINGS |= {"cell_size": None, "min_density": None}
#: In the proportions in which they come.
KINDS = ["kill"] * 8 + ["freeze"] * 5 + ["wipe"] * 2 + ["refusal"] * 2 + ["stop", "rebalance", "broker"]


class Chaos:
    def __init__(self, broker, application, seed):
        self.broker, self.application = broker, application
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
        self.stream.check()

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

    def _broker(self):
        self.stream.feed(self._portion // 2)
        kill = self.random.random() < 0.3
        self.broker.restart(kill=kill)
        self.tally["broker killed" if kill else "broker restarted"] += 1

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
        return self.application.start(["frequent snapshots"], state_dir=self.application.folder / f"disk-{slot}")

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
    with Broker(folder / "kafka") as broker, Application(broker, "chaos", folder, PARTITIONS, SETTINGS) as application:
        chaos = Chaos(broker, application, options.seed)
        for number, kind in chaos.run(kinds, options.tuples):
            print(f"{number:4} {kind:10} {chaos.stream.count:10,} tuples", flush=True)
        for fault, count in sorted(chaos.tally.items()):
            print(f"{count:4} × {fault}")
        changelog = application.read(application.topics.sections_changelog)
        fenced = sum(len(worker.events("another worker has")) for worker in application.workers)
        updates = application.messages(application.topics.clusters)
        print(
            f"{len(kinds)} faults, {chaos.stream.count:,} tuples: none lost, none doubled, every bound held. "
            f"{len({each.seq for each in updates}):,} updates in {len(updates):,} messages; {fenced} commits fenced; "
            f"Kafka compacted partition 0's changelog to {len(changelog):,} of {changelog[-1].offset + 1:,} records."
        )


if __name__ == "__main__":
    main()
