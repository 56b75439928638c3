"""How a file is known again: by its content, since names and dates change when it is copied."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xxhash

from streamfold.errors import InputError
from streamfold.factors.matrices import dense
from streamfold.tuples.batch import Batch
from streamfold.tuples.files.streams import unpacked
from streamfold.tuples.profile import Profile
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import read

_READ_BYTES = 1 << 20
_HEAD_BYTES = 4096
_FIRST_TUPLES = 200


class Mark(NamedTuple):
    size: int
    digest: int
    #: Of its first bytes, which spares comparing most files.
    head: int


@dataclass(frozen=True)
class SourceFile:
    path: str
    mark: Mark
    #: Of its first so many bytes.
    _digests: dict[int, int] = field(default_factory=dict, compare=False)

    @staticmethod
    def all_of(data: object) -> list[SourceFile]:
        """The regular files that `data` names; none if it is anything else, such as a pipe, which is read only once."""
        given: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
        if not all(isinstance(path, str | os.PathLike) and path != "-" and os.path.isfile(path) for path in given):
            return []
        sized = [(path, os.path.getsize(path)) for path in map(os.fsdecode, given)]
        return [
            SourceFile(path, Mark(size, _digest(path, size), _digest(path, min(size, _HEAD_BYTES))))
            for path, size in sized
        ]

    @property
    def name(self) -> str:
        return os.fsencode(os.path.basename(self.path)).decode(errors="replace")

    def begins_with(self, start: Mark) -> bool:
        """Whether it is that file, or has grown from it."""
        own = self.mark
        if start.size >= own.size or (start.head != own.head and start.size >= _HEAD_BYTES):
            return own == start
        if start.size not in self._digests:
            self._digests[start.size] = _digest(self.path, start.size)
        return self._digests[start.size] == start.digest

    def was_torn_at(self, size: int) -> bool:
        """Whether its first `size` bytes end in the middle of a line."""
        with open(self.path, "rb") as file:
            if size >= self.mark.size or unpacked(file) is not file:
                return False
            file.seek(max(size - 4, 0))
            # UTF-16 and UTF-32 pad a line's end with zeros.
            before, after = file.read(min(size, 4)).rstrip(b"\0"), file.read(4).lstrip(b"\0")
        return {before[-1:], after[:1]}.isdisjoint((b"\r", b"\n"))

    def first_tuples(self, settings: InputSettings, profile: Profile | None) -> list[int]:
        """A hash of each of its first tuples that is like no other of them, however the values are spelled."""
        hashes: list[int] = []
        with suppress(InputError):
            for batch in read(self.path, settings, profile, on_reject=lambda _: None):
                hashes += _hashes(batch[: _FIRST_TUPLES - len(hashes)])
                if len(hashes) >= _FIRST_TUPLES:
                    break
        return [each for each, count in Counter(hashes).items() if count == 1]


def _hashes(batch: Batch) -> Iterator[int]:
    names = [column.name for column in batch.profile.scalars if column.role != "number"]
    for row, cells in enumerate(batch.table.select(names).to_pylist() or [{}] * len(batch)):
        values = batch.values[row : row + 1]
        numbers = np.asarray(values.data if batch.profile.sparse else dense(values)[0], np.float32)
        texts = sorted(str(cell) for cell in cells.values() if cell is not None)
        yield xxhash.xxh32_intdigest(np.sort(numbers[~np.isnan(numbers)]).tobytes() + repr(texts).encode())


def _digest(path: str, size: int) -> int:
    digest = xxhash.xxh3_64()
    with open(path, "rb") as file:
        for start in range(0, size, _READ_BYTES):
            digest.update(file.read(min(_READ_BYTES, size - start)))
    return digest.intdigest()
