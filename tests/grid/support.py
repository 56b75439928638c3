"""Slow, obvious versions of the grid, and streams to try it on."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np

from streamfold.grid.clusterer.arrays import batch_of, plain_profile
from streamfold.grid.coordinates.placing import points_of
from streamfold.grid.host import GridHost, check_fit
from streamfold.grid.settings import GridSettings

SECOND = 10**6


def count_window(X, size, suppress=True):
    """The longest run of last rows with no more than `size` distinct ones."""
    if not suppress:
        return X[-size:]
    seen = set()
    for back, row in enumerate(X[::-1].tolist()):
        seen.add(tuple(row))
        if len(seen) > size:
            return X[len(X) - back :]
    return X


def brute_force(X, cell_size, min_density, suppress=True):
    """The clusters of the window `X`, each as the indices of its rows."""
    cells = [tuple(cell) for cell in np.floor(X / cell_size).tolist()]
    kinds = [tuple(row) for row in X.tolist()] if suppress else range(len(X))
    counts = Counter(cell for cell, _ in set(zip(cells, kinds, strict=True)))
    dense = {cell for cell, count in counts.items() if count >= min_density}
    clusters = []
    while dense:
        found = [dense.pop()]
        for cell in found:
            faces = {other for other in dense if np.abs(np.subtract(cell, other)).sum() == 1}
            dense -= faces
            found += faces
        clusters.append([row for row, cell in enumerate(cells) if cell in found])
    return clusters


def check_slide(slide, X, cell_size, min_density, suppress=True):
    """The update and the cells must be those of the window `X`."""
    update, labels = slide.update, slide.cells.label(X)

    def distinct(rows):
        return np.unique(rows + 0.0, axis=0) if suppress else rows

    expected = brute_force(X, cell_size, min_density, suppress)
    assert (update.window.tuples, update.window.distinct) == (len(X), len(distinct(X)))
    assert update.window.noise == len(distinct(X[labels < 0]))
    assert sorted(np.flatnonzero(labels == cluster.id).tolist() for cluster in update.clusters) == sorted(expected)
    assert np.count_nonzero(labels >= 0) == sum(map(len, expected))
    for cluster in update.clusters:
        rows = X[labels == cluster.id]
        assert (cluster.tuples, cluster.distinct) == (len(rows), len(distinct(rows)))
        np.testing.assert_allclose(cluster.centroid, distinct(rows).mean(axis=0), atol=1e-9)
        assert (cluster.bounds[0] <= rows).all() and (rows <= cluster.bounds[1]).all()


class Driven:
    """A host whose points all have one profile, and whose slides come as lists."""

    def __init__(self, host, profile):
        self.host, self.profile = host, profile

    def __getattr__(self, name):
        return getattr(self.host, name)

    def add(self, points):
        return list(self.host.add(points, self.profile))

    def flush(self, final=False):
        return list(self.host.finish() if final else self.host.flush())

    def idle(self, partition):
        return list(self.host.idle(partition))

    def restored(self):
        return Driven(GridHost.restore(self.host.snapshot()), self.profile)


def start(X, seconds=None, partitions=1, **settings):
    """A grid for `X`, and its points."""
    settings, profile = GridSettings(**settings), plain_profile(X)
    times = None if seconds is None else np.rint(np.asarray(seconds) * SECOND).astype(np.int64)
    points = points_of(replace(batch_of(X, profile), times=times), settings)
    check_fit(settings, profile)
    return Driven(GridHost(settings, stream="s", run="r", partitions=partitions), profile), points


def feed(grid, points, cuts=()):
    edges = [0, *sorted(min(cut, len(points)) for cut in cuts), len(points)]
    return [slide for a, b in pairwise(edges) for slide in grid.add(points[a:b])]


def wire(slides):
    return [msgspec.json.encode(slide.update) for slide in slides]


def blobs(random, count, centers, spread=1.0):
    centers = np.asarray(centers, float)
    return centers[random.integers(len(centers), size=count)] + random.normal(0, spread, (count, centers.shape[1]))


def events(updates):
    return [event for update in updates for event in update.events]
