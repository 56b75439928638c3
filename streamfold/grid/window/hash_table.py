"""A hash table that numbers and counts rows of 64-bit words. It holds the window's fingerprints, and the cells.

Rows are compared in full, so two of them never share a number. A row whose count falls to zero is forgotten and its
number reused; no tombstone stays behind, so the table is as fast after a billion rows as at the start.
"""

import numpy as np

from streamfold.grid.snapshot import State, grown
from streamfold.kernels import kernel


class Table:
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
        """Count rows of any 64-bit type. Return their numbers, and which rows were the first of their kind."""
        self._reserve(self.size + len(keys))
        numbers, firsts = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32)
        found = _look_up(_words(keys), *self._arrays(), self.counts, self.free[self.size :], numbers, firsts)
        self.size += found
        return numbers, firsts[:found]

    def remove(self, numbers: np.ndarray, weights: np.ndarray | None = None, keep: int = -1) -> tuple[int, np.ndarray]:
        """Uncount numbers in order, until only `keep` rows are left. Return how many were used, and those now free."""
        weights = np.ones(len(numbers), np.int64) if weights is None else weights
        before, homes = self.size, np.empty(len(numbers), np.int32)
        used, self.size = _remove(
            numbers, weights, keep, self._buckets, self.hashes, self.counts, self.free, before, homes
        )
        return used, self.free[self.size : before].copy()

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The number of each row, or -1."""
        numbers = np.empty(len(keys), np.int32)
        _look_up(_words(keys), *self._arrays(), self.counts, self.free, numbers, numbers[:0])
        return numbers

    def components(self, numbers: np.ndarray) -> np.ndarray:
        """A group, from 0, for each of these rising numbers. Rows of float64 join if one place differs, by 1."""
        parents, groups = np.full(len(self.counts), -1, np.int32), np.empty(len(self.counts), np.int32)
        above = (self.keys.take(numbers, axis=0).view(np.float64) + 1).view(np.uint64)
        _components(numbers.astype(np.int32), above, *self._arrays(), parents, groups)
        return groups.take(numbers)

    def state(self) -> State:
        return {"keys": self.keys, "hashes": self.hashes, "counts": self.counts, "free": self.free, "size": self.size}

    def load(self, state: State) -> None:
        self.keys, self.hashes, self.counts = state["keys"], state["hashes"], state["counts"]
        self.free, self.size = state["free"], state["size"]
        self._rehash()

    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._buckets, self.keys, self.hashes

    def _reserve(self, rows: int) -> None:
        if rows > (before := len(self.counts)):
            self.keys, self.hashes, self.counts = (grown(part, rows) for part in (self.keys, self.hashes, self.counts))
            self.free = np.concatenate([self.free, np.arange(before, len(self.counts), dtype=np.int32)])
            self._rehash()

    def _rehash(self) -> None:
        self._buckets = np.full(1 << (5 * len(self.counts)).bit_length(), -1, np.int32)
        _rehash(self._buckets, self.hashes, self.counts)


def _words(keys: np.ndarray) -> np.ndarray:
    return np.require(keys, requirements=["C", "W"]).view(np.uint64)


@kernel
def word_hash(word: np.uint64, place: int) -> np.uint64:
    """A word's share of its row's hash. Shares add up, so a neighbour's hash costs the same in any dimension."""
    word += np.uint64(place + 1) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(32))


@kernel
def _look_up(
    rows: np.ndarray,
    buckets: np.ndarray,
    keys: np.ndarray,
    hashes: np.ndarray,
    counts: np.ndarray,
    free: np.ndarray,
    numbers: np.ndarray,
    firsts: np.ndarray,
) -> int:
    """Fill in `numbers`. If there are `firsts` to fill in too, count the rows and give new ones a `free` number."""
    # Indices are unsigned, which spares the checks for negative ones.
    mask, found, width = np.uint64(len(buckets) - 1), 0, np.uint64(rows.shape[1])
    totals = np.zeros(len(rows), np.uint64)
    for j in range(rows.shape[1]):
        for i in range(len(rows)):
            totals[i] += word_hash(rows[i, j], j)
    # A loop with no branch reads the buckets, so that their cache misses overlap.
    for i in range(len(rows)):
        numbers[i] = buckets[totals[i] & mask]
    for i in range(len(rows)):
        total = totals[i]
        at = total & mask
        while buckets[at] >= 0:
            number = np.uint32(buckets[at])
            same = hashes[number] == total
            # One word's hash is a bijection, so it needs no second look.
            for k in range(width if same and width > 1 else np.uint64(0)):
                same &= keys[number, k] == rows[i, k]
            if same:
                break
            at = (at + np.uint64(1)) & mask
        if len(firsts):
            if buckets[at] < 0:
                number = np.uint32(free[found])
                buckets[at], hashes[number], firsts[found] = number, total, i
                for k in range(width):
                    keys[number, k] = rows[i, k]
                found += 1
            counts[np.uint32(buckets[at])] += 1
        numbers[i] = buckets[at]
    return found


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
    homes: np.ndarray,
) -> tuple[int, int]:
    mask, one = np.uint64(len(buckets) - 1), np.uint64(1)
    # A loop with no branch reads the buckets, so that their cache misses overlap.
    for i in range(len(numbers)):
        homes[i] = buckets[hashes[np.uint32(numbers[i])] & mask]
    used = 0
    while used < len(numbers) and size > keep:
        number = np.uint32(numbers[used])
        counts[number] -= weights[used]
        used += 1
        if counts[number] == 0:
            size -= 1
            free[size] = number
            hole = hashes[number] & mask
            while buckets[hole] != numbers[used - 1]:
                hole = (hole + one) & mask
            # Pull back each later entry that could no longer be reached across the hole.
            at = (hole + one) & mask
            while buckets[at] >= 0:
                if (at - hashes[np.uint32(buckets[at])]) & mask >= (at - hole) & mask:
                    buckets[hole] = buckets[at]
                    hole = at
                at = (at + one) & mask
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
    mask = len(buckets) - 1
    for i in range(len(numbers)):
        number = numbers[i]
        for j in range(keys.shape[1]):
            total = hashes[number] - word_hash(keys[number, j], j) + word_hash(above[i, j], j)
            at = np.int64(total) & mask
            while buckets[at] >= 0:
                other, at = buckets[at], (at + 1) & mask
                joined = hashes[other] == total and parents[other] >= 0
                for k in range(keys.shape[1] if joined else 0):
                    joined &= keys[other, k] == (above[i, k] if k == j else keys[number, k])
                # Rem's union: climb from both sides, pointing each step at the lower parent.
                a, b = number, other
                while joined and parents[a] != parents[b]:
                    if parents[a] < parents[b]:
                        a, b = b, a
                    parents[a], a = parents[b], parents[a]
    count = 0
    for i in range(len(numbers)):
        number = numbers[i]
        if parents[number] == number:
            count += 1
        groups[number] = count - 1 if parents[number] == number else groups[parents[number]]
