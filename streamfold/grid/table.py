"""A hash table that numbers and counts rows of 64-bit words. It holds the window's fingerprints, and the cells.

Rows are compared in full, so two of them never share a number. A row whose count falls to zero is forgotten and its
number reused; no tombstone stays behind, so the table is as fast after a billion rows as at the start.
"""

import numpy as np

from streamfold.grid.state import Stateful, grown
from streamfold.kernels import kernel


class Table(Stateful):
    def __init__(self, width: int) -> None:
        #: By number: the row, its hash and its count, which is 0 where the number is free.
        self.keys = np.zeros((0, width), np.uint64)
        self.hashes = np.zeros(0, np.uint64)
        self.counts = np.zeros(0, np.int64)
        #: The numbers not in use are `free[size:]`.
        self.free = np.zeros(0, np.int32)
        self.size = 0
        self._buckets = np.full(1, -1, np.int32)

    def __len__(self) -> int:
        return self.size

    def add(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Count rows (any 64-bit type, compared by bits). Return their numbers, and which rows were the first of a kind."""
        self._reserve(self.size + len(keys))
        numbers, firsts = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32)
        found = _add(_words(keys), *self._arrays(), self.counts, self.free[self.size :], numbers, firsts)
        self.size += found
        return numbers, firsts[:found]

    def remove(self, numbers: np.ndarray, weights: np.ndarray | None = None, keep: int = -1) -> tuple[int, np.ndarray]:
        """Uncount numbers in order, until only `keep` rows are left. Return how many were used, and those now free."""
        weights = np.ones(len(numbers), np.int64) if weights is None else weights
        before = self.size
        used, self.size = _remove(numbers, weights, keep, self._buckets, self.hashes, self.counts, self.free, before)
        return used, self.free[self.size : before].copy()

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The number of each row, or -1."""
        numbers = np.empty(len(keys), np.int32)
        _find(_words(keys), *self._arrays(), numbers)
        return numbers

    def components(self, numbers: np.ndarray) -> np.ndarray:
        """Groups, from 0, of these rows: two are joined if, read as float64, they differ by 1 in just one place."""
        parents = np.full(len(self.counts), -1, np.int32)
        groups = np.empty(len(numbers), np.int32)
        above = (self.keys[numbers].view(np.float64) + 1).view(np.uint64)
        _components(numbers.astype(np.int32), above, *self._arrays(), parents, groups)
        roots = numbers[groups == numbers]
        parents[roots] = np.arange(len(roots))
        return parents[groups]

    def load(self, state: dict) -> None:
        super().load(state)
        self._rehash()

    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._buckets, self.keys, self.hashes

    def _reserve(self, rows: int) -> None:
        if rows > (before := len(self.counts)):
            self.keys, self.hashes, self.counts = (grown(part, rows) for part in (self.keys, self.hashes, self.counts))
            self.free = np.concatenate([self.free, np.arange(before, len(self.counts), dtype=np.int32)])
            self._rehash()

    def _rehash(self) -> None:
        self._buckets = np.full(1 << (4 * len(self.counts)).bit_length(), -1, np.int32)
        _rehash(self._buckets, self.hashes, self.counts)


def _words(keys: np.ndarray) -> np.ndarray:
    return np.require(keys, requirements="CW").view(np.uint64)


@kernel
def word_hash(word: np.uint64, place: int) -> np.uint64:
    """A word's share of its row's hash. Shares add up, so a neighbour's hash costs the same in any dimension."""
    word += np.uint64(place + 1) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(32))


@kernel
def _probe(
    rows: np.ndarray, i: int, total: np.uint64, buckets: np.ndarray, keys: np.ndarray, hashes: np.ndarray
) -> int:
    """The bucket that holds `rows[i]`, whose hash is `total`, or the empty one where it would go."""
    mask = len(buckets) - 1
    at = np.int64(total) & mask
    while buckets[at] >= 0:
        number = buckets[at]
        if hashes[number] == total:
            same = True
            for j in range(rows.shape[1]):
                same &= keys[number, j] == rows[i, j]
            if same:
                break
        at = (at + 1) & mask
    return at


@kernel
def _row_hash(rows: np.ndarray, i: int) -> np.uint64:
    total = np.uint64(0)
    for j in range(rows.shape[1]):
        total += word_hash(rows[i, j], j)
    return total


@kernel
def _add(
    rows: np.ndarray,
    buckets: np.ndarray,
    keys: np.ndarray,
    hashes: np.ndarray,
    counts: np.ndarray,
    free: np.ndarray,
    numbers: np.ndarray,
    firsts: np.ndarray,
) -> int:
    found = 0
    for i in range(len(rows)):
        total = _row_hash(rows, i)
        at = _probe(rows, i, total, buckets, keys, hashes)
        number = buckets[at]
        if number < 0:
            number = buckets[at] = free[found]
            hashes[number] = total
            for j in range(rows.shape[1]):
                keys[number, j] = rows[i, j]
            firsts[found] = i
            found += 1
        counts[number] += 1
        numbers[i] = number
    return found


@kernel
def _find(rows: np.ndarray, buckets: np.ndarray, keys: np.ndarray, hashes: np.ndarray, numbers: np.ndarray) -> None:
    for i in range(len(rows)):
        numbers[i] = buckets[_probe(rows, i, _row_hash(rows, i), buckets, keys, hashes)]


@kernel
def _remove(
    numbers: np.ndarray,
    weights: np.ndarray,
    keep: int,
    buckets: np.ndarray,
    hashes: np.ndarray,
    counts: np.ndarray,
    free: np.ndarray,
    size: int,
) -> tuple[int, int]:
    mask = len(buckets) - 1
    used = 0
    while used < len(numbers) and size > keep:
        number = numbers[used]
        counts[number] -= weights[used]
        used += 1
        if counts[number] == 0:
            size -= 1
            free[size] = number
            hole = np.int64(hashes[number]) & mask
            while buckets[hole] != number:
                hole = (hole + 1) & mask
            # Pull back each later entry that could no longer be reached across the hole.
            at = (hole + 1) & mask
            while buckets[at] >= 0:
                if (at - np.int64(hashes[buckets[at]])) & mask >= (at - hole) & mask:
                    buckets[hole] = buckets[at]
                    hole = at
                at = (at + 1) & mask
            buckets[hole] = -1
    return used, size


@kernel
def _rehash(buckets: np.ndarray, hashes: np.ndarray, counts: np.ndarray) -> None:
    mask = len(buckets) - 1
    for number in range(len(counts)):
        if counts[number]:
            at = np.int64(hashes[number]) & mask
            while buckets[at] >= 0:
                at = (at + 1) & mask
            buckets[at] = number


@kernel
def _components(
    numbers: np.ndarray,
    above: np.ndarray,
    buckets: np.ndarray,
    keys: np.ndarray,
    hashes: np.ndarray,
    parents: np.ndarray,
    groups: np.ndarray,
) -> None:
    """Union-find over `numbers`. `parents` comes filled with -1; `above` is their rows with 1 added everywhere."""
    for number in numbers:
        parents[number] = number
    probe = np.empty((1, keys.shape[1]), np.uint64)
    for i in range(len(numbers)):
        number = numbers[i]
        for j in range(keys.shape[1]):
            probe[0, j] = keys[number, j]
        for j in range(keys.shape[1]):
            probe[0, j] = above[i, j]
            total = hashes[number] - word_hash(keys[number, j], j) + word_hash(above[i, j], j)
            other = buckets[_probe(probe, np.int64(0), total, buckets, keys, hashes)]
            probe[0, j] = keys[number, j]
            if other >= 0 and parents[other] >= 0:
                a, b = _root(parents, number), _root(parents, other)
                parents[max(a, b)] = min(a, b)
    for i in range(len(numbers)):
        groups[i] = _root(parents, numbers[i])


@kernel
def _root(parents: np.ndarray, number: int) -> int:
    while parents[number] != number:
        parents[number] = parents[parents[number]]
        number = parents[number]
    return number
