"""What compaction costs and what it gains."""

import numpy as np

import streamfold as sf
from benchmarks import workloads
from benchmarks.measure import Row, timed
from benchmarks.quantisers import relative_error
from benchmarks.workloads import KDD_SECTION


def rows(quick):
    kdd = workloads.kdd()[0]
    X = kdd[: 4 * KDD_SECTION] if quick else kdd
    yield from _halved("KDD shuffled", X, KDD_SECTION, "rebuild", ("<= 2", "<= 1.1"))
    if not quick:
        yield from _halved("KDD shuffled, k_c 392 and k_z 3", X, KDD_SECTION, "rebuild", ("<= 2", "<= 1.1"), 392, 3)
        yield from _halved("KDD shuffled, k_c 392 and k_z 3", X, KDD_SECTION, "factor", ("", ""), 392, 3)
        yield from _halved("embeddings", workloads.embeddings()[0], 700, "hybrid", ("", ""))
    yield from _halved("gas drift", workloads.gas_drift()[0], 840, "hybrid", ("", ""))
    yield from _halved("KDD, 1,000 tuples", kdd[:1000], 125, "hybrid", ("", ""))
    yield from _small_sections("KDD shuffled", kdd[:50_000])
    if not quick:
        yield from _small_sections("noise, 64-d", workloads.noise(50_000, 64))


def _halved(data, X, section_size, method, targets, centroids=None, loadings=None):
    """Pure factors, compacted to half of their centroids: by default, or by a cap where their number was given."""
    settings = {"section_size": section_size, "max_error": None, "centroids": centroids, "loadings": loadings}
    folding, archive = timed(lambda: sf.fold(X, **settings), 2)
    error, size, before = relative_error(X, archive.reconstruct()), archive.nbytes, _centroids(archive)
    cap = {"centroids": before // 2, "max_centroids": before // 2} if centroids else {}
    seconds = min(timed(lambda a=a: a.compact(method, **cap), 1)[0] for a in (sf.fold(X, **settings), archive))
    job, peer = f"{method} to {_centroids(archive) / before:.0%} of the centroids", "before compaction"
    yield Row(f"{job}, time", data, seconds, "s", "the first factoring", folding, targets[0])
    yield Row(
        f"{job}, error", data, relative_error(X, archive.reconstruct()), "relative error", peer, error, targets[1]
    )
    yield Row(f"{job}, size in memory", data, archive.nbytes / len(X), "bytes/tuple", peer, size / len(X))


def _centroids(archive):
    return sum(section.centroids for section in archive.sections)


def _small_sections(data, X):
    small, whole = sf.fold(X, section_size=50), sf.fold(X)
    seconds = timed(small.compact, 1)[0]
    job, peer = "compact 1,000 sections of 50", "folded at once"
    ours, theirs = (np.sum([section.bytes for section in archive.sections]) / len(X) for archive in (small, whole))
    yield Row(f"{job}, stored size", data, float(ours), "bytes/tuple", peer, float(theirs), "<= 1.2")
    yield Row(
        f"{job}, size in memory", data, small.nbytes / len(X), "bytes/tuple", peer, whole.nbytes / len(X), "<= 1.2"
    )
    yield Row(job, data, len(X) / seconds, "tuples/s")
