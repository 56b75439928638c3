"""A section of format 1, read as one of today. Its numbers lie among its factors, and its other columns in Parquet."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from streamfold.archive.format import columns
from streamfold.archive.format.journal import unpack
from streamfold.archive.format.manifest import Entry
from streamfold.archive.format.store import Store
from streamfold.archive.format.summary import Plain, Statistics, Summary
from streamfold.factors.matrices import dense
from streamfold.factors.rule import span_of
from streamfold.factors.section.approximated import Approximated, Contents
from streamfold.factors.section.approximation import Approximation
from streamfold.factors.section.codec import decode
from streamfold.factors.section.copies import Copies
from streamfold.factors.section.exact import Exact
from streamfold.factors.section.packing import Magnitudes, Packed, narrow
from streamfold.factors.section.ranges import Ranges
from streamfold.factors.section.share import Share, places_of
from streamfold.tuples.batch import columns_of
from streamfold.tuples.features import to_values
from streamfold.tuples.profile import Column, Profile


class _Summary(msgspec.Struct, frozen=True):
    profile: Profile
    numbers: dict[str, Statistics]
    categories: dict[str, list[tuple[Plain, int]]]
    ranges: dict[str, tuple[Plain, Plain]]
    #: The numbers that have a value which is not whole.
    fractional: list[str] = []
    bounds: dict[str, float] = {}


class _Contents(Packed, frozen=True):
    provisional: bool
    copies: Copies
    ranges: Ranges
    #: For the numbers only.
    scales: np.ndarray
    tolerances: np.ndarray
    errors: Magnitudes
    #: Every column or, if there is an approximation, those that have a `precision`.
    exact: Exact
    approximation: Approximation | None
    verbatim_rows: np.ndarray
    verbatim: Exact


@dataclass(frozen=True, eq=False)
class FirstRecords:
    store: Store
    entry: Entry

    @cached_property
    def summary(self) -> Summary:
        old = unpack(self.entry.summary.read(self.store), _Summary)
        profile = replace(old.profile, columns=tuple(_widened(column, old) for column in old.profile.columns))
        rounding = {column.name: column.precision for column in profile.numeric if column.precision}
        bounds = {name: bound for name, bound in old.bounds.items() if bound}
        return Summary(profile, old.numbers, old.categories, old.ranges, bounds=bounds, rounding=rounding)

    def columns(self, names: Sequence[str], coded: bool = False) -> columns.Stored:
        file, wanted = pq.ParquetFile(pa.BufferReader(self.entry.columns.read(self.store))), set(names)
        found = columns_of(file.read([name for name in file.schema_arrow.names if name in wanted], use_threads=False))
        if wanted.isdisjoint(columns.stored_names(self.summary.profile.numeric)):
            return found
        old = self._contents()
        exact = self._share(old).rest().profile
        values = (
            _ranges(old, self.summary.profile, exact).restore(old.exact.take(old.copies.rows_of()), exact)
            if exact.width
            else None
        )
        for column in (column for column in exact.numeric if columns.stored_name(column.name) in wanted):
            assert values is not None
            block = span_of(values, exact, column)
            is_number = column.role == "number"
            arrays = [columns.number_array(dense(block)[:, 0], column.arrow_type)] if is_number else None
            arrays = arrays or columns.vector_arrays(block, column)
            found |= zip(columns.stored_names([column]), (pa.chunked_array([each]) for each in arrays), strict=True)
        return found

    def approximated(self) -> tuple[Share, Approximated | None]:
        old, profile = self._contents(), self.summary.profile
        share = self._share(old)
        if old.approximation is None:
            return share, None
        chosen = np.array([column.name in share.elements for column in profile.numeric])
        scales = np.ones(len(chosen))
        scales[[column.role == "number" for column in profile.numeric]] = old.scales
        own = _places_among(share.profile, profile, old.approximation.columns.astype(np.int64))
        approximation = replace(old.approximation, columns=narrow(own))
        described = old.copies, _ranges(old, profile, share.profile), scales[chosen], old.tolerances, old.errors
        contents = Contents(*described, approximation, old.verbatim_rows, old.verbatim, None)
        return share, Approximated(share.profile, contents)

    def leaves(self) -> None:
        return None

    def _contents(self) -> _Contents:
        return decode(self.entry.factors.read(self.store), _Contents)

    def _share(self, old: _Contents) -> Share:
        profile = self.summary.profile
        names = [column.name for column in profile.numeric if old.approximation and column.precision is None]
        return Share(profile, dict.fromkeys(names))


def _ranges(old: _Contents, whole: Profile, profile: Profile) -> Ranges:
    chosen = np.array([column.name in profile.by_name for column in whole.numeric])
    return Ranges(old.ranges.least[chosen], old.ranges.greatest[chosen], old.ranges.whole[chosen])


def _places_among(profile: Profile, whole: Profile, features: np.ndarray) -> np.ndarray:
    """The inverse of `places_of`."""
    starts = np.array([span.start for span in profile.spans.values()])
    moved = places_of(profile, whole, starts)
    return features - (moved - starts)[np.searchsorted(moved, features, "right") - 1]


def _widened(column: Column, summary: _Summary) -> Column:
    """A number's type was that of the first tuples. Later ones may have had fractions, or outgrown it."""
    statistics = summary.numbers.get(column.name)
    if statistics is None or pa.types.is_floating(column.arrow_type):
        return column
    ends = np.array([[statistics.least], [statistics.greatest]])
    least, greatest = np.rint(to_values(ends, Profile(columns=(column,)))[:, 0])
    if column.name in summary.fractional or max(-least, greatest) >= 2.0**62:
        return replace(column, type="float64")
    low, high = (0, 1) if column.type == "bool" else (np.iinfo(column.type).min, np.iinfo(column.type).max)
    return column if low <= least and greatest <= high else replace(column, type="int64")
