"""What makes approximated vectors safe element by element. It only ever moves a value towards the true one."""

import numpy as np
import scipy.sparse as sp

from streamfold.factors.matrices import as_type, place_columns, scaled_columns
from streamfold.factors.section.packing import Packed, Quanta
from streamfold.kernels import kernel
from streamfold.tuples.batch import Matrix
from streamfold.tuples.profile import Profile


class Refinement(Packed, frozen=True):
    #: The range of each element of a dense vector, and of each sparse vector as a whole.
    least: np.ndarray
    greatest: np.ndarray
    #: The elements that Z·C + R leaves too coarse, and for each row their corrections in multiples of their `steps`.
    columns: np.ndarray
    steps: np.ndarray
    corrections: Quanta
    #: The fill values. In `Approximation.missing`, 2 stands for the first of them.
    markers: np.ndarray

    def applied(self, features: Matrix, rows: np.ndarray, profile: Profile) -> Matrix:
        """The `features` of these `rows`, corrected and inside their ranges. Dense ones are changed in place."""
        self._clip(features, profile)
        if not len(self.columns):
            return features
        corrections = scaled_columns(self.corrections.matrix(sp.issparse(features), rows), self.steps)
        if sp.issparse(features):
            placed = place_columns(corrections, self.columns.astype(np.int64), profile.width)
            features = as_type(features + placed, features.dtype)
        else:
            features[:, self.columns] += corrections
        self._clip(features, profile)
        return features

    def _clip(self, features: Matrix, profile: Profile) -> None:
        if sp.issparse(features):
            owners = np.searchsorted(range_ends(profile), features.indices, "right")
            np.clip(features.data, self.least[owners], self.greatest[owners], out=features.data)
        else:
            _clip_rows(features, *(np.array(limit, features.dtype) for limit in (self.least, self.greatest)))


def range_ends(profile: Profile) -> np.ndarray:
    """Where the features of each of a refinement's ranges end."""
    spans = [(profile.spans[column.name], column.sparse) for column in profile.numeric]
    return np.concatenate([np.arange(span.stop - 1 if whole else span.start, span.stop) + 1 for span, whole in spans])


@kernel
def _clip_rows(rows: np.ndarray, least: np.ndarray, greatest: np.ndarray) -> None:
    for place in range(len(rows)):
        row = rows[place]
        for column in range(len(row)):
            value = row[column] if row[column] > least[column] else least[column]
            row[column] = value if value < greatest[column] else greatest[column]
