"""What an archive says about its sections."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from streamfold.archive.read.parts import Part

_SHOWN = ("rows", "partition", "offsets", "times", "tolerance", "centroids", "loadings", "bytes")


def to_datetime(microseconds: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)


@dataclass(frozen=True, repr=False)
class SectionInfo:
    """Fields can be read as attributes, or by name as in a dict. Only `scales` and `tolerances` read the section."""

    _part: Part
    #: Its tuples' rows in the archive.
    rows: range
    partition: int
    #: The first and the last, of the whole section, as are all figures below.
    offsets: tuple[int, int]
    times: tuple[datetime, datetime] | None
    #: What no tuple's error exceeds, in scaled units: 0 if they are stored exactly, None for pure factors.
    tolerance: float | None
    centroids: int
    #: A tuple, on average.
    loadings: float
    #: As stored, with all of its columns.
    bytes: int

    @classmethod
    def of(cls, part: Part, start: int) -> SectionInfo:
        entry = part.stored.entry
        extent, outline = entry.extent, entry.extent.outline
        times = (to_datetime(extent.times.first), to_datetime(extent.times.last)) if extent.times else None
        where = range(start, start + len(part)), part.stored.partition, (extent.first.offset, extent.last.offset)
        return cls(part, *where, times, outline.tolerance, outline.centroids, outline.loadings, entry.size)

    @property
    def scales(self) -> np.ndarray:
        """What each of the archive's features is divided by when an error is measured in this section."""
        section, layout = self._part.section(), self._part.source.layout
        scales = np.ones(layout.width)
        scales[layout.places(section.profile)] = section.scales
        return scales

    @property
    def tolerances(self) -> np.ndarray:
        """Each tuple's own. They differ in a section that was merged from several."""
        return self._part.of(self._part.section().tolerances)

    def __getitem__(self, name: str) -> Any:
        if name not in (*_SHOWN, "scales", "tolerances"):
            raise KeyError(name)
        return getattr(self, name)

    def __repr__(self) -> str:
        return f"Section({', '.join(f'{name}={self[name]!r}' for name in _SHOWN)})"
