"""Blobs and checkpoints: how one partition's state lies in a store, so that a change is all or nothing.

    PARTITION/b/COMMIT/WRITER/BLOB/CHUNK    a piece of a blob, small enough for a Kafka message
    PARTITION/c/COMMIT/WRITER               a checkpoint: the format version, and the state or its blob

No key is ever written twice, and the highest checkpoint counts. A stale writer can therefore neither change a blob nor
roll the state back. The archive and the grid both keep their state this way.
"""

import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import xxhash
import zstandard

from streamfold.archive.format.store import ByteRange, Commit, Record, Store, map_requests
from streamfold.errors import ArchiveError, DamageError

FORMAT = 2
CHUNK_BYTES = 512 * 1024
_MAGIC = b"SFLD"
STAMP_BYTES = len(_MAGIC) + 2
#: A state up to this size is held in its checkpoint.
_INLINE_BYTES = 64 * 1024

Value = TypeVar("Value")


class Blob(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Where some bytes are stored, and how to tell that they came back whole."""

    key: bytes
    size: int
    checksum: int

    def chunk_keys(self) -> list[bytes]:
        return [b"%s/%x" % (self.key, chunk) for chunk in range(-(-self.size // CHUNK_BYTES))]

    def read(self, store: Store) -> bytes:
        try:
            return self.checked(map_requests(store.remote, store.get, self.chunk_keys()))
        except DamageError:
            if not has_spare(self.key) or None in (spares := list(map(store.get_spare, self.chunk_keys()))):
                raise
            return self.checked(spares)

    def checked(self, chunks: Sequence[bytes | None]) -> bytes:
        data = b"".join(chunk or b"" for chunk in chunks)
        if len(data) != self.size:
            raise DamageError(f"its record has {len(data):,} of {self.size:,} bytes")
        if xxhash.xxh3_64_intdigest(data) != self.checksum:
            raise DamageError("its record fails its checksum")
        return data

    def read_ranges(self, store: Store, ranges: Sequence[ByteRange]) -> list[bytes]:
        """Only these bytes are fetched. The blob's checksum cannot vouch for them, so the caller checks its own."""
        pieces: list[list[bytes]] = [[] for _ in ranges]
        for chunk, key in enumerate(self.chunk_keys()):
            base, end = chunk * CHUNK_BYTES, min((chunk + 1) * CHUNK_BYTES, self.size)
            clipped = ((max(start, base) - base, min(stop, end) - base) for start, stop in ranges)
            if wanted := {at: (start, stop) for at, (start, stop) in enumerate(clipped) if start < stop}:
                for at, piece in zip(wanted, store.get_ranges(key, list(wanted.values())), strict=True):
                    pieces[at].append(piece)
        found = [b"".join(each) for each in pieces]
        if any(len(data) != stop - start for data, (start, stop) in zip(found, ranges, strict=True)):
            raise DamageError("its record is missing or cut short")
        return found


class _Head(msgspec.Struct, frozen=True):
    state: bytes
    #: What the commit made unreachable. Its writer may have died before deleting it.
    garbage: list[bytes]


def pack(value: Any) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(value))


def unpack(data: bytes, kind: type[Value]) -> Value:
    return msgspec.msgpack.decode(zstandard.decompress(data), type=kind)


def pack_checked(value: object) -> bytes:
    """For a value that no `Blob` vouches for."""
    return zstandard.ZstdCompressor(write_checksum=True).compress(msgspec.msgpack.encode(value))


def unpack_checked(data: bytes, kind: type[Value]) -> Value:
    # Read as a stream, so that a damaged length allocates nothing.
    stream = zstandard.ZstdDecompressor().decompressobj()
    with suppress(zstandard.ZstdError, msgspec.DecodeError):
        value = msgspec.msgpack.decode(stream.decompress(data), type=kind)
        if stream.eof:
            return value
    raise DamageError("its record fails its checksum")


def stamp() -> bytes:
    """What a checkpoint and a root begin with."""
    return _MAGIC + FORMAT.to_bytes(2, "big")


def refuse_newer(value: bytes) -> None:
    if value.startswith(_MAGIC) and (version := int.from_bytes(value[len(_MAGIC) : STAMP_BYTES], "big")) > FORMAT:
        raise ArchiveError(
            f"This was stored in format {version}, and this streamfold reads up to format {FORMAT}. "
            "Upgrade streamfold to open it."
        )


def has_spare(key: bytes) -> bool:
    """Whether a store of files keeps this chunk twice, because losing it would lose more than one section."""
    return b"/s" in key


def is_checkpoint(key: bytes) -> bool:
    return key.split(b"/")[1:2] == [b"c"]


def commit_of(key: bytes) -> int:
    """The number of the commit that wrote the record; 0 for a key that is no journal's."""
    found = re.match(rb"\d+/[bc]/([0-9a-f]+)/", key)
    return int(found[1], 16) if found else 0


def partition_of(key: bytes) -> int:
    return int(key.partition(b"/")[0])


def partition_keys(store: Store, partition: int) -> Iterator[bytes]:
    return store.keys(b"%05d/" % partition, b"%05d0" % partition)


def checkpoint_keys(store: Store, partition: int) -> Iterator[bytes]:
    """The oldest first."""
    return store.keys(b"%05d/c/" % partition, b"%05d/c0" % partition)


def chunk_keys_from(store: Store, partition: int, commit: int) -> Iterator[bytes]:
    """Those that this commit wrote, and any later one."""
    return store.keys(b"%05d/b/%010x" % (partition, commit), b"%05d/c" % partition)


def partitions(store: Store) -> Iterator[int]:
    """The partitions that have any record, found with one seek each."""
    start = b"0"
    while key := next(store.keys(start, b":"), None):
        yield partition_of(key)
        start = b"%05d0" % partition_of(key)


class Journal:
    """Loads a partition's newest state and stages its next. If a commit does not land, load a new journal."""

    def __init__(self, store: Store, partition: int) -> None:
        self.store = store
        self.partition = partition
        #: The state of the newest checkpoint; None before the first.
        self.state: bytes | None = None
        self._writer = secrets.token_hex(6).encode()
        self._number = 0
        self._blobs = 0
        self._chunks: list[Record] = []
        self._garbage: list[bytes] = []
        self._checkpoints = list(checkpoint_keys(store, self.partition))
        self._head: Blob | None = None
        self._undeleted: list[bytes] = []
        if self._checkpoints:
            self._load(self._checkpoints[-1])

    @property
    def head(self) -> Blob | None:
        """The blob of a state that is too large for its checkpoint."""
        return self._head

    def put(self, data: bytes, *, spare: bool = False) -> Blob:
        """Stage `data` for the next commit; with `spare`, see `has_spare`."""
        key = b"%s/%s%x" % (self._key(b"b"), b"s" * spare, self._blobs)
        blob = Blob(key, len(data), xxhash.xxh3_64_intdigest(data))
        self._blobs += 1
        self._chunks += [
            (key, data[i * CHUNK_BYTES : (i + 1) * CHUNK_BYTES]) for i, key in enumerate(blob.chunk_keys())
        ]
        return blob

    def go_on_in(self, store: Store) -> bool:
        """Use a later view of the same store, unless someone else has committed to the partition meanwhile."""
        if unchanged := list(checkpoint_keys(store, self.partition)) == self._checkpoints:
            self.store = store
        return unchanged

    def take_chunks(self) -> list[Record]:
        """What is staged, for a host that stores it ahead of the commit to save memory."""
        chunks, self._chunks = self._chunks, []
        return chunks

    def drop(self, blob: Blob) -> None:
        """Delete `blob` once the next commit has landed."""
        self._garbage += blob.chunk_keys()

    def sweep(self) -> None:
        """Have the next commit also delete what a writer that died in the middle of a commit left behind."""
        unfinished = chunk_keys_from(self.store, self.partition, self._number + 1)
        self._garbage += [key for key in unfinished if self._writer not in key]
        self._garbage += [key for key in self._undeleted if self.store.get(key) is not None]

    def commit(self, state: bytes) -> Commit:
        if self._head:
            self.drop(self._head)
        garbage = self._garbage + self._checkpoints
        head = pack_checked(_Head(state, garbage))
        self._head = self.put(head, spare=True) if len(head) > _INLINE_BYTES else None
        value = stamp() + msgspec.msgpack.encode(self._head or head)
        commit = Commit(self.partition, self._chunks, (self._key(b"c"), value), garbage)
        self.state, self._checkpoints = state, [self._key(b"c")]
        self._chunks, self._garbage, self._blobs = [], [], 0
        self._number += 1
        return commit

    def _key(self, kind: bytes) -> bytes:
        return b"%05d/%s/%010x/%s" % (self.partition, kind, self._number + 1, self._writer)

    def _load(self, key: bytes) -> None:
        value = self.store.get(key) or b""
        refuse_newer(value)
        try:
            held = msgspec.msgpack.decode(value[STAMP_BYTES:], type=Blob | bytes)
            self._head = held if isinstance(held, Blob) else None
            head = unpack_checked(held.read(self.store) if isinstance(held, Blob) else bytes(held), _Head)
        except (DamageError, msgspec.DecodeError) as error:
            raise DamageError(f"The checkpoint of partition {self.partition} is damaged: {error}.") from None
        self._number = commit_of(key)
        self.state, self._undeleted = head.state, head.garbage
