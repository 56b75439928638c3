"""What a reader has decoded, within a bound in bytes."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

Value = TypeVar("Value")

#: The share of the memory that one archive's cache may take.
_SHARE = 1 / 8
#: The latest value is held for so many kinds. Each choice of columns is one.
_KINDS = 16


class Cache:
    """Values stay while they fit and their owner lives. None is pushed out, except that the latest of a kind is held
    only until the next: mining goes round and round all sections, where dropping the oldest would never find any."""

    def __init__(self) -> None:
        self.limit = int(_SHARE * _memory())
        #: Whether mining holds a table's exact values, and not a rounded copy.
        self.exact = False
        self._held: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
        self._latest: dict[str, tuple[Any, Any]] = {}
        self._used = [0]
        self._lock = threading.Lock()

    def get(self, owner: Any, kind: str, make: Callable[[], Value], *, hold: bool) -> Value:
        """The `owner`'s value of this kind. Ask to `hold` it if it is likely to be wanted again, and has `nbytes`."""
        if (value := self.held(owner, kind)) is not None:
            return value
        latest_owner, value = self._latest.get(kind, (None, None))
        made: Any = value if latest_owner is owner else make()
        with self._lock:
            if hold and self._used[0] + made.nbytes <= self.limit:
                self._held.setdefault(owner, {})[kind] = made
                _count(self._used, made.nbytes)
                weakref.finalize(owner, _count, self._used, -made.nbytes)
            else:
                self._latest.pop(kind, None)
                self._latest[kind] = owner, made
                if len(self._latest) > _KINDS:
                    del self._latest[next(iter(self._latest))]
        return made

    def held(self, owner: Any, kind: str) -> Any:
        return self._held.get(owner, {}).get(kind)

    def clear(self) -> None:
        self._held.clear()
        self._latest.clear()
        self._used = [0]


def _count(used: list[int], change: int) -> None:
    used[0] += change


def _memory() -> int:
    """The machine's memory, or less where a container or `ulimit` allows this process less."""
    limits = []
    with suppress(AttributeError, ImportError, ValueError):
        import resource

        limits += [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min((limit for limit in limits if limit > 0), default=4 << 30)
