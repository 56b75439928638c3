"""C and Z of the exact features: a few centroids, and for each tuple a loading of 1 on one of them."""

import numpy as np
import scipy.sparse as sp

from streamfold.factors.matrices import csr, place_columns
from streamfold.factors.section.packing import Packed
from streamfold.tuples.batch import Matrix
from streamfold.tuples.profile import Profile


class Leaves(Packed, frozen=True):
    """The centroids are the means of PDDP's leaves, in the features' own units."""

    #: The features that the centroids of sparse tuples use. None for dense tuples.
    columns: np.ndarray | None
    centroids: np.ndarray
    #: Each tuple's centroid.
    labels: np.ndarray

    def matrix(self, profile: Profile) -> Matrix:
        if self.columns is None:
            return self.centroids
        return place_columns(sp.csr_array(self.centroids), self.columns.astype(np.int64), profile.width)

    def factors(self, profile: Profile) -> tuple[Matrix, sp.csr_array]:
        ones = np.ones(len(self.labels), np.float32)
        return self.matrix(profile), csr(ones, self.labels, ones.astype(np.int32), len(self.centroids))
