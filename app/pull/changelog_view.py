"""One partition of an application's archive, as its changelog's newest checkpoint has it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from streamfold.archive.format.journal import commit_of, is_checkpoint
from streamfold.archive.format.store import Record, Store
from streamfold.archive.write.writer import Writer
from streamfold.errors import DamageError
from streamfold.tuples.messages.envelope import Message

from ...tables.fencing import counts, standing
from .staging import Staging


class ChangelogView(Store):
    """`pages` are the chunks of the list of sections that an earlier pull read, which later checkpoints build on."""

    def __init__(self, partition: int, staging: Staging, pages: dict[bytes, bytes]) -> None:
        self.partition = partition
        self.pages = pages
        #: The newest checkpoint that counts or, in a copy of the changelog, that did; and its offset.
        self.checkpoint: Record | None = None
        self.offset = 0
        self._staging = staging
        self._standing = (False, 0, 0, 0)
        self._highest = 0

    def add(self, records: Sequence[Message]) -> None:
        for record in records:
            key, value = record.key or b"", record.value
            if value is None:
                self._staging.remove(key)
            elif not is_checkpoint(key):
                self._staging.add(key, value)
            elif (rank := (counts(record), *standing(record))) > self._standing:
                self.checkpoint, self.offset, self._standing = (key, value), record.offset, rank
            self._highest = max(self._highest, commit_of(key))

    @property
    def begun(self) -> bool:
        """Whether any record of a commit was read."""
        return self._highest > 0

    @property
    def accounted_for(self) -> bool:
        """Whether all that was read is explained by the checkpoint, and one commit that is still under way."""
        return self._highest <= (commit_of(self.checkpoint[0]) if self.checkpoint else 0) + 1

    def load(self) -> Writer | None:
        """None if a part of the list of sections has not been read."""
        with suppress(DamageError):
            writer = Writer(self, self.partition)
            keys = (key for blob in writer.own_blobs() for key in blob.chunk_keys())
            self.pages = {key: self.get(key) or b"" for key in keys}
            return writer
        return None

    def get(self, key: bytes) -> bytes | None:
        if self.checkpoint and key == self.checkpoint[0]:
            return self.checkpoint[1]
        return self.pages.get(key) or self._staging.get(key)

    def keys(self, start: bytes, stop: bytes) -> Iterator[bytes]:
        return iter([self.checkpoint[0]] if self.checkpoint and start <= self.checkpoint[0] < stop else [])
