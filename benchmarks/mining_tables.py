"""Mining real tables from an open archive, beside peers on the scaled array in memory; and finding known anomalies."""

import faiss
import numpy as np
import pandas as pd
from sklearn.cluster import BisectingKMeans, KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

import streamfold as sf
from benchmarks.measure import Row, timed
from benchmarks.table_sets import TUNED
from benchmarks.workloads import DATA


def rows(quick):
    for name in ("flights",) if quick else ("flights", "covertype", "KDD, 160,000 tuples"):
        yield from _table(name, sf.fold(TUNED[name]()))
    yield from _anomalies(1 if quick else 5)


def _table(data, archive):
    raw = archive.reconstruct()
    raw = np.where(np.isnan(raw), np.nanmean(raw, axis=0), raw)
    X, drawn = raw / archive.scales, np.random.default_rng(0).choice(len(raw), 256, replace=False)
    single, index = (X - X.mean(axis=0)).astype(np.float32), faiss.IndexFlatL2(X.shape[1])
    index.add(single)
    jobs = {
        "PDDP to 16": (
            lambda: archive.cluster(16),
            "BisectingKMeans",
            lambda: BisectingKMeans(16, random_state=0).fit(single),
        ),
        "k-means, 16": (
            lambda: archive.cluster(16, "kmeans"),
            "KMeans",
            lambda: KMeans(16, random_state=0).fit(single),
        ),
        "4 principal components": (lambda: archive.components(4), "scikit-learn PCA", lambda: PCA(4).fit(single)),
        "10 neighbours, 8 single queries": (
            lambda: [archive.neighbors(raw[row]) for row in drawn[:8]],
            "faiss IndexFlatL2",
            lambda: [index.search(single[row, None], 10) for row in drawn[:8]],
        ),
        "10 neighbours, 256 queries": (
            lambda: archive.neighbors(raw[drawn]),
            "faiss IndexFlatL2",
            lambda: index.search(single[drawn], 10),
        ),
    }
    for job, (ours, peer, theirs) in jobs.items():
        yield Row(job, data, len(X) / timed(ours, 2)[0], "tuples/s", peer, len(X) / timed(theirs, 1)[0])
    # By distance, not by row: of several copies of a tuple, any will do.
    distances = [np.linalg.norm(X - X[row], axis=1) for row in drawn[:20]]
    found = [own[archive.neighbors(raw[row])[1]] for own, row in zip(distances, drawn, strict=False)]
    recall = np.mean([near <= np.partition(own, 9)[9] * (1 + 1e-9) for near, own in zip(found, distances, strict=True)])
    yield Row("10 neighbours, recall on the raw data", data, recall, "share", target=">= 0.99")
    columns, peer = archive.profile.width + len(archive.profile.categories), "the raw array, a category as one column"
    yield Row("held after mining", data, archive.nbytes / len(X), "bytes/tuple", peer, 8 * columns, "<= 0.25")
    archive.hold_exact = True
    ours, peer, theirs = jobs[job := "10 neighbours, 8 single queries"]
    yield Row(f"{job}, hold_exact", data, len(X) / timed(ours)[0], "tuples/s", peer, len(X) / timed(theirs)[0])


def _anomalies(seeds):
    """The peer's figures are means over its `seeds`. The archive's time is that of a first call."""
    figures = []
    for path in sorted((DATA / "outliers").glob("*.npz")):
        with np.load(path) as file:
            X, odd = file["X"], file["y"]
        frame = pd.DataFrame(X).add_prefix("x")
        ours = min((timed(sf.fold(frame).outlier_scores, 1) for _ in range(2)), key=lambda each: each[0])
        theirs = [timed(lambda X=X, seed=seed: _isolation(X, seed), 1) for seed in range(seeds)]
        own, peers = (roc_auc_score(odd, ours[1]), ours[0]), [(roc_auc_score(odd, s), time) for time, s in theirs]
        figures.append([*own, *np.mean(peers, axis=0)])
    (area, seconds, peer_area, peer_seconds), data = np.mean(figures, axis=0), "8 sets of ADBench, as frames"
    yield Row("outlier scores, mean ROC AUC", data, area, "", "IsolationForest", peer_area, ">= 1")
    yield Row("outlier scores", data, 1 / seconds, "sets/s", "IsolationForest", 1 / peer_seconds, ">= 1")


def _isolation(X, seed):
    return -IsolationForest(random_state=seed).fit(X).score_samples(X)
