"""A section as it lies in a store. Only what is asked for is read."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from streamfold.archive.format import columns
from streamfold.archive.format.format1 import FirstRecords
from streamfold.archive.format.manifest import Entry
from streamfold.archive.format.records import CurrentRecords, SectionRecords
from streamfold.archive.format.store import Store, map_requests
from streamfold.archive.format.summary import Summary
from streamfold.errors import DamageError
from streamfold.factors.coding.exact_factors import find_leaves, leaf_count
from streamfold.factors.matrices import dense
from streamfold.factors.rule import span_of
from streamfold.factors.section.leaves import Leaves
from streamfold.factors.section.section import Section
from streamfold.factors.section.share import Share
from streamfold.tuples.batch import Batch, Matrix
from streamfold.tuples.features import to_features
from streamfold.tuples.profile import Column, Profile

Found = TypeVar("Found")


@dataclass(frozen=True, eq=False)
class StoredSection:
    store: Store
    partition: int
    entry: Entry
    #: A profile whose roles it is read in, where those differ from the ones that it was stored with.
    roles: Profile | None = None

    def under(self, roles: Profile) -> StoredSection:
        """Its columns are exact, so they can be features, categories or neither, as `roles` has them."""
        return replace(self, roles=roles)

    @cached_property
    def summary(self) -> Summary:
        own = self._own
        if self.roles is None:
            return own
        named = own.profile.by_name
        judged = [named[column.name].judged_as(column) for column in self.roles.columns if column.name in named]
        changed = [column for column in judged if _feature(column) != _feature(named[column.name])]
        same_grid = self.roles.grid_columns == own.profile.grid_columns
        if same_grid and not changed and [column.name for column in judged] == list(named):
            return own
        own = msgspec.structs.replace(own, profile=msgspec.structs.replace(self.roles, columns=tuple(judged)))
        return own.describing(changed, pa.table(self.read_columns([column.name for column in changed])))

    def read_columns(self, names: Collection[str], coded: bool = False) -> dict[str, pa.Array | pa.ChunkedArray]:
        """Those of the named columns, other than vectors, that the section has, in the types of its own profile."""
        named = self._own.profile.by_name
        wanted = [named[name] for name in names if name in named and named[name].role != "vector"]
        return self._scalars(wanted, self._columns(columns.stored_names(wanted), coded))

    def read_vector(self, name: str) -> Matrix:
        """It may share memory with other results: do not write into it."""
        profile = self._own.profile
        if name not in self._own.bounds:
            column = profile.by_name[name]
            return columns.vector_in(self._columns(columns.stored_names([column])), column)
        section = self._section()
        if section.approximated and section.share.elements[name] is None:
            return span_of(section.approximated.values(), section.share.profile, profile.by_name[name])
        return span_of(section.values(), profile, profile.by_name[name])

    def read_positions(self) -> tuple[np.ndarray, np.ndarray]:
        """Each tuple's offset and row."""
        found = self._columns([columns.OFFSET, columns.ROW])
        return found[columns.OFFSET].to_numpy(), found[columns.ROW].to_numpy()

    def read_times(self) -> np.ndarray | None:
        if self.entry.extent.times is None:
            return None
        profile = self._own.profile
        found = self._columns([columns.TIME]) or self._columns(columns.stored_names(filter(None, [profile.time])))
        return columns.times_in(found, profile)

    def read_batch(self) -> Batch:
        profile = self._own.profile
        found = self._columns([name for name in columns.known_names(profile) if name != columns.LEAF])
        values, table = self._section(found).values(), pa.table(self._scalars(profile.scalars, found))
        times = columns.times_in(found, profile) if self.entry.extent.times else None
        positions = found[columns.OFFSET].to_numpy(), found[columns.ROW].to_numpy()
        return Batch(profile, values, table, times, *positions, self.partition).conformed(self.summary.profile)

    def read_factors(self) -> Section:
        """Exact values are read only when the section is asked for them."""
        section, profile = self._section(), self.summary.profile
        if self.summary is self._own:
            return section
        share = Share(profile, section.share.elements)
        if not all(name in profile.spans for name in share.elements) or _features(share) != _features(section.share):
            share, section = Share(profile, {}), replace(section, approximated=None)
        exact, rounded = share.rest(), {name: s for name, s in section.rounded.items() if name in profile.spans}

        def values() -> Matrix:
            return exact.taken(self.read_batch().values)

        return replace(
            section, share=share, exact_values=values, leaves=partial(_found, values, exact), rounded=rounded
        )

    def damage(self) -> str | None:
        """What is wrong with the section's records, if anything."""
        try:
            for blob in self.entry.blobs:
                self._read(partial(blob.read, self.store))
        except DamageError as error:
            return str(error)
        return None

    @cached_property
    def _records(self) -> SectionRecords:
        return (FirstRecords if self.entry.extent.format == 1 else CurrentRecords)(self.store, self.entry)

    @cached_property
    def _own(self) -> Summary:
        return self._read(lambda: self._records.summary)

    def _columns(self, names: list[str], coded: bool = False) -> columns.Stored:
        return self._read(partial(self._records.columns, names, coded)) if names else {}

    def _scalars(self, wanted: Iterable[Column], found: columns.Stored) -> dict[str, pa.Array | pa.ChunkedArray]:
        """A number that is not among the columns `found` is approximated."""
        arrays = {column.name: found.get(columns.stored_name(column.name)) for column in wanted}
        if any(array is None for array in arrays.values()):
            share, approximated = self._read(self._records.approximated)
            values, profile = approximated.values() if approximated else None, share.profile
            for column in (column for column in profile.numeric if column.name in arrays):
                assert values is not None
                numbers = dense(span_of(values, profile, column))[:, 0]
                arrays[column.name] = columns.number_array(numbers, column.arrow_type)
        return {name: array for name, array in arrays.items() if array is not None}

    def _section(self, found: columns.Stored | None = None) -> Section:
        """In the roles that it was stored with."""
        summary, tuples = self._own, self.entry.tuples
        is_exact = self.entry.extent.format > 1 and not summary.bounds
        share, approximated = (Share(summary.profile, {}), None) if is_exact else self._read(self._records.approximated)
        exact = share.rest()

        def values() -> Matrix:
            stored = found or self._columns(columns.stored_names(exact.profile.numeric))
            return columns.values_in(stored, exact.profile, tuples)

        def leaves() -> Leaves:
            return self._read(self._records.leaves) or _found(values, exact)

        return Section(tuples, share, approximated, values, leaves, *summary.rounded_by_max_error())

    def _read(self, read: Callable[[], Found]) -> Found:
        try:
            return read()
        except DamageError as error:
            extent = self.entry.extent
            raise DamageError(
                f"The section of partition {self.partition}, offsets {extent.first.offset} to {extent.last.offset} "
                f"({self.entry.tuples:,} tuples), is damaged: {error}."
            ) from None


def damage_of(sections: Sequence[StoredSection]) -> list[str | None]:
    """The `damage` of each of some sections of one store."""
    return map_requests(bool(sections) and sections[0].store.remote, StoredSection.damage, sections)


def _feature(column: Column) -> tuple[object, ...]:
    """What decides the feature that a column becomes."""
    return column.name, column.role, column.transform, column.knee, column.unit


def _features(share: Share) -> list[tuple[object, ...]]:
    return [_feature(column) for column in share.profile.numeric]


def _found(values: Callable[[], Matrix], exact: Share) -> Leaves:
    """C and Z where none are stored: in format 1, and for features that were chosen afterwards."""
    features = to_features(values(), exact.profile)
    return find_leaves(features, exact.profile, leaf_count(features.shape[0], exact.profile.width, None))
