"""`fold` and `open`: the ways to an archive from Python."""

import os
import time
from collections.abc import Iterator
from itertools import chain
from typing import Any

from streamfold.api.archive import Archive
from streamfold.archive.folder import Folder, existing_policy
from streamfold.archive.format.store import MemoryStore, WritableStore
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write.archiver import Archived, Archiver
from streamfold.archive.write.ledger import Ledger
from streamfold.archive.write.retention import require_times
from streamfold.errors import InputError, SettingError
from streamfold.factors.settings import FactorSettings
from streamfold.settings import build, refuse_unknown
from streamfold.tuples.batch import Batch
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import read

_GROUPS = (InputSettings, FactorSettings, ArchiveSettings)


def fold(
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    append: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> Archive:
    """Archive `data`: an array, a sparse matrix, a data frame, a path, or an iterable of batches of those.

    The archive stays in memory unless `out` names a folder or a URL such as s3://bucket/prefix. One that is there
    already is left alone unless `append` or `overwrite` says otherwise. `settings` are those of the command line, such
    as `max_error=0.05` or `keep=["id"]`.

    >>> import numpy as np
    >>> archive = fold(np.random.default_rng(0).normal(size=(1000, 8)))
    >>> archive.shape
    (1000, 8)
    """
    refuse_unknown(settings, *_GROUPS)
    for group in _GROUPS:
        build(group, settings)
    existing = existing_policy(append, overwrite)
    if out is None:
        if append:
            raise SettingError("append=True needs out, the folder of the archive to add to.")
        store = MemoryStore()
        _archive(store, _begun(_read(data, settings)), settings)
        return Archive(store)
    # Data that cannot be read, or does not suit the settings, must not cost the archive that it was to replace.
    batches = None if append else _begun(_read(data, settings))
    with Folder.at(out).write(existing) as store:
        _archive(store, batches or _read(data, settings, Archived(store)), settings)
    return open(out)


def open(path: str | os.PathLike[str], *, skip_damaged: bool = False) -> Archive:
    """The archive in a folder or a bucket, as it is now. A writer may go on adding to it meanwhile."""
    folder = Folder.at(path)
    return Archive(folder.read(skip_damaged=skip_damaged), folder, skip_damaged=skip_damaged)


def _read(data: Any, settings: dict[str, Any], archived: Archived | None = None) -> Iterator[Batch]:
    kept_for = build(ArchiveSettings, settings)
    before = (archived.profile, archived.last_time) if archived else (None, None)
    for batch in read(data, build(InputSettings, settings), *before):
        require_times(batch, kept_for)
        yield batch


def _begun(batches: Iterator[Batch]) -> Iterator[Batch]:
    """`batches`, after reading far enough to know that they hold a tuple."""
    first = next((batch for batch in batches if len(batch)), None)
    if first is None:
        raise InputError("The input holds no tuples.")
    return chain([first], batches)


def _archive(store: WritableStore, batches: Iterator[Batch], settings: dict[str, Any]) -> None:
    archived = Archived(store)
    ledger = Ledger(archived)
    factoring = build(FactorSettings, archived.settings | settings)
    # The sections stay as the settings made them until `Archive.compact`, unless a cap calls for it now.
    compacts = factoring.max_centroids is not None
    kept_for = build(ArchiveSettings, settings)
    with Archiver(store, factoring, kept_for, ledger.notes, time.time_ns, compacts=compacts) as archiver:
        for batch in batches:
            archiver.add(ledger.numbered(batch))
        archiver.flush()
