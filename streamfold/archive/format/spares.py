"""The files that are kept twice, because many sections depend on them: the root, and the list of sections."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from streamfold.archive.format.files import FileStore, files_of
from streamfold.archive.format.journal import Blob, has_spare
from streamfold.archive.format.roots import Root, root_names
from streamfold.archive.format.store import map_requests
from streamfold.errors import DamageError


def bad_copies(store: FileStore, blobs: Iterable[Blob]) -> Iterator[tuple[str, bytes]]:
    """Each copy that is missing or wrong, of the root or of these blobs, with what it should hold."""
    place, number = store.place, store.root.number
    for name in root_names(number):
        data = place.get(name)
        if not Root.from_bytes(data) and (data is not None or _is_settled(store)):
            yield name, store.root.to_bytes()
    spared = [blob for blob in blobs if has_spare(blob.key)]
    for found in map_requests(store.remote, lambda blob: list(_of_blob(store, blob)), spared):
        yield from found


def _is_settled(store: FileStore) -> bool:
    """A writer stores the root, then its spare, and then removes the root before."""
    newest, number = FileStore(store.place), store.root.number
    unfinished = number == 0 or any(store.place.get(name) for name in root_names(number - 1))
    return not unfinished and newest.load() and newest.root.number == number


def _of_blob(store: FileStore, blob: Blob) -> Iterator[tuple[str, bytes]]:
    names = list(zip(*map(files_of, blob.chunk_keys()), strict=True))
    copies = [[store.place.get(name) for name in copy] for copy in names]
    for good, bad in ((0, 1), (1, 0)):
        with suppress(DamageError):
            blob.checked(copies[good])
            chunks = zip(names[bad], copies[good], copies[bad], strict=True)
            yield from ((name, right or b"") for name, right, found in chunks if found != right)
