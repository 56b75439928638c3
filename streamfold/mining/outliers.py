"""Outliers: tuples that are unusually far from their neighbours, at any of several sizes of neighbourhood.

Each tuple is measured against nested samples of the archive, by the distance to its ninth nearest in each. A small
sample holds too few of a group of anomalies for them to vouch for each other; a large one shows a tuple that lies just
off its own cluster. How far its numbers lie in their tails, as in Li et al.'s ECOD, shows one that is a little extreme
in many columns. The score is the greatest of those measures, each in units of what is usual for it.

As in Bay and Schwabacher's ORCA, a distance only falls as more of the sample is seen. So a search for the top few
drops most tuples early.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from streamfold.archive.read.parts import Part, Parts
from streamfold.factors.matrices import blocks, dense
from streamfold.kernels import kernel
from streamfold.mining.pieces import loops, probe, tables
from streamfold.mining.pieces.piece import Piece
from streamfold.mining.pieces.space import Space
from streamfold.mining.queries import answers
from streamfold.tuples.batch import Matrix

_SAMPLES = 32, 128, 512, 2048
_RANK = 9
#: A sample's usual distance is this quantile of its own tuples'.
_USUAL = 0.75
#: What is high is this quantile, and a score there is not drawn in below the cap.
_HIGH, _CAP = 0.99, 2.0
#: Among copies the usual distance is 0, so from one sample to the next it may fall only by this factor.
_FALL = 32
#: So many of the largest sample's tuples are measured for those quantiles.
_MEASURED = 1024
#: Tails are measured for up to so many dense numbers.
_WIDEST = 256


def outliers(parts: Parts, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and scores of the `n` most outlying tuples, greatest first."""
    rows, scores = np.arange(0), np.zeros(0)
    if not parts.tuples:
        return rows, scores
    space, n = Space(parts), min(n, parts.tuples)
    space.require(n, "n")
    reference = _reference(space)
    for part, (start, piece) in zip(parts, space, strict=True):
        ranking = _Ranking(piece, reference, _unseen(space, part, piece))
        order = np.argpartition(-ranking.bounds, min(2 * n, len(piece) - 1))
        # The likeliest rows go first, and set the bar that drops the rest.
        for group in (order[: 2 * n], order[2 * n :]):
            left = ranking.finish(np.sort(group), scores[-1] if len(scores) == n else -np.inf)
            places, tuples = piece.tuples_of(left)
            rows, scores = np.append(rows, start + tuples), np.append(scores, ranking.bounds[left][places])
            best = np.lexsort((rows, -scores))[:n]
            rows, scores = rows[best], scores[best]
    return rows, scores


def outlier_scores(parts: Parts, data: Any = None) -> np.ndarray:
    """The score of every tuple, or of each vector or record of `data`."""
    if data is None and not parts.tuples:
        return np.zeros(0)
    space = Space(parts)
    space.require(1, "n")
    reference = _reference(space)

    def scores(piece: Piece, unseen: np.ndarray) -> np.ndarray:
        ranking = _Ranking(piece, reference, unseen)
        ranking.finish(piece.rows, -np.inf)
        return piece.for_tuples(ranking.bounds)

    if data is not None:
        return answers(data, space, lambda piece: scores(piece, np.zeros(len(piece))))
    pieces = zip(parts, space, strict=True)
    return np.concatenate([scores(piece, _unseen(space, part, piece)) for part, (_, piece) in pieces])


class _Reference:
    """The largest sample, whose first tuples are the smaller ones, and the usual distance in each."""

    def __init__(self, sample: Matrix, numbers: int) -> None:
        """The first `numbers` features are not categories."""
        self.sample, count = sample, sample.shape[0]
        self.sizes = sorted({min(size, count) for size in _SAMPLES})
        # The nearest may be the tuple itself.
        self.rank = min(_RANK, 2 + count // 5, count)
        self.nbytes = sample.nbytes if isinstance(sample, np.ndarray) else 2 * sample.data.nbytes
        piece = tables.piece_of(sample[-_MEASURED:].copy())
        least, usual, highs = np.full((len(piece), self.rank), np.inf), [], []
        for level in range(len(self.sizes)):
            distances = piece.for_tuples(self.meet(piece, piece.rows, level, least))
            floor = usual[-1] / _FALL if usual else 0.0
            usual.append(max(np.quantile(distances, _USUAL), floor) or distances.mean() or 1.0)
            highs.append(np.quantile(distances, _HIGH) / usual[-1])
        self._usual, self._cap = usual, max(_CAP, highs[-1])
        self._highs = [self._cap, *(max(high, self._cap) for high in highs[1:])]
        unsorted = piece.sparse or numbers > _WIDEST
        #: A rising row for each number, and the surprise of a value that so many of the sample reach.
        self._sorted = np.zeros((0, count)) if unsorted else np.sort(dense(sample)[:, :numbers].T)
        self._surprises = -np.log(np.arange(1, count + 2) / (count + 1))
        self._surprises /= max(np.quantile(piece.for_tuples(self.tails(piece, piece.rows)), _USUAL), 1.0)
        self.greatest_tail = len(self._sorted) * self._surprises[0]

    def scores(self, distances: np.ndarray, level: int) -> np.ndarray:
        """`distances` in one sample, as scores. They rise with the distance.

        An ordinary cluster that happens to be thin in a middling sample would fill the top ranks. So where many tuples
        score high there, those scores are drawn in to what the largest sample gives as many.
        """
        ratios, high = distances / self._usual[level], self._highs[level]
        if high == self._cap:
            return ratios
        drawn_in = np.minimum(ratios, high) ** (np.log(self._cap) / np.log(high)) * np.maximum(ratios / high, 1)
        return np.where(ratios > 1, drawn_in, ratios)

    def tails(self, piece: Piece, rows: np.ndarray) -> np.ndarray:
        sums, numbers = np.zeros(len(rows)), len(self._sorted)
        for run in blocks(len(rows), min(len(piece.columns), 128)) if numbers else ():
            values = np.ascontiguousarray((piece.formed(rows[run])[:, :numbers] + piece.centre[:numbers]).T)
            _add_surprises(values, np.ascontiguousarray(self._sorted), self._surprises, sums[run])
        return sums

    def meet(self, piece: Piece, rows: np.ndarray, level: int, least: np.ndarray) -> np.ndarray:
        """Merge what a sample adds to the one before into the `least` squares of `rows`, and give their distances."""
        first = self.sizes[level - 1] if level else 0
        added = self.sample[first : self.sizes[level]]
        # Few rows take long strides, since each stride costs a table of all centroids.
        for stride in blocks(added.shape[0], 1, probe.most_vectors(piece) * (1 if len(rows) > 1024 else 4)):
            for run, scores in probe.distances(piece, added[stride], rough=True).scores(rows):
                loops.keep_least(scores, rows[run], least)
        squares = least[rows, -1]
        return np.sqrt(np.where(squares > 1e-13 * piece.norms[rows], squares, 0.0))  # or else all rounding


def _reference(space: Space) -> _Reference:
    def make() -> _Reference:
        tuples = space.parts.tuples
        drawn = np.random.default_rng(0).choice(tuples, min(_SAMPLES[-1], tuples), replace=False)
        return _Reference(space.tuples(drawn), space.layout.profile.width)

    return space.parts.source.cache.get(space.parts, "outlier sample", make, hold=True)


class _Ranking:
    """For each row of a piece, a bound on its score, which is the score once the row has met every sample."""

    def __init__(self, piece: Piece, reference: _Reference, unseen: np.ndarray) -> None:
        self._piece, self._reference, self._unseen = piece, reference, unseen
        self._least = np.full((len(piece), reference.rank), np.inf)
        self._scores, self.bounds = np.zeros(len(piece)), np.empty(len(piece))
        self._meet(piece.rows, 0)

    def finish(self, rows: np.ndarray, bar: float) -> np.ndarray:
        """Take `rows` through the other samples, and return those that stay above the `bar`."""
        if bar < self._reference.greatest_tail:
            self._scores[rows] = np.maximum(self._scores[rows], self._reference.tails(self._piece, rows))
            self.bounds[rows] = np.maximum(self.bounds[rows], self._scores[rows])
        for level in range(1, len(self._reference.sizes)):
            if len(rows := rows[self.bounds[rows] > bar]):
                self._meet(rows, level)
        return rows[self.bounds[rows] > bar]

    def _meet(self, rows: np.ndarray, level: int) -> None:
        distances = np.hypot(self._reference.meet(self._piece, rows, level, self._least), self._unseen[rows])
        self._scores[rows] = bounds = np.maximum(self._scores[rows], self._reference.scores(distances, level))
        for later in range(level + 1, len(self._reference.sizes)):
            bounds = np.maximum(bounds, self._reference.scores(distances, later))
        self.bounds[rows] = bounds


def _unseen(space: Space, part: Part, piece: Piece) -> np.ndarray:
    """What pure factors lost of each row. They may have moved an anomaly in among ordinary tuples."""
    if part.stored.entry.extent.outline.tolerance is not None:
        return np.zeros(len(piece))
    section = part.section()
    # Errors are in the section's own scales. Some of its features will do to compare those with the archive's.
    own = np.arange(0, section.profile.width, section.profile.width // 1000 + 1)
    ratios = section.scales[own] * space.factors[space.layout.places(section.profile, own)]
    return part.of(section.errors)[piece.members[piece.firsts[:-1]]] * np.median(ratios)


@kernel
def _add_surprises(values: np.ndarray, samples: np.ndarray, surprises: np.ndarray, sums: np.ndarray) -> None:
    """For each value of each number, by how many of that number's rising `samples` lie as far out on its side."""
    count, places = samples.shape[1], np.empty(len(sums), np.uint64)
    lesser = np.zeros(count, np.int64)
    for number in range(len(values)):
        sample, own = samples[number], values[number]
        # Equal values may differ by rounding.
        side = 1e-6 * (sample[count - 1 - count // 20] - sample[count // 20]) + 1e-14 * abs(sample[count // 2])
        for place in range(1, count):
            lesser[place] = lesser[place - 1] if sample[place] - sample[place - 1] <= side else place
        # All values are bisected in step, so that no comparison waits for the one before.
        places[:], size = 0, np.uint64(count)
        while size > 1:
            half = size >> np.uint64(1)
            for row in range(np.uint64(len(sums))):
                places[row] += half * np.uint64(sample[places[row] + half] <= own[row] + side)
            size -= half
        for row in range(np.uint64(len(sums))):
            found = sample[places[row]]
            up_to = np.int64(places[row]) + (found <= own[row] + side)
            below = lesser[places[row]] if found >= own[row] - side else up_to
            sums[row] += surprises[min(up_to, count - below)]
