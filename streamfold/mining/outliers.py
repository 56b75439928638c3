"""Outliers: tuples that are unusually far from their neighbours, at any of several sizes of neighbourhood.

Each tuple is measured against nested samples of the archive, by the distance to its ninth nearest in each. A small
sample holds too few of a group of anomalies for them to vouch for each other; a large one shows a tuple that lies just
off its own cluster. Mahalanobis's distance from the sample's ordinary tuples shows one that breaks a correlation.
The score is the greatest of those distances, each in units of what is usual for it.

As in Bay and Schwabacher's ORCA, a distance only falls as more of the sample is seen. So a search for the top few
drops most tuples early.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from streamfold.archive.read.parts import Part, Parts
from streamfold.factors.matrices import blocks, squared_norms
from streamfold.mining.pieces import loops, probe, tables
from streamfold.mining.pieces.piece import Piece
from streamfold.mining.pieces.space import Space
from streamfold.mining.queries import answers
from streamfold.tuples.batch import Matrix

_SAMPLES = 32, 128, 512, 2048
_RANK = 9
#: A sample's usual distance is this quantile of its own tuples'.
_USUAL = 0.75
#: So many of them are measured for that.
_MEASURED = 1024
#: Mahalanobis's distance is taken for up to so many numbers, with this share of their mean variance added to each.
_WIDEST, _RIDGE = 256, 0.02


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
        least, usual = np.full((len(piece), self.rank), np.inf), []
        scores = np.zeros(len(piece.members))
        for level in range(len(self.sizes)):
            distances = piece.for_tuples(self.meet(piece, piece.rows, level, least))
            # Among copies the usual distance is 0. Even on a line, it falls only as the sample grows.
            floor = usual[-1] * self.sizes[level - 1] / self.sizes[level] if usual else 0.0
            usual.append(max(np.quantile(distances, _USUAL), floor) or distances.mean() or 1.0)
            scores = np.maximum(scores, distances / usual[-1])
        self.usual = np.array(usual)
        #: The ordinary tuples' axes, each divided by their usual spread along it, and their mean along those.
        self._axes, self._middle = np.zeros((0, sample.shape[1])), np.zeros(0)
        ordinary = sample[-_MEASURED:][scores <= np.quantile(scores, _USUAL)]
        if not piece.sparse and 0 < numbers <= min(_WIDEST, ordinary.shape[0] // 4):
            variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(ordinary[:, :numbers].T / usual[0])))
            variances += _RIDGE * max(variances.mean(), 0.25 / numbers)
            self._axes = np.zeros((numbers, sample.shape[1]))
            self._axes[:, :numbers] = axes.T / (usual[0] * np.sqrt(variances[:, None]))
            self._middle = self._axes @ ordinary.mean(axis=0)
            spread = max(np.quantile(piece.for_tuples(self.mahalanobis(piece)), _USUAL), 1.0)
            self._axes, self._middle = self._axes / spread, self._middle / spread

    def mahalanobis(self, piece: Piece) -> np.ndarray:
        distances = np.zeros(len(piece))
        for run, along in probe.products(piece, self._axes, rough=True).scores() if len(self._axes) else ():
            along -= self._middle
            distances[run] = np.sqrt(squared_norms(along))
        return distances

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
        self._scores, self.bounds = reference.mahalanobis(piece), np.empty(len(piece))
        self._meet(piece.rows, 0)

    def finish(self, rows: np.ndarray, bar: float) -> np.ndarray:
        """Take `rows` through the other samples, and return those that stay above the `bar`."""
        for level in range(1, len(self._reference.sizes)):
            if len(rows := rows[self.bounds[rows] > bar]):
                self._meet(rows, level)
        return rows[self.bounds[rows] > bar]

    def _meet(self, rows: np.ndarray, level: int) -> None:
        distances = np.hypot(self._reference.meet(self._piece, rows, level, self._least), self._unseen[rows])
        usual = self._reference.usual[level:]
        self._scores[rows] = np.maximum(self._scores[rows], distances / usual[0])
        self.bounds[rows] = np.maximum(self._scores[rows], distances / usual.min())


def _unseen(space: Space, part: Part, piece: Piece) -> np.ndarray:
    """What pure factors lost of each row. They may have moved an anomaly in among ordinary tuples."""
    if part.stored.entry.extent.outline.tolerance is not None:
        return np.zeros(len(piece))
    section = part.section()
    # Errors are in the section's own scales. Some of its features will do to compare those with the archive's.
    own = np.arange(0, section.profile.width, section.profile.width // 1000 + 1)
    ratios = section.scales[own] * space.factors[space.layout.places(section.profile, own)]
    return part.of(section.errors)[piece.members[piece.firsts[:-1]]] * np.median(ratios)
