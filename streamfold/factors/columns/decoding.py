"""Chosen columns of a stored table, from the byte ranges that hold them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, count

import msgspec
import pyarrow as pa
import xxhash

from streamfold.errors import DamageError
from streamfold.factors.columns.arrays import join, join_coded
from streamfold.factors.columns.head import Bytes, Head, Placed, StoredColumn, head_size, read_names, read_type
from streamfold.factors.columns.integers.reading import SeriesReader
from streamfold.factors.columns.integers.series import REPEATS, StoredSeries

__all__ = ["Bytes", "Fetch", "StoredTable", "decode", "head_size"]

#: Gives the bytes of each (start, stop), counted from the table's first byte.
Fetch = Callable[[list[tuple[int, int]]], Sequence[Bytes]]

_COLUMNS = msgspec.msgpack.Decoder(StoredColumn)


class StoredTable:
    """What the head of an encoded table says. `head` may run on past `head_size`."""

    def __init__(self, head: Bytes, known: Sequence[str] = ()) -> None:
        self._head = Head.from_bytes(head)
        self.rows, self.names = self._head.rows, read_names(self._head.names, known)
        sizes = (column.size if isinstance(column, Placed) else 0 for column in self._head.columns)
        self._starts = list(accumulate(sizes, initial=head_size(head)))

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(zip(self.names, map(read_type, self._head.types), strict=True))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    def read(self, fetch: Fetch, columns: Sequence[str] | None = None, coded: bool = False) -> pa.Table:
        """The `columns`, in the order given; if `coded`, text as dictionaries. `fetch` is called at most once."""
        width = len(self.names)
        places = range(width) if columns is None else [self._places[name] for name in columns]
        if not places:
            return pa.table({"": pa.nulls(self.rows)}).select([])
        held = self._fetched(fetch, places)

        def stored(number: int) -> StoredSeries:
            return held[width].series[0] if number == REPEATS else held[number % width].series[number // width]

        joined = join_coded if coded else join
        reader, types = SeriesReader(stored, self.rows), self._head.types
        arrays = [
            joined(held[c].form, read_type(types[c]), self.rows, map(reader.series, count(c, width))) for c in places
        ]
        return pa.Table.from_arrays(arrays, [self.names[place] for place in places])

    def _fetched(self, fetch: Fetch, places: Iterable[int]) -> dict[int, StoredColumn]:
        """The columns at `places`, and all that they need."""
        held: dict[int, StoredColumn] = {}
        placed: dict[int, Placed] = {}
        pending = list(places)
        while pending:
            if (place := pending.pop()) not in held and place not in placed:
                if isinstance(column := self._head.columns[place], Placed):
                    placed[place] = column
                    pending += column.needs
                else:
                    held[place] = column
                    pending += column.needs(len(self.names))
        order = sorted(placed)
        blocks = fetch([(self._starts[place], self._starts[place + 1]) for place in order]) if order else ()
        for place, block in zip(order, blocks, strict=True):
            if xxhash.xxh32_intdigest(block) != placed[place].checksum:
                raise DamageError("a column fails its checksum")
            held[place] = _COLUMNS.decode(block)
        return held


def decode(data: Bytes, columns: Sequence[str] | None = None, known: Sequence[str] = ()) -> pa.Table:
    whole = memoryview(data)
    return StoredTable(whole, known).read(lambda ranges: [whole[start:stop] for start, stop in ranges], columns)
