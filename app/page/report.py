"""A folder's archive and cluster updates as one HTML file. Its size does not grow with the length of the run."""

from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamfold.api.archive import Archive
from streamfold.archive.folder import REJECTED, REPORT, Folder
from streamfold.archive.history import read_cells, read_lines, read_updates
from streamfold.grid.cells import Cells

from ..terminal.browsing import events, watched
from ..terminal.overviews import figures_of
from .document import document
from .frames import MOST_FRAMES, Reel, picture_of

_ERROR_SECTIONS = 32
_ERROR_BINS = 20
_MOST_COLUMNS = 12
_LONGEST_TEXT = 60


def write_report(folder: Folder, outliers: int = 10) -> int:
    """The result is its size in bytes."""
    with Archive(folder.read(), folder) as archive:
        archive.cache_bytes = 0
        figures = figures_of(folder)
        data = {"archive": msgspec.structs.replace(figures, columns=[]), "rejects": _rejects(folder)}
        data |= _clusters(folder) | {"errors": _errors(archive), "growth": _growth(archive)}
        data |= {"outliers": _outliers(archive, outliers, {each.name for each in figures.columns if each.within})}
    folder.place.replace(REPORT, html := document(msgspec.json.encode(data)).html.encode())
    return len(html)


def _clusters(folder: Folder) -> dict[str, Any]:
    reel, stream, counts = Reel(), Path(folder.path).resolve().name, Counter[str]()
    for update in read_updates(folder):
        reel.add(update)
        stream = update.stream
        counts.update(slides=1, arrived=update.window.arrived, duplicates=update.window.duplicates)
    wanted = {(frame.run, frame.seq) for frame in reel.frames}
    pictures = {
        f"{run}/{seq}": msgspec.Raw(picture_of(Cells.from_bytes(cells)))
        for run, seq, cells in read_cells(folder)
        if (run, seq) in wanted
    }
    return {"stream": stream, "frames": reel.frames, "pictures": pictures, **counts}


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
    places, lengths = np.linspace(firsts.min(), lasts.max(), MOST_FRAMES), np.maximum(lasts - firsts, 1e-6)
    totals = [round(np.clip(1 - (lasts - place) / lengths, 0, 1) @ sizes) for place in places]
    return {"timed": timed, "x": places.tolist(), "bytes": totals}


def _outliers(archive: Archive, count: int, inexact: set[str]) -> dict[str, Any] | None:
    """A table of text: the score, the first of the user's columns, and the position in the source."""
    if not count or not len(archive):
        return None
    with watched(archive, "Finding outliers"):
        rows, scores = archive.outliers(count)
    records = events(archive, rows, whole=True, score=scores)
    names = list(records[0])
    shown = names[:-3][:_MOST_COLUMNS] + names[-3:]
    digits = {name: 4 if name in inexact or name == names[0] else 7 for name in shown}
    return {
        "columns": [_text(name, 0) for name in shown],
        "rows": [[_text(record[name], digits[name]) for name in shown] for record in records],
        "left_out": len(names) - len(shown),
    }


def _text(value: Any, digits: int) -> str:
    if isinstance(value, dict):  # a sparse vector
        value = [f"{index}: {each:.{digits}g}" for index, each in zip(value["indices"], value["values"], strict=True)]
    if isinstance(value, list):
        first = ", ".join(_text(each, digits) for each in value[:_MOST_COLUMNS])
        value = f"[{first}{', …' * (len(value) > _MOST_COLUMNS)}]"
    if isinstance(value, float):
        value = f"{value:.{digits}g}"
    text = "" if value is None else str(value)
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
