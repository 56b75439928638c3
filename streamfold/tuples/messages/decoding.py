"""Batches from messages: one tuple each, as JSON, msgpack or by a schema, and blocks of many."""

import codecs
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamfold.errors import InputError
from streamfold.tuples.batch import Batch, concatenate
from streamfold.tuples.convert import convert
from streamfold.tuples.inference.infer import infer, is_sample
from streamfold.tuples.inference.overrides import given_profile
from streamfold.tuples.limits import CHUNK_CELLS, MAX_BLOCK_BYTES, MAX_BLOCK_CELLS
from streamfold.tuples.messages.block_format import decode_block, is_block
from streamfold.tuples.messages.envelope import Message, Schemas, enveloped, envelopes
from streamfold.tuples.messages.expected import as_expected
from streamfold.tuples.profile import Profile
from streamfold.tuples.records import Records, Reject
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.nesting import Fields
from streamfold.tuples.values.objects import (
    STEP,
    Unreadable,
    decode_json,
    decode_msgpack,
    from_objects,
    known_objects,
    uniform,
)
from streamfold.tuples.values.times import ABSENT

__all__ = ["Message", "Reject", "Schemas", "decode", "first_problem", "infer_profile", "original"]

#: What a message is, by its first byte. No JSON text starts like a msgpack array or map.
_KINDS = {0: "framed"} | dict.fromkeys([*range(0x80, 0x90), 0xDE, 0xDF], "map")
_KINDS |= dict.fromkeys([*range(0x90, 0xA0), 0xDC, 0xDD], "array")
_FIRST_BYTE = itemgetter(slice(1))


class _Part(NamedTuple):
    records: Records
    #: A message for each record, or the one block that holds them all.
    messages: Sequence[Message]
    block: bool = False


def infer_profile(
    messages: Sequence[Message], settings: InputSettings, schemas: Schemas | None = None
) -> Profile | None:
    """The profile that the settings give, or else that of most of the messages; None if none of them is usable."""
    if profile := given_profile(settings):
        return profile
    sample: list[Records] = []
    for part in _parts(messages, schemas):
        if part.records.columns:
            sample.append(_enveloped(part, None, settings, schemas))
            if is_sample(sample):
                break
    profile = infer(sample, settings, live=True)
    return profile if profile and (profile.numeric or profile.categories) else None


def first_problem(messages: Sequence[Message], schemas: Schemas | None = None) -> Reject | None:
    """Why the first message that cannot be read under any profile cannot be, such as Avro with no registry."""
    return next((reject for part in _parts(messages, schemas) for reject in _rejects(part, part.records.faults)), None)


def decode(
    messages: Sequence[Message],
    partition: int,
    profile: Profile,
    settings: InputSettings,
    schemas: Schemas | None = None,
) -> tuple[Batch, list[Reject]]:
    """The tuples of consecutive messages, and the rest with their causes.

    The batch may be empty. If its profile is not `profile`, it has grown: agree on that, and decode again.
    """
    batches, rejects = [], []
    width = profile.row_size
    for part in _parts(messages, schemas, min(STEP, 4 * CHUNK_CELLS // width + 1), profile):
        records = _enveloped(part._replace(records=_bounded(part, width)), profile, settings, schemas)
        batch, faults = convert(records, profile, settings)
        rejects += _rejects(part._replace(records=records), faults)
        if len(batch):
            profile = batch.profile
            batches.append(_placed(batch, part))
    if not batches:
        batches.append(_placed(convert(Records(0, {}), profile, settings)[0], _Part(Records(0, {}), ())))
    return replace(concatenate(batches), partition=partition), rejects


def original(value: bytes, row: int) -> Any:
    """The `row`th tuple of a message or a block as plain lists and dicts, with no profile; None if it is unreadable."""
    kind = _kind(value)
    if kind == "map" and is_block(value):
        records = _block(value)
        found = json.loads(records.as_json(row)) if records.columns and 0 <= row < records.length else None
    else:
        found = _object(value, kind)
    return None if isinstance(found, Unreadable) else found


def _parts(
    messages: Sequence[Message], schemas: Schemas | None, step: int = STEP, profile: Profile | None = None
) -> Iterator[_Part]:
    """Each block, and the single messages between blocks, `step` at a time."""
    values, fields = [message.value or b"" for message in messages], Fields(profile)
    kinds = list(map(_kind, values)) if set(map(_FIRST_BYTE, values)) != {b"{"} else ["json"] * len(values)
    forms = ["single"] * len(values)
    if "map" in kinds:
        forms = ["block" if kind == "map" and is_block(v) else "single" for kind, v in zip(kinds, values, strict=True)]
    if schemas:
        # A Protobuf message whose fields all have their defaults is empty, and no tombstone.
        forms = [
            "schema" if form == "single" and each.value is not None and schemas.explains(each) else form
            for form, each in zip(forms, messages, strict=True)
        ]
    done = 0
    for form, run in groupby(forms):
        end, block = done + len(list(run)), form == "block"
        for start in range(done, end, 1 if block else step):
            some = slice(start, min(start + (1 if block else step), end))
            if schemas and form == "schema":
                found = from_objects(schemas.objects(messages[some]), fields)
            else:
                found = [_block(values[start])] if block else _singles(values[some], kinds[some], profile, fields)
            for records in found:
                count = 1 if block else records.length
                yield _Part(records, messages[done : done + count], block)
                done += count


def _kind(value: bytes) -> str:
    return _KINDS.get(value[0], "json") if value else "empty"


def _block(value: bytes) -> Records:
    try:
        return decode_block(value)
    except InputError as error:
        return Records(1, {}, {0: str(error)})


def _singles(values: list[bytes], kinds: list[str], profile: Profile | None, fields: Fields) -> Iterator[Records]:
    codec = {"json": msgspec.json, "map": msgspec.msgpack, "array": msgspec.msgpack}.get(kinds[0])
    if codec and len(set(kinds)) == 1:
        records = known_objects(values, fields) or (as_expected(values, codec, profile, fields) if profile else None)
        if records := records or uniform(values, codec, fields):
            return iter([records])
    return from_objects([_object(value, kind) for value, kind in zip(values, kinds, strict=True)], fields)


def _object(value: bytes, kind: str) -> Any:
    if kind == "json":
        return decode_json(value.removeprefix(codecs.BOM_UTF8))
    if kind == "empty":
        return Unreadable("it has no value")
    if kind == "framed":
        return Unreadable("it is not JSON or msgpack. If it is Avro or Protobuf, give --schema-registry")
    return decode_msgpack(value)


def _bounded(part: _Part, width: int) -> Records:
    """A small block of narrow rows must not swell to gigabytes when it is laid out for a wide stream."""
    cells = part.records.length * width
    if part.block and cells > max(MAX_BLOCK_CELLS, part.records.size):
        return Records(1, {}, {0: f"its tuples would have {cells:,} values, and the limit is {MAX_BLOCK_CELLS:,}"})
    return part.records


def _enveloped(part: _Part, profile: Profile | None, settings: InputSettings, schemas: Schemas | None) -> Records:
    envelope = envelopes(part.messages, settings.headers, schemas)
    if part.block and sum(array.nbytes for array in envelope.values()) * part.records.length > 16 * MAX_BLOCK_BYTES:
        return Records(1, {}, {0: "its key and headers are too long to be stored with each of its tuples"})
    return enveloped(part.records, envelope, profile)


def _rejects(part: _Part, faults: dict[int, str]) -> list[Reject]:
    rejects, some_rows = [], part.block and len(faults) < part.records.length
    for row in sorted(faults)[: 1 if part.block and not some_rows else None]:
        message = part.messages[0 if part.block else row]
        value = part.records.as_json(row).encode() if some_rows else message.value or b""
        envelope = {"key": message.key, "headers": tuple(message.headers or ())}
        rejects.append(Reject(faults[row], value, message.offset, row if some_rows else None, **envelope))
    return rejects


def _placed(batch: Batch, part: _Part) -> Batch:
    """The batch with its messages' offsets, and with their timestamps where it has no times of its own."""
    rows = batch.offsets
    owners = np.zeros_like(rows) if part.block else rows
    offsets = np.array([message.offset for message in part.messages], np.int64)[owners]
    stamps = np.array([message.timestamp or 0 for message in part.messages], np.int64)
    times = np.clip(stamps, 0, 2**63 // 1000 - 1)[owners] * 1000
    times = times if batch.times is None else np.where(batch.times == ABSENT, times, batch.times)
    return replace(batch, offsets=offsets, rows=(rows - owners).astype(np.int32), times=times)
