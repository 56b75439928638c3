"""The root of an archive's files: the newest checkpoint of every partition, in one file and a spare copy of it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import xxhash

from streamfold.archive.format.journal import STAMP_BYTES, refuse_newer, stamp
from streamfold.archive.format.store import Record

ROOTS = "store/roots"
SPARE = ".spare"


class Written(NamedTuple):
    """The start of a file that only grows. A CRC can be continued, which XXH3 cannot."""

    size: int = 0
    crc: int = 0


class Root(msgspec.Struct, frozen=True, array_like=True):
    number: int
    checkpoints: dict[int, Record] = {}
    #: Of each file beside the archive, by its name.
    beside: dict[str, Written] = {}
    #: The records of all erasures, oldest first.
    erasures: list[bytes] = []

    def to_bytes(self) -> bytes:
        body = stamp() + msgspec.msgpack.encode(self)
        return body + xxhash.xxh3_64_digest(body)

    @staticmethod
    def from_bytes(data: bytes | None) -> "Root | None":
        """None if it is damaged."""
        if not data or xxhash.xxh3_64_digest(data[:-8]) != data[-8:]:
            return None
        refuse_newer(data)
        return msgspec.msgpack.decode(data[STAMP_BYTES:-8], type=Root)


def root_names(number: int) -> tuple[str, str]:
    return f"{ROOTS}/{number:010}", f"{ROOTS}/{number:010}{SPARE}"


def numbered(names: Iterable[str]) -> dict[str, int]:
    """Those of `names` that are roots, or copies of them, each with its number."""
    return {name: int(found[1]) for name in names if (found := re.fullmatch(rf".*/(\d{{10}})(\{SPARE})?", name))}
