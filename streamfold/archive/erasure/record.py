"""The record of an erasure. It can tell a tuple that must go, and holds no key in the clear."""

from __future__ import annotations

import hashlib
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa

from streamfold.archive.query import conditions
from streamfold.archive.query.filtering import Filter
from streamfold.errors import SettingError
from streamfold.tuples.values.raw import to_text

_WORD_EDGE = re.compile(r"(?<![^\W_])")


class Among(msgspec.Struct, frozen=True, array_like=True, tag=0, dict=True):
    """The column has one of some values, each known by a salted hash of its text."""

    column: str
    digests: tuple[bytes, ...]
    #: Of those texts, so that they can be looked for in a rejected line.
    lengths: tuple[int, ...]
    missing: bool
    negated: bool

    @cached_property
    def known(self) -> frozenset[bytes]:
        return frozenset(self.digests)


class Bound(msgspec.Struct, frozen=True, array_like=True, tag=1):
    column: str
    #: As it was given, such as `delay>60`.
    text: str


class Erasure(msgspec.Struct, frozen=True):
    salt: bytes
    tests: tuple[Among | Bound, ...]
    #: For each partition, the offset that the source had reached. What came later is new, and is kept.
    until: dict[int, int]

    @staticmethod
    def of(texts: Sequence[str], schema: pa.Schema, until: Mapping[int, int]) -> Erasure:
        """`texts` are conditions as `--where` takes them."""
        conditions.parse(texts, schema)
        salt, bounds, listed = secrets.token_bytes(16), [], defaultdict(list)
        for text in texts:
            name, sign, value = conditions.split(text, schema)
            if sign in ("=", "==", "!=", "<>"):
                listed[name, sign in ("!=", "<>")].append(value)
            else:
                bounds.append(Bound(name, text))
        tests = []
        for (name, negated), values in listed.items():
            spelled = {each for value in values if value for each in conditions.spellings(schema.field(name), value)}
            digests = tuple(sorted(_digest(salt, each) for each in spelled))
            tests.append(Among(name, digests, tuple(sorted(set(map(len, spelled)))), "" in values, negated))
        return Erasure(salt, (*tests, *bounds), dict(until))

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @staticmethod
    def from_bytes(data: bytes) -> Erasure:
        return msgspec.msgpack.decode(data, type=Erasure)

    @property
    def keys(self) -> list[Among]:
        """Its tests for equality."""
        return [test for test in self.tests if isinstance(test, Among) and not test.negated]

    def matches(self, column_of: Callable[[str], pa.Array]) -> np.ndarray:
        """Which tuples meet every test, wherever they are in the source."""
        return np.logical_and.reduce([self._meets(test, column_of(test.column)) for test in self.tests])

    def names(self, column: str, value: object) -> bool:
        """Whether the value is a key that it erases, so that it may not be shown any more."""
        if len(self.keys) < len(self.tests) or value is None:
            return False
        whole = isinstance(value, float) and value.is_integer()
        texts = [str(value).lower() if isinstance(value, bool) else str(value), *([f"{value:.0f}"] if whole else [])]
        return any(test.column == column and self._has(test, texts) for test in self.keys)

    def is_quoted_in(self, text: str) -> bool:
        """Whether it has keys, and each stands in the text as a word or a run of words."""
        starts = [edge.start() for edge in _WORD_EDGE.finditer(text)]

        def words(length: int) -> Iterable[str]:
            return (text[at : at + length] for at in starts if not text[at + length : at + length + 1].isalnum())

        keys = self.keys
        return bool(keys) and all(any(self._has(test, words(length)) for length in test.lengths) for test in keys)

    def _has(self, test: Among, texts: Iterable[str]) -> bool:
        return any(_digest(self.salt, text) in test.known for text in texts)

    def _meets(self, test: Among | Bound, cells: pa.Array) -> np.ndarray:
        if isinstance(test, Bound):
            table = pa.table({test.column: cells})
            # A column that has since changed its type may no longer be comparable.
            with suppress(SettingError):
                return Filter(conditions.parse([test.text], table.schema), table.schema).mask(table)
            return np.zeros(len(cells), bool)
        absent = cells.is_null(nan_is_null=pa.types.is_floating(cells.type)).to_numpy(zero_copy_only=False)
        found = np.zeros(len(cells), bool)
        if not absent.all() and not pa.types.is_nested(cells.type):
            coded = to_text(cells).fill_null("").dictionary_encode()
            hits = np.array([self._has(test, [text]) for text in coded.dictionary.to_pylist()])
            found = hits[coded.indices.to_numpy()]
        return ~found & ~absent if test.negated else found | (absent & test.missing)


def _digest(salt: bytes, text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16, salt=salt).digest()
