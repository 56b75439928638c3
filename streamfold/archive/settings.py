"""Settings for keeping an archive."""

import re
from typing import Annotated, Literal

from streamfold.errors import SettingError
from streamfold.settings import Settings, about, duration

_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}


class ArchiveSettings(Settings, frozen=True, kw_only=True):
    retention: Annotated[
        int | str | None,
        about("Drop each partition's old sections past an age (30d), a tuple count or a size (10GB). Off by default."),
    ] = None

    def __post_init__(self) -> None:
        if self.retention is not None and self.limit[1] <= 0:
            raise SettingError(f"retention cannot be {self.retention!r}: it would keep nothing. Leave it out for none.")

    @property
    def limit(self) -> tuple[Literal["tuples", "age", "bytes"], float]:
        """What retention measures, and how much of it to keep. An age is in microseconds."""
        if not isinstance(self.retention, str):
            return "tuples", float("inf") if self.retention is None else self.retention
        if (age := duration(self.retention)) is not None:
            return "age", age
        size = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*", self.retention.lower())
        if size and size[2] in _BYTES:
            return "bytes", float(size[1]) * _BYTES[size[2]]
        raise SettingError(
            f"retention cannot be {self.retention!r}: give an age (30d), a tuple count (1000000) or a size (10GB)."
        )
