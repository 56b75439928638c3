"""Details: a few 32-bit words that go with each point, so that traits can name what its coordinates hide.

A category has a code for its value. Where numbers are sketched, a tuple shows one stripe of them, chosen by its
fingerprint, so that a cluster's tuples together show all; and it shows its strongest numbers, to be described alone.
A word of 0 tells nothing, so details from before a profile grew are simply padded.
"""

import numpy as np
import scipy.sparse as sp

from streamfold.kernels import kernel
from streamfold.tuples.profile import Column

#: The numbers in a stripe; and the strongest that are shown, of dense and of sparse columns.
STRIPE, STRONGEST, STRONGEST_SPARSE = 32, 4, 12
#: The code of a category's missing value.
MISSING = 1
#: An element of a sparse column is named by 64 bits: the column's number, then this many for the index.
INDEX_BITS = 48


class DetailPlaces:
    """Words are given out in the order of the columns, so a profile that grows only adds words at the end."""

    def __init__(self) -> None:
        self.width = 0
        self.categories: list[int] = []
        #: The stripe's number from 1, its values, the strongest elements' numbers from 1, and their values.
        self.dense: slice | None = None
        #: The strongest elements' names, in two words each, and their values.
        self.sparse: slice | None = None
        self._has_dense = False

    def allot(self, column: Column, mixed: bool) -> None:
        """`mixed` says whether the coordinates up to this column can no longer be read as numbers."""
        self._has_dense |= column.numeric and not column.sparse
        if not column.numeric:
            self.categories.append(self._words(1).start)
        if mixed and self._has_dense and not self.dense:
            self.dense = self._words(1 + STRIPE + 2 * STRONGEST)
        if mixed and column.sparse and not self.sparse:
            self.sparse = self._words(3 * STRONGEST_SPARSE)

    def _words(self, count: int) -> slice:
        self.width += count
        return slice(self.width - count, self.width)


def codes_of(hashes: np.ndarray) -> np.ndarray:
    """The code for each of a category's hashes."""
    return np.where(hashes == 0, MISSING, np.maximum(hashes >> np.uint64(32), MISSING + 1)).astype(np.uint32)


def dense_words(numbers: np.ndarray, fingerprints: np.ndarray) -> np.ndarray:
    words = np.zeros((len(numbers), 1 + STRIPE + 2 * STRONGEST), np.uint32)
    _dense_words(np.require(numbers, requirements=["C", "W"]), fingerprints, words, words.view(np.float32))
    return words


def read_dense(words: np.ndarray, alone: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some elements, by number; and for each tuple, its places among those, and their values or else NaN.

    The strongest would bias a mean, so they are given only for tuples that are described `alone`, or nearly so.
    """
    stripes, stored = words[:, 0].astype(np.int64) - 1, words.view(np.float32)
    strongest = words[alone, 1 + STRIPE : -STRONGEST].astype(np.int64) - 1
    present = np.unique(np.concatenate([stripes, strongest.ravel() // STRIPE]))
    firsts = np.searchsorted(present, stripes).astype(np.int32) * STRIPE
    places = firsts[:, None] + np.arange(STRIPE + STRONGEST, dtype=np.int32) % STRIPE
    values = np.empty(places.shape)
    values[:, :STRIPE], values[:, STRIPE:], values[stripes < 0] = stored[:, 1 : 1 + STRIPE], np.nan, np.nan
    shown = (strongest >= 0) & (strongest // STRIPE != stripes[alone, None])
    places[alone, STRIPE:] = np.searchsorted(present, strongest // STRIPE) * STRIPE + strongest % STRIPE
    values[alone, STRIPE:] = np.where(shown, stored[alone, -STRONGEST:], np.nan)
    return (present[:, None] * STRIPE + np.arange(STRIPE)).ravel(), places, values


def sparse_names(matrix: sp.csr_array, widths: list[int]) -> np.ndarray:
    """The name of each stored element of sparse columns of these `widths`, side by side."""
    starts = np.cumsum([0, *widths[:-1]])
    owners = np.searchsorted(starts, matrix.indices, "right") - 1
    return (owners << INDEX_BITS) + (matrix.indices - starts[owners])


def sparse_words(matrix: sp.csr_array, widths: list[int]) -> np.ndarray:
    chosen = np.full((len(matrix.indptr) - 1, STRONGEST_SPARSE), -1)
    _choose_sparse(matrix.data.astype(np.float64), matrix.indptr.astype(np.int64), chosen)
    names, values = np.append(sparse_names(matrix, widths), 0), np.append(matrix.data.clip(-3e38, 3e38), 0)
    return np.hstack([names[chosen].view(np.uint32), values[chosen].astype(np.float32).view(np.uint32)])


def read_sparse(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each tuple's strongest elements, by name, and their values; NaN where there is none."""
    values = words[:, -STRONGEST_SPARSE:].view(np.float32)
    return words[:, :-STRONGEST_SPARSE].copy().view(np.int64), np.where(values != 0, values, np.nan)


@kernel
def _choose(values: np.ndarray, start: int, stop: int, chosen: np.ndarray) -> None:
    """Fill `chosen`, which comes as -1, with the places of the largest values from `start` to `stop`."""
    least = 0.0
    for at in range(start, stop):
        size = abs(values[at])
        if size > least:
            rank = len(chosen) - 1
            while rank > 0 and (chosen[rank - 1] < 0 or abs(values[chosen[rank - 1]]) < size):
                chosen[rank] = chosen[rank - 1]
                rank -= 1
            chosen[rank] = at
            least = abs(values[chosen[-1]]) if chosen[-1] >= 0 else 0.0


@kernel
def _choose_sparse(values: np.ndarray, starts: np.ndarray, chosen: np.ndarray) -> None:
    for i in range(len(chosen)):
        _choose(values, starts[i], starts[i + 1], chosen[i])


@kernel
def _dense_words(numbers: np.ndarray, fingerprints: np.ndarray, words: np.ndarray, values: np.ndarray) -> None:
    width, chosen = numbers.shape[1], np.empty(STRONGEST, np.int64)
    for i in range(len(numbers)):
        stripe = np.int64(fingerprints[i] >> np.uint64(40)) % ((width + STRIPE - 1) // STRIPE)
        words[i, 0] = stripe + 1
        for j in range(STRIPE):
            values[i, 1 + j] = numbers[i, stripe * STRIPE + j] if stripe * STRIPE + j < width else np.nan
        chosen.fill(-1)
        _choose(numbers[i], 0, width, chosen)
        for j in range(STRONGEST):
            words[i, 1 + STRIPE + j] = chosen[j] + 1
            values[i, 1 + STRIPE + STRONGEST + j] = numbers[i, chosen[j]] if chosen[j] >= 0 else 0
