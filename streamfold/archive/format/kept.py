"""What a section stores exactly beside its factors: categories, kept columns, times and source positions."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamfold.tuples.profile import Profile


@dataclass(frozen=True)
class Kept:
    """The fields of a `Batch` other than its values."""

    table: pa.Table
    times: np.ndarray | None
    offsets: np.ndarray
    rows: np.ndarray

    @staticmethod
    def joined(parts: Sequence[Kept]) -> Kept:
        times = [part.times for part in parts if part.times is not None]
        return Kept(
            pa.concat_tables([part.table for part in parts]),
            np.concatenate(times) if times else None,
            np.concatenate([part.offsets for part in parts]),
            np.concatenate([part.rows for part in parts]),
        )

    def to_bytes(self, profile: Profile) -> bytes:
        """As Parquet. The user's columns get a prefix, so that no name of theirs meets one of ours."""
        columns = {f".{name}": self.table[name] for name in self.table.column_names}
        columns |= {"offset": pa.array(self.offsets, pa.int64()), "row": pa.array(self.rows, pa.int32())}
        held = _column_times(self.table, profile)
        if self.times is not None and (held is None or not np.array_equal(self.times, held)):
            columns["time"] = pa.array(self.times, pa.int64())
        codes = {f".{column.name}" for column in profile.categories}
        rising = [name for name, column in columns.items() if name not in codes and _rises(column)]
        repeating: Any = [name for name in columns if name not in rising]
        sink = pa.BufferOutputStream()
        pq.write_table(
            pa.table(columns),
            sink,
            compression="zstd",
            use_dictionary=repeating,
            column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
            write_statistics=False,
        )
        return sink.getvalue().to_pybytes()

    @staticmethod
    def from_bytes(data: bytes, profile: Profile, names: Collection[str] | None = None) -> Kept:
        """With `names`, the table has only those of the user's columns, and the time column."""
        file = pq.ParquetFile(pa.BufferReader(data))
        skipped = {
            f".{c.name}" for c in profile.columns if names is not None and c.name not in names and c.role != "time"
        }
        stored = file.read([name for name in file.schema_arrow.names if name not in skipped], use_threads=False)
        table = pa.table({name[1:]: stored[name] for name in stored.column_names if name.startswith(".")})
        times = stored["time"].to_numpy() if "time" in stored.column_names else _column_times(table, profile)
        return Kept(table, times, stored["offset"].to_numpy(), stored["row"].to_numpy())


def _column_times(table: pa.Table, profile: Profile) -> np.ndarray | None:
    """The times that the time column itself holds, which need not be stored a second time."""
    for column in profile.columns:
        if column.role == "time" and pa.types.is_timestamp(table[column.name].type):
            return table[column.name].to_numpy().astype("datetime64[us]").view(np.int64)
    return None


def _rises(column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether the column is whole numbers or times that mostly rise: their differences are then the smaller form."""
    if not (pa.types.is_signed_integer(column.type) or pa.types.is_timestamp(column.type)) or column.null_count:
        return False
    values = np.asarray(column[:1000])
    return int(np.count_nonzero(values[1:] < values[:-1])) < 0.2 * len(values)
