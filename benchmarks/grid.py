"""The grid's speed: beside dbscan and river, by dimension, over a long life, and as the grid agent runs it."""

import os
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from benchmarks import workloads
from benchmarks.measure import Row, timed
from streamfold import GridClusterer
from streamfold.grid.clusterer.arrays import batch_of, plain_profile
from streamfold.grid.coordinates.placing import points_of
from streamfold.grid.coordinates.points import Points
from streamfold.grid.host import GridHost
from streamfold.grid.settings import GridSettings

WINDOW, SLIDE = 100_000, 10_000
MODES = {"fixed": {"cell_size": 0.015, "min_density": 20}, "automatic": {}}


def rows(quick):
    X, _ = workloads.shapes_stream(400_000 if quick else 1_000_000)
    for settings in MODES.values():
        GridClusterer(**settings).update(X[: 12 * SLIDE])  # compile
    yield from beside_dbscan(X, quick)
    yield from single_tuples(X[: 20_000 if quick else 50_000])
    yield from sporadic_cells_and_duplicates(200_000 if quick else 500_000)
    yield from by_dimension(quick)
    yield from long_life(5_000_000 if quick else 100_000_000)
    yield from agent(X)


def rate(X, repeats=3, **settings):
    return len(X) / timed(lambda: GridClusterer(**settings).update(X), repeats)[0]


def in_batches(X, **settings):
    """A slide at a time, from a fresh start."""

    def feed(grid):
        for start in range(0, len(X), SLIDE):
            grid.update(X[start : start + SLIDE])

    return len(X) / timed(lambda: feed(GridClusterer(**settings)), 5)[0]


def beside_dbscan(X, quick):
    """The peer clusters each full window anew; it is timed on a few of them, as they all cost the same."""
    os.environ["PARLAY_NUM_THREADS"] = "1"
    from dbscan import DBSCAN

    starts = range(0, (3 if quick else 10) * SLIDE, SLIDE)
    seconds, _ = timed(lambda: [DBSCAN(X[at : at + WINDOW], eps=0.012, min_samples=100) for at in starts])
    theirs = len(starts) * SLIDE / seconds
    for (mode, settings), target in zip(MODES.items(), (">= 40", ">= 20"), strict=True):
        yield Row(
            f"Grid, {mode} mode", "Shapes stream", in_batches(X, **settings), "tuples/s", "dbscan", theirs, target
        )
    times = np.arange(len(X)) // 10 / 1000
    seconds, _ = timed(lambda: GridClusterer("10s", "1s", **MODES["fixed"]).update(X, times))
    yield Row("Grid, fixed mode, time window", "Shapes stream", len(X) / seconds, "tuples/s", "dbscan", theirs)
    few = X[:1000]
    theirs = len(few) / timed(lambda: DBSCAN(few, eps=0.04, min_samples=8))[0]
    ours = len(few) / timed(lambda: GridClusterer().fit_predict(few))[0]
    yield Row("Grid, automatic mode", "Shapes, 1,000 tuples", ours, "tuples/s", "dbscan", theirs)


def single_tuples(X):
    from river.cluster import DBSTREAM

    def one_by_one(call, tuples):
        for one in tuples:
            call(one)

    records = [{"x": x, "y": y} for x, y in X.tolist()]
    theirs = len(X) / timed(lambda: one_by_one(DBSTREAM(clustering_threshold=0.1).learn_one, records), 1)[0]
    for form, tuples in (("arrays", X), ("dicts", records)):
        seconds, _ = timed(lambda tuples=tuples: one_by_one(GridClusterer().update, tuples), 2)
        job = f"Grid, one tuple a call, as {form}"
        yield Row(job, "Shapes stream", len(X) / seconds, "tuples/s", "river DBSTREAM.learn_one", theirs, ">= 2")


def two_clusters(count, width=2):
    """As in the paper: two clusters among many outliers."""
    random = np.random.default_rng(width)
    X = random.normal(0.5, 0.15, (count, width))
    X[:, :2] = random.normal(0, 3, (count, 2)) + random.choice([-50, 50], (count, 1))
    return np.where(random.random((count, 1)) < 0.3, random.uniform(-500, 500, X.shape), X)


def sporadic_cells_and_duplicates(count):
    """The paper's Figures 9 and 10. With a `min_density` of 1 no cell is sporadic, so every cell is clustered."""
    for tuples in (count // 20, count // 5):
        X = two_clusters(tuples)
        ours, theirs = rate(X, cell_size=1, min_density=5), rate(X, 1, cell_size=1, min_density=1)
        data = f"Two clusters, 30% outliers, {tuples:,} tuples"
        yield Row("Sporadic-cell removal (Figure 9)", data, ours, "tuples/s", "every cell clustered", theirs)
    X = two_clusters(count // 50)[np.random.default_rng(0).integers(count // 50, size=count // 2)]
    neither = rate(X, 1, cell_size=1, min_density=1, suppress_duplicates=False)
    for name, density, suppress in (("Sporadic cells", 5, False), ("Duplicates", 1, True), ("Both", 5, True)):
        ours = rate(X, 2, cell_size=1, min_density=density, suppress_duplicates=suppress)
        yield Row(f"{name} removed (Figure 10)", "The same, each tuple 25 times", ours, "tuples/s", "neither", neither)


def by_dimension(quick):
    """The paper's Figure 11. Linear cost means that the cost of a tuple grows no faster than its dimension."""
    for mode, settings in (("fixed", {"cell_size": 1, "min_density": 5}), ("automatic", {})):
        costs = {}
        for width in (2, 8, 64) if quick else (2, 4, 8, 16, 32, 64):
            X = two_clusters(60_000 if quick else 200_000, width)
            costs[width] = 1e6 / rate(X, 1 if quick else 2, window=len(X) // 2, **settings)
            job, data = f"Cost by dimension, {mode} mode (Figure 11)", f"Two clusters, {width} dimensions"
            peer = ("2 dimensions", costs[2], f"<= {width / 2:g}") if width > 2 else ()
            yield Row(job, data, costs[width], "µs a tuple", *peer)


def long_life(tuples):
    """An old grid and a young one take turns on the same tuples, so that the machine's moods hit both alike."""
    X, _ = workloads.shapes_stream(1_000_000)
    random = np.random.default_rng(1)
    old, young = (GridClusterer(**MODES["fixed"]) for _ in range(2))
    for _ in range(tuples // len(X)):
        old.update(X + random.normal(0, 1e-6, 2))
    young.update(X[-2 * WINDOW :])
    seconds = np.zeros((10, 2))
    for turn, part in enumerate(np.split(X, 10)):
        seconds[turn] = [timed(lambda grid=grid, part=part: grid.update(part), 1)[0] for grid in (old, young)]
    ours, theirs = WINDOW / np.median(seconds, axis=0)
    yield Row(
        f"Grid after {tuples // 10**6}M tuples", "Shapes stream", ours, "tuples/s", "a new grid", theirs, ">= 0.9"
    )


def agent(X):
    """All that the grid agent computes: decoding blocks of points, clustering, and encoding updates and cells."""
    kdd = workloads.kdd()[0][: len(X)]
    for data, tuples, mode in (
        ("Shapes stream", X, "fixed"),
        ("Shapes stream", X, "automatic"),
        ("KDD", kdd, "automatic"),
    ):
        settings, profile = GridSettings(**MODES[mode]), plain_profile(tuples)
        batch = replace(batch_of(tuples, profile), times=np.arange(len(tuples)))
        seconds, points = timed(lambda batch=batch, settings=settings: points_of(batch, settings), 2)
        if data == "KDD":
            yield Row("Making points beside the factoring", data, len(tuples) / seconds, "tuples/s")
        blocks = [points[at : at + 2000].to_bytes() for at in range(0, len(points), 2000)]
        seconds, _ = timed(partial(follow, blocks, settings, profile), 2)
        yield Row(f"The grid agent's ceiling, {mode} mode", data, len(tuples) / seconds, "points/s")


def follow(blocks, settings, profile):
    grid = GridHost(settings, stream="bench", run="0")
    for block in blocks:
        for update, cells in grid.add(Points.from_bytes(block), profile):
            msgspec.json.encode(update), cells.to_bytes()
