"""`fold` and `open`: the ways to an archive from Python."""

import os
import time
from collections.abc import Iterator
from itertools import chain
from typing import Any

from streamfold.api.archive import Archive
from streamfold.archive.folder import Folder, existing_policy
from streamfold.archive.format.journal import partitions
from streamfold.archive.format.store import MemoryStore, WritableStore
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write.archiver import Archived, Archiver
from streamfold.archive.write.intake import Intake
from streamfold.archive.write.marks import SourceFile
from streamfold.archive.write.retention import require_times
from streamfold.errors import InputError, SettingError
from streamfold.factors.rule import require_columns
from streamfold.factors.settings import FactorSettings
from streamfold.settings import build, refuse_unknown
from streamfold.tuples.batch import Batch
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import FileStart, read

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
        _archive(store, data, _begun(_read(data, settings)), [], settings)
        return Archive(store)
    # Data that cannot be read, or does not suit the settings, must not cost the archive that it was to replace.
    files = SourceFile.all_of(data)
    begun = None if append else _begun(_read(data, settings))
    with Folder(out).write(existing) as store:
        _archive(store, data, begun, files, settings)
    return open(out)


def open(path: str | os.PathLike[str], *, skip_damaged: bool = False) -> Archive:
    """The archive in a folder or a bucket, as it is now. A writer may go on adding to it meanwhile."""
    folder = Folder(path)
    return Archive(folder.read(skip_damaged=skip_damaged), folder, skip_damaged=skip_damaged)


def _read(data: Any, settings: dict[str, Any], archived: Archived | None = None) -> Iterator[Batch | FileStart]:
    kept_for, starts = build(ArchiveSettings, settings), []
    promise = build(FactorSettings, settings).promise
    before = (archived.profile, archived.last_time) if archived else (None, None)
    try:
        for batch in read(data, build(InputSettings, settings), *before, on_file=starts.append):
            require_times(batch, kept_for)
            require_columns(batch.profile, promise)
            yield from (*starts, batch)
            starts.clear()
    except InputError:
        yield from starts
        raise


def _begun(items: Iterator[Batch | FileStart]) -> Iterator[Batch | FileStart]:
    """`items`, after reading far enough to know that they hold a tuple."""
    first = []
    for item in items:
        first.append(item)
        if isinstance(item, Batch) and len(item):
            return chain(first, items)
    raise InputError("The input holds no tuples.")


def _archive(
    store: WritableStore,
    data: Any,
    begun: Iterator[Batch | FileStart] | None,
    files: list[SourceFile],
    settings: dict[str, Any],
) -> None:
    intake = Intake(store)
    factoring, ledger = build(FactorSettings, intake.archived.settings | settings), intake.ledger
    intake.resume(files)
    paths = [file.path for file in intake.choose(files, build(InputSettings, settings), factoring)]
    if files and not paths:
        return
    # The sections stay as the settings made them until `Archive.compact`, unless a cap calls for it now.
    compacts = factoring.max_centroids is not None
    kept_for = build(ArchiveSettings, settings)
    with Archiver(
        store, factoring, kept_for, ledger.notes, time.time_ns, compacts=compacts, only=intake.partition or None
    ) as archiver:
        try:
            for item in begun or _read(paths or data, settings, intake.archived):
                ledger.enter(*item) if isinstance(item, FileStart) else archiver.add(intake.admitted(item))
        except InputError:
            if files and list(partitions(store)):
                intake.note_reject()
                archiver.save_notes()
            raise
        archiver.flush()
        if files:
            ledger.finish()
            archiver.save_notes()
