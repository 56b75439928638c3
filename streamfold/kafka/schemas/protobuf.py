"""Protobuf, read with descriptors into plain values."""

import io
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from streamfold.errors import SettingError
from streamfold.tuples.values.objects import Unreadable

Convert = Callable[[Any], Any]

#: The folders that a schema may import from without a reference, and the packages that have their files.
_BUILT_IN = {
    "google/protobuf": "google.protobuf",
    "google/type": "google.type",
    "confluent": "confluent_kafka.schema_registry.confluent",
    "confluent/type": "confluent_kafka.schema_registry.confluent.types",
    "confluent/types": "confluent_kafka.schema_registry.confluent.types",
}


def registered_decoder(schema: bytes, references: Mapping[str, bytes]) -> Callable[[bytes], Any]:
    """For payloads that begin with the indices of their message type. Each schema is a `FileDescriptorProto`."""
    files = [FileDescriptorProto.FromString(each) for each in (*references.values(), schema)]
    for file, name in zip(files, [*references, "streamfold-schema.proto"], strict=True):
        file.name = name
    return partial(_decode_indexed, _pool(files), files[-1])


def described_decoder(path: str, message: str | None) -> Callable[[bytes], Any]:
    """For payloads of one type, from what `protoc --include_imports --descriptor_set_out` writes."""
    try:
        files = FileDescriptorSet.FromString(Path(path).expanduser().read_bytes()).file
        pool = _pool(files)
    except OSError as error:
        raise SettingError(f"Cannot read the Protobuf descriptor {path}: {error.strerror}.") from None
    except (DecodeError, LookupError, TypeError) as error:
        raise SettingError(
            f"{path} is not a whole Protobuf descriptor set ({error}). "
            "Make one with `protoc --include_imports --descriptor_set_out=FILE`."
        ) from None
    types = [f"{file.package}.{kind.name}".lstrip(".") for file in files[-1:] for kind in file.message_type]
    try:
        return partial(_decode, pool.FindMessageTypeByName(message or (types[0] if len(types) == 1 else "")))
    except KeyError:
        raise SettingError(f"Set protobuf_message to one of the types in {path}: {', '.join(types)}.") from None


def split_indices(payload: bytes) -> tuple[list[int], bytes]:
    """Confluent puts the path to a message's type before it: a count, then indices. A count of 0 means the first."""
    stream = io.BytesIO(payload)
    indices = [_zigzag(stream) for _ in range(_zigzag(stream))]
    return indices or [0], stream.read()


def _zigzag(stream: io.BytesIO) -> int:
    number = 0
    for shift in range(0, 35, 7):
        byte = stream.read(1)[0]
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return number >> 1


def _pool(files: Iterable[FileDescriptorProto]) -> Any:
    pool, given, added = descriptor_pool.DescriptorPool(), {file.name: file for file in files}, set()

    def add(name: str) -> None:
        if name not in added:
            added.add(name)
            file = given.get(name) or _built_in(name)
            for dependency in file.dependency:
                add(dependency)
            pool.Add(file)

    for name in given:
        add(name)
    return pool


def _built_in(name: str) -> FileDescriptorProto:
    parts = re.fullmatch(r"(.+)/(\w+)\.proto", name)
    try:
        module = import_module(f"{_BUILT_IN[parts[1] if parts else '']}.{parts and parts[2]}_pb2")
    except (KeyError, ImportError):
        raise LookupError(f"it imports {name}, which is missing") from None
    file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    file.name = name
    return file


def _decode_indexed(pool: Any, file: FileDescriptorProto, payload: bytes) -> Any:
    try:
        indices, body = split_indices(payload)
        name, types = file.package, file.message_type
        for index in indices:
            name, types = f"{name}.{types[index].name}", types[index].nested_type
    except IndexError:
        return Unreadable("it names no message type of its Protobuf schema")
    return _decode(pool.FindMessageTypeByName(name.lstrip(".")), body)


def _decode(descriptor: Any, payload: bytes) -> Any:
    try:
        return _plain(message_factory.GetMessageClass(descriptor).FromString(payload))
    except DecodeError:
        return Unreadable(f"it is not a Protobuf message of the type {descriptor.full_name}")
    except ValueError:  # Python refuses to spell a number of thousands of digits
        return Unreadable("it has a decimal that is too long")


def _plain(message: Any) -> dict[str, Any]:
    """A field that is left out for holding its default has that value. One that the descriptor lacks is `#NUMBER`."""
    defaults, converters = _fields(message.DESCRIPTOR)
    record = defaults.copy()
    for field, value in message.ListFields():
        convert = converters.get(field.name)
        record[field.name] = convert(value) if convert else value
    return record | _unknown(UnknownFieldSet(message))


def _unknown(fields: Any) -> dict[str, Any]:
    found: dict[str, list[Any]] = {}
    for field in fields:
        value = field.data if isinstance(field.data, int | bytes) else _unknown(field.data)
        found.setdefault(f"#{field.field_number}", []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in found.items()}


@lru_cache(4096)
def _fields(descriptor: Any) -> tuple[dict[str, Any], dict[str, Convert | None]]:
    """What each field is when it is absent, and how its value becomes a plain one."""
    defaults, converters = {}, {}
    for field in descriptor.fields:
        convert = _converter(field)
        if field.message_type and field.message_type.GetOptions().map_entry:
            defaults[field.name] = {}
            convert = partial(_map, _converter(field.message_type.fields_by_name["value"]))
        elif field.is_repeated:
            defaults[field.name], convert = [], partial(_list, convert)
        elif field.has_presence:
            defaults[field.name] = None
        else:
            defaults[field.name] = convert(field.default_value) if convert else field.default_value
        converters[field.name] = convert
    return defaults, converters


def _list(convert: Convert | None, values: Any) -> list[Any]:
    return list(map(convert, values) if convert else values)


def _map(convert: Convert | None, values: Any) -> dict[Any, Any]:
    return {key: convert(values[key]) if convert else values[key] for key in sorted(values)}


def _converter(field: Any) -> Convert | None:
    if field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        return lambda number: names.get(number) or str(number)
    if (kind := field.message_type) is None:
        return None
    if kind.file.name == "google/protobuf/wrappers.proto":
        return lambda wrapper: wrapper.value
    if kind.full_name == "confluent.type.Decimal":
        return lambda number: Decimal(f"{int.from_bytes(number.value, signed=True)}E{-number.scale}")
    as_json = kind.file.name in ("google/protobuf/timestamp.proto", "google/protobuf/struct.proto")
    return _as_json if as_json else _plain


def _as_json(message: Any) -> Any:
    """A timestamp as RFC 3339 text, which keeps its nanoseconds; one out of range as its fields."""
    try:
        return json_format.MessageToDict(message)
    except (ValueError, json_format.Error):
        return _plain(message)
