"""A stream whose every message is remembered, and the check that the workers kept their promise about it."""

import json
import time
from collections import Counter, defaultdict

import numpy as np
import pyarrow.compute as pc

from tests.support import cli
from tests.worker.support import block, tuples, until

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
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._done():
            time.sleep(0.3 + self.count / 1e6)

    def erase(self, partition, index):
        """Erase one message's tuples, once they are stored."""
        offset, values = self.good[partition].pop(index)
        command = ["erase", "--broker", self.application.connection.broker, "--name", self.application.name, "--json"]
        command += ["--where", f"partition={partition}", "--where", f"offset={offset}"]
        until(lambda: json.loads(cli(*command).stdout)["tuples"] == len(values), "the message to be stored")
        cli(*command, "--yes", "--wait", 120)

    def check(self, runs=1):
        archived = self._pulled() if self._has_bucket else self.application.archived
        for partition, messages in self.good.items():
            self._check_archive(partition, messages, *archived(partition)[:3])
        self._check_updates(runs)
        assert self._rejects() == self.bad, "the rejects differ"

    def _done(self):
        counted = self.application.arrived() >= self.count
        return counted and self._stored() >= self._kept and len(self._rejects()) >= len(self.bad)

    def _rejects(self):
        rejected = self.application.read(self.application.topics.rejected)
        places = [(int(dict(each.headers)["partition"]), int(dict(each.headers)["offset"])) for each in rejected]
        return dict(zip(places, (each.value for each in rejected), strict=True))

    @property
    def _has_bucket(self):
        return "archive_url" in self.application.settings

    @property
    def _kept(self):
        return sum(len(values) for messages in self.good.values() for _, values in messages)

    def _stored(self):
        return len(self.application.table()) if self._has_bucket else self.application.count() or 0

    def _pulled(self):
        table = self.application.table()

        def archived(partition):
            own = table.filter(pc.field("partition") == partition)
            return own["offset"], own["row"], pc.list_flatten(own["vector"]).to_numpy().reshape(len(own), -1)

        return archived

    def _check_archive(self, partition, messages, offsets, rows, values):
        sent = np.concatenate([part for _, part in messages])
        assert len(offsets) == len(sent), f"partition {partition} has {len(offsets)} of {len(sent)} tuples"
        assert np.array_equal(offsets, np.concatenate([np.full(len(part), offset) for offset, part in messages]))
        assert np.array_equal(rows, np.concatenate([np.arange(len(part)) for _, part in messages]))
        assert np.array_equal(values, sent), "a value has changed"

    def _check_updates(self, runs):
        application, first, counts = self.application, {}, Counter()
        for run, seq, value, _ in application.messages(application.topics.clusters):
            assert seq <= counts[run], f"update {seq} came before update {counts[run]}"
            assert first.setdefault((run, seq), value) == value, f"update {seq} was repeated with other content"
            counts[run] = max(counts[run], seq + 1)
        assert len(counts) == runs
        assert {each[:2] for each in application.messages(application.topics.cells)} >= set(first)
        windows = [json.loads(value)["window"] for value in first.values()]
        counted, copies = (sum(window[field] for window in windows) for field in ("arrived", "duplicates"))
        assert (counted, copies) == (self.count, 0), f"the grid counted {counted} of {self.count}, {copies} twice"

    def _tuples(self, count):
        self._seed += 1
        return tuples(count, self._seed)

    def _remember(self, partition, offset, values):
        self.good[partition].append((offset, values))
        self.count += len(values)
