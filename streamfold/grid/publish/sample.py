"""A coarse sample of a window in the user's own columns, from which a page draws any two of them."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamfold.grid.coordinates.axes import Axes
from streamfold.grid.coordinates.details import MISSING
from streamfold.grid.coordinates.points import Legend
from streamfold.grid.publish.picture import components
from streamfold.tuples.features import asinh
from streamfold.tuples.profile import Column

#: A value is one of so many steps along its column. `ABSENT` is for one that is missing, or far out.
STEPS, ABSENT = 120, 255
_MOST_LEVELS = 16
LONGEST_LEVEL = 40


class SampledColumn(msgspec.Struct):
    """A value is `low` + steps × `step`, or the asinh of it over `knee` is; or it is one of a category's `levels`."""

    name: str
    low: float = 0
    step: float = 1
    knee: float | None = None
    levels: list[str] | None = None
    degrees: str | None = None
    #: It is a direction through the coordinates, and no column of the user's.
    derived: bool = False


class WindowSample(NamedTuple):
    columns: list[SampledColumn]
    #: Each tuple's cluster, or -1.
    ids: np.ndarray
    #: A row for each column, with a byte for each tuple.
    steps: np.ndarray

    @staticmethod
    def of(stored: list[Any]) -> "WindowSample":
        return WindowSample(msgspec.convert(stored[0], list[SampledColumn]), *stored[1:])


def is_needed(layout: Axes, width: int) -> bool:
    """Whether the window has more to show than one or two plain columns."""
    names = layout.names(width)
    return not names or len(names) > 2 or bool(layout.categories) or any(map(_knee, layout.direct))


def draw(coordinates: np.ndarray, codes: np.ndarray, ids: np.ndarray, layout: Axes, legend: Legend) -> WindowSample:
    """`codes` have a column for each category."""
    names, columns, numbers = layout.names(coordinates.shape[1]) or [], [], np.zeros((0, len(ids)))
    if names:
        numbers = layout.to_values(coordinates).T.copy()
        for name, owner, values in zip(names, layout.owners, numbers, strict=False):
            columns.append(SampledColumn(name, knee=_knee(owner), degrees=owner.degrees))
            if knee := _knee(owner):
                values[:] = asinh(values, knee)
    if not 1 < len(names) < 4:
        columns += [SampledColumn(f"component {number}", derived=True) for number in (1, 2)]
        numbers = np.vstack([numbers, components(coordinates)])
    steps = _stepped(numbers, ids >= 0, columns)
    lanes = [_lanes(column.name, its, legend) for column, its in zip(layout.categories, codes.T, strict=False)]
    return WindowSample([*columns, *(each for each, _ in lanes)], ids, np.vstack([steps, *(row for _, row in lanes)]))


def _knee(column: Column) -> float | None:
    return column.knee if column.transform == "asinh" else None


@np.errstate(all="ignore")
def _stepped(numbers: np.ndarray, clustered: np.ndarray, columns: list[SampledColumn]) -> np.ndarray:
    """Sets each column's range, which holds the clusters and most of the noise."""
    if not numbers.size:
        return numbers.astype(np.uint8)
    skipped = numbers.shape[1] // 50
    held = np.hstack([np.sort(numbers)[:, [skipped, -1 - skipped]], numbers[:, clustered]])
    lows, highs = np.nan_to_num(held.min(axis=1)), np.nan_to_num(held.max(axis=1))
    sizes = np.where(highs > lows, highs / STEPS - lows / STEPS, np.maximum(np.abs(lows) * 1e-6, 0.5))
    for column, low, size in zip(columns, lows.tolist(), sizes.tolist(), strict=True):
        column.low, column.step = low, size
    steps = np.rint((numbers - lows[:, None]) / sizes[:, None])
    return np.where((steps >= 0) & (steps <= STEPS), steps, ABSENT).astype(np.uint8)


def _lanes(name: str, codes: np.ndarray, legend: Legend) -> tuple[SampledColumn, np.ndarray]:
    """The commonest values get a lane each, and the others share one."""
    distinct, places, counts = np.unique(codes, return_inverse=True, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    if len(distinct) > _MOST_LEVELS:
        commonest = commonest[counts[commonest] > len(codes) // 50]
    lanes = np.full(len(distinct), len(commonest), np.uint8)
    lanes[commonest] = np.arange(len(commonest))
    values = (
        "(missing)" if code <= MISSING else legend.get(code, "(unknown)") for code in distinct[commonest].tolist()
    )
    levels = [str(value)[:LONGEST_LEVEL] for value in values] + ["(others)"] * (len(distinct) > len(commonest))
    return SampledColumn(name, levels=levels), lanes[places]
