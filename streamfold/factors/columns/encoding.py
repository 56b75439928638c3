"""A table as bytes: a head, then each column that is too large for the head."""

from collections.abc import Sequence

import pyarrow as pa
import xxhash

from streamfold.factors.columns.arrays import split
from streamfold.factors.columns.forms import NumberForm
from streamfold.factors.columns.head import Head, Placed, StoredColumn, packed, store_names, store_type
from streamfold.factors.columns.integers.series import REPEATS
from streamfold.factors.columns.integers.writing import store_series

#: A column of up to so many bytes lies in the head, as do all columns of a table of up to so many.
_SMALL_COLUMN, _SMALL_TABLE = 48, 8192


def encode(table: pa.Table, known: Sequence[str] = ()) -> bytes:
    """The same table always gives the same bytes. Names that are `known` to the reader too are not stored.

    Names, types and values are kept. Metadata is not, and every column comes back as nullable.
    """
    width, parts = table.num_columns, [split(column) for column in table.columns]
    stored = store_series({c + k * width: one for c, (_, some) in enumerate(parts) for k, one in enumerate(some)})
    columns = [
        StoredColumn([stored[c + k * width] for k in range(len(some))], form) for c, (form, some) in enumerate(parts)
    ]
    if REPEATS in stored:
        columns.append(StoredColumn([stored[REPEATS]], NumberForm()))
    blocks = [packed(column) for column in columns]
    small = sum(map(len, blocks)) <= _SMALL_TABLE
    head = Head(table.num_rows, store_names(table.column_names, known), list(map(store_type, table.schema.types)), [])
    body = []
    for place, (column, block) in enumerate(zip(columns, blocks, strict=True)):
        if small or len(block) <= _SMALL_COLUMN:
            head.columns.append(column)
        else:
            head.columns.append(
                Placed(len(block), xxhash.xxh32_intdigest(block), tuple(sorted(column.needs(width) - {place})))
            )
            body.append(block)
    return b"".join([head.to_bytes(), *body])
