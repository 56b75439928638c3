"""What the updates, cells and rejects beside an archive say of erased tuples."""

import base64
import json
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from streamfold.archive.erasure.matching import reaching, unlisted
from streamfold.archive.erasure.record import Erasure
from streamfold.archive.folder import CELLS, CLUSTERS, REJECTED, Folder
from streamfold.archive.format.files import FileStore
from streamfold.archive.format.growing import WHOLE, GrowingFile, opened
from streamfold.archive.history import cells_record, read_cells, read_lines
from streamfold.grid.cells import Cells
from streamfold.grid.coordinates.axes import axes_of
from streamfold.grid.publish.sample import LONGEST_LEVEL
from streamfold.grid.publish.updates import group_key

#: A tuple's partition, offset and row.
Origin = tuple[int, int, int]
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


def scrub_files(folder: Folder, store: FileStore, erasures: Sequence[Erasure], gone: Container[Origin]) -> None:
    """The next commit records their new checksums."""
    alive: set[str] = set()

    def updates() -> Iterator[bytes]:
        for line in read_lines(folder, CLUSTERS):
            if (left := scrubbed_update(line[:-1], erasures, gone)) is not None:
                alive.add(group_key(msgspec.json.decode(left).get("group")))
                yield left + b"\n"

    def cells() -> Iterator[bytes]:
        last = b""
        for run, seq, data in read_cells(folder):
            if (left := scrubbed_cells(data, erasures, alive)) is not None:
                yield cells_record(run, seq, left, last)
                last = left

    def rejects() -> Iterator[bytes]:
        return (line for line in _reject_lines(folder) if not is_erased_reject(line, erasures))

    present = folder.place.names()
    for name, pieces in ((CLUSTERS, updates), (CELLS, cells), (REJECTED, rejects)):
        if name in present or name + WHOLE in present:
            GrowingFile(store, name, editable=True).replace(pieces())


def scrubbed_update(message: bytes, erasures: Sequence[Erasure], gone: Container[Origin] = ()) -> bytes | None:
    """The update without erased keys, and what it says of the tuples that are `gone`. None if its group went."""
    update = msgspec.json.decode(message)
    starts = [(span["partition"], span["first"][0]) for span in update["window"].get("ranges", ())]
    erasures = [each for each in erasures if not starts or any(reaching([each], *start) for start in starts)]
    if is_erased_key(group_key(update.get("group")), erasures):
        return None

    def is_gone(example: dict[str, Any]) -> bool:
        return (example["partition"], example["offset"], example["row"]) in gone

    update["novel"] = [each for each in update.get("novel", ()) if not is_gone(each)]
    for told in (*update["clusters"], *update["events"], *update["novel"]):
        traits, examples = told.get("traits", []), told.get("examples", [])
        left = [trait for trait in traits if not any(each.names(trait["column"], trait["value"]) for each in erasures)]
        if any(map(is_gone, examples)):
            told["examples"] = [each for each in examples if not is_gone(each)]
            left = [] if told.get("type") == "flood" else left
        if left != traits:
            told["traits"], told["description"] = left, ""
    return msgspec.json.encode(update)


def scrubbed_cells(data: bytes, erasures: Sequence[Erasure], alive: Container[str]) -> bytes | None:
    """The cells without erased keys. None if their group went, unless its key is among those that are `alive` again."""
    cells = Cells.from_bytes(data)
    if cells.key not in alive and is_erased_key(cells.key, erasures):
        return None
    layout, sample, drawn = cells.layout, cells.sample(), list(cells.draw())
    profile, changed = unlisted(layout.profile, erasures), False
    for column in sample.columns if sample else ():
        tested = any(test.column == column.name for erasure in erasures for test in erasure.keys)
        levels = column.levels if tested and column.levels else []
        for at, level in enumerate(levels):
            # A long value is cut short there, and can no longer be told from a key.
            if len(level) >= LONGEST_LEVEL or any(erasure.names(column.name, level) for erasure in erasures):
                levels[at], changed = "(erased)", True
    if profile is layout.profile and not changed:
        return data
    drawn[6:] = [list(sample)] if sample else []
    layout = axes_of(profile, layout.fixed, layout.distinct_by, layout.group_by)
    return replace(cells, layout=layout, draw=lambda: drawn).to_bytes()


def is_erased_key(key: str, erasures: Sequence[Erasure]) -> bool:
    """Whether all the tuples of the group with this key were erased."""
    group = msgspec.json.decode(key or "{}")
    return any(all(each.names(test.column, group.get(test.column)) for test in each.tests) for each in erasures)


def count_rejects(folder: Folder, erasures: Sequence[Erasure]) -> int:
    return sum(is_erased_reject(line, erasures) for line in _reject_lines(folder))


def _reject_lines(folder: Folder) -> Iterator[bytes]:
    """People edit this file, so its last line counts even with no newline."""
    with opened(folder.place, REJECTED) as file:
        yield from file


def is_erased_reject(line: bytes, erasures: Sequence[Erasure]) -> bool:
    """A bad record has no columns to go by, so it goes if it has an erasure's keys anywhere."""
    text = "\n".join(_texts(line.decode(errors="replace"), top=True)) if erasures else ""
    return any(erasure.is_quoted_in(text) for erasure in erasures)


def _texts(value: object, *, top: bool = False) -> Iterator[str]:
    """The value's texts, and those of any JSON inside them."""
    if isinstance(value, str):
        with suppress(msgspec.DecodeError, RecursionError):
            if isinstance(inner := msgspec.json.decode(value), dict) and top:
                # Where the record was says nothing of whose it is.
                for name in inner.keys() - {"offset", "row", "line", "partition", "file"}:
                    yield from _texts(_unwrapped(inner[name]) if name.endswith("base64") else inner[name])
                return
            yield from _texts(inner) if isinstance(inner, dict | list) else ()
        # A record that cannot be parsed still spells its values as JSON or CSV does.
        yield from {value, _JSON_ESCAPES.sub(_unescaped, value), value.replace('""', '"')}
    elif isinstance(value, dict | list):
        for each in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _texts(each)


def _unescaped(escapes: re.Match[str]) -> str:
    return json.loads(f'"{escapes[0]}"')


def _unwrapped(value: str) -> str:
    return base64.b64decode(value).decode(errors="replace")
