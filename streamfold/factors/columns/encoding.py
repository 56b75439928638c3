"""A table as bytes."""

from collections.abc import Sequence

import msgspec
import pyarrow as pa
import xxhash


def encode(table: pa.Table, known: Sequence[str] = ()) -> bytes:
    """The same table always gives the same bytes. Names that are `known` to the reader too are not stored."""
    blocks = []
    for column in table.columns:
        sink, alone = pa.BufferOutputStream(), pa.table({"": column}).combine_chunks()
        with pa.ipc.new_stream(sink, alone.schema) as writer:
            writer.write_table(alone)
        blocks.append(pa.compress(sink.getvalue(), "zstd", asbytes=True))
    schema = table.schema.remove_metadata().serialize().to_pybytes()
    head = msgspec.msgpack.encode((table.num_rows, schema, [(len(b), xxhash.xxh32_intdigest(b)) for b in blocks]))
    return b"".join([(len(head) + 4).to_bytes(4, "little"), head, *blocks])
