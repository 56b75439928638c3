"""The space in which an archive is mined."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from streamfold.archive.read.parts import Part, Parts
from streamfold.errors import SettingError
from streamfold.factors.matrices import csr, dense, with_entries
from streamfold.mining.pieces.piece import Piece
from streamfold.mining.pieces.unpacking import scaled, unpack
from streamfold.tuples.batch import Matrix, stack


class Space:
    """Each feature is divided by its archive-wide scale. The `ignored` features count for nothing."""

    def __init__(self, parts: Parts, ignored: np.ndarray | None = None) -> None:
        self.parts, self.layout = parts, parts.layout
        self._factors = self.layout.factors if ignored is None else np.where(ignored, 0.0, self.layout.factors)
        self._shared = ignored is None

    def __iter__(self) -> Iterator[tuple[int, Piece]]:
        """Each piece, after the row of its first tuple."""
        self.parts.source.require_open()
        for part, start in zip(self.parts, self.parts.starts.tolist(), strict=False):
            yield start, self._piece(part)
            self.parts.report(start + len(part))

    def _piece(self, part: Part) -> Piece:
        if not self._shared:
            return unpack(part, self._factors)
        return part.source.cache.get(part, "piece", lambda: self._to_hold(part), hold=True)

    def _to_hold(self, part: Part) -> Piece:
        piece = unpack(part, self._factors)
        if piece.unfactored:
            # The block is most of the section anyway, and a search will want to measure its results there.
            part.section(hold=True)
        return piece

    def require(self, count: int, name: str) -> None:
        """`count` of the tuples are asked for, as the argument of this `name`."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise SettingError(f"{name} cannot be {count!r}: give a whole number from 1 up.")
        if not self.parts.tuples:
            raise SettingError("There are no tuples to mine: the archive, or the selection from it, is empty.")
        if count > self.parts.tuples:
            raise SettingError(f"{name} cannot be {count:,}: there are only {self.parts.tuples:,} tuples.")
        if not self.layout.width:
            raise SettingError("The archive has no features to mine: all of its columns are kept.")

    def scaled(self, features: Matrix) -> Matrix:
        """`features` in scaled units and float64, with typical values for missing ones."""
        if sp.issparse(features) and self.layout.sparse:
            features = sp.csr_array(features, dtype=np.float64)
            features = with_entries(
                features, np.where(np.isnan(features.data), self.layout.typical[features.indices], features.data)
            )
        else:
            features = dense(features)
            features = np.where(np.isnan(features), self.layout.typical, features)
        return scaled(features, self._factors)

    def tuples(self, rows: np.ndarray) -> Matrix:
        """The reconstructed tuples at `rows`, scaled. A missing value is just what their pieces have in its place."""
        parts, order = self.parts.take(rows)
        features = self._filled(parts[0]) if len(parts) == 1 else stack([self._filled(part) for part in parts])
        return self.scaled(features if order is None else features[order])

    def _filled(self, part: Part) -> Matrix:
        features, sparse = part.features(), self.layout.sparse
        values = features.data if sparse else features
        if not (gaps := np.isnan(values)).any():
            return features
        section = part.section()
        rows, columns = (where[gaps] for where in features.tocoo().coords) if sparse else np.nonzero(gaps)
        formed = section.factored(section.copies.rows_of(part.tuples)).product()
        guesses = self.layout.placed(sp.csr_array(formed) if sparse else formed, section.profile, absent=0.0)
        absent = np.isin(columns, self.layout.absent(part.stored.summary))
        values[gaps] = np.where(absent, self.layout.typical[columns], guesses[rows, columns])
        return features

    def unscaled(self, vectors: np.ndarray, columns: np.ndarray) -> Matrix:
        """Vectors in scaled units and some `columns`, as features. They are dense unless that would be huge."""
        values, width = (vectors * self.layout.scales[columns]).astype(self.layout.dtype), self.layout.width
        wide = csr(values.reshape(-1), np.tile(columns, len(values)), np.full(len(values), len(columns)), width)
        wide.eliminate_zeros()
        return wide if self.layout.sparse and len(values) * width > 1 << 25 else wide.toarray()
