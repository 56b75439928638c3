"""Small archives of every kind that mining must treat alike, and the plain matrix that each stands for."""

import time
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

import streamfold as sf
from streamfold.archive.format.store import MemoryStore
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write.archiver import Archiver
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import read

START = np.datetime64("2024-05-01T00:00:00", "us")


def blobs(tuples=1500, width=24, groups=5, spread=0.3, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(groups, size=tuples)
    X = 5 * random.normal(size=(groups, width))[labels] + random.normal(0, spread, (tuples, width))
    return X.astype(np.float32), labels


def documents(tuples=900, width=3000, topics=6, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(topics, size=tuples)
    words = random.choice(width, (topics, 25), replace=False)[labels[:, None], random.integers(25, size=(tuples, 14))]
    words[:, :2] = random.integers(width, size=(tuples, 2))
    counts = np.ones(words.size, np.float32), (np.repeat(np.arange(tuples), 14), words.reshape(-1))
    return sp.csr_array(counts, shape=(tuples, width)), labels


def flows(tuples=1200, seed=0):
    """A record a second, with numbers of unlike sizes, a category, an id and a time."""
    random = np.random.default_rng(seed)
    kind = random.integers(3, size=tuples)
    columns = {"when": START + np.arange(tuples) * 10**6, "device": [f"a{i % 11}" for i in range(tuples)]}
    columns |= {"protocol": np.array(["tcp", "udp", "icmp"])[kind], "size": random.integers(100, 900, tuples) * 1000}
    columns |= {f"m{i}": random.normal(4.0 * (kind == i % 3), 0.3) for i in range(5)}
    return pa.table(columns | {"pressure": random.normal(101_325, 50, tuples)})


def fold_flows(table=None, out=None, **settings):
    return sf.fold(flows() if table is None else table, out, keep=["device"], section_size=400, **settings)


def partitioned(table, partitions, **settings):
    """The rows dealt out to `partitions` in turn."""
    store = MemoryStore()
    profile = next(read(table, InputSettings(**settings))).profile
    with Archiver(
        store, FactorSettings(section_size=250), ArchiveSettings(), {}, time.time_ns, compacts=False
    ) as archiver:
        for place, partition in enumerate(partitions):
            for batch in read(table.take(np.arange(place, len(table), len(partitions))), InputSettings(), profile):
                archiver.add(replace(batch, partition=partition))
        archiver.flush()
    return sf.Archive(store)


def _copies():
    X, _ = blobs(300)
    return X[np.random.default_rng(1).integers(300, size=1500)]


def _some_noisy():
    X, _ = blobs(spread=0.05)
    X[::17] += np.random.default_rng(1).normal(0, 3, X[::17].shape).astype(np.float32)
    X[5, 3] = 1e12
    return X


def _with_words():
    X, _ = documents(300, 400)
    sparse = [{"indices": row.indices.tolist(), "values": row.data.tolist(), "dim": 400} for row in X]
    return [{"size": 5000.5 + i % 37, "kind": "ab"[i % 2], "words": words} for i, words in enumerate(sparse)]


def _noise(width=32):
    return np.random.default_rng(0).normal(size=(1200, width))


KINDS = {
    "blobs": lambda: sf.fold(blobs()[0], section_size=600),
    "copies": lambda: sf.fold(_copies(), section_size=600),
    "some noisy": lambda: sf.fold(_some_noisy(), section_size=600),
    "noise": lambda: sf.fold(_noise().astype(np.float32), section_size=500),
    "offset": lambda: sf.fold((_noise(8) * 50 + 101_325).astype(np.float32), section_size=500),
    "pure": lambda: sf.fold(blobs()[0], section_size=600, max_error=None),
    "exact": lambda: sf.fold(_noise(12), section_size=500, max_error=0),
    "plane": lambda: sf.fold(_noise(2) * 0.01 + 40.7, section_size=500),
    "sparse": lambda: sf.fold(documents()[0], section_size=400),
    "pure sparse": lambda: sf.fold(documents()[0], section_size=400, max_error=None),
    "sparse records": lambda: sf.fold(_with_words(), section_size=120),
    "flows": fold_flows,
    "own precision": lambda: fold_flows(precision={"m1": 0.001}),
    "selection": lambda: fold_flows().where(device=["a1", "a2", "a3"]),
    "partitions": lambda: partitioned(flows(), [0, 2, 5], keep=("device",)),
}


@cache
def archive_of(kind):
    return KINDS[kind]()


def as_array(matrix):
    return np.asarray(matrix.toarray() if sp.issparse(matrix) else matrix, np.float64)


def scaled(archive):
    return as_array(archive.reconstruct()) / archive.scales
