"""A folder's archive and cluster updates as one HTML file."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamfold.api.archive import Archive
from streamfold.archive.folder import REJECTED, REPORT, Folder
from streamfold.archive.history import read_lines

from ..terminal.browsing import events, watched
from ..terminal.overviews import figures_of
from .document import document
from .from_folder import clusters_of, labels_of
from .records import TextTable, table_of

_ERROR_SECTIONS = 32
_ERROR_BINS = 20
_GROWTH_POINTS = 240


def write_report(folder: Folder, outliers: int = 10, *, records: bool = True) -> int:
    """The result is its size in bytes. Without `records` it holds no tuple, and so no outliers."""
    with Archive(folder.read(), folder) as archive:
        archive.cache_bytes = 0
        name = Path(folder.path).resolve().name
        data = {"stream": name, "commands": [["streamfold", "members", name]], "rejects": _rejects(folder)}
        data |= {"archive": msgspec.structs.replace(figures_of(folder), columns=[])}
        data |= {"withheld": None if records else "This report was made without records."}
        data |= clusters_of(folder, archive if records else None)
        data |= {
            "errors": _errors(archive),
            "growth": _growth(archive),
            "outliers": _outliers(archive, outliers * records),
        }
    folder.place.replace(REPORT, html := document(msgspec.json.encode(data)).html.encode())
    return len(html)


def _rejects(folder: Folder) -> int:
    return sum(1 for _ in read_lines(folder, REJECTED))


def _errors(archive: Archive) -> dict[str, Any] | None:
    """A histogram, from the sections that evenly spaced tuples fall in. None if there are no errors.

    Where there is a bound, each error is a share of its tuple's tolerance, since sections differ in scale.
    """
    parts = archive.parts
    outlines = [part.stored.entry.extent.outline for part in parts]
    greatest = max((outline.greatest_error for outline in outlines), default=0)
    if not greatest:
        return None
    bounded = all(outline.tolerance is not None for outline in outlines)
    places, weights = np.arange(len(parts)), np.diff(parts.starts)
    if len(parts) > _ERROR_SECTIONS:
        rows = (np.arange(_ERROR_SECTIONS) + 0.5) * len(archive) / _ERROR_SECTIONS
        places, weights = np.unique(np.searchsorted(parts.starts, rows, "right") - 1, return_counts=True)
    edges, shares = np.linspace(0, 1 if bounded else greatest, _ERROR_BINS + 1), np.zeros(_ERROR_BINS)
    for place, weight in zip(places, weights / weights.sum(), strict=True):
        section = parts[place].section()
        errors = section.errors / np.where(section.tolerances > 0, section.tolerances, 1) if bounded else section.errors
        shares += weight * np.histogram(np.minimum(errors, edges[-1]), edges)[0] / len(errors)
    return {"bounded": bounded, "edges": edges.tolist(), "shares": shares.tolist(), "sections": len(places)}


def _growth(archive: Archive) -> dict[str, Any]:
    """The archive's bytes up to each time or, without times, each count of tuples. A section's are spread evenly."""
    sections = archive.sections
    spans = np.array([[time.timestamp() for time in section.times] for section in sections if section.times])
    timed = 0 < len(spans) == len(sections) and bool(np.ptp(spans))
    if not timed:
        spans = np.array([(section.rows.start, section.rows.stop) for section in sections] or [(0, 1)])
    (firsts, lasts), sizes = spans.T, [section.bytes for section in sections] or [0]
    places, lengths = np.linspace(firsts.min(), lasts.max(), _GROWTH_POINTS), np.maximum(lasts - firsts, 1e-6)
    totals = [round(np.clip(1 - (lasts - place) / lengths, 0, 1) @ sizes) for place in places]
    return {"timed": timed, "x": places.tolist(), "bytes": totals}


def _outliers(archive: Archive, count: int) -> TextTable | None:
    if not count or not len(archive):
        return None
    with watched(archive, "Finding outliers"):
        rows, scores = archive.outliers(count)
    records = events(archive, rows, whole=True, score=[float(f"{score:.4g}") for score in scores])
    return table_of(records, [next(iter(records[0])), *labels_of(archive)])
