"""C and Z for a section's rows, in sizes that choose themselves."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from streamfold.factors.coding import dictionary, residuals
from streamfold.factors.coding.coders import Code, Demands, greedy, nearest
from streamfold.factors.coding.dictionary import Work
from streamfold.factors.factored import Factored
from streamfold.factors.matrices import greatest_in_rows
from streamfold.factors.pddp.splitting import means, pddp
from streamfold.factors.section.packing import Quanta
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import Matrix

#: Unless told otherwise, a section has no more centroids than a byte can index.
_CENTROIDS = 256
#: Pure factors have this many loadings a row on average. Under a bound, no row has more than the second figure.
LOADINGS, _MOST_LOADINGS = 4, 24
#: The paper's loadings a row. It does not cut sparse centroids, but past so many terms its rows are as good as dense.
PAPER_LOADINGS, _PAPER_TERMS = 3, 10_000
#: What a loading costs on disk.
_LOADING_BITS = 16
#: Rows on which a choice is tried.
_TRIAL = 512


def factor(work: Work[Matrix], tolerances: np.ndarray | None, settings: FactorSettings) -> tuple[Quanta, Quanta]:
    """C and Z. With `tolerances`, they aim at the fewest bytes once residuals are added; else at the least error."""
    if settings.coder == "nearest":
        return _as_in_the_paper(work, settings)
    count = settings.centroids or min(max(len(work.norms) // 4, 8), 16 * max(work.rows.shape[1], 4), _CENTROIDS)
    if tolerances is None:
        return _pure(work, min(count, settings.max_centroids or count), settings)
    return _bounded(work._replace(weights=np.ones(len(tolerances))), tolerances, count, settings)


def _as_in_the_paper(work: Work[Matrix], settings: FactorSettings) -> tuple[Quanta, Quanta]:
    count = settings.centroids or min(max(int(work.weights.sum()) // 100, 8), 4 * _CENTROIDS)
    centroids = paper_centroids(work, min(count, settings.max_centroids or count))
    loadings = nearest(work.rows, centroids.matrix(sp.issparse(work.rows)), settings.loadings or PAPER_LOADINGS)
    return centroids, PAPER_GRAIN.packed(loadings)


def paper_centroids(work: Work[Matrix], count: int) -> Quanta:
    """The means of PDDP's leaves over all rows, hardly rounded."""
    labels = pddp(work.rows, count, work.weights, norms=work.norms, steps=40, accuracy=1e-6).labels()
    centroids = means(work.rows, labels, work.weights)
    if sp.issparse(centroids):
        centroids = dictionary.largest_terms(centroids, _PAPER_TERMS)
    return Quanta.rounded(centroids, np.zeros(1), 2**15 - 1)


def _pure(work: Work[Matrix], count: int, settings: FactorSettings) -> tuple[Quanta, Quanta]:
    (height, width), sparse = work.rows.shape, sp.issparse(work.rows)
    average = settings.loadings or min(LOADINGS, max(width // 3, 1))
    negligible = 1e-9 * np.median(work.norms) + 1e-7 * work.norms
    demands = Demands(negligible, np.zeros(height), np.zeros(height), average)
    enough = None if settings.centroids else 1e-8 * float(np.average(work.norms, weights=work.weights))
    # A sample of sparse rows has seen too few of the terms.
    learned, code, sample = dictionary.learn(work, count, demands, enough, every_row=sparse)
    typical = float(np.average(np.maximum(code.left, 1e-7 * sample.norms), weights=sample.weights)) / 2
    centroids = dictionary.packed(learned, code, sample, typical)
    matrix = centroids.matrix(sparse).astype(np.float32)
    demands = shared_out(work, matrix, demands._replace(most=settings.loadings or 2 * average), average)
    loadings = greedy(work.rows, work.norms, matrix, demands).loadings
    return without_unused(centroids, loading_grain(loadings, work.weights, typical, bounded=False).packed(loadings))


def shared_out(work: Work[Matrix | Factored], centroids: Matrix, demands: Demands, average: float) -> Demands:
    """`demands` with one price for all loadings, so that an `average` number a row go where they remove most error."""
    if average >= demands.most:
        return demands
    chosen = _trial(work)
    trial = work.take(chosen)
    code = greedy(trial.rows, trial.norms, centroids, demands.take(chosen))
    gains = np.sort(code.gains * np.repeat(trial.weights, np.diff(code.loadings.indptr)))
    spare = len(gains) - int(average * len(chosen))
    return demands._replace(floors=(gains[spare] if 0 < spare < len(gains) else 0.0) / work.weights)


class Grain(NamedTuple):
    """Loadings are multiples of `step`, or of a larger one in a row that would need over `most` of it."""

    step: float
    most: int

    def packed(self, loadings: sp.csr_array) -> Quanta:
        return Quanta.rounded(loadings, np.array([self.step]), self.most, top=self.step * 2**15)


#: The paper does not round its loadings; this is about as fine as float32.
PAPER_GRAIN = Grain(2**-20, 2**24)


def loading_grain(loadings: sp.csr_array, weights: np.ndarray, typical: float, bounded: bool) -> Grain:
    """A grain that adds little to a squared error of `typical`: a byte a loading, if that is fine enough."""
    step = 0.2 * float(np.sqrt(typical))
    coarsest = (greatest_in_rows(loadings) / 127) ** 2
    bytewise = (coarsest.max() if bounded else np.average(coarsest, weights=weights)) <= 2 * step**2
    return Grain(step, 127 if bytewise else 2**15 - 1)


def _bounded(work: Work[Matrix], tolerances: np.ndarray, count: int, settings: FactorSettings) -> tuple[Quanta, Quanta]:
    (height, width), sparse = work.rows.shape, sp.issparse(work.rows)
    typical = float(np.median(tolerances)) ** 2
    # Halving the squared error saves half a bit in each column of a dense residual. A sparse centroid brings its own
    # terms into the residual, so it must do much more to pay.
    share = 0.5 if sparse else 1 - 2 ** (-2 * _LOADING_BITS / width)
    demands = Demands(
        0.94 * tolerances**2, np.zeros(height), np.full(height, share), settings.loadings or _MOST_LOADINGS
    )
    early = demands._replace(most=min(demands.most, 2 * LOADINGS))
    learned, code, sample = dictionary.learn(work, count, early, None if settings.centroids else typical)
    centroids = dictionary.packed(learned, code, sample, typical)
    matrix = centroids.matrix(sparse).astype(np.float32)
    chosen = _trial(work)
    trial = work.take(chosen)
    saved = _bits_saved(trial, tolerances[chosen], matrix, greedy(*trial[:2], matrix, demands.take(chosen)))
    if not settings.centroids and saved * height / len(chosen) <= 6 * centroids.nbytes:
        return Quanta.empty(0, width), Quanta.empty(height, 0)
    loadings = greedy(work.rows, work.norms, matrix, demands).loadings
    return without_unused(centroids, loading_grain(loadings, work.weights, typical, bounded=True).packed(loadings))


def _bits_saved(trial: Work[Matrix], tolerances: np.ndarray, centroids: Matrix, code: Code) -> float:
    top = residuals.top_step(tolerances)
    plain, left = (
        residuals.cost(residuals.quantise(misses, tolerances, top)[0])
        for misses in (trial.rows, trial.rows - code.loadings @ centroids)
    )
    return plain - left - _LOADING_BITS * code.loadings.nnz


def _trial(work: Work[Matrix | Factored]) -> np.ndarray:
    height = len(work.norms)
    return np.sort(np.random.default_rng(1).choice(height, min(height, _TRIAL), replace=False))


def without_unused(centroids: Quanta, loadings: Quanta) -> tuple[Quanta, Quanta]:
    used = np.bincount(loadings.columns, minlength=loadings.shape[1]) > 0
    if used.all():
        return centroids, loadings
    return centroids.only_rows(np.flatnonzero(used)), loadings.renumbered(np.cumsum(used) - 1, int(used.sum()))
