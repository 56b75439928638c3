"""Chosen columns of a stored table, from the byte ranges that hold them."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import msgspec
import pyarrow as pa
import xxhash

from streamfold.errors import ArchiveError

Bytes = bytes | memoryview
#: Gives the bytes of each (start, stop), counted from the table's first byte.
Fetch = Callable[[list[tuple[int, int]]], Sequence[Bytes]]


def head_size(start: Bytes) -> int:
    """How many bytes `StoredTable` needs, from the first 8 or more."""
    return int.from_bytes(start[:4], "little")


class StoredTable:
    """What the head of an encoded table says. `head` may run on past `head_size`."""

    def __init__(self, head: Bytes, known: Sequence[str] = ()) -> None:
        self.rows, schema, self._blocks = msgspec.msgpack.decode(head[4 : head_size(head)])
        self.schema = pa.ipc.read_schema(pa.py_buffer(schema))
        self._starts = list(accumulate((size for size, _ in self._blocks), initial=head_size(head)))

    def read(self, fetch: Fetch, columns: Sequence[str] | None = None) -> pa.Table:
        """The `columns`, in the order given. `fetch` is called at most once."""
        places = range(len(self.schema)) if columns is None else [self.schema.names.index(name) for name in columns]
        arrays = []
        for place, block in zip(places, fetch([(self._starts[i], self._starts[i + 1]) for i in places]), strict=True):
            if xxhash.xxh32_intdigest(block) != self._blocks[place][1]:
                raise ArchiveError("A stored column is damaged: its checksum does not match.")
            arrays.append(pa.ipc.open_stream(pa.input_stream(pa.py_buffer(block), "zstd")).read_all()[0])
        if not arrays:
            return pa.table({"": pa.nulls(self.rows)}).select([])
        return pa.Table.from_arrays(arrays, schema=pa.schema([self.schema[i] for i in places]))


def decode(data: Bytes, columns: Sequence[str] | None = None, known: Sequence[str] = ()) -> pa.Table:
    whole = memoryview(data)
    return StoredTable(whole, known).read(lambda ranges: [whole[start:stop] for start, stop in ranges], columns)
