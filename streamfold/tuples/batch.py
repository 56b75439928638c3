"""A batch: consecutive tuples of one partition, laid out by a profile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.tuples.profile import Column, Profile, other_name
from streamfold.tuples.values.numbers import to_floats
from streamfold.tuples.values.raw import ChunkedArrowArray, RawColumn, is_chunked, is_number, to_scalars
from streamfold.tuples.values.times import UNREADABLE, to_ticks
from streamfold.tuples.values.types import widened_to

#: Two-dimensional, and dense or sparse. `sp.issparse` tells the type checker which (see typings/).
Matrix: TypeAlias = np.ndarray | sp.csr_array
#: For a function that returns the kind of matrix that it is given.
SameKind = TypeVar("SameKind", np.ndarray, sp.csr_array, Matrix)

_TILE = 1 << 16


@dataclass(frozen=True)
class Batch:
    profile: Profile
    #: Numbers and vectors side by side, in the user's own units. C-ordered float32 or float64, or CSR with sorted
    #: indices if the profile is sparse. NaN is a missing value; nothing is infinite. Numbers are derived from `table`.
    values: Matrix
    #: Every column that is not a vector, exactly as it came, in the type that the profile gives. It may have none.
    table: pa.Table
    #: Event time in microseconds since 1970 (int64), or None where the source has no time.
    times: np.ndarray | None
    #: The source position, which only rises: a message's offset (int64) and the tuple's row in that message (int32).
    #: In files each record is a message, numbered from 0.
    offsets: np.ndarray
    rows: np.ndarray
    partition: int = 0

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, part: slice) -> Batch:
        return replace(
            self,
            values=self.values[part],
            table=self.table[part] if self.table.num_columns else self.table,
            times=None if self.times is None else self.times[part],
            offsets=self.offsets[part],
            rows=self.rows[part],
        )

    def only(self, wanted: np.ndarray) -> Batch:
        """The tuples for which the mask is true."""
        if wanted.all():
            return self
        rows = np.flatnonzero(wanted)
        table = self.table.take(rows) if self.table.num_columns else self.table
        places = {"offsets": self.offsets[rows], "rows": self.rows[rows]}
        times = None if self.times is None else self.times[rows]
        return replace(self, values=self.values[rows], table=table, times=times, **places)

    def conformed(self, profile: Profile) -> Batch:
        """The same tuples under a profile that has grown from this one, or has other roles. New columns are missing."""
        if profile is self.profile or profile == self.profile:
            return self
        known = {name: self.values[:, span] for name, span in self.profile.spans.items()}
        values = values_of(self.table, profile, len(self), known)
        return replace(self, profile=profile, values=values, table=table_of(columns_of(self.table), profile, len(self)))

    def not_numbers(self) -> dict[str, int]:
        """For each column that has some, the count of values that are stored but are no use in its role.

        They are words and infinities among numbers, arrays that do not fit a vector, and times that cannot be read.
        """
        counts, cells = {}, columns_of(self.table)
        for column in self.profile.columns:
            if column.role == "vector" and (others := cells.get(other_name(column.name))) is not None:
                counts[column.name] = len(others) - others.null_count
            elif column.role == "number" and column.name in cells and column.type.startswith(("float", "string")):
                counts[column.name] = np.isinf(to_floats(cells[column.name].combine_chunks(), None, column.unit)).sum()
            elif column.role == "time" and column.type == "string":
                ticks = to_ticks(cells[column.name].combine_chunks(), "us", column.date_order, column.time_format)
                counts[column.name] = (ticks == UNREADABLE).sum()
        return {name: int(count) for name, count in counts.items() if count}


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Join batches of one stream, under the profile that holds them all."""
    if len(batches) == 1:
        return batches[0]
    profile = reduce(Profile.merged, (batch.profile for batch in batches))
    batches = [batch.conformed(profile) for batch in batches]
    times = [batch.times for batch in batches if batch.times is not None]
    return replace(
        batches[0],
        values=stack([batch.values for batch in batches]),
        table=pa.concat_tables([batch.table for batch in batches]),
        times=np.concatenate(times) if times else None,
        offsets=np.concatenate([batch.offsets for batch in batches]),
        rows=np.concatenate([batch.rows for batch in batches]),
    )


def stack(matrices: Sequence[SameKind]) -> SameKind:
    """The rows of all `matrices`, which are all dense or all sparse."""
    if sp.issparse(matrices[0]):
        return cast(SameKind, sp.vstack(matrices, format="csr"))
    return cast(SameKind, np.concatenate(cast("Sequence[np.ndarray]", matrices)))


def numbers_of(cells: RawColumn | ChunkedArrowArray, column: Column, markers: Sequence[str] = ()) -> np.ndarray:
    """A column of any type as a feature: float64, with NaN where a value is missing, infinite or no number."""
    return _numbers(cells, column, markers).astype(np.float64, copy=False)


def _numbers(cells: RawColumn | ChunkedArrowArray, column: Column, markers: Sequence[str]) -> np.ndarray:
    """As `numbers_of`, but in the column's own type where that saves a copy."""
    if is_chunked(cells):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    array = to_scalars(cells)
    own = is_number(array.type) and not markers
    values = array.to_numpy(zero_copy_only=False) if own else to_floats(array, None, column.unit, markers)
    if pa.types.is_integer(array.type) or not (infinite := np.isinf(values)).any():
        return values
    return np.where(infinite, np.nan, values)


def values_of(table: pa.Table, profile: Profile, length: int, known: Mapping[str, Matrix] | None = None) -> Matrix:
    """`Batch.values` under any profile. `known` has a matrix for each vector, and for numbers not to derive again."""
    return derived(columns_of(table), profile, length, known or {})


def derived(cells: Mapping[str, RawColumn], profile: Profile, length: int, known: Mapping[str, Matrix]) -> Matrix:
    """As `values_of`, from columns that are not a table yet."""
    parts = {name: part for name, part in known.items() if name in profile.spans}
    for column in profile.numeric:
        if column.role == "number" and column.name in cells and column.name not in parts:
            parts[column.name] = _numbers(cells[column.name], column, profile.missing)[:, None]
    return side_by_side(parts, profile, length)


def columns_of(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))


def side_by_side(parts: Mapping[str, Matrix], profile: Profile, length: int) -> Matrix:
    """`Batch.values` from a matrix for each column. An absent column is missing, or all zero if it is sparse."""
    if profile.sparse:
        blocks = [_sparse_block(parts.get(column.name), column, length) for column in profile.numeric]
        joined = blocks[0] if len(blocks) == 1 else sp.hstack(blocks, format="csr")
        return joined.astype(profile.dtype, copy=False)
    if len(parts) == len(profile.numeric) == 1:
        # Kernels are compiled for arrays that are aligned and writable.
        return np.require(parts[profile.numeric[0].name], profile.dtype, ("C", "A", "W"))
    values = np.empty((length, profile.width), profile.dtype)
    # Columns are turned into rows a few thousand at a time, so that both stay in the processor's cache.
    step = max(_TILE // max(profile.width, 1), 2000) | 1
    tile = np.empty((min(step, length), profile.width), profile.dtype, order="F")
    places = [(span, parts.get(name)) for name, span in profile.spans.items()]
    for start in range(0, length, step):
        rows = tile[: length - start]
        for span, part in places:
            rows[:, span] = np.nan if part is None else part[start : start + step]
        values[start : start + step] = rows
    return values


def table_of(parts: Mapping[str, Any], profile: Profile, length: int) -> pa.Table:
    """`Batch.table` from an Arrow array for each column, of the column's type or one that it has widened from."""
    arrays = {}
    for column in profile.scalars:
        part, wanted = parts.get(column.name), column.arrow_type
        arrays[column.name] = pa.nulls(length, wanted) if part is None else widened_to(part, wanted)
    return pa.table(arrays)


def _sparse_block(part: Matrix | None, column: Column, length: int) -> sp.csr_array:
    if part is None:
        part = sp.csr_array((length, 0) if column.sparse else np.full((length, column.width), np.nan))
    else:
        part = sp.csr_array(part.astype(np.float32) if part.dtype == np.float16 else part)
    return sp.csr_array((part.data, part.indices, part.indptr), shape=(length, column.width))
