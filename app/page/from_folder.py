"""A folder's clusters as a report holds them: every slide in brief, and as many in full as there is room for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from typing import Any, TypeVar

import msgspec

from streamfold.api.archive import Archive
from streamfold.archive.folder import Folder
from streamfold.archive.history import read_cells, read_updates
from streamfold.errors import StreamfoldError
from streamfold.grid.cells import Cells
from streamfold.grid.publish.updates import Example, Update

from ..terminal.browsing import events
from .chronicle import Chronicle, Frame, Group
from .detail import detail_of
from .records import TextTable, table_of

Key = TypeVar("Key")

_EVENLY_SPACED = 240
#: The slides that are held in full, and the values in all records.
_MOST_DETAILS = 1500
_MOST_VALUES = 200_000


def clusters_of(folder: Folder, archive: Archive | None) -> dict[str, Any]:
    """With an `archive`, each cluster has a few of its records."""
    chronicle = Chronicle()
    for at, update in enumerate(read_updates(folder)):
        chronicle.add(update, at)
    turns = zip_longest(*map(_by_interest, chronicle.groups.values()))
    wanted = set(list(dict.fromkeys(frame.at for turn in turns for frame in turn if frame))[:_MOST_DETAILS])
    updates = {(each.key, each.run, each.seq): each for at, each in enumerate(read_updates(folder)) if at in wanted}
    details, slides = {}, {(run, seq) for _, run, seq in updates}
    for cells in (Cells.from_bytes(cells) for run, seq, cells in read_cells(folder) if (run, seq) in slides):
        if update := updates.get(name := (cells.key, cells.run, cells.seq)):
            details[name] = detail_of(update, cells)
    groups = {
        key: {"key": key, "words": group.words, "frames": list(group.frames.values()), "details": [], "records": {}}
        for key, group in chronicle.groups.items()
    }
    for name, update in updates.items():
        groups[update.key]["details"].append(msgspec.Raw(details.get(name) or detail_of(update, None)))
    for (key, cluster), table in examples_of(archive, _examples(list(updates.values()))).items() if archive else ():
        groups[key]["records"][cluster] = table
    stream = {"stream": [*updates.values()][-1].stream} if updates else {}
    return {"groups": list(groups.values()), "thinned": bool(chronicle.thinned)} | stream


def examples_of(archive: Archive, examples: Mapping[Key, Sequence[Example]]) -> dict[Key, TextTable]:
    """The records of each lot of examples, less any that has been erased or has expired."""
    rows: list[tuple[Key, int]] = []
    room = _MOST_VALUES // max(1, archive.profile.row_size)
    for key, example in [(key, example) for key, lot in examples.items() for example in lot][:room]:
        with suppress(StreamfoldError):
            rows.append((key, archive.row_at(example.partition, example.offset, example.row)))
    found: dict[Key, list[Any]] = {}
    for (key, _), record in zip(rows, events(archive, [row for _, row in rows], whole=True), strict=True):
        found.setdefault(key, []).append(record)
    return {key: table_of(records, labels_of(archive)) for key, records in found.items()}


def labels_of(archive: Archive) -> list[str]:
    """The columns that say which tuple it is, which a table shows first."""
    return [column.name for column in archive.profile.columns if not column.numeric]


def _by_interest(group: Group) -> Iterator[Frame]:
    """The newest, some evenly spaced, those with events, and each cluster's busiest."""
    frames = list(group.frames.values())
    busiest: dict[tuple[str, float], tuple[float, Frame]] = {}
    for frame in frames:
        for cluster, _, tuples, *_ in frame.clusters:
            if tuples > busiest.get((frame.run, cluster), (0,))[0]:
                busiest[frame.run, cluster] = tuples, frame
    eventful = [frame for frame in reversed(frames) if frame.events]
    peaks = [frame for _, frame in sorted(busiest.values(), key=lambda pair: -pair[0])]
    spaced = frames[:: -(-len(frames) // _EVENLY_SPACED)]
    return chain(frames[-1:], spaced, eventful, peaks)


def _examples(updates: list[Update]) -> dict[tuple[str, str], Sequence[Example]]:
    """Each cluster's, from the slide in which it was largest. The largest clusters come first."""
    pairs = sorted(
        ((update, each) for update in updates for each in update.clusters), key=lambda pair: -pair[1].distinct
    )
    examples = {}
    for update, cluster in pairs:
        examples.setdefault((update.key, f"{update.run}/{cluster.id}"), cluster.examples)
    return examples
