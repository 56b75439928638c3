"""The compiled loops over a piece's rows. They know a row as its entries, and as its row of the block if it has one."""

from typing import NamedTuple

import numpy as np

from streamfold.kernels import kernel, summing_kernel

_STRIDE = 128


class Entries(NamedTuple):
    """A CSR matrix. Unsigned indices are smaller than scipy's, and spare the loops a check for negative ones."""

    starts: np.ndarray
    picks: np.ndarray
    weights: np.ndarray


class DenseBlock(NamedTuple):
    """The dense residuals of the first rows: values × the row's step × the column's scale."""

    values: np.ndarray
    steps: np.ndarray
    scales: np.ndarray

    @classmethod
    def empty(cls) -> "DenseBlock":
        return cls(np.zeros((0, 0), np.int8), np.zeros(0), np.zeros(0))


@summing_kernel
def combine(
    starts: np.ndarray,
    picks: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    table: np.ndarray,
    bases: np.ndarray,
    shifts: np.ndarray,
    steps: np.ndarray,
    extra: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = entries[rows] · table + bases[rows] + shifts, and + steps[rows] × extra for as many as `extra` has."""
    width, one = np.uint64(out.shape[1]), np.uint64(1)
    if width == 1:
        shift, column, totals = shifts[0], table.reshape(-1), out.reshape(-1)
        for place in range(np.uint64(len(rows))):
            row = np.uint64(rows[place])
            total = bases[row] + shift + (steps[row] * extra[place, 0] if place < len(extra) else 0.0)
            entry, stop = np.uint64(starts[row]), np.uint64(starts[row + one])
            # Most rows have very few entries, for which a loop costs more than they do.
            if entry < stop:
                total += weights[entry] * column[picks[entry]]
                if entry + one < stop:
                    total += weights[entry + one] * column[picks[entry + one]]
                    for later in range(entry + one + one, stop):
                        total += weights[later] * column[picks[later]]
            totals[place] = total
        return
    for place in range(np.uint64(len(rows))):
        row = np.uint64(rows[place])
        base = bases[row]
        if place < len(extra):
            step = steps[row]
            for vector in range(width):
                out[place, vector] = base + shifts[vector] + step * extra[place, vector]
        else:
            for vector in range(width):
                out[place, vector] = base + shifts[vector]
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + one])):
            pick, weight = picks[entry], np.float64(weights[entry])
            for vector in range(width):
                out[place, vector] += weight * table[pick, vector]


@summing_kernel
def dots(matrix: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """matrix · vector in the vector's type, with no copy of a matrix that has fewer bits."""
    real = vector.dtype.type
    for row in range(np.uint64(len(matrix))):
        total = real(0)
        for column in range(np.uint64(matrix.shape[1])):
            total += real(matrix[row, column]) * vector[column]
        out[row] = total


@summing_kernel
def weighted_sum(matrix: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """out += factors · matrix, likewise. Taking rows in pairs halves the traffic on `out`."""
    real = factors.dtype.type
    for row in range(0, len(matrix), 2):
        first, second = np.uint64(row), np.uint64(min(row + 1, len(matrix) - 1))
        factor, other = factors[first], factors[second] if second > first else real(0)
        for column in range(np.uint64(matrix.shape[1])):
            out[column] += factor * real(matrix[first, column]) + other * real(matrix[second, column])


@summing_kernel
def form(entries: Entries, rows: np.ndarray, centroids: np.ndarray, of_block: DenseBlock, out: np.ndarray) -> None:
    """Write out the `rows` of a piece whose centroids are dense."""
    starts, picks, weights = entries
    block, steps, scales = of_block
    atoms, width = centroids.shape
    for place in range(np.uint64(len(rows))):
        row, filled = np.uint64(rows[place]), 0
        if row < len(block):
            step, filled = steps[row], block.shape[1]
            for column in range(np.uint64(filled)):
                out[place, column] = step * scales[column] * block[row, column]
        for column in range(np.uint64(filled), np.uint64(out.shape[1])):
            out[place, column] = 0
        for entry in range(starts[row], starts[row + np.uint64(1)]):
            pick, weight = picks[entry], np.float64(weights[entry])
            if pick < atoms:
                for column in range(np.uint64(width)):
                    out[place, column] += weight * centroids[pick, column]
            else:
                out[place, pick - atoms] += weight


@summing_kernel
def sparse_norms(entries: Entries, centroids: Entries, gram: np.ndarray, work: np.ndarray, out: np.ndarray) -> None:
    """The squared norm of each row of a piece whose centroids are sparse. `work` is a row of zeros, and stays so.

    If the rows have only loadings, the centroids' `gram` matrix may be given, which is far quicker.
    """
    starts, picks, weights = entries
    firsts, columns, values = centroids
    atoms = len(firsts) - 1
    for row in range(len(out)):
        norm = 0.0
        if len(gram):
            for entry in range(starts[row], starts[row + 1]):
                for other in range(starts[row], starts[row + 1]):
                    norm += gram[picks[entry], picks[other]] * weights[entry] * weights[other]
        for clearing in range(0 if len(gram) else 2):
            for entry in range(starts[row], starts[row + 1]):
                pick, weight = picks[entry], np.float64(weights[entry])
                if pick >= atoms:
                    norm += clearing * work[pick - atoms] ** 2
                    work[pick - atoms] = 0.0 if clearing else work[pick - atoms] + weight
                elif clearing:
                    for term in range(firsts[pick], firsts[pick + 1]):
                        norm += work[columns[term]] ** 2
                        work[columns[term]] = 0.0
                else:
                    for term in range(firsts[pick], firsts[pick + 1]):
                        work[columns[term]] += weight * values[term]
        out[row] = norm


@summing_kernel
def add_up(
    entries: Entries,
    of_block: DenseBlock,
    rows: np.ndarray,
    labels: np.ndarray,
    factors: np.ndarray,
    loads: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each of `rows` times its factor to its label's row of `loads` (its entries) and of `sums` (its block)."""
    starts, picks, weights = entries
    block, steps, _ = of_block
    for place in range(len(rows)):
        row, label, factor = np.uint64(rows[place]), np.uint64(labels[place]), factors[place]
        for entry in range(starts[row], starts[row + np.uint64(1)]):
            loads[label, picks[entry]] += factor * weights[entry]
        if row < len(block):
            factor *= steps[row]
            for column in range(np.uint64(block.shape[1])):
                sums[label, column] += factor * block[row, column]


@kernel
def keep_nearest(
    scores: np.ndarray,
    firsts: np.ndarray,
    members: np.ndarray,
    start: int,
    worst: np.ndarray,
    best: np.ndarray,
    found: np.ndarray,
) -> bool:
    """Offer the tuples of each row of `scores` to each query's heap: `best` and `found`, with the `worst` on top.

    A row's tuples are `start` + `members[firsts[row] : firsts[row + 1]]`. Of equal scores, the first to come stays.
    Returns whether any heap took a tuple.
    """
    width, size, taken = np.uint64(len(worst)), best.shape[1], False
    flat, stride = scores.reshape(-1), np.uint64(_STRIDE if width == 1 else 1)
    for first in range(np.uint64(0), np.uint64(len(scores)), stride):
        # Few scores are near, so many are tested at once: those of a row, or with one query those of several rows.
        last, nearer = min(first + stride, np.uint64(len(scores))), False
        if width == 1:
            for row in range(first, last):
                nearer |= flat[row] < worst[0]
        else:
            for query in range(width):
                nearer |= scores[first, query] < worst[query]
        for cell in range(first * width, last * width if nearer else first * width):
            row, query = (cell, np.uint64(0)) if width == 1 else (first, cell - first * width)
            score = scores[row, query]
            if not score < worst[query]:
                continue
            taken = True
            for member in range(firsts[row], firsts[row + np.uint64(1)]):
                place, child = 0, 1
                while child < size:
                    child += child + 1 < size and best[query, child + 1] > best[query, child]
                    if not best[query, child] > score:
                        break
                    best[query, place], found[query, place] = best[query, child], found[query, child]
                    place, child = child, 2 * child + 1
                best[query, place], found[query, place] = score, start + members[member]
                worst[query] = best[query, 0]
                if not score < worst[query]:
                    break
    return taken


@kernel
def keep_least(scores: np.ndarray, places: np.ndarray, least: np.ndarray) -> None:
    """Merge each row of `scores` into its rising row of `least`, which keeps its length."""
    size, width, lesser = least.shape[1], np.uint64(scores.shape[1]), np.empty(scores.shape[1] + 1)
    for row in range(np.uint64(len(scores))):
        own, count = np.uint64(places[row]), np.uint64(0)
        worst = least[own, size - 1]
        # Neither loop branches on a score, which the processor could not foresee.
        for column in range(width):
            lesser[count] = scores[row, column]
            count += np.uint64(scores[row, column] < worst)
        for place in range(count):
            score = lesser[place]
            for rank in range(np.uint64(size)):
                kept = least[own, rank]
                least[own, rank], score = min(kept, score), max(kept, score)


@summing_kernel
def least_within(scores: np.ndarray, norms: np.ndarray, steps: np.ndarray, slack: float, least: np.ndarray) -> None:
    """Lower each query's `least` to what its squared distance could be, were a row to move by `slack` of its steps."""
    for query in range(np.uint64(len(least))):
        lowest = least[query]
        for row in range(np.uint64(len(scores))):
            score, move = scores[row, query] - 1e-6 * norms[row], slack * steps[row]  # the norms are float32
            if score < 2 * (lowest + move * move):
                lowest = min(lowest, max(max(score, 0.0) ** 0.5 - move, 0.0) ** 2)
        least[query] = lowest


@kernel
def least(scores: np.ndarray, places: np.ndarray, values: np.ndarray) -> None:
    """The place and the value of the least score in each row."""
    for row in range(np.uint64(len(scores))):
        place, value = 0, scores[row, 0]
        for column in range(1, scores.shape[1]):
            score = scores[row, np.uint64(column)]
            place = column if score < value else place
            value = min(value, score)
        places[row], values[row] = place, value


@kernel
def rows_of(firsts: np.ndarray, members: np.ndarray, tuples: np.ndarray, out: np.ndarray) -> None:
    """The row of each of `tuples`, given a piece's `firsts` and `members`."""
    places = np.empty(len(members), np.uint32)
    for place in range(len(members)):
        places[members[place]] = place
    for at in range(len(tuples)):
        out[at] = np.searchsorted(firsts, places[tuples[at]], side="right") - 1
