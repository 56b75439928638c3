"""Outliers: the tuples with the greatest mean distance to their nearest neighbours in a sample of the archive.

Distance, unlike a tuple's residual, also finds an anomaly that got a centroid of its own; and in a sample, a burst of
like anomalies is too thin to vouch for itself. As in Bay and Schwabacher's ORCA, a tuple's score only falls as more of
the sample is seen, so most tuples are dropped after its first few hundred.
"""

from __future__ import annotations

import numpy as np

from streamfold.archive.read.parts import Part, Parts
from streamfold.mining.pieces import loops, probe
from streamfold.mining.pieces.piece import Piece
from streamfold.mining.pieces.space import Space
from streamfold.tuples.batch import Matrix

_SAMPLE = 8192
_NEIGHBORS = 16
_FIRST = 128


def outliers(parts: Parts, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and scores of the `n` most outlying tuples, greatest first."""
    space, rows, scores = Space(parts), np.arange(0), np.zeros(0)
    if not parts.tuples:
        return rows, scores
    n = min(n, parts.tuples)
    space.require(n, "n")
    drawn = np.random.default_rng(0).choice(parts.tuples, min(_SAMPLE, parts.tuples), replace=False)
    sample = space.tuples(drawn)
    for part, (start, piece) in zip(parts, space, strict=True):
        ranking = _Ranking(piece, sample, _unseen(space, part, piece))
        order = np.argsort(-ranking.scores(piece.rows))
        # The likeliest rows go first, and set the bar that drops the rest.
        for group in (order[: 2 * n], order[2 * n :]):
            left = ranking.finish(np.sort(group), scores[-1] if len(scores) == n else -np.inf)
            places, tuples = piece.tuples_of(left)
            rows, scores = np.append(rows, start + tuples), np.append(scores, ranking.scores(left)[places])
            best = np.lexsort((rows, -scores))[:n]
            rows, scores = rows[best], scores[best]
    return rows, scores


class _Ranking:
    """Each row's least squared distances in as much of the sample as it has met."""

    def __init__(self, piece: Piece, sample: Matrix, unseen: np.ndarray) -> None:
        self._piece, self._sample, self._unseen = piece, sample, unseen
        # The nearest of all may be the tuple itself, and does not count.
        self._least = np.full((len(piece), min(1 + _NEIGHBORS, 2 + sample.shape[0] // 20, sample.shape[0])), np.inf)
        self._meet(piece.rows, slice(_FIRST))

    def scores(self, rows: np.ndarray) -> np.ndarray:
        distances = np.sqrt(self._least[rows, 1:].clip(0))
        return np.hypot(distances.sum(axis=1) / max(distances.shape[1], 1), self._unseen[rows])

    def finish(self, rows: np.ndarray, bar: float) -> np.ndarray:
        """Take `rows` through the rest of the sample, and return those that stay above the `bar`."""
        seen = _FIRST
        while len(rows := rows[self.scores(rows) > bar]) and seen < self._sample.shape[0]:
            # Few rows take long strides, since each stride costs a table of all centroids.
            stride = min(seen, probe.most_vectors(self._piece) * (1 if len(rows) > 1024 else 4))
            self._meet(rows, slice(seen, seen + stride))
            seen += stride
        return rows

    def _meet(self, rows: np.ndarray, some: slice) -> None:
        for run, scores in probe.distances(self._piece, self._sample[some], rough=True).scores(rows):
            loops.keep_least(scores, rows[run], self._least)


def _unseen(space: Space, part: Part, piece: Piece) -> np.ndarray:
    """What pure factors lost of each row. They may have moved an anomaly in among ordinary tuples."""
    if part.stored.entry.extent.outline.tolerance is not None:
        return np.zeros(len(piece))
    section = part.section()
    # Errors are in the section's own scales. Some of its features will do to compare those with the archive's.
    own = np.arange(0, section.profile.width, section.profile.width // 1000 + 1)
    ratios = section.scales[own] * space.layout.factors[space.layout.places(section.profile, own)]
    return part.of(section.errors)[piece.members[piece.firsts[:-1]]] * np.median(ratios)
