"""Nearest neighbours: an exact scan, at an addition for each loading.

Where only a rounded copy of a section is held, that is scanned first, and shows whether the section must be read.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from numbers import Real
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from streamfold.archive.read.parts import Parts, require_count
from streamfold.errors import SettingError
from streamfold.factors.matrices import blocks, scaled_rows, squared_norms
from streamfold.mining.pieces import loops, probe
from streamfold.mining.pieces.piece import Piece
from streamfold.mining.pieces.space import Space
from streamfold.mining.queries import as_features
from streamfold.tuples.batch import Matrix

Metric = Literal["euclidean", "cosine"]

#: Where scores may be off by rounding, so many more neighbours are fetched, and all are then measured directly.
_SPARE = 4
#: Float32 gives a score five digits if it is this share of the rows' squared norms.
_ROUGH = 3e-3


def neighbors(parts: Parts, given: Any, k: int | None, radius: float | None, metric: Metric) -> tuple[Any, Any]:
    """The distances and rows for each query, nearest first. The features that a query lacks (NaN) are ignored."""
    if metric not in ("euclidean", "cosine"):
        raise SettingError(f"There is no metric {metric!r}: use euclidean or cosine.")
    if radius is not None and not (isinstance(radius, Real) and radius >= 0):
        raise SettingError(f"radius cannot be {radius!r}: give a distance from 0 up.")
    queries, single = as_features(given, parts.layout)
    if k is None and radius is None:
        k = max(min(10, parts.tuples), 1)
    if k is not None:
        require_count(k, "k")
        if radius is None or parts.tuples:
            Space(parts).require(k if radius is None else 1, "k")
    distances: list[Any] = [None] * queries.shape[0]
    rows = list(distances)
    for ignored, places in _by_missing(queries):
        search = _Search(Space(parts, ignored), queries if len(places) == len(rows) else queries[places], metric)
        answers = search.within(radius) if radius is not None else search.nearest(k or 0)
        for place, (near, found) in zip(places, answers, strict=True):
            distances[place], rows[place] = near[:k], found[:k]
    if single:
        return distances[0], rows[0]
    if radius is not None:
        return distances, rows
    return np.array(distances, np.float64).reshape(-1, k or 0), np.array(rows, np.int64).reshape(-1, k or 0)


def _by_missing(queries: Matrix) -> Iterator[tuple[np.ndarray | None, np.ndarray]]:
    """The queries that lack the same features, after a mask of those."""
    sparse = sp.issparse(queries)
    if not np.isnan(queries.data if sparse else queries).any():
        yield None, np.arange(queries.shape[0])
        return
    groups: dict[tuple[int, ...], list[int]] = {}
    for place in range(queries.shape[0]):
        query = queries[place : place + 1]
        lacking = query.indices[np.isnan(query.data)] if sp.issparse(query) else np.flatnonzero(np.isnan(query))
        groups.setdefault(tuple(lacking.tolist()), []).append(place)
    for lacking, places in groups.items():
        ignored = np.zeros(queries.shape[1], bool)
        ignored[list(lacking)] = True
        if ignored.all():
            raise SettingError("A query has no value for any of the archive's features.")
        yield ignored if lacking else None, np.array(places)


class _Search:
    """A score is a squared Euclidean distance, or a cosine distance."""

    def __init__(self, space: Space, queries: Matrix, metric: Metric) -> None:
        self.space, self.cosine = space, metric == "cosine"
        self.queries = _unit(space.scaled(queries)) if self.cosine else space.scaled(queries)
        self.count = queries.shape[0]

    def nearest(self, k: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        size = min(k + _SPARE, self.space.parts.tuples)
        best, found = np.full((self.count, size), np.inf), np.full((self.count, size), -1)
        # Scores below `doubtful` may be mostly rounding, and are measured again.
        worst, doubtful, clipped = np.full(self.count, np.inf), 0.0, []
        for start, piece, asked in self._pieces(worst):
            own = (worst, best, found) if len(asked) == self.count else (worst[asked], best[asked], found[asked])
            taken = False
            for group, run, scores in self._scores(piece, asked, rough=True):
                heaps = own if self.count == 1 else (each[group] for each in own)
                taken |= loops.keep_nearest(scores, piece.firsts[run.start :], piece.members, start, *heaps)
            if not taken:
                continue
            if len(asked) < self.count:
                worst[asked], best[asked], found[asked] = own
            if piece.limits is not None and self.count == 1:
                clipped.append((start, piece))  # few pieces give one query a tuple, and fewer keep it
            elif piece.plain or piece.limits is not None:
                self._measure_within(start, piece, best, found)
                order = np.arange(self.count)[:, None], np.argsort(-best)  # a heap again
                best[:], found[:], worst[:] = best[order], found[order], best.max(axis=1)
            elif piece.delicate or piece.unfactored:
                rough = _ROUGH * (1.0 if self.cosine else piece.typical_norm)
                doubtful = max(doubtful, np.inf if piece.delicate else rough)
        for start, piece in clipped:
            self._measure_within(start, piece, best, found)
        if doubtful and len((pairs := np.nonzero(best < doubtful))[0]):
            best[pairs] = self._measured(pairs[0], found[pairs])
        order = np.arange(self.count)[:, None], np.lexsort((found, best))
        return zip(self._distances(best[order]), found[order], strict=True)

    def within(self, radius: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        hits, reach = [(np.arange(0), np.arange(0), np.zeros(0))], radius if self.cosine else radius / self.space.unit
        for start, piece, asked in self._pieces(np.full(self.count, reach * reach)):
            limits, near = self._limits(piece, reach), []
            for group, run, scores in self._scores(piece, asked, rough=False):
                rows, queries = np.nonzero(scores <= limits[run, None])
                places, tuples = piece.tuples_of(rows + run.start)
                near.append((asked[group][queries[places]], tuples))
            queries, tuples = map(np.concatenate, zip(*near, strict=True))
            scores = self._measured(queries, tuples, piece) if piece.plain else self._measured(queries, start + tuples)
            hits.append((queries, start + tuples, scores))
        queries, rows, scores = map(np.concatenate, zip(*hits, strict=True))
        distances = self._distances(scores)
        order = np.lexsort((rows, distances, queries))
        order = order[distances[order] <= radius]
        cuts = np.searchsorted(queries[order], np.arange(1, self.count))
        return zip(np.split(distances[order], cuts)[: self.count], np.split(rows[order], cuts), strict=False)

    def _pieces(self, limits: np.ndarray) -> Iterator[tuple[int, Piece, np.ndarray]]:
        """Exact pieces, each between its first row and the queries that may find a score within their `limits` in it.

        The caller may lower the limits as it goes, so the likeliest pieces come first.
        """
        space, everyone, waiting = self.space, np.arange(self.count), []
        parts = space.parts
        bounding = space.shared and parts.source.cache.limit and not self.cosine and self.count < len(parts)
        for part, (start, end) in zip(parts, pairwise(parts.starts.tolist()), strict=True) if self.count else ():
            piece = space.held(part) if bounding else space.exact(part)
            if piece.slack:
                waiting.append((self._least_possible(piece), start, part))
            else:
                yield start, piece, everyone
            parts.report(end)
        for least, start, part in sorted(waiting, key=lambda each: each[0].min()):
            if len(asked := np.flatnonzero(least <= limits)):
                yield start, space.exact(part), asked

    def _measure_within(self, start: int, piece: Piece, best: np.ndarray, found: np.ndarray) -> None:
        """Put the true scores in `best` for those rows `found` that are in the piece."""
        pairs = np.nonzero((start <= found) & (found < start + len(piece.members)))
        if len(pairs[0]):
            best[pairs] = self._measured(pairs[0], found[pairs] - start, piece)

    def _least_possible(self, piece: Piece) -> np.ndarray:
        """For each query, a score that no tuple of a rounded piece can be under."""
        least = np.full(self.count, np.inf)
        for group, run, scores in self._scores(piece, np.arange(self.count), rough=False):
            loops.least_within(scores, piece.norms[run], piece.block.steps[run], piece.slack, least[group])
        return least

    def _limits(self, piece: Piece, radius: float) -> np.ndarray:
        """For each row, the greatest score that rounding, here or in `reconstruct`, could make of `radius`."""
        rounding = 4 * float(np.finfo(self.space.layout.dtype).eps)
        if self.cosine:
            return np.full(len(piece), radius + 2 * rounding)
        reach = radius + piece.blur + rounding * np.sqrt(piece.norms + piece.centre @ piece.centre)
        return reach**2 + 1e-14 * piece.norms

    def _scores(self, piece: Piece, asked: np.ndarray, rough: bool) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """Groups of the `asked` queries and runs of rows, with their scores."""
        factors = self._inverse_lengths(piece) if self.cosine else None
        for group in [slice(0, 1)] if self.count == 1 else blocks(len(asked), 1, probe.most_vectors(piece)):
            queries = self.queries if self.count == 1 else self.queries[asked[group]]
            if self.cosine:
                scorer = probe.products(piece, -queries, rough=rough)
            else:
                scorer = probe.distances(piece, queries, rough=rough)
            for run, scores in scorer.scores():
                if factors is not None:
                    scores *= factors[run, None]
                    scores += 1
                yield group, run, scores

    def _inverse_lengths(self, piece: Piece) -> np.ndarray:
        def make() -> np.ndarray:
            squares = piece.norms
            if not piece.sparse:
                squares = probe.distances(piece, np.zeros((1, len(piece.centre)))).all()[:, 0]
            return np.where(squares > 1e-12 * piece.norms, squares, np.inf) ** -0.5

        return self.space.parts.source.cache.get(piece, "inverse lengths", make, hold=True)

    def _measured(self, queries: np.ndarray, rows: np.ndarray, piece: Piece | None = None) -> np.ndarray:
        """The score of each query and row, from the tuple itself. With a `piece`, rows count from its first."""
        scores, order, layout = np.empty(len(rows)), np.argsort(rows), self.space.layout
        for run in blocks(len(rows), 256 if layout.sparse else layout.width):
            pairs = order[run]
            tuples = self.space.tuples(rows[pairs]) if piece is None else piece.tuples(rows[pairs], layout.width)
            these = self.queries[queries[pairs]]
            if piece is not None and not piece.sparse:
                # A query is centred as the tuples were, so that it is exactly 0 from its copy.
                tuples, these = (tuples + piece.centre, these) if self.cosine else (tuples, these - piece.centre)
            if self.cosine:
                tuples = _unit(tuples)
                blank = squared_norms(tuples) * squared_norms(these) == 0
                scores[pairs] = np.where(blank, 1.0, squared_norms(tuples - these) / 2)
            else:
                scores[pairs] = squared_norms(tuples - these)
        return scores

    def _distances(self, scores: np.ndarray) -> np.ndarray:
        scores = np.maximum(scores, 0.0)
        return scores if self.cosine else np.sqrt(scores) * self.space.unit


def _unit(vectors: Matrix) -> Matrix:
    norms = squared_norms(vectors)
    return scaled_rows(vectors, np.where(norms > 0, norms, np.inf) ** -0.5)
