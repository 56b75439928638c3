"""One slide in full: what each of its clusters is, and a picture of its window."""

from __future__ import annotations

import heapq
import math
from typing import TYPE_CHECKING, Any

import msgspec

from streamfold.grid.publish.updates import Update

if TYPE_CHECKING:
    from streamfold.grid.cells import Cells

_MOST_CLUSTERS = 256
_LONGEST_NAME = 80
_DIGITS = 6


def detail_of(update: Update, cells: Cells | None) -> bytes:
    """As JSON."""
    named = {number for event in update.events for number in event.to}
    largest = heapq.nlargest(_MOST_CLUSTERS, update.clusters, key=lambda each: (each.id in named, each.distinct))
    # Coordinates are rounded, so a centre is good to only so many digits of its column's size.
    sizes = [
        max(map(abs, column)) for column in zip(*(corner for each in largest for corner in each.bounds), strict=True)
    ]
    digits = [_DIGITS - math.ceil(math.log10(size)) if 0 < size < math.inf else 0 for size in sizes]
    clusters = {
        each.id: {
            "description": each.description,
            "traits": each.traits,
            "centre": [round(*pair) + 0.0 for pair in zip(each.centroid, digits, strict=True)]
            if update.columns
            else [],
        }
        for each in largest
    }
    detail = {"run": update.run, "seq": update.seq, "columns": update.columns, "clusters": clusters}
    return msgspec.json.encode(detail | {"picture": cells and picture_of(cells)})


def picture_of(cells: Cells) -> dict[str, Any]:
    """A sample of the window where it has more to show than two plain columns, and otherwise its density map."""
    if sample := cells.sample():
        return {"columns": sample.columns, "ids": sample.ids.tolist(), "steps": sample.steps.tolist()}
    boxes = cells.density_map()
    picture: dict[str, Any] = {"columns": [], "ids": boxes.ids.tolist(), "steps": [], "counts": boxes.counts.tolist()}
    degrees = {column.name: column.degrees for column in cells.layout.profile.columns}
    for name, centres, size in zip(boxes.axes, (boxes.x, boxes.y), boxes.size, strict=True):
        first = float(centres.min()) if len(centres) else 0.0
        picture["columns"].append(
            {"name": name[:_LONGEST_NAME], "low": first, "step": size, "degrees": degrees.get(name)}
        )
        picture["steps"].append(((centres - first) / size).round().astype(int).tolist())
    return picture
