"""The tuples that an archive, or a selection from it, is made of: some or all of each of a list of sections."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.archive.format.store import Store
from streamfold.archive.format.stored import StoredSection, damage_of
from streamfold.archive.read.cache import Cache
from streamfold.archive.read.layout import Layout
from streamfold.archive.read.opening import in_latest_roles, readable
from streamfold.errors import ArchiveError, SettingError
from streamfold.factors.rule import span_of
from streamfold.factors.section.section import Section
from streamfold.tuples.batch import Batch, Matrix, stack, table_of

#: A batch has about so many features in all, unless its size is given.
_BATCH_CELLS = 1 << 19
_WIDE_BATCH_CELLS = 1 << 25

Found = TypeVar("Found")


class Source:
    """What an archive and all selections from it share: the sections as they were when it was opened."""

    def __init__(self, store: Store, skip_damaged: bool) -> None:
        #: What is wrong with each section, or each partition's list of them, that was left out.
        self.skipped: list[str] = []
        sections = [
            stored
            for writer in readable(store, self.skipped if skip_damaged else None)
            for stored in writer.stored(writer.entries)
        ]
        if skip_damaged:
            faults = damage_of(sections)
            sections = [stored for stored, fault in zip(sections, faults, strict=True) if not fault]
            self.skipped += filter(None, faults)
        self.sections = in_latest_roles(sections)
        self.timed = any(stored.entry.extent.times for stored in self.sections)
        self.cache = Cache()
        self.closed = False

    @cached_property
    def layout(self) -> Layout:
        self.require_open()
        return Layout(self.sections)

    def close(self) -> None:
        self.closed = True
        self.cache.clear()

    def require_open(self) -> None:
        if self.closed:
            raise ArchiveError("This archive was closed, or compacted after this selection was made. Open it again.")


@dataclass(frozen=True, eq=False)
class Part:
    source: Source
    stored: StoredSection
    #: Which of the section's tuples, in their order; None for all of them.
    tuples: np.ndarray | None = None
    #: Tuples that are looked up here and there are worth holding their section for. A pass over all holds nothing.
    scattered: bool = False

    def __len__(self) -> int:
        return self.stored.entry.tuples if self.tuples is None else len(self.tuples)

    def take(self, chosen: np.ndarray, scattered: bool = False) -> Part:
        if len(chosen) == len(self) and np.array_equal(chosen, np.arange(len(self))):
            return self
        return Part(self.source, self.stored, self.of(np.arange(self.stored.entry.tuples))[chosen], scattered)

    def of(self, whole: Any) -> Any:
        """This part's share of an array or a matrix that has a row for each tuple of the section."""
        return whole if self.tuples is None else whole[self.tuples]

    @property
    def nbytes(self) -> int:
        """Those of the factors and the stored columns, until mining has made a piece; then all that is held."""
        piece, section = self.source.cache.held(self, "piece"), self.source.cache.held(self.stored, "section")
        if piece is None:
            return self.section().nbytes + self.stored.entry.columns.size * len(self) // self.stored.entry.tuples
        approximation = section and section.approximated and section.approximated.contents.approximation
        block = piece.block.values
        shared = block.nbytes if approximation and approximation.residuals.block is block else 0
        return piece.nbytes + (0 if section is None else section.nbytes - shared)

    def section(self, *, hold: bool = False) -> Section:
        """Of its exact values, only those of the section that was read last are held."""

        def read() -> Section:
            section = self.stored.read_factors()
            return replace(section, exact_values=lambda: self._latest("exact values", section.exact_values))

        self.source.require_open()
        return self.source.cache.get(self.stored, "section", read, hold=hold or self.scattered)

    def columns(self, names: tuple[str, ...], coded: bool = False) -> dict[str, pa.Array | pa.ChunkedArray]:
        """Those of the named columns, other than vectors, that the section has, in the types of its own profile.

        If `coded`, text may come as a dictionary array, which is quicker to read, to compare and to take from.
        """
        if self.tuples is None:
            self.source.require_open()
            return self.stored.read_columns(names, coded)
        found = self._latest(f"columns {names} {coded}", lambda: self.stored.read_columns(names, coded))
        return {name: array.take(self.tuples) for name, array in found.items()}

    def vector(self, name: str) -> Matrix:
        if self.tuples is None:
            self.source.require_open()
            return self.stored.read_vector(name)
        if name in self.stored.summary.bounds:
            section = self.section()
            return span_of(section.values(self.tuples), section.profile, section.profile.by_name[name])
        return self._latest(f"vector {name}", lambda: self.stored.read_vector(name))[self.tuples]

    def times(self) -> np.ndarray | None:
        times = self._latest("times", self.stored.read_times)
        return None if times is None else self.of(times)

    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        """Each tuple's offset and row."""
        offsets, rows = self._latest("positions", self.stored.read_positions)
        return self.of(offsets), self.of(rows)

    def _latest(self, kind: str, read: Callable[[], Found]) -> Found:
        """Batches and look-ups often ask the same of one section again."""
        self.source.require_open()
        return self.source.cache.get(self.stored, kind, read, hold=False)

    def codes(self) -> np.ndarray:
        """The feature of each tuple's value in each category."""
        names = tuple(column.name for column in self.stored.summary.profile.categories)
        return self.source.layout.codes(self.columns(names), len(self))

    def batch(self) -> Batch:
        if self.tuples is None:
            self.source.require_open()
            return self.stored.read_batch()
        section = self.section()
        table = table_of(self.columns(tuple(c.name for c in section.profile.scalars)), section.profile, len(self))
        values = section.values(self.tuples)
        return Batch(section.profile, values, table, self.times(), *self.positions(), self.stored.partition)

    def numbers(self) -> Matrix:
        """The features of the numbers and vectors, in the archive's layout. Dense ones stop short of the categories."""
        section, layout = self.section(), self.source.layout
        features = section.features(self.tuples)
        if layout.sparse:
            return layout.placed(sp.csr_array(features), section.profile)
        if section.profile.spans == layout.profile.spans:
            return features
        return layout.placed(features, section.profile)[:, : layout.profile.width]

    def features(self) -> Matrix:
        section = self.section()
        return self.source.layout.features(section.features(self.tuples), section.profile, self.codes())


class Parts(Sequence[Part]):
    def __init__(self, source: Source, parts: Sequence[Part]) -> None:
        self.source = source
        self._parts = [part for part in parts if len(part)]
        #: The number of each part's first tuple, and then the count of all.
        self.starts = np.cumsum([0, *map(len, self._parts)])
        self.tuples = int(self.starts[-1])
        #: Told how many tuples a pass over them has reached.
        self.report: Callable[[int], None] = lambda done: None

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, place: Any) -> Any:
        return self._parts[place]

    def __iter__(self) -> Iterator[Part]:
        return iter(self._parts)

    @property
    def layout(self) -> Layout:
        return self.source.layout

    def take(self, rows: Any, *, scattered: bool = True) -> tuple[Parts, np.ndarray | None]:
        """The parts that hold `rows`; and where each of `rows` is among their tuples, unless that is in order."""
        if rows is None:
            return self, None
        rows, scattered = _numbers(rows, self.tuples), scattered and not isinstance(rows, slice)
        order = None if (rows[1:] >= rows[:-1]).all() else np.argsort(rows, kind="stable")
        rising = rows if order is None else rows[order]
        cuts = np.searchsorted(rising, self.starts)
        taken = [
            self[place].take(rising[cuts[place] : cuts[place + 1]] - self.starts[place], scattered)
            for place in np.flatnonzero(np.diff(cuts))
        ]
        return Parts(self.source, taken), None if order is None else np.argsort(order)

    def batches(self, size: int | None = None) -> Iterator[Parts]:
        if size is None:
            size = max(_BATCH_CELLS // (256 if self.layout.sparse else max(self.layout.width, 8)), 16)
            # A batch has a fixed cost for each column, so with many columns it must not get ever shorter.
            if len(self.layout.profile.columns) > 256:
                size = max(size, min(2048, _WIDE_BATCH_CELLS // max(self.layout.width, 1)))
        require_count(size, "size")
        for start in range(0, self.tuples, size):
            yield self.take(slice(start, start + size))[0]
            self.report(min(start + size, self.tuples))

    def features(self, rows: Any = None) -> Matrix:
        (parts, order), layout = self.take(rows), self.layout
        if len(parts) == 1:
            features = parts[0].features()
        elif layout.sparse:
            features = stack([sp.csr_array((0, layout.width), dtype=layout.dtype), *(p.features() for p in parts)])
        else:
            features = np.empty((parts.tuples, layout.width), layout.dtype)
            for part, start in zip(parts, parts.starts, strict=False):
                features[start : start + len(part)] = part.features()
        return features if order is None else features[order]


def require_count(count: Any, name: str) -> None:
    """`count` is the argument of this `name`."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise SettingError(f"{name} cannot be {count!r}: give a whole number from 1 up.")


def _numbers(rows: Any, tuples: int) -> np.ndarray:
    """A slice, indices or a mask, as indices from 0."""
    try:
        if isinstance(rows, slice):
            return np.arange(*rows.indices(tuples))
        rows = np.asarray(rows)
    except (TypeError, ValueError) as error:
        raise SettingError(f"rows must be a slice, whole numbers or a mask: {error}") from None
    if rows.dtype == bool:
        if rows.shape != (tuples,):
            raise SettingError(f"A mask needs an entry for each of the {tuples:,} tuples, not the shape {rows.shape}.")
        return np.flatnonzero(rows)
    if rows.size and rows.dtype.kind not in "iu":
        raise SettingError("rows must be a slice, whole numbers or a mask.")
    rows = rows.astype(np.int64).reshape(-1)
    if len(rows) and not -tuples <= rows.min() <= rows.max() < tuples:
        beyond = rows[(rows < -tuples) | (rows >= tuples)][0]
        raise IndexError(f"There is no row {beyond}: the archive has {tuples:,} tuples.")
    return np.where(rows < 0, rows + tuples, rows)
