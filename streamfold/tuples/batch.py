"""A batch: consecutive tuples of one partition, laid out by a profile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.tuples.profile import Profile

#: A two-dimensional `np.ndarray` or a `scipy.sparse.csr_array`.
Matrix: TypeAlias = Any


@dataclass(frozen=True)
class Batch:
    profile: Profile
    #: Numbers and vectors side by side, in the user's own units. C-ordered float32 or float64, or CSR with sorted
    #: indices if the profile is sparse. NaN is a missing value; nothing is infinite.
    values: Matrix
    #: Categories, the time column and kept columns, by name. It has no columns if the profile has none of those.
    kept: pa.Table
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
            kept=self.kept[part] if self.kept.num_columns else self.kept,
            times=None if self.times is None else self.times[part],
            offsets=self.offsets[part],
            rows=self.rows[part],
        )


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Join batches of one profile."""
    first = batches[0]
    if len(batches) == 1:
        return first
    times = [batch.times for batch in batches if batch.times is not None]
    return replace(
        first,
        values=stack([batch.values for batch in batches]),
        kept=pa.concat_tables([batch.kept for batch in batches]),
        times=np.concatenate(times) if times else None,
        offsets=np.concatenate([batch.offsets for batch in batches]),
        rows=np.concatenate([batch.rows for batch in batches]),
    )


def stack(matrices: Sequence[Matrix]) -> Matrix:
    """The rows of all `matrices`, which are all dense or all sparse."""
    return sp.vstack(matrices, format="csr") if sp.issparse(matrices[0]) else np.concatenate(matrices)
