"""The space in which an archive is mined."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from streamfold.archive.read.parts import Part, Parts, require_count
from streamfold.errors import SettingError
from streamfold.factors.matrices import csr, dense, greatest_in_rows, with_entries
from streamfold.kernels import kernel
from streamfold.mining.pieces import tables
from streamfold.mining.pieces.piece import FARTHEST, Piece, scaled
from streamfold.mining.pieces.unpacking import is_factored, unpack
from streamfold.tuples.batch import Matrix, stack

#: A piece is held exactly if it then takes at most this share of an array that has each category as one column.
_HELD_SHARE = 1 / 4
#: Vectors of a spread outside this range are mined in a unit of their own, so that squares keep their digits.
_ORDINARY = 1e-60, 1e60


class Space:
    """Each feature is divided by its archive-wide scale, and all by `unit`. `ignored` features count for nothing."""

    def __init__(self, parts: Parts, ignored: np.ndarray | None = None) -> None:
        self.parts, self.layout = parts, parts.layout
        #: A distance here, times this, is one in the archive's scaled units.
        self.unit = parts.source.cache.get(self.layout, "unit", lambda: _unit(parts), hold=False)
        self.factors = self.layout.factors if self.unit == 1 else self.layout.factors / self.unit
        if ignored is not None:
            self.factors = np.where(ignored, 0.0, self.factors)
        self.shared = ignored is None

    @cached_property
    def scales(self) -> np.ndarray:
        return self.layout.scales if self.unit == 1 else self.layout.scales * self.unit

    def __iter__(self) -> Iterator[tuple[int, Piece]]:
        """Each exact piece, after the row of its first tuple."""
        for part, start in zip(self.parts, self.parts.starts.tolist(), strict=False):
            yield start, self.exact(part)
            self.parts.report(start + len(part))

    def held(self, part: Part) -> Piece:
        """The piece that is kept between calls. Where it has `slack`, its numbers are rounded."""
        part.source.require_open()
        if not self.shared:
            return self._made(part)
        return part.source.cache.get(part, "piece", lambda: self._to_hold(part), hold=True)

    def exact(self, part: Part) -> Piece:
        """The piece whose rows are just what `reconstruct` gives."""
        part.source.require_open()
        held = part.source.cache.held(part, "piece") if self.shared else None
        if held is not None and not held.slack:
            return held
        if not self.shared or is_factored(part):
            return self.held(part)
        piece = self._latest(part)
        return self.held(part) if _is_held_exactly(piece, part) else piece

    def _latest(self, part: Part) -> Piece:
        return part.source.cache.get(part, "exact piece", lambda: self._made(part), hold=False)

    def _made(self, part: Part) -> Piece:
        if is_factored(part):
            return unpack(part, self.factors)
        codes = part.codes()
        categories = scaled(self.layout.one_hot(codes), self.factors) if codes.size else None
        return tables.piece_of(self.scaled(part.numbers()), categories)

    def _to_hold(self, part: Part) -> Piece:
        if not is_factored(part):
            piece = self._latest(part)
            return piece if _is_held_exactly(piece, part) else tables.rounded(piece)
        piece = unpack(part, self.factors)
        if piece.unfactored:
            # The block is most of the section anyway, and a search will want to measure its results there.
            part.section(hold=True)
        return piece

    def require(self, count: int, name: str) -> None:
        """`count` of the tuples are asked for, as the argument of this `name`."""
        require_count(count, name)
        if not self.parts.tuples:
            raise SettingError("There are no tuples to mine: the archive, or the selection from it, is empty.")
        if count > self.parts.tuples:
            raise SettingError(f"{name} cannot be {count:,}: there are only {self.parts.tuples:,} tuples.")
        if not self.layout.width:
            raise SettingError("The archive has no features to mine: all of its columns are kept.")

    def scaled(self, features: Matrix) -> Matrix:
        """All `features`, or the first ones, in this space and float64, with typical values for missing ones."""
        if sp.issparse(features) and self.layout.sparse:
            features = sp.csr_array(features, dtype=np.float64)
            typical = self.layout.typical[features.indices]
            return scaled(
                with_entries(features, np.where(np.isnan(features.data), typical, features.data)), self.factors
            )
        features = np.ascontiguousarray(dense(features), np.float64)
        out, width = np.empty(features.shape), features.shape[1]
        _scale(features, np.array(self.layout.typical[:width]), np.array(self.factors[:width]), out)
        return out

    def tuples(self, rows: np.ndarray) -> Matrix:
        """The tuples at `rows`, scaled. A missing value is just what their pieces have in its place."""
        parts, order = self.parts.take(rows, scattered=is_factored(self.parts[0]))
        features = self._filled(parts[0]) if len(parts) == 1 else stack([self._filled(part) for part in parts])
        return self.scaled(features if order is None else features[order])

    def _filled(self, part: Part) -> Matrix:
        features, sparse = part.features(), self.layout.sparse
        values = features.data if sp.issparse(features) else features
        if not (gaps := np.isnan(values)).any() or not is_factored(part):
            return features
        section = part.section().approximated
        assert section is not None
        rows, columns = (
            (where[gaps] for where in features.tocoo().coords) if sp.issparse(features) else np.nonzero(gaps)
        )
        formed = section.factored(section.copies.rows_of(part.tuples)).product()
        guesses = self.layout.placed(sp.csr_array(formed) if sparse else formed, section.profile, absent=0.0)
        absent = np.isin(columns, self.layout.absent(part.stored.summary))
        values[gaps] = np.where(absent, self.layout.typical[columns], guesses[rows, columns])
        return features

    def unscaled(self, vectors: np.ndarray, columns: np.ndarray) -> Matrix:
        """Vectors of this space in some `columns`, as features."""
        return self.widened(vectors * self.scales[columns], columns)

    def widened(self, vectors: np.ndarray, columns: np.ndarray) -> Matrix:
        """Vectors in some `columns`, at full width. They are dense unless that would be huge."""
        values, width = vectors.astype(self.layout.dtype), self.layout.width
        wide = csr(values.reshape(-1), np.tile(columns, len(values)), np.full(len(values), len(columns)), width)
        wide.eliminate_zeros()
        return wide if self.layout.sparse and len(values) * width > 1 << 25 else wide.toarray()


def _is_held_exactly(piece: Piece, part: Part) -> bool:
    layout = part.source.layout
    columns = layout.profile.width + len(layout.profile.categories)
    return part.source.cache.exact or piece.nbytes <= _HELD_SHARE * len(part) * columns * layout.dtype.itemsize


def _unit(parts: Parts) -> float:
    """1, or a power of two near the spread of the archive's first tuples. Numbers have scales already."""
    layout, sections = parts.layout, parts.source.sections
    if layout.dtype == np.float32 or not any(column.role == "vector" for column in layout.profile.numeric):
        return 1.0
    first = Part(parts.source, sections[0]) if not parts else parts[0]
    features = first.take(np.arange(0, len(first), len(first) // 64 + 1)).features()
    halves = with_entries(features, features.data / 2) if sp.issparse(features) else features / 2
    with np.errstate(over="ignore", invalid="ignore"):
        apart = halves[1:] - halves[:-1] if len(first) > 1 else halves
        apart = (
            with_entries(apart, apart.data * layout.factors[apart.indices])
            if sp.issparse(apart)
            else apart * layout.factors
        )
    spreads = greatest_in_rows(apart)
    spread = float(np.sort(spreads[spreads > 0])[np.count_nonzero(spreads) // 2]) if spreads.any() else 1.0
    return 1.0 if _ORDINARY[0] < spread < _ORDINARY[1] else 2.0 ** np.clip(np.floor(np.log2(spread)), -1000, 1000)


@kernel
def _scale(features: np.ndarray, typical: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(features)):
        for column in range(np.uint64(len(factors))):
            value = features[row, column]
            value = (value if value == value else typical[column]) * factors[column]
            out[row, column] = min(max(value, -FARTHEST), FARTHEST)
