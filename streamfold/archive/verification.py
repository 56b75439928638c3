"""Checks every byte of a folder, and says what is damaged and where it came from."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import msgspec

from streamfold.archive.folder import REJECTED, Folder
from streamfold.archive.format import growing
from streamfold.archive.format.files import FileStore
from streamfold.archive.format.journal import partitions
from streamfold.archive.format.spares import bad_copies
from streamfold.archive.format.stored import damage_of
from streamfold.archive.history import read_cells, read_updates
from streamfold.archive.read.opening import readable
from streamfold.archive.write.ledger import readings_of, segments_of
from streamfold.archive.write.migration import SET_ASIDE
from streamfold.archive.write.writer import Writer
from streamfold.errors import DamageError


class SourceRange(msgspec.Struct):
    """Records of a file, counted from 1 without its header, both included."""

    file: str
    first: int
    last: int


class LostSection(msgspec.Struct):
    partition: int
    #: The first and the last.
    offsets: tuple[int, int]
    tuples: int
    sources: list[SourceRange]
    cause: str


class Verdict(msgspec.Struct):
    #: Of the sections that are whole.
    tuples: int = 0
    sections: int = 0
    bytes: int = 0
    damaged: list[LostSection] = []
    #: Damage to anything but a section.
    faults: list[str] = []


def verify(folder: Folder) -> Verdict:
    verdict = Verdict()
    with folder.read(skip_damaged=True) as store:
        writers = readable(store, verdict.faults)
        for writer in writers:
            _check_sections(writer, verdict)
        if isinstance(store, FileStore):
            copies = bad_copies(store, (blob for writer in writers for blob in writer.own_blobs()))
            verdict.faults += [
                f"{folder.path_of(name)} is damaged. Its other copy is whole, and the next write mends it."
                for name, _ in copies
            ]
            verdict.faults += _faults_beside(folder, store)
    try:
        deque(chain(read_updates(folder), read_cells(folder)), maxlen=0)
    except DamageError as error:
        verdict.faults.append(str(error))
    return verdict


def drop_damaged(store: FileStore) -> None:
    """Give up the sections that are damaged."""
    for partition in list(partitions(store)):
        writer = Writer(store, partition)
        whole = [stored.entry for stored in writer.stored(writer.entries) if not stored.damage()]
        if len(whole) < len(writer.entries):
            store.apply(writer.rewrite(whole))


def _check_sections(writer: Writer, verdict: Verdict) -> None:
    sections, segments = writer.stored(writer.entries), segments_of(readings_of(writer.notes), writer.position)
    causes = damage_of(sections)
    for stored, cause in zip(sections, causes, strict=True):
        entry = stored.entry
        if cause is None:
            verdict.tuples, verdict.bytes = verdict.tuples + entry.tuples, verdict.bytes + entry.size
            verdict.sections += 1
            continue
        first, last = entry.extent.first.offset, entry.extent.last.offset
        found = ((segment.name, segment.records(first, last + 1)) for segment in segments)
        sources = [SourceRange(name, records.start + 1, records.stop) for name, records in found if records]
        verdict.damaged.append(LostSection(stored.partition, (first, last), entry.tuples, sources, cause))
    if writer.attached:
        with suppress(DamageError):
            writer.attached.read(writer.journal.store)
            return
        verdict.faults.append(f"Partition {writer.journal.partition}'s note of the changelog is damaged. Pull again.")


def _faults_beside(folder: Folder, store: FileStore) -> Iterator[str]:
    for name, vouched in store.root.beside.items():
        with growing.opened(folder.place, name) as file:
            if growing.measured(file, vouched.size) != vouched:
                change = "edited, removed or damaged" if name == REJECTED else "damaged"
                yield f"{folder.path_of(name)} is not as it was written: it was {change}. No tuple depends on it."
    aside = [name for name in folder.files_beside() if name.endswith(growing.DAMAGED)]
    for name in aside + [SET_ASIDE] * bool(folder.place.listing(SET_ASIDE)):
        yield f"{folder.path_of(name)} was set aside because it is damaged. Delete it once you no longer want it."
