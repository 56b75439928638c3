"""A stream whose every message is remembered, and the check that the workers kept their promise about it."""

import json
import time
from collections import defaultdict

import numpy as np

from tests.worker.support import block, tuples

_BAD = [b"not a tuple", b"[1, 2]", b"[1, 2, 3, 4, 5, 1e999]"]


class Stream:
    def __init__(self, application):
        self.application = application
        self.count = 0
        #: By partition: each good message's offset and tuples.
        self.good = defaultdict(list)
        self.bad = {}
        self._seed = 0

    def feed(self, count):
        """About `count` tuples over all partitions: blocks, a few single JSON tuples, and a bad message."""
        partitions, sent = self.application.partitions, []
        for partition in range(partitions):
            values = self._tuples(-(-count // partitions))
            sent += [(partition, block(part), part) for part in np.array_split(values[3:], len(values) // 700 + 1)]
            sent += [(partition, json.dumps(row.tolist()).encode(), row[None]) for row in values[:3]]
        sent.append((self._seed % partitions, _BAD[self._seed // partitions % len(_BAD)], None))
        for (partition, message, values), offset in zip(sent, self.application.send(s[:2] for s in sent), strict=True):
            if values is None:
                self.bad[partition, offset] = message
            else:
                self._remember(partition, offset, values)

    def transact(self, partition):
        """One transaction that is aborted, and one that is committed."""
        self.application.send_in_transaction([block(self._tuples(50))], partition, commit=False)
        values = self._tuples(50)
        (offset,) = self.application.send_in_transaction([block(values)], partition, commit=True)
        self._remember(partition, offset, values)

    def settle(self, seconds=90):
        """Wait until the workers are done. If they never are, `check` says what is missing."""
        application, deadline = self.application, time.monotonic() + seconds
        while time.monotonic() < deadline and min(application.arrived(), application.count() or 0) < self.count:
            time.sleep(0.3 + self.count / 1e6)

    def check(self):
        for partition, messages in self.good.items():
            self._check_archive(partition, messages)
        self._check_updates()
        rejected = self.application.read(self.application.topics.rejected)
        places = [(int(dict(each.headers)["partition"]), int(dict(each.headers)["offset"])) for each in rejected]
        assert dict(zip(places, (each.value for each in rejected), strict=True)) == self.bad, "the rejects differ"

    def _check_archive(self, partition, messages):
        offsets, rows, values, tolerances = self.application.archived(partition)
        sent = np.concatenate([part for _, part in messages])
        assert len(offsets) == len(sent), f"partition {partition} has {len(offsets)} of {len(sent)} tuples"
        assert np.array_equal(offsets, np.concatenate([np.full(len(part), offset) for offset, part in messages]))
        assert np.array_equal(rows, np.concatenate([np.arange(len(part)) for _, part in messages]))
        assert (np.linalg.norm(values.astype(float) - sent, axis=1) <= tolerances).all(), "a bound is broken"
        # No section of these tuples can have a greater spread than the distance between two of their centres.
        assert tolerances.max() <= 0.1 * 6

    def _check_updates(self):
        application, first = self.application, {}
        for run, seq, value, _ in application.messages(application.topics.clusters):
            assert seq <= len(first), f"update {seq} came before update {len(first)}"
            assert first.setdefault(seq, (run, value)) == (run, value), f"update {seq} was repeated with other content"
        assert len({run for run, _ in first.values()}) == 1
        assert {each.seq for each in application.messages(application.topics.cells)} >= set(first)
        windows = [json.loads(value)["window"] for _, value in first.values()]
        counted, copies = (sum(window[field] for window in windows) for field in ("arrived", "duplicates"))
        assert (counted, copies) == (self.count, 0), f"the grid counted {counted} of {self.count}, {copies} twice"

    def _tuples(self, count):
        self._seed += 1
        return tuples(count, self._seed)

    def _remember(self, partition, offset, values):
        self.good[partition].append((offset, values))
        self.count += len(values)
