"""How fast `sf.fold` is, beside faiss RQ trained on each section and this machine's matrix multiplication."""

import numpy as np

import streamfold as sf
from benchmarks import workloads
from benchmarks.measure import Row, timed
from benchmarks.quantisers import sections, trained_rq
from benchmarks.workloads import KDD_SECTION

PEER = "faiss RQ4x8 on each section"
PAPER_SIZES = {"max_error": None, "centroids": 392, "loadings": 3}


def rows(quick):
    kdd = workloads.kdd()[0]
    repeating = kdd[: (3 if quick else 12) * KDD_SECTION]
    distinct = kdd[: 3 * KDD_SECTION] + 1e-3 * workloads.noise(3 * KDD_SECTION, kdd.shape[1])
    yield from _beside_rq("KDD shuffled", repeating, ">= 18", ">= 25", quick)
    yield from _beside_rq("KDD with jitter, so no repeats", distinct, ">= 10", ">= 10", quick)
    yield from _share_of_matmul(distinct)
    yield from _beside_rq("KDD, 1,000 tuples", kdd[:1000], "", "", quick)
    yield from _beside_rq("gas drift", workloads.gas_drift()[0], ">= 10", ">= 10", quick)
    if not quick:
        yield from _beside_rq("embeddings", workloads.embeddings()[0], "", "", quick)
        yield from _beside_rq("narrow mixture, 8-d", _mixture(200_000, 8), ">= 10", ">= 10", quick)
        yield from _beside_rq("wide mixture, 768-d", _mixture(KDD_SECTION, 768), ">= 10", ">= 10", quick)
        yield from _beside_rq("noise, 256-d", workloads.noise(KDD_SECTION, 256), ">= 10", ">= 10", quick)
        seconds, archive = timed(lambda: sf.fold(kdd for _ in range(20)), 1)
        yield Row("fold", "KDD, 10M tuples", len(archive) / seconds, "tuples/s")
    X = workloads.reuters()[0]
    for job, settings in ("fold", {}), ("fold, pure factors", {"max_error": None}):
        yield Row(job, "Reuters, sparse", _rate(X, 1 if quick else 2, **settings), "tuples/s")


def _mixture(tuples, columns):
    """Fifty clusters, each a flat sheet of five dimensions with a little noise."""
    random = np.random.default_rng(0)
    sheets, clusters = random.standard_normal((50, 6, columns), np.float32), random.integers(50, size=tuples)
    X = 0.02 * workloads.noise(tuples, columns, seed=1)
    for cluster, (centre, *directions) in enumerate(sheets):
        members = clusters == cluster
        X[members] += centre + 0.2 * random.standard_normal((members.sum(), 5), np.float32) @ np.array(directions)
    return X


def _rate(X, repeats=3, **settings):
    return X.shape[0] / timed(lambda: sf.fold(X, section_size=KDD_SECTION, **settings), repeats)[0]


def _beside_rq(data, X, bounded_target, pure_target, quick):
    tried = sections(X)[: 1 if quick else 3]
    theirs = sum(map(len, tried)) / timed(lambda: [trained_rq(section) for section in tried], 1)[0]
    yield Row("fold", data, _rate(X), "tuples/s", PEER, theirs, bounded_target)
    yield Row("fold, pure factors", data, _rate(X, max_error=None), "tuples/s", PEER, theirs, pure_target)


def _share_of_matmul(X):
    centroids, products = np.ascontiguousarray(X[:392].T), np.empty((KDD_SECTION, 392), np.float32)
    limit = len(X) / timed(lambda: [np.matmul(section, centroids, out=products) for section in sections(X)], 5)[0]
    data, ours = "KDD with jitter, so no repeats", _rate(X, 5, **PAPER_SIZES)
    yield Row("fold, k_c 392 and k_z 3", data, ours, "tuples/s", "X·Cᵀ alone", limit, ">= 0.333")
