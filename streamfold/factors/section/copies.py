"""Repeated tuples. A section keeps each distinct one once, as a *row*, and a small index for every tuple."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from streamfold.factors.matrices import entries, row_starts
from streamfold.factors.section.packing import Packed, narrow
from streamfold.kernels import kernel
from streamfold.tuples.batch import Matrix


class Copies(Packed, frozen=True):
    """Which row each tuple is. A merged section has a *part* for each section that it was made from."""

    part_tuples: np.ndarray
    part_rows: np.ndarray
    #: For each part, each tuple's row, counted from the part's first so that merging does not widen it. Rows are
    #: numbered in order of first appearance. None if every tuple has a row of its own.
    indices: list[np.ndarray | None]

    @classmethod
    def of(cls, values: Matrix) -> tuple[Copies, Matrix]:
        """Find the repeats in `values`, and return the rows with them. A few repeats are not worth an index."""
        tuples, width = values.shape
        words = np.ascontiguousarray(entries(values)).view(np.uint32).reshape(-1, values.dtype.itemsize // 4)
        if sp.issparse(values):
            words = np.column_stack([words, values.indices.astype(np.uint32)])
        index, firsts = np.empty(tuples, np.int64), np.empty(tuples, np.int64)
        table = np.full(1 << (2 * tuples).bit_length(), -1, np.int32)
        starts = row_starts(values) * words.shape[1]
        rows = _number_rows(words.reshape(-1), starts, table, np.empty(tuples, np.uint64), index, firsts)
        if rows > 1 and (tuples - rows) * min(width, 8) <= tuples:
            return cls(np.array([tuples]), np.array([tuples]), [None]), values
        return cls(np.array([tuples]), np.array([rows]), [narrow(index)]), values[firsts[:rows]]

    @classmethod
    def joined(cls, all_copies: Sequence[Copies]) -> Copies:
        return cls(
            np.concatenate([copies.part_tuples for copies in all_copies]),
            np.concatenate([copies.part_rows for copies in all_copies]),
            [index for copies in all_copies for index in copies.indices],
        )

    def only(self, kept: np.ndarray) -> tuple[Copies, np.ndarray]:
        """The tuples of a mask, with their rows numbered anew in the same order; and the parts that still have any."""
        rows = np.split(self.rows_of(), np.cumsum(self.part_tuples)[:-1])
        masks = np.split(kept, np.cumsum(self.part_tuples)[:-1])
        parts = np.flatnonzero([mask.any() for mask in masks])
        indices = [np.unique(rows[part][masks[part]], return_inverse=True)[1] for part in parts]
        tuples, counts = np.array([(len(index), index.max() + 1) for index in indices]).T
        stored = [None if self.indices[p] is None else narrow(index) for p, index in zip(parts, indices, strict=True)]
        return Copies(tuples, counts, stored), parts

    @property
    def tuples(self) -> int:
        return int(self.part_tuples.sum())

    @property
    def rows(self) -> int:
        return int(self.part_rows.sum())

    def rows_of(self, tuples: np.ndarray | None = None) -> np.ndarray:
        """The row of each of `tuples`, or of every tuple."""
        ends, firsts = np.cumsum(self.part_tuples), np.cumsum(self.part_rows) - self.part_rows
        if tuples is None:
            parts = zip(self.indices, self.part_tuples, firsts, strict=True)
            return np.concatenate(
                [first + (np.arange(size) if index is None else index) for index, size, first in parts]
            )
        parts = np.searchsorted(ends, tuples, side="right")
        rows = tuples - (ends - self.part_tuples)[parts]
        for part in np.flatnonzero(np.bincount(parts)):
            if (index := self.indices[part]) is not None:
                inside = parts == part
                rows[inside] = index[rows[inside]]
        return rows + firsts[parts]

    def counts(self) -> np.ndarray:
        """How many tuples each row stands for."""
        return np.bincount(self.rows_of(), minlength=self.rows)


@kernel
def _number_rows(
    words: np.ndarray, starts: np.ndarray, table: np.ndarray, hashes: np.ndarray, index: np.ndarray, firsts: np.ndarray
) -> int:
    """Number the distinct runs of `words` through an open hash table. Runs with equal hashes are still compared."""
    rows, mask = 0, len(table) - 1
    for at in range(len(index)):
        run = words[starts[at] : starts[at + 1]]
        code = np.uint64(0)
        for place in range(len(run)):
            mixed = np.uint32(run[place] + np.uint32(place + 1) * np.uint32(0x9E3779B1))
            code += np.uint64(mixed) * np.uint64(np.uint32(mixed * np.uint32(0x85EBCA6B)) ^ (mixed >> np.uint32(15)))
        slot = np.int64(((code ^ (code >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)) >> np.uint64(32)) & mask
        while table[slot] >= 0:
            first = firsts[table[slot]]
            if hashes[table[slot]] == code and starts[first + 1] - starts[first] == len(run):
                other, differing = words[starts[first] : starts[first + 1]], np.uint32(0)
                for place in range(len(run)):
                    differing |= run[place] ^ other[place]
                if differing == 0:
                    break
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot], hashes[rows], firsts[rows] = rows, code, at
            rows += 1
        index[at] = table[slot]
    return rows
