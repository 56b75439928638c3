"""A clustering of an archive, and the paper's two measures of one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.archive.read.parts import require_count
from streamfold.errors import SettingError
from streamfold.mining.pieces import probe
from streamfold.mining.pieces.dataset import Dataset
from streamfold.mining.pieces.space import Space
from streamfold.mining.queries import answers
from streamfold.tuples.batch import Matrix

if TYPE_CHECKING:
    from streamfold.mining.explaining import Explanation


@dataclass(frozen=True)
class Clustering:
    #: Each tuple's cluster, from 0.
    labels: np.ndarray = field(repr=False)
    #: Each cluster's mean, as features.
    centroids: Matrix = field(repr=False)
    sizes: np.ndarray
    #: For each cluster, the sum of its tuples' squared distances from its centroid, in scaled units.
    scatters: np.ndarray = field(repr=False)
    _space: Space = field(repr=False)
    #: PDDP's splits.
    tree: Splits | None = field(default=None, repr=False)
    #: How many rounds k-means took.
    iterations: int | None = None

    @classmethod
    def of(cls, data: Dataset, labels: np.ndarray, centroids: np.ndarray, scatters: np.ndarray, **more: Any) -> Self:
        """From a label for each row, and the clusters' figures in the space of `data`."""
        sizes = np.rint(np.bincount(labels, data.weights, len(centroids))).astype(np.int64)
        with np.errstate(over="ignore"):
            scatters = scatters * data.space.unit * data.space.unit
        return cls(data.for_tuples(labels), data.features(centroids), sizes, scatters, data.space, **more)

    def predict(self, data: Any) -> np.ndarray:
        """The cluster with the nearest centroid, for each vector or record of `data`."""
        centroids = self._space.scaled(sp.csr_array(self.centroids) if self._space.layout.sparse else self.centroids)
        return answers(data, self._space, lambda piece: piece.for_tuples(probe.nearest(piece, centroids)[0]))

    def explain(self) -> list[Explanation]:
        """What sets each cluster apart from the others."""
        from streamfold.mining.explaining import explain_labels

        return explain_labels(self._space.parts, self.labels, len(self.sizes))

    @property
    def scatter(self) -> float:
        """The sum of `scatters`; scikit-learn calls it inertia."""
        return float(self.scatters.sum())

    def entropy(self, classes: Any) -> float:
        """How mixed the clusters are in the tuples' known `classes`: 0 if each is pure."""
        return entropy(self.labels, classes)


@dataclass(frozen=True)
class Splits:
    """PDDP's tree, with an entry for each node. Node 0 is the root, and split i made nodes 2i + 1 and 2i + 2."""

    #: The root's is -1.
    parents: np.ndarray
    sizes: np.ndarray
    scatters: np.ndarray
    #: The node of each cluster.
    leaves: np.ndarray

    @classmethod
    def above(
        cls, parents: np.ndarray, leaves: np.ndarray, sizes: np.ndarray, scatters: np.ndarray, means: np.ndarray
    ) -> Splits:
        """The tree with these figures in its `leaves`."""
        tree = cls(parents, np.zeros(len(parents), np.int64), np.zeros(len(parents)), leaves)
        tree.sizes[leaves], tree.scatters[leaves] = sizes, scatters
        centres = dict(zip(leaves.tolist(), means, strict=True))
        for left in range(len(parents) - 2, 0, -2):
            node, both, first = int(parents[left]), slice(left, left + 2), centres.pop(left)
            tree.sizes[node], apart = tree.sizes[both].sum(), centres.pop(left + 1) - first
            share = tree.sizes[left + 1] / tree.sizes[node]
            tree.scatters[node] = tree.scatters[both].sum() + share * tree.sizes[left] * (apart @ apart)
            centres[node] = first + share * apart
        return tree

    def cut(self, k: int) -> np.ndarray:
        """For each cluster, the one that it was part of when there were only `k`: index it with the labels."""
        require_count(k, "k")
        if k > len(self.leaves):
            raise SettingError(f"k cannot be {k}: the tree has {len(self.leaves)} leaves.")
        nodes = self.leaves
        while (later := nodes >= 2 * k - 1).any():
            nodes = np.where(later, self.parents[nodes], nodes)
        return np.unique(nodes, return_inverse=True)[1]


def entropy(labels: np.ndarray, classes: Any) -> float:
    """The mean over all tuples of their cluster's entropy, in nats. Tuples whose class is missing are left out."""
    try:
        if not isinstance(classes, pa.ChunkedArray):
            classes = pa.chunked_array([pa.array(classes, from_pandas=True)])
        coded = classes.combine_chunks().dictionary_encode()
    except (TypeError, pa.ArrowException) as error:
        raise SettingError(f"classes must be single values of one type, one for each tuple: {error}") from None
    if len(classes) != len(labels):
        raise SettingError(f"There are {len(classes):,} classes for {len(labels):,} tuples: give one for each.")
    codes = coded.indices.fill_null(-1).to_numpy()
    labels, kinds = labels[codes >= 0].astype(np.int64), max(len(coded.dictionary), 1)
    pairs, counts = np.unique(labels * kinds + codes[codes >= 0], return_counts=True)
    return float(counts @ np.log(np.bincount(labels)[pairs // kinds] / counts) / max(len(labels), 1))
