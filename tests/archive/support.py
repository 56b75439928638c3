import numpy as np
import pyarrow as pa

from streamfold.archive.format.journal import partitions
from streamfold.archive.format.store import MemoryStore
from streamfold.archive.write.writer import Writer
from streamfold.tuples.batch import Batch
from streamfold.tuples.profile import Column, Profile

SECOND = 10**6


def groups(tuples, width=12, seed=0):
    """Vectors round a few centres."""
    random = np.random.default_rng(seed)
    centres = random.normal(0, 5, (6, width))
    return (centres[random.integers(6, size=tuples)] + random.normal(0, 0.3, (tuples, width))).astype(np.float32)


def batch_of(X, first=0, times=None, per_message=1):
    profile = Profile(columns=(Column(name="vector", role="vector", type="float32", width=X.shape[1]),))
    offsets, rows = np.divmod(np.arange(first, first + len(X)), per_message)
    return Batch(profile, X, pa.table({}), times, offsets, rows.astype(np.int32))


def copied(store):
    copy = MemoryStore()
    copy.records = dict(store.records)
    return copy


def unreachable(store):
    """The keys that the newest checkpoints do not need, found by watching what a full reading asks for."""
    asked = set()

    class Watched(MemoryStore):
        def get(self, key):
            asked.add(key)
            return super().get(key)

    watched = Watched()
    watched.records = store.records
    for partition in partitions(watched):
        writer = Writer(watched, partition)
        assert not any(stored.damage() for stored in writer.stored(writer.entries))
    return set(store.records) - asked
