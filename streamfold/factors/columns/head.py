"""The head of a stored table: its names and types, its small columns, and where the others lie."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import msgspec
import pyarrow as pa
import xxhash
import zstandard

from streamfold.errors import DamageError
from streamfold.factors.columns.forms import Form
from streamfold.factors.columns.integers.series import REPEATS, Coded, StoredSeries
from streamfold.factors.columns.text import compress

Bytes = bytes | memoryview

#: A type is stored as its place here, or else as an Arrow IPC schema. Add to the end only.
_UNITS = ("s", "ms", "us", "ns")
_TYPES = (
    *map(pa.type_for_alias, ("null", "bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")),
    *(pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()),
    *(pa.date32(), pa.date64(), pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")),
    *(pa.duration(unit) for unit in _UNITS),
    *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in _UNITS),
)
_PLACES = {kind: place for place, kind in enumerate(_TYPES)}


class _Stored(msgspec.Struct, array_like=True):
    """The order of the fields is the stored format."""


class Compound(_Stored):
    """A type with parameters."""

    name: str
    inner: list[StoredType]
    parameters: list[int | str]


StoredType = int | Compound | bytes


class StoredColumn(_Stored, tag=0):
    series: list[StoredSeries]
    form: Form

    def needs(self, width: int) -> set[int]:
        """The columns that its series are predicted from, in a table of `width` names."""
        numbers = {number for one in self.series if isinstance(one, Coded) for number in one.needs}
        return {width if number == REPEATS else number % width for number in numbers}


class Placed(_Stored, tag=1):
    """A column that lies after the head, and the columns that its series are predicted from."""

    size: int
    checksum: int
    needs: tuple[int, ...] = ()


class Head(_Stored):
    rows: int
    #: A pair stands for a run of known names: its start and its length.
    names: list[str | tuple[int, int]]
    types: list[StoredType]
    #: Series k of column c has the number c + k × the number of names. A further column, if any, holds the repeats.
    columns: list[StoredColumn | Placed]

    def to_bytes(self) -> bytes:
        """Twice its size as a varint, plus one if it is compressed; a checksum; and MessagePack."""
        plain = packed(self)
        body = min(plain, compress(plain), key=len)
        number, size = 2 * len(body) + (body is not plain), bytearray()
        while number >= 128:
            size.append(number & 127 | 128)
            number >>= 7
        size.append(number)
        return bytes(size) + xxhash.xxh32_digest(body, size[0]) + body

    @staticmethod
    def from_bytes(data: Bytes) -> Head:
        start, stop = _body(data)
        body = data[start:stop]
        if len(data) < stop or xxhash.xxh32_digest(body, data[0]) != data[start - 4 : start]:
            raise DamageError("its table's head fails its checksum")
        return _heads().decode(zstandard.decompress(body) if data[0] & 1 else body)


def packed(stored: msgspec.Struct) -> bytes:
    """As MessagePack: each struct is an array, without those of its last fields that have their defaults."""
    return msgspec.msgpack.encode(_trimmed(stored))


def _trimmed(value: msgspec.Struct | list) -> list:
    fields = value
    if not isinstance(fields, list):
        tag, defaults = fields.__struct_config__.tag, list(fields.__struct_defaults__)
        fields = [*[tag] * (tag is not None), *msgspec.structs.astuple(fields)]
        while defaults and fields[-1] == defaults.pop():
            fields.pop()
    return [_trimmed(field) if isinstance(field, (list, msgspec.Struct)) else field for field in fields]


@cache
def _heads() -> msgspec.msgpack.Decoder[Head]:
    return msgspec.msgpack.Decoder(Head)


def head_size(start: Bytes) -> int:
    """How many bytes the head takes, from the first 8 or more."""
    return _body(start)[1]


def _body(data: Bytes) -> tuple[int, int]:
    number = 0
    for place, byte in enumerate(data[:5]):
        number |= (byte & 127) << 7 * place
        if byte < 128:
            return place + 5, place + 5 + number // 2
    raise DamageError("its table's head has no size")


def store_names(names: Sequence[str], known: Sequence[str]) -> list[str | tuple[int, int]]:
    places = {name: place for place, name in enumerate(known)}
    stored: list[str | tuple[int, int]] = []
    for name in names:
        if name not in places:
            stored.append(name)
        elif stored and isinstance(run := stored[-1], tuple) and sum(run) == places[name]:
            stored[-1] = run[0], run[1] + 1
        else:
            stored.append((places[name], 1))
    return stored


def read_names(stored: list[str | tuple[int, int]], known: Sequence[str]) -> list[str]:
    return [name for run in stored for name in ([run] if isinstance(run, str) else known[run[0] : sum(run)])]


def store_type(kind: pa.DataType) -> StoredType:
    if pa.types.is_timestamp(kind) and kind not in _PLACES:
        return Compound("time", [], [kind.unit, kind.tz])
    if pa.types.is_decimal128(kind):
        return Compound("dec", [], [kind.precision, kind.scale])
    if pa.types.is_dictionary(kind):
        return Compound("dict", [store_type(kind.index_type), store_type(kind.value_type)], [int(kind.ordered)])
    if (pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind)) and kind.value_field.nullable:
        return Compound("list", [store_type(kind.value_type)], [getattr(kind, "list_size", -1)])
    if not isinstance(kind, pa.BaseExtensionType) and not pa.types.is_nested(kind) and kind in _PLACES:
        return _PLACES[kind]
    return pa.schema([("", kind)]).serialize().to_pybytes()


def read_type(stored: StoredType) -> pa.DataType:
    if isinstance(stored, int):
        return _TYPES[stored]
    if isinstance(stored, bytes):
        return pa.ipc.read_schema(pa.py_buffer(stored))[0].type
    make = {"time": pa.timestamp, "dec": pa.decimal128, "dict": pa.dictionary, "list": pa.list_}[stored.name]
    return make(*map(read_type, stored.inner), *stored.parameters)
