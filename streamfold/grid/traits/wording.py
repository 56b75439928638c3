"""A sample's contrasts as traits and descriptions, in the user's own names and units."""

import math
import sys
from functools import lru_cache
from itertools import pairwise, repeat
from typing import NamedTuple

import msgspec
import numpy as np

from streamfold.grid.coordinates.axes import Axes
from streamfold.grid.coordinates.details import INDEX_BITS
from streamfold.grid.coordinates.points import Legend
from streamfold.grid.coordinates.sphere import mean_places
from streamfold.grid.publish.updates import Trait
from streamfold.grid.traits.contrast import CATEGORY, MEAN, OTHERS, OWN, SPARSE, SPREAD, TupleSample, contrasts
from streamfold.kernels import kernel
from streamfold.tuples.profile import element_names

#: The traits that a description tells of, and the characters of a category's value in it.
_TOLD, _LONGEST = 3, 60
_LARGEST = sys.float_info.max


class Description(NamedTuple):
    text: str
    traits: tuple[Trait, ...]


class _Feature(NamedTuple):
    column: str
    #: The column as a description has it.
    spoken: str
    #: The centre and the scale that it is measured by, and the knee of its asinh or 0, as three float64.
    measure: bytes


def described(sample: TupleSample, layout: Axes, legend: Legend) -> list[Description]:
    """Each of the sample's groups against the rest of it."""
    if (latitude := layout.latitude(sample.numbers.shape[1])) is not None:
        return places(mean_places(sample.numbers, sample.bounds, latitude), layout)
    found = contrasts(sample)
    keys, features = (
        np.where(found.keys < CATEGORY, found.keys, found.keys >> INDEX_BITS << INDEX_BITS),
        _features(layout),
    )
    if not len(keys):
        return [Description("", ())] * len(sample.sizes)
    columns, spoken, measures = zip(*map(features.__getitem__, keys.tolist()), strict=True)
    shown = np.empty((3, len(keys)))
    _in_own_units(found.figures, np.frombuffer(b"".join(measures)).reshape(-1, 3), shown)
    # JSON writes many numbers far quicker than Python does, and gives None for NaN.
    written = [msgspec.json.encode(row) for row in shown[:2].tolist()]
    means, others = map(msgspec.json.decode, written)
    traits = list(map(Trait, columns, means, repeat(None), others))
    texts = [
        f"{name} about {mean}" if not side else f"{name} {'high' if side > 0 else 'low'} ({mean} against {rest})"
        for name, side, mean, rest in zip(
            spoken, shown[2].tolist(), *(row.decode()[1:-1].split(",") for row in written), strict=True
        )
    ]
    for at in np.flatnonzero(found.keys >= CATEGORY).tolist():
        value = legend.get(int(found.keys[at]) & 0xFFFFFFFF)
        traits[at] = Trait(columns[at], value, means[at], others[at])
        texts[at] = _category(spoken[at], value, means[at])
    spans = pairwise(np.searchsorted(found.groups, np.arange(len(sample.sizes) + 1)).tolist())
    return [Description(", ".join(texts[a:b][:_TOLD]), tuple(traits[a:b])) for a, b in spans]


def _category(spoken: str, value: object, share: float) -> str:
    text = f"{spoken} missing" if value is None else f"{spoken} = {_on_one_line(str(value)[:_LONGEST])}"
    return text if share >= 0.9 else f"{text} ({share:.0%})"


def places(degrees: np.ndarray, layout: Axes) -> list[Description]:
    """Where each row is, in a layout that is a place. Five decimals of a degree are about a metre."""
    order = [1, 0] if layout.latitude(2) else [0, 1]
    latitude, longitude = (layout.columns[place].name for place in order)
    return [
        Description(f"near {north:.10g}, {east:.10g}", (Trait(latitude, north), Trait(longitude, east)))
        if math.isfinite(north + east)
        else Description("", ())
        for north, east in degrees[:, order].round(5).tolist()
    ]


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


class _Features(dict[int, _Feature]):
    """By key, each looked up when it is first asked for."""

    def __init__(self, layout: Axes) -> None:
        self._layout = layout
        #: Fixed mode has a coordinate for every element, also of a sparse column.
        self._numbers = layout.direct if layout.fixed else layout.dense
        self._starts = np.cumsum([0, *(column.width for column in self._numbers)])

    def __missing__(self, key: int) -> _Feature:
        layout, number, measure = self._layout, key % SPARSE >> INDEX_BITS, (0.0, 1.0, 0.0)
        if key >= CATEGORY:
            name = layout.categories[number].name
        elif key >= SPARSE:
            [name] = element_names(layout.sparse[number], layout.profile, [key % (1 << INDEX_BITS)])
        else:
            number = int(np.searchsorted(self._starts, key, "right")) - 1
            column = self._numbers[number]
            [name] = element_names(column, layout.profile, [key - int(self._starts[number])])
            [center], [scale] = layout.measures([column])
            measure = center, scale, column.knee if column.transform == "asinh" and not layout.fixed else 0.0
        if len(self) > 100_000:
            self.clear()
        self[key] = _Feature(
            name, f"column {name}" if name.isdigit() else _on_one_line(name), np.array(measure).tobytes()
        )
        return self[key]


_features = lru_cache(maxsize=8)(_Features)


@kernel
def _in_own_units(figures: np.ndarray, measures: np.ndarray, shown: np.ndarray) -> None:
    """Each mean and the rest's, to the digits that their difference calls for; and 1 if it is high, -1 if low."""
    for i in range(len(figures)):
        center, scale, knee = measures[i, 0], measures[i, 1], measures[i, 2]
        gap, spread = figures[i, MEAN] - figures[i, OTHERS], figures[i, SPREAD]
        shown[2, i] = np.sign(gap) if abs(gap) > spread / 2 else 0.0
        width = scale * (abs(gap) if abs(gap) > spread else spread)
        for side in (MEAN, OTHERS):
            value, step = figures[i, side] * scale + center, width / 100
            if side == MEAN and not shown[2, i]:
                # A few vast values can make the rest so wide that its step would leave nothing of this mean.
                step = min(step, max(scale * figures[i, OWN], abs(value) / 10, 1e-5 * abs(center)))
            if knee:
                value = np.sinh(value) * knee
                step = min(step, 0.01) * np.hypot(value, knee)
            step = step if step > 0 else 1e-6 * abs(value)
            if 1e-20 < step < 1e20:
                digits = -np.floor(np.log10(step))
                unit = 10.0 ** abs(digits)
                value = np.rint(value * unit) / unit if digits > 0 else np.rint(value / unit) * unit
            shown[side, i] = np.sign(value) * _LARGEST if np.isinf(value) else value + 0.0
