"""The generated data that automatic mode is fitted to. A set is a function of its seed. The label -1 is noise."""

import numpy as np
from scipy.spatial import KDTree

from benchmarks.fitting import blobs, curves, patches
from benchmarks.fitting.blobs import between

#: Each family, how often it is drawn, and the share of its sets that get uniform noise or far strays.
FAMILIES = {
    blobs.blobs: (9, 0.3),
    blobs.many_blobs: (2, 0.1),
    blobs.walks: (2, 0.1),
    blobs.overlapping_blobs: (7, 0.08),
    blobs.wide_blobs: (4, 0.25),
    blobs.linked_blobs: (3, 0.2),
    blobs.streaks: (3, 0.15),
    blobs.lone_blob: (5, 0.2),
    blobs.noise: (2, 0),
    blobs.tables: (11, 0),
    blobs.records: (2, 0),
    blobs.embeddings: (5, 0),
    curves.curves: (17, 0.25),
    curves.wide_curves: (2, 0),
    curves.sheets: (3, 0.15),
    patches.patches: (14, 0.1),
    patches.cluttered_patches: (6, 0),
    patches.nested_patches: (3, 0),
}
_TURNS = [family for family, (times, _) in FAMILIES.items() for _ in range(times)]


def generate(seed):
    """The name of a family, and the points and labels of one of its sets, in random order."""
    random, family = np.random.default_rng(seed), _TURNS[seed % len(_TURNS)]
    X, labels = family(random, between(random, 4, 14) if random.random() < 0.1 else 1)
    if random.random() < FAMILIES[family][1]:
        few = random.random() < 0.3
        count = random.integers(3, 20) if few else int(len(X) * between(random, 0.02, 0.4))
        margin = np.ptp(X, axis=0) * (
            between(random, 0.1, random.choice([2, 2, 300])) if few else random.uniform(0, 0.25)
        )
        clutter = random.uniform(X.min(axis=0) - margin, X.max(axis=0) + margin, (count, X.shape[1]))
        X, labels = patches.with_clutter(X, labels, clutter)
    if X.shape[1] <= 3 and 1000 < len(X) < 12_000 and random.random() < 0.16:
        X, labels = _near_copies(random, X, labels)
    if X.shape[1] <= 3 and random.random() < 0.2:  # as when each column is scaled by itself
        X = X * between(random, 1, 1.7, X.shape[1])
    if X.shape[1] <= 3 and len(X) > 1000 and random.random() < 0.04:  # rounded, so that a column is a few dozen rows
        X[:, 0] = np.rint(X[:, 0] / (step := np.ptp(X[:, 0]) / between(random, 40, 200))) * step
    order = random.permutation(len(X))
    return family.__name__, X[order], labels[order]


def _near_copies(random, X, labels):
    """Tuples that come again and again, each time with a little noise."""
    spacing = np.median(KDTree(X).query(X[::20], [2])[0])
    drawn = random.integers(len(X), size=int(len(X) * between(random, 0.6, 10)))
    return X[drawn] + random.normal(0, spacing * between(random, 0.15, 1.2), (len(drawn), X.shape[1])), labels[drawn]
