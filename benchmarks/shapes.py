"""How right automatic mode is with no parameters, beside peers that are also left at their defaults."""

import numpy as np
from sklearn.cluster import HDBSCAN, MiniBatchKMeans
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

from benchmarks import workloads
from benchmarks.measure import Row
from streamfold import GridClusterer
from tests.grid.shape_sets import HELD_OUT, PRACTICE, blobs, generate

JOB = "Automatic clusters"


def rows(quick: bool):
    public = {path.stem: _scores(*workloads.shape(path.stem)) for path in sorted(workloads.DATA.glob("shapes/*.csv"))}
    for name, scores in public.items():
        if "chameleon" in name or not quick:
            yield from _rows(name, scores, "ARI", "HDBSCAN", 0.9 if "chameleon" in name else None)
    yield from _rows(f"{len(public)} public shape sets", np.mean(list(public.values()), axis=0), "mean ARI", least=0.88)

    for kind, family in (("practice", PRACTICE), ("held-out", HELD_OUT)):
        scores = [_scores(*generate(name, seed)) for name in family for seed in range(100, 101 if quick else 105)]
        yield from _rows(f"{len(family)} generated {kind} sets", np.mean(scores, axis=0), "mean ARI", least=0.88)

    X, groups = blobs(np.random.default_rng(1).normal(0, 2, (10, 128)), 2000)
    yield from _rows("ten groups in 128 dimensions", _scores(X, groups), "ARI", least=0.95)

    X, topics = workloads.embeddings()
    yield from _rows("embeddings", _agreements(X, topics), "AMI", "MiniBatchKMeans(30)", 0.42)
    # Another order of the columns gives another sketch, and so shows how much of that figure is chance.
    orders = (np.random.default_rng(seed).permutation(X.shape[1]) for seed in range(2 if quick else 10))
    scores = np.mean([_agreements(X[:, order], topics) for order in orders], axis=0)
    yield from _rows("embeddings, columns shuffled", scores, "mean AMI", "MiniBatchKMeans(30)")


def _rows(data, scores, unit, peer="HDBSCAN", least=None):
    """A target beside a peer would be read as a ratio, so a target for the score itself has its own row."""
    yield Row(JOB, data, float(scores[0]), unit, peer, float(scores[1]))
    if least:
        yield Row(JOB, data, float(scores[0]), unit, target=f">= {least}")


def _scores(X, truth):
    return [adjusted_rand_score(truth, model.fit_predict(X)) for model in (GridClusterer(), HDBSCAN(copy=True))]


def _agreements(X, topics):
    models = GridClusterer(), MiniBatchKMeans(30, random_state=0)
    return [adjusted_mutual_info_score(topics, model.fit_predict(X)) for model in models]
