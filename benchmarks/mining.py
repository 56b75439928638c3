"""Each mining call on an archive, beside its peer on the raw array; and export.

A peer is given its array or its index in memory, and the archive likewise holds its sections from an earlier call.
Rows that say "first call" start from the stored bytes.
"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import scipy.sparse as sp
from sklearn.cluster import BisectingKMeans, KMeans, kmeans_plusplus
from sklearn.datasets import dump_svmlight_file
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

import streamfold as sf
from benchmarks import workloads
from benchmarks.measure import Row, timed
from benchmarks.mining_peak import CALLS
from benchmarks.scatter import raw_scatter
from streamfold.factors.pddp.splitting import pddp

#: On data that hardly factors, nothing may be more than 1.5 times slower than its peer.
NO_WORSE = dict.fromkeys(["pddp", "kmeans", "neighbors", "other"], ">= 0.667")
KDD = {"pddp": ">= 5", "kmeans": ">= 3", "neighbors": ">= 10"}


def rows(quick):
    X, classes = workloads.kdd()
    archive = sf.fold(X)
    yield from _all("KDD shuffled", X, archive, KDD, quick)
    yield Row("PDDP to 36, entropy", "KDD shuffled", archive.cluster(36).entropy(classes), "nats", target="<= 0.12")
    yield Row("held after mining", "KDD shuffled", archive.nbytes / len(X), "bytes/tuple", target="<= 20")
    yield from _reuters(quick)
    others = {"KDD, 1,000 tuples": (X[:1000], {}), "embeddings": (workloads.embeddings()[0], NO_WORSE)}
    if not quick:
        others["noise, 256-d"] = workloads.noise(50_000, 256), NO_WORSE
        others["noise, 768-d"] = workloads.noise(10_000, 768), NO_WORSE
        others["noise, 16-d"] = workloads.noise(100_000, 16), NO_WORSE
        others["gas drift"] = workloads.gas_drift()[0], {}
    for data, (other, targets) in others.items():
        yield from _all(data, other, sf.fold(other), targets, quick)
    yield from _planted(100_000 if quick else 1_000_000)
    yield from _export(X[: 10_000 if quick else 100_000])
    if not quick:
        yield from _peaks(X)
        yield from _long(10_000_000)


def _speed(job, data, count, unit, ours, peer, theirs, target=""):
    return Row(job, data, count / ours, unit, peer, count / theirs, target)


def _all(data, X, archive, targets, quick):
    """The peers of a large array are run once, and in a quick run only those that a target names."""
    n, large = len(X), X.size > 10**7
    repeats, lean = 1 if large else 3, quick and large
    yield from _pddp(data, X, archive, targets.get("pddp", ""), repeats, lean)
    yield from _kmeans(data, X, archive, targets.get("kmeans", ""), repeats)
    yield from _neighbors(data, X, archive, targets.get("neighbors", ""), repeats, 64 if lean else 256)
    target = targets.get("other", "")
    ours, theirs = timed(lambda: archive.components(8))[0], timed(lambda: PCA(8).fit(X), repeats)[0]
    yield _speed("8 principal components", data, n, "tuples/s", ours, "scikit-learn PCA", theirs, target)
    operator, vector = archive.as_operator(), np.ones(X.shape[1], np.float32)
    ours, theirs = timed(lambda: operator.T @ (operator @ vector), 9)[0], timed(lambda: (X @ vector) @ X, 9)[0]
    yield _speed("as_operator, Xᵀ(Xv)", data, n, "tuples/s", ours, "numpy", theirs, target)
    if n <= 100_000:
        index = faiss.IndexFlatL2(X.shape[1])
        index.add(X[:2048])
        ours = timed(lambda: archive.outliers(100), 2)[0]
        theirs = timed(lambda: index.search(X[:2000], 9), 1)[0] * n / min(n, 2000)
        yield _speed("100 outliers", data, n, "tuples/s", ours, "faiss, 9 nearest of 2,048", theirs, target)


def _pddp(data, X, archive, target, repeats, lean):
    theirs = timed(lambda: BisectingKMeans(36, random_state=0).fit(X), repeats)[0]
    ours, found = timed(lambda: archive.cluster(36))
    yield _speed("PDDP to 36", data, len(X), "tuples/s", ours, "BisectingKMeans", theirs, target)
    if len(X) > 100_000:
        first = timed(lambda: _emptied(archive).cluster(36))[0]
        yield _speed("PDDP to 36, first call", data, len(X), "tuples/s", first, "BisectingKMeans", theirs, target)
    if target and not lean:
        peer, on_raw = "PDDP on the raw data", raw_scatter(X, pddp(X, 36, steps=48, accuracy=1e-4).labels())
        for job, labels in ("", found.labels), (", refine=False", archive.cluster(36, refine=False).labels):
            yield Row(f"PDDP to 36{job}, scatter", data, raw_scatter(X, labels), "scatter", peer, on_raw, "<= 1.02")


def _kmeans(data, X, archive, target, repeats):
    """From one k-means++ start, for at most 50 rounds."""
    start = kmeans_plusplus(X[:50_000], 36, random_state=0)[0]
    theirs, model = timed(lambda: KMeans(36, init=start, n_init=1, max_iter=50).fit(X), min(repeats, 2))
    ours, found = timed(lambda: archive.cluster(36, "kmeans", init=start, iterations=50), 2)
    yield _speed("k-means, 36", data, len(X), "tuples/s", ours, "KMeans", theirs, target)
    inertias = raw_scatter(X, found.labels), raw_scatter(X, model.labels_)
    yield Row("k-means, 36, inertia", data, inertias[0], "scatter", "KMeans", inertias[1], "<= 1.02" if target else "")


def _neighbors(data, X, archive, target, repeats, count):
    index, peer = faiss.IndexFlatL2(X.shape[1]), "faiss IndexFlatL2"
    index.add(X)
    queries = X[np.random.default_rng(0).choice(len(X), count, replace=False)]
    ours = timed(lambda: [archive.neighbors(query, 10) for query in queries[:20]], 5)[0]
    theirs = timed(lambda: [index.search(query[None], 10) for query in queries[:20]])[0]
    yield _speed("10 neighbours, one query", data, 20, "queries/s", ours, peer, theirs, target)
    ours, (_, found) = timed(lambda: archive.neighbors(queries, 10))
    theirs, (_, wanted) = timed(lambda: index.search(queries, 10), repeats)
    yield _speed(f"10 neighbours, {count} queries", data, count, "queries/s", ours, peer, theirs, target)
    # By distance, not by row: of several copies of a tuple, any will do.
    near, true = (np.linalg.norm(X[rows] - queries[:, None], axis=2) for rows in (found, wanted))
    yield Row("10 neighbours, recall on the raw data", data, float(np.mean(near <= true.max(1)[:, None])), "share")


def _reuters(quick):
    X, data = workloads.reuters()[0], "Reuters, max_error=None"
    archive, n = sf.fold(X, max_error=None), X.shape[0]
    theirs = timed(lambda: pddp(X, 100, accuracy=1e-2))[0]
    for job, call in ("", lambda: archive), (", first call", lambda: _emptied(archive)):
        ours = timed(lambda call=call: call().cluster(100))[0]
        yield _speed(f"PDDP to 100{job}", data, n, "tuples/s", ours, "PDDP on the raw matrix", theirs, ">= 2")
    if not quick:
        data, archive, start = "Reuters", sf.fold(X), X[::500][:36].toarray()
        ours = timed(lambda: archive.cluster(36, "kmeans", init=start, iterations=20), 2)[0]
        theirs = timed(lambda: KMeans(36, init=start, n_init=1, max_iter=20).fit(X), 1)[0]
        yield _speed("k-means, 36", data, n, "tuples/s", ours, "KMeans", theirs)
        search = NearestNeighbors(metric="cosine").fit(X)
        ours = timed(lambda: archive.neighbors(X[:256], 10, metric="cosine"))[0]
        theirs = timed(lambda: search.kneighbors(X[:256], 10))[0]
        yield _speed("10 neighbours by cosine, 256 queries", data, 256, "queries/s", ours, "NearestNeighbors", theirs)


def _groups(tuples, width):
    random = np.random.default_rng(2)
    centres = random.normal(0, 5, (50, width)).astype(np.float32)
    return centres[random.integers(50, size=tuples)] + 0.4 * workloads.noise(tuples, width), centres


def _long(tuples):
    """The peers of the clusterings would take minutes here."""
    X, data = _groups(tuples, 12)[0], f"{tuples:,} tuples in 50 groups, 12-d"
    archive = sf.fold(X)
    yield Row("PDDP to 36, first call", data, tuples / timed(lambda: archive.cluster(36), 1)[0], "tuples/s")
    yield from _neighbors(data, X, archive, "", 1, 32)


def _planted(tuples):
    """50 groups in 32 dimensions. Anomalies lie far out, between groups, just off one, or in a burst of copies."""
    (X, centres), random = _groups(tuples, 32), np.random.default_rng(1)
    planted = random.choice(tuples, 100, replace=False)
    X[planted[:25]] = random.normal(0, 200, (25, 32))
    X[planted[25:50]] = (centres[:25] + centres[25:]) / 2
    X[planted[50:75]] += random.normal(0, 1.5, (25, 32))
    X[planted[75:]] = random.normal(0, 5, 32)
    for max_error in (0.1, None):
        archive, data = sf.fold(X, max_error=max_error), f"{tuples:,} tuples in 50 groups, max_error={max_error}"
        seconds, (top, _) = timed(lambda archive=archive: archive.outliers(200), 1)
        yield Row("planted anomalies in the top 200", data, np.isin(planted, top).sum(), "of 100", target=">= 95")
        yield Row("200 outliers, first call", data, tuples / seconds, "tuples/s")


def _export(X):
    archive, data = sf.fold(X), f"KDD, {len(X):,} tuples"
    columns = pa.table({str(place): X[:, place] for place in range(X.shape[1])})
    vectors = pa.table({"vector": pa.FixedSizeListArray.from_arrays(X.reshape(-1), X.shape[1])})
    few = X[: len(X) // 10]
    peers = {
        "parquet": ("pyarrow", 1, lambda: pq.write_table(vectors, io.BytesIO(), compression="zstd")),
        "csv": ("pyarrow", 1, lambda: pyarrow.csv.write_csv(columns, io.BytesIO())),
        "npy": ("numpy", 1, lambda: np.save(io.BytesIO(), X)),
        "svmlight": (
            "scikit-learn",
            10,
            lambda: dump_svmlight_file(sp.csr_array(few), np.zeros(len(few)), io.BytesIO()),
        ),
    }
    for format, (peer, times, write) in peers.items():
        ours = timed(lambda format=format: archive.export(io.BytesIO(), format), 1)[0]
        peer, theirs = f"{peer}, from the raw array", times * timed(write, 1)[0]
        yield _speed(f"export to {format}", data, len(X), "tuples/s", ours, peer, theirs)


def _peaks(X):
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small"), Path(folder, "large")
        sf.fold(X[:1000], small).close()
        sf.fold(X, large).close()
        for call in CALLS:
            command = [sys.executable, "-m", "benchmarks.mining_peak", call, small, large]
            more = float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
            job = f"{call}, peak memory above 1,000 tuples'"
            yield Row(job, "KDD shuffled", more, "MB", "the raw array", X.nbytes / 1e6, "<= 0.25")


def _emptied(archive):
    archive.cache_bytes = archive.cache_bytes
    return archive
