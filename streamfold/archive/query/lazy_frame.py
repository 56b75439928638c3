"""An archive as a lazy frame of polars."""

import polars as pl
import pyarrow as pa

from streamfold.archive.query.dataset import ArchiveDataset
from streamfold.archive.read.opening import summaries_of
from streamfold.archive.read.parts import Parts


def lazy_frame(parts: Parts) -> pl.LazyFrame:
    """Filters are pushed down only on the columns where Arrow then gives the rows that polars means.

    Polars shifts a time by its zone's offset as it hands it to Arrow, and it takes NaN for the greatest number.
    """
    dataset, summaries = ArchiveDataset(parts), summaries_of([part.stored for part in parts])

    def differs(column: pa.Field) -> bool:
        name = column.name
        if pa.types.is_floating(column.type):
            return any(name in each.profile.by_name and name not in each.ranges for each in summaries)
        return pa.types.is_timestamp(column.type) and column.type.tz not in (None, "UTC")

    # No filter is moved past the step that computes its column.
    columns = [pl.nth(place) for place, column in enumerate(dataset.schema) if differs(column)]
    return pl.scan_pyarrow_dataset(dataset).with_columns(column.fill_null(column) for column in columns)
