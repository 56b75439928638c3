"""The changelog's chunks, from when they are read until a checkpoint shows which of them the copy wants."""

import secrets

import msgspec

from streamfold.archive.format.files import FileStore
from streamfold.archive.format.journal import Blob

_TAG = b"x"


class Staging:
    """Chunks wait in memory, or else in the copy's store, where they count for nothing until a section lists them.

    There a key carries a tag after its writer, so that pulling a chunk a second time never writes a file twice.
    """

    def __init__(self, store: FileStore) -> None:
        #: The bytes in memory.
        self.size = 0
        self._store = store
        self._tag = _TAG + secrets.token_hex(4).encode()
        self._waiting: dict[bytes, bytes] = {}
        self._stored: set[bytes] = set()

    def __contains__(self, key: bytes) -> bool:
        return key in self._waiting or key in self._stored

    def get(self, key: bytes) -> bytes | None:
        return self._store.get(self._own(key)) if key in self._stored else self._waiting.get(key)

    def add(self, key: bytes, value: bytes) -> None:
        if key not in self:
            self._waiting[key] = value
            self.size += len(value)

    def remove(self, key: bytes) -> None:
        self.size -= len(self._waiting.pop(key, b""))
        if key in self._stored:
            self._stored.remove(key)
            self._store.unstage([self._own(key)])

    def spill(self) -> None:
        self._spill(list(self._waiting))

    def keep(self, blob: Blob) -> Blob:
        """The same bytes in the copy's store."""
        self._spill([key for key in blob.chunk_keys() if key in self._waiting])
        self._stored.difference_update(blob.chunk_keys())
        return msgspec.structs.replace(blob, key=self._own(blob.key))

    def clear(self) -> None:
        self._store.unstage(map(self._own, self._stored))
        self._waiting, self._stored, self.size = {}, set(), 0

    def _spill(self, keys: list[bytes]) -> None:
        self._store.stage((self._own(key), self._waiting[key]) for key in keys)
        self._stored.update(keys)
        self.size -= sum(len(self._waiting.pop(key)) for key in keys)

    def _own(self, key: bytes) -> bytes:
        parts = key.split(b"/")
        return b"/".join([*parts[:3], parts[3] + self._tag, *parts[4:]])
