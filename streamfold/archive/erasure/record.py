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
from streamfold.archive.read.arrow import ADDED
from streamfold.errors import SettingError
from streamfold.tuples.values.numbers import cast
from streamfold.tuples.values.raw import to_mask, to_text
from streamfold.tuples.values.types import common_type, named_type, type_name, unchanged_in, widened_to

#: The metadata of a user's own column. It may have the name that an added one has in other sections.
OWN = {b"own": b""}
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
    #: The type in which the conditions meant each column. A section may have it in a narrower or a wider one.
    types: dict[str, str] = {}
    #: Those of the columns that are not the user's own, each with its name among `ADDED`.
    added: dict[str, str] = {}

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
        fields = [schema.field(test.column) for test in (*tests, *bounds)]
        types = {each.name: type_name(each.type) for each in fields}
        added = {f.name: bare for f in fields if f.metadata != OWN and (bare := f.name.lstrip("_")) in ADDED}
        return Erasure(salt, (*tests, *bounds), dict(until), types, added)

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @staticmethod
    def from_bytes(data: bytes) -> Erasure:
        return msgspec.msgpack.decode(data, type=Erasure)

    @property
    def keys(self) -> list[Among]:
        """Its tests for equality."""
        return [test for test in self.tests if isinstance(test, Among) and not test.negated]

    def matches(self, own: Callable[[str], pa.Array], added: Callable[[str], pa.Array]) -> np.ndarray:
        """Which tuples meet every test, wherever they are in the source. The two give columns by their names."""
        columns = (added(self.added[t.column]) if t.column in self.added else own(t.column) for t in self.tests)
        return np.logical_and.reduce(list(map(self._meets, self.tests, columns)))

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
        kind = named_type(self.types[test.column]) if test.column in self.types else cells.type
        if cells.null_count == len(cells) or common_type(kind, cells.type, large=False) == kind:
            return self._passes(test, widened_to(cells, kind))
        # The column has widened since. A value that it could not hold then is judged as it is, but not by text's order.
        narrow = _narrowed(cells, kind)
        found, new = self._passes(test, narrow), to_mask(cells.is_valid()) & to_mask(narrow.is_null())
        if new.any():
            found = np.where(new, not (isinstance(test, Bound) and cells.type == pa.string()), found)
            found &= ~new | self._passes(test, cells)
        return found

    def _passes(self, test: Among | Bound, cells: pa.Array) -> np.ndarray:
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
        found |= absent & test.missing
        return ~found & to_mask(cells.is_valid()) if test.negated else found


def _narrowed(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """`cells` in a narrower type, with null for the values that it cannot hold."""
    convert = cast if cells.type == pa.string() else unchanged_in
    if (whole := convert(cells, kind)) is not None:
        return whole
    coded = cells.dictionary_encode()
    values = (convert(coded.dictionary[at : at + 1], kind) for at in range(len(coded.dictionary)))
    return pa.concat_arrays([pa.nulls(1, kind) if each is None else each for each in values]).take(coded.indices)


def _digest(salt: bytes, text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16, salt=salt).digest()
