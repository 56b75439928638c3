"""What an application has of one partition: its history in a bucket, if it has one, and then its changelog."""

from streamfold.archive.erasure.matching import erasures_in
from streamfold.archive.erasure.record import Erasure
from streamfold.archive.folder import Folder
from streamfold.archive.format.files import FileStore
from streamfold.archive.format.stored import StoredSection
from streamfold.archive.write.tier import FILES_PARTITION, Moved, start_of
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError


class Bucket:
    """Read it after the changelog. It then has every section that the changelog had let go of."""

    def __init__(self) -> None:
        #: The bytes of the sections that were copied from it.
        self.fetched = 0
        self._url: str | None = None
        self._store: FileStore | None = None
        self._number = -1

    def at(self, url: str) -> FileStore:
        """The same view until `close`."""
        if self._store is None or url != self._url:
            self.close()
            try:
                store = Folder(url).read()
            except ArchiveError as error:
                raise ArchiveError(f"The application keeps its history in {url}. {error}") from None
            assert isinstance(store, FileStore)
            self._url, self._store = url, store
        return self._store

    def has_changed(self) -> bool:
        """Since the last time that this was asked."""
        self.close()
        before, self._number = self._number, self.at(self._url).root.number if self._url else -1
        return self._number != before

    def files(self) -> Writer | None:
        """The partition that the changelog does not have."""
        store = self.at(self._url) if self._url else None
        return Writer(store, FILES_PARTITION) if store and FILES_PARTITION in store.root.checkpoints else None

    def erasures(self) -> list[Erasure]:
        return erasures_in(self.at(self._url)) if self._url else []

    def close(self) -> None:
        if self._store:
            self._store.close()
        self._store = None


def sections_of(recent: Writer, bucket: Bucket) -> list[StoredSection] | None:
    """Each tuple once. None if the bucket has moved on so far that the changelog must be read further."""
    sections = recent.stored(recent.entries)
    if (moved := Moved.noted_by(recent)) is None:
        return sections
    history, start = Writer(bucket.at(moved.url), recent.journal.partition), start_of(recent)
    moved.require_in(history, moved.url)
    earlier = [entry for entry in history.entries if entry.extent.first < start]
    return None if earlier and earlier[-1].extent.last >= start else [*history.stored(earlier), *sections]
