"""What sets some of an archive's tuples apart. Samples are drawn here, and compared by the grid's code for traits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from streamfold.archive.read.parts import Parts
from streamfold.archive.read.selection import rows_of
from streamfold.errors import SettingError
from streamfold.factors.section.section import Tuples
from streamfold.grid.publish.updates import Published, Trait
from streamfold.grid.traits.batches import describe
from streamfold.tuples.batch import concatenate

#: The tuples that are drawn from each group, and from the rest.
_DRAWN, _OTHERS = 256, 2048
#: The rest are drawn from at most so many sections.
_SECTIONS = 32


class Explanation(Published):
    """As a cluster of an update has them: a line in the user's own names and units, and its traits, strongest first."""

    description: str
    traits: list[Trait]

    def __str__(self) -> str:
        return self.description


def explain(parts: Parts, chosen: Parts | Tuples) -> Explanation:
    """The `chosen` tuples, which are rows or a selection, against the rest of `parts`."""
    rows = np.unique(rows_of(parts, chosen if isinstance(chosen, Parts) else parts.take(chosen)[0]))
    if not len(rows):
        raise SettingError("There are no tuples to explain.")
    return explain_groups(parts, [rows])[0]


def explain_labels(parts: Parts, labels: np.ndarray, count: int) -> list[Explanation]:
    order = np.argsort(labels, kind="stable")
    return explain_groups(parts, np.split(order, np.cumsum(np.bincount(labels, minlength=count))[:-1]))


def explain_groups(parts: Parts, groups: Sequence[np.ndarray]) -> list[Explanation]:
    """Each group of rows against all other tuples. No row is in two."""
    if not groups:
        return []
    random, profile = np.random.default_rng(0), parts.layout.profile
    grouped = np.concatenate(groups)
    drawn = [_some(group, _DRAWN, random) for group in groups] + [_others(parts, grouped, random)]
    labels = np.repeat([*range(len(groups)), -1], list(map(len, drawn)))
    rows = np.concatenate(drawn)
    order = np.argsort(rows)
    batch = concatenate([part.batch().conformed(profile) for part in parts.take(rows[order], scattered=False)[0]])
    sizes = dict(enumerate(map(len, groups))) | {-1: parts.tuples - len(grouped)}
    found = describe(batch, labels[order], sizes, columns=())
    return [
        Explanation(found[label].text, list(found[label].traits)) if label in found else Explanation("", [])
        for label in range(len(groups))
    ]


def _others(parts: Parts, grouped: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A sample of the rows that are in no group, from the sections that evenly spaced ones of them fall in."""
    grouped, rest = np.sort(grouped), parts.tuples - len(grouped)
    # Here a row is counted among the rest alone.
    starts = parts.starts - np.searchsorted(grouped, parts.starts)
    places = np.searchsorted(starts, (np.arange(_SECTIONS) + 0.5) * rest / _SECTIONS, "right") - 1
    shares = zip(*np.unique(places, return_counts=True), strict=True) if rest else ()
    drawn = [_some(np.arange(*starts[at : at + 2]), times * _OTHERS // _SECTIONS, random) for at, times in shares]
    rows = np.concatenate([np.arange(0), *drawn])
    return rows + np.searchsorted(grouped - np.arange(len(grouped)), rows, "right")


def _some(rows: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= count else random.choice(rows, count, replace=False)
