"""Writing a file so that it takes its name only when it is whole."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import xxhash


@contextmanager
def whole_file(path: Path, before_naming: Callable[[], None] = lambda: None) -> Iterator[BinaryIO]:
    """A file to write, which replaces `path` at the end. `before_naming` may raise, to call that off.

    On Linux it has no name until then, so a killed process leaves nothing. Elsewhere it leaves a hidden draft, which
    the next write to the same `path` removes.
    """
    path = path.resolve()
    draft = path.with_name(f".{xxhash.xxh3_64_hexdigest(os.fsencode(path.name))}.partial")
    draft.unlink(missing_ok=True)
    nameless = _nameless(path.parent)
    with nameless or draft.open("xb") as file:
        own = os.fstat(file.fileno())
        try:
            with suppress(FileNotFoundError):
                os.fchmod(file.fileno(), path.stat().st_mode)
            with open(file.fileno(), "wb", closefd=False) as lent:
                yield lent
            os.fsync(file.fileno())
            before_naming()
            if nameless:
                # Only with a folder's descriptor does Python call linkat, which can follow this link.
                os.link(f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno())
            if not os.path.samestat(own, draft.stat()):
                raise FileExistsError(f"Another process is writing {path}.")
            draft.replace(path)
        finally:
            with suppress(FileNotFoundError):
                if os.path.samestat(own, draft.stat()):
                    draft.unlink()


def _nameless(folder: Path) -> BinaryIO | None:
    """None where the system or the file system has no such files."""
    with suppress(AttributeError, OSError):
        os.stat("/proc/self/fd")
        return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None
