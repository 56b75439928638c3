"""Bytes that were stored once must decode for ever.

`python -m tests.factors.columns.test_stored` writes them. Do not, once their format is released.
"""

from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from streamfold.factors.columns.decoding import decode
from streamfold.factors.columns.encoding import encode
from tests.factors.columns.support import SHAPES, table
from tests.factors.columns.test_sizes import CASES

STORED = Path(__file__).with_name("stored.msgpack")


def digest(found):
    """Of the types and values, in a form that does not depend on how Arrow lays them out."""
    state = xxhash.xxh3_64(repr(found.column_names).encode())
    for column in found.columns:
        array = column.combine_chunks()
        if pa.types.is_temporal(array.type) or pa.types.is_floating(array.type):
            array = array.view(pa.type_for_alias(f"i{array.type.bit_width // 8}"))
        state.update(f"{column.type}{array.to_pylist()}".encode())
    return state.intdigest()


def test_stored_tables_decode_as_they_were_given():
    stored = msgspec.msgpack.decode(STORED.read_bytes())
    assert len(stored) > 20
    assert [digest(decode(data)) for data, _ in stored] == [wanted for _, wanted in stored]


if __name__ == "__main__":
    tables = [table(seed, size, SHAPES, seed == 3) for seed, size in enumerate([1, 9, 100, 300, 60, 60, 60])]
    for name, columns, bits in CASES:
        given = pa.table(columns, [f"{name} {place}" for place in range(len(columns))])
        tables.append(given[: 2100 if bits < 30 else 100])
    tables.append(pa.table({"wide bins": np.random.default_rng(0).normal(size=50)}))
    STORED.write_bytes(msgspec.msgpack.encode([(encode(given), digest(given)) for given in tables]))
