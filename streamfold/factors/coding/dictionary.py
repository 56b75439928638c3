"""A section's centroids: PDDP's, found on a weighted sample and then refitted to the loadings that they attract."""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np
import scipy.sparse as sp

from streamfold.factors.coding.coders import Code, Demands, greedy
from streamfold.factors.factored import Factored
from streamfold.factors.matrices import as_type, blocks, csr, greatest_in_rows, scaled_rows, squared_norms
from streamfold.factors.pddp.splitting import Tree, means, pddp
from streamfold.factors.section.packing import Quanta
from streamfold.tuples.batch import Matrix

#: Sample rows for each centroid; half as many for a large dictionary.
_SAMPLE = 12
#: A sparse centroid keeps this many terms, or twice as many as a row has.
_TERMS = 200
#: For the sake of rows that combine centroids, a dictionary may take so many bytes a row, or have one for so many rows.
_ALLOWANCE, _ROWS_EACH = 10, 32


#: Compaction factors rows that are themselves `Factored`, without forming them.
_Rows = TypeVar("_Rows", bound=Matrix | Factored, covariant=True)


class Work(NamedTuple, Generic[_Rows]):
    """Rows as the factoring sees them: centred, scaled and float32."""

    rows: _Rows
    norms: np.ndarray
    #: How much each row's squared error counts.
    weights: np.ndarray

    def take(self, chosen: np.ndarray) -> Work[_Rows]:
        return Work(cast(_Rows, self.rows[chosen]), self.norms[chosen], self.weights[chosen])


def learn(
    work: Work[Matrix | Factored], count: int, demands: Demands, enough: float | None = None, every_row: bool = False
) -> tuple[Matrix, Code, Work[Matrix]]:
    """Up to `count` centroids of length 1; and a code of the sample, or of `every_row`, with those rows.

    Given a squared error that is small `enough`, only as many centroids as are worth their bytes.
    """
    height = len(work.norms)
    size = max(_SAMPLE * int(np.clip(count, 128, 512)), _SAMPLE // 2 * count)
    chosen, chances = _sample(work, height if every_row else size)
    rows, norms, weights = work.take(chosen)
    rows = rows.product(dtype=np.float32) if isinstance(rows, Factored) else rows
    sample, sparse = Work(rows, norms, weights / chances), sp.issparse(rows)
    if enough is not None and sparse:
        count = min(count, max(height // _ROWS_EACH, 8))
    # Refitting makes up for rough splits, but it would fill sparse centroids.
    tree = pddp(rows, count, sample.weights, norms=norms, least_scatter=8 * (enough or 0), steps=3 if sparse else 2)
    labels = tree.labels(None if enough is None or sp.issparse(rows) else _worthwhile(tree, rows, 1 / chances, enough))
    # With the fullest leaves first, the high byte of an index is mostly zero.
    centroids = means(rows, labels, sample.weights)[np.argsort(-np.bincount(labels, 1 / chances), kind="stable")]
    if sp.issparse(rows) and sp.issparse(centroids):
        centroids = largest_terms(centroids, max(_TERMS, 2 * rows.nnz // len(norms)))
    centroids = _normalised(centroids)
    code = greedy(rows, norms, centroids, demands.take(chosen))
    return centroids if sp.issparse(centroids) else _normalised(refit(sample, code.loadings, centroids)), code, sample


def refit(work: Work[Matrix | Factored], loadings: sp.csr_array, centroids: np.ndarray) -> np.ndarray:
    """The centroids that fit these `loadings` best. A little ridge holds the rarely used ones near where they were."""
    weighted = scaled_rows(loadings, work.weights)
    # Solving for the change, which is small, lets float32 do, once the sums are scaled so that they cannot overflow.
    weighted.data /= np.abs(weighted.data * loadings.data).max(initial=1e-30)
    weighted = as_type(weighted, np.float32).T
    normal, misses = (weighted @ loadings).toarray(order="F"), np.zeros_like(centroids)
    normal[np.diag_indices_from(normal)] += 1e-3 * normal.diagonal() + 1e-25
    for part in blocks(len(work.norms), centroids.shape[1], cells=1 << 21):
        rows = work.rows.product(part, np.float32) if isinstance(work.rows, Factored) else work.rows[part]
        misses += weighted[:, part] @ (rows - loadings[part] @ centroids)
    from scipy.linalg import cho_factor, cho_solve  # a tenth of a command's start, and tables never come here

    return centroids + cho_solve(cho_factor(normal, overwrite_a=True, check_finite=False), misses, check_finite=False)


def packed(centroids: Matrix, code: Code, sample: Work[Matrix | Factored], typical: float) -> Quanta:
    """Round each centroid as finely as its loadings ask, where rows are left with a squared error of `typical`."""
    Z, count = code.loadings, centroids.shape[0]
    weights = np.repeat(sample.weights, np.diff(Z.indptr))
    users, energies = (np.bincount(Z.indices, terms, count) for terms in (weights, weights * Z.data**2))
    allowed = 0.04 * typical * np.minimum(2 * users, sample.weights.sum() / count)
    terms = np.diff(centroids.indptr) if sp.issparse(centroids) else centroids.shape[1]
    steps = np.sqrt(12 * (allowed + 1e-30) / (terms * energies + 1e-30))
    most = 127 if sp.issparse(centroids) and typical > 0.01 * np.median(sample.norms) else 8191
    return Quanta.rounded(centroids, np.minimum(steps, greatest_in_rows(centroids) / 15), most)


def largest_terms(centroids: sp.csr_array, most: int) -> sp.csr_array:
    """Cut sparse centroids, which hold every term of their clusters, so that the rows that load on them stay sparse."""
    counts = np.diff(centroids.indptr)
    order = np.lexsort((-np.abs(centroids.data), np.repeat(np.arange(len(counts)), counts)))
    kept = np.sort(order[np.arange(centroids.nnz) - np.repeat(centroids.indptr[:-1], counts) < most])
    cut = csr(centroids.data[kept], centroids.indices[kept], np.minimum(counts, most), centroids.shape[1])
    cut.sort_indices()
    return cut


def _worthwhile(tree: Tree, sample: np.ndarray, stands_for: np.ndarray, enough: float) -> int:
    """How many of the leaves to keep: those that fit the allowance, or more while splits save more than they cost."""
    size = min(sample.shape[1], 3 * np.count_nonzero(sample[:64]) / len(sample[:64]) + 1)
    before = np.append(0, np.cumsum(stands_for[tree.order]))
    rows = before[tree.stops] - before[tree.starts]
    # What a node's rows would take as residuals from its mean: half a bit a column for each doubling of their scatter.
    # Small nodes fit their own mean too well, which the divisor makes up for.
    members = tree.stops - tree.starts
    variances = tree.scatters / tree.weights * members / np.maximum(members - 1, 1)
    taken = rows * size / 16 * np.log2(np.maximum(variances / max(enough, variances[0] / 1e4, 1e-300), 1))
    saved = np.cumsum(np.append(0, taken[tree.parents[1::2]] - taken[1::2] - taken[2::2] - size))
    return int(max(saved.argmax() + 1, _ALLOWANCE * rows[0] / size, rows[0] / _ROWS_EACH, 8))


def _normalised(centroids: Matrix) -> Matrix:
    return scaled_rows(centroids, 1 / np.sqrt(squared_norms(centroids) + 1e-60)).astype(np.float32)


def _sample(work: Work[Matrix | Factored], size: int) -> tuple[np.ndarray, np.ndarray]:
    """About `size` rows and the chance that each had. Far and heavy rows, which can do most harm, have the most."""
    height = len(work.norms)
    if height <= size:
        return np.arange(height), np.ones(height)
    chances = work.weights * (work.norms + np.average(work.norms, weights=work.weights) + 1e-30)
    certain = np.zeros(height, bool)
    for _ in range(4):
        chances[~certain] *= max(size - certain.sum(), 1) / chances[~certain].sum()
        certain = chances >= 1
        chances[certain] = 1
    chosen = np.flatnonzero(np.random.default_rng(0).random(height) < chances)
    return chosen, chances[chosen]
