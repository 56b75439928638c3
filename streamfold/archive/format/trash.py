"""Files that the newest root no longer needs, kept for readers that opened an older one.

On a disk a reader pins its root, so the files go as soon as nobody can want them. A bucket knows nothing of its
readers, so there they go after a fixed time, by the bucket's own clock.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from streamfold.archive.format.disk import Disk
from streamfold.archive.format.journal import pack_checked, unpack_checked
from streamfold.archive.format.place import Place
from streamfold.archive.format.roots import numbered
from streamfold.errors import DamageError

TRASH = "store/trash"
GRACE = timedelta(hours=24)


class Trash:
    def __init__(self, place: Place) -> None:
        self._place = place

    def add(self, number: int, names: Sequence[str], roots: Sequence[str]) -> None:
        """The root `number` has replaced these `roots`, and left the files `names` unreachable."""
        place = self._place
        if isinstance(place, Disk):
            # Once it has moved, no new reader can take a root.
            for name in roots:
                place.move(name, f"{TRASH}/{name.rpartition('/')[2]}")
            if not self._pinned(place):
                return place.delete(names)
        else:
            place.delete(roots)
        if names:
            place.put([(f"{TRASH}/{number:010}.list", pack_checked(names))])

    def empty(self, now: datetime | None) -> None:
        """Delete what readers no longer need; without `now`, everything."""
        place = self._place
        listed = place.listing(TRASH)
        lists = _lists(listed)
        if now is not None and isinstance(place, Disk):
            oldest = min(self._pinned(place), default=float("inf"))
            lists = {name: number for name, number in lists.items() if number <= oldest}
        elif now is not None:
            lists = [name for name in lists if listed[name].modified < now - GRACE]
        for name in lists:
            place.delete(self._named_in(name))
            place.delete([name])
        if now is None:
            place.delete(list(numbered(listed)))

    def contents(self) -> set[str]:
        return {name for each in _lists(self._place.listing(TRASH)) for name in self._named_in(each)}

    def _named_in(self, name: str) -> list[str]:
        """A damaged list names nothing. Its files are then strays, which the next writer finds."""
        with suppress(DamageError):
            return unpack_checked(self._place.get(name) or b"", list[str])
        return []

    def _pinned(self, disk: Disk) -> list[int]:
        """The numbers of the old roots that readers hold. The others are deleted."""
        roots = numbered(disk.names(TRASH))
        pinned = [name for name in roots if disk.is_pinned(name)]
        disk.delete([name for name in roots if name not in pinned])
        return [roots[name] for name in pinned]


def _lists(names: Iterable[str]) -> dict[str, int]:
    return {name: int(found[1]) for name in names if (found := re.fullmatch(r".*/(\d+)\.list", name))}
