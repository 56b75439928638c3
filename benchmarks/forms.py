"""Why Z·C + R has more than one form: each beside `Factored`, the plain scipy one, at the job that it is there for."""

import numpy as np

import streamfold as sf
from benchmarks import workloads
from benchmarks.measure import Row, timed
from streamfold.factors.pddp.products import Rows, project
from streamfold.mining.pieces import probe
from streamfold.mining.pieces.space import Space


def rows(quick):
    sets = {"KDD shuffled": workloads.kdd()[0][: workloads.KDD_SECTION], "embeddings": workloads.embeddings()[0]}
    for data, X in sets.items():
        yield from _beside_factored(data, X)


def _beside_factored(data, X):
    parts = sf.fold(X).parts
    held, piece = parts[0].section().approximated, Space(parts).exact(parts[0])
    plain, vector = held.factored(), np.asarray(X[0], np.float64)
    sparse = [array for part in (plain.loadings, plain.residuals) for array in (part.data, part.indices, part.indptr)]
    size = sum(array.nbytes for array in (*sparse, plain.centroids, plain.block))
    stored = held.contents.approximation.nbytes
    yield Row("Approximation: memory", data, stored / len(X), "bytes/tuple", "Factored", size / len(X))

    def times_vector():
        products = plain.loadings @ (plain.centroids @ vector) + plain.residuals @ vector
        products[plain.block_rows] += plain.block @ vector.astype(plain.block.dtype)

    ours = _each(lambda: list(probe.products(piece, vector[None], rough=True).scores()))
    yield Row("Piece: X·v", data, ours, "µs", "Factored", _each(times_vector))
    loadings, members = Rows.of(plain.loadings), np.arange(0, plain.shape[0], plain.shape[0] // 50, dtype=np.uint32)
    loads, out = np.ones(plain.loadings.shape[1]), np.empty(plain.shape[0])
    ours, theirs = (
        _each(lambda: project(loadings, members, loads, out, 0.0)),
        _each(lambda: plain.loadings[members] @ loads),
    )
    yield Row("Rows: Z·v for a leaf of 50 rows", data, ours, "µs", "Factored", theirs)


def _each(job):
    return 1e6 * timed(lambda: [job() for _ in range(50)], 3)[0] / 50
