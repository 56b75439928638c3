"""`streamfold erase` of a folder or a bucket. A pull does the same to its copy."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from streamfold.archive.erasure.cleaning import Cleaning
from streamfold.archive.erasure.matching import gone_from, schema_of
from streamfold.archive.erasure.record import Erasure
from streamfold.archive.erasure.traces import Origin, count_rejects, is_erased_key, scrub_files
from streamfold.archive.folder import REPORT, Folder
from streamfold.archive.format.disk import DRAFT
from streamfold.archive.format.files import FileStore
from streamfold.archive.format.growing import DAMAGED
from streamfold.archive.format.journal import partitions
from streamfold.archive.format.store import Store, map_requests
from streamfold.archive.format.stored import StoredSection
from streamfold.archive.history import HistoryWriter
from streamfold.archive.write.writer import Writer, writers_of
from streamfold.errors import ArchiveError, DamageError


@dataclass
class Erased:
    tuples: int = 0
    sections: int = 0
    rejects: int = 0


def count_in(sections: Sequence[StoredSection], erasure: Erasure) -> Erased:
    remote = any(stored.store.remote for stored in sections)
    counts = map_requests(remote, lambda stored: int(gone_from(stored, [erasure]).sum()), sections)
    return Erased(sum(counts), sum(map(bool, counts)))


def erase_from(folder: Folder, conditions: Sequence[str], *, for_good: bool) -> Erased:
    """Without `for_good`, only count."""
    try:
        with folder.read() as store:
            erasure, sections = _of_all_in(store, conditions)
            erased = count_in(sections, erasure)
        erased.rejects = count_rejects(folder, [erasure])
        if for_good:
            with folder.write("append") as store:
                erased.tuples = apply_to(folder, store, [_of_all_in(store, conditions)[0]])
    except DamageError as error:
        raise DamageError(
            f"{error} Repair that first, or give it up with `streamfold verify --drop-damaged`."
        ) from None
    return erased


def apply_to(folder: Folder, store: FileStore, erasures: Sequence[Erasure]) -> int:
    """Remove every trace, and only then note the erasures as done. The result is the count of tuples."""
    writers, gone = writers_of(store), set[Origin]()
    cleanings = [(writer, Cleaning(stored, erasures)) for writer in writers for stored in writer.stored(writer.entries)]
    for writer, cleaning in cleanings:
        if (found := gone_from(cleaning.stored, erasures)).any():
            offsets, rows = (each[found].tolist() for each in cleaning.stored.read_positions())
            gone.update((writer.journal.partition, *place) for place in zip(offsets, rows, strict=True))
    # The updates go first, while the sections can still tell which tuples are meant.
    _settle_history(store, writers, erasures)
    scrub_files(folder, store, erasures, gone)
    while cleanings:
        writer, cleaning = cleanings.pop()
        cleaning.work()
        if cleaning.changed:
            store.apply(writer.swap(cleaning.stored.entry, cleaning.left))
    unread = (REPORT, DAMAGED, DRAFT)
    folder.place.delete([name for name in folder.files_beside() if name.endswith(unread)])
    folder.drop_set_aside()
    begun = {int(name.split("/")[1]) for name in store.chunk_files()}.difference(partitions(store))
    folder.tidy(store, [*writers, *(Writer(store, partition) for partition in begun)], at_once=True)
    store.empty_trash(at_once=True)
    store.new_erasures = [erasure.to_bytes() for erasure in erasures]
    store.apply()
    return len(gone)


def _of_all_in(store: Store, conditions: Sequence[str]) -> tuple[Erasure, list[StoredSection]]:
    """An erasure that reaches all that the store has, and all that an interrupted replay is yet to add."""
    writers = writers_of(store)
    sections = [stored for writer in writers for stored in writer.stored(writer.entries)]
    if not sections:
        raise ArchiveError("The archive holds no tuples.")
    until = {writer.journal.partition: writer.position.reached for writer in writers}
    if "job" in (notes := writers[0].notes) and "replay" in notes:
        until |= notes["replay"]["span"]["stops"]
    return Erasure.of(conditions, schema_of(sections), until), sections


def _settle_history(store: FileStore, writers: list[Writer], erasures: Sequence[Erasure]) -> None:
    """Do now the cutting that the next writer would do, since the sizes that it goes by are about to change."""
    notes = writers[0].notes if writers else {}
    job, pulled = notes.get("job", {}), notes.get("pulled", {})
    if store.root.beside or job or pulled:
        sizes = pulled["sizes"][:2] if pulled else job.get("synced" if job.get("live") else "start", ())
        with closing(HistoryWriter(store, sizes)) as history:
            history.sync()
    job["start"] = job["synced"] = pulled["sizes"] = []
    for place in (pulled.get("clusters", {}), pulled.get("cells", {})):
        place["recent"] = [each for each in place.get("recent", ()) if not is_erased_key(each[1], erasures)]
    if outcome := notes.get("replay", {}).get("outcome"):
        outcome["first_reject"] = None
    store.apply(*(writer.commit() for writer in writers[:1]))
