"""A section's description of itself: enough to name an archive's features and skip sections without reading them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfold.factors.matrices import dense, take_columns
from streamfold.factors.pddp.products import contiguous
from streamfold.factors.section.contents import Section
from streamfold.factors.section.ranges import number_columns
from streamfold.kernels import kernel
from streamfold.tuples.batch import Batch
from streamfold.tuples.features import to_features
from streamfold.tuples.profile import Profile


class Statistics(msgspec.Struct, frozen=True, array_like=True):
    """Of one number's feature, without its missing values."""

    count: int
    mean: float
    deviation: float
    least: float
    greatest: float

    @staticmethod
    def pooled(parts: Sequence[Statistics]) -> Statistics:
        count, mean, deviation, least, greatest = np.array([msgspec.structs.astuple(part) for part in parts]).T
        share, unit = count / count.sum(), max(-least.min(), greatest.max()) or 1.0
        center = share @ (mean / unit)
        spread = np.sqrt(share @ ((deviation / unit) ** 2 + (mean / unit - center) ** 2))
        figures = center * unit, spread * unit, least.min(), greatest.max()
        return Statistics(int(count.sum()), *map(float, figures))


class Summary(msgspec.Struct, frozen=True):
    profile: Profile
    #: For each number that has any value.
    numbers: dict[str, Statistics]
    #: For each category, how often each value occurs.
    categories: dict[str, list[tuple[Any, int]]]
    #: The least and greatest value of each kept column of integers or short text.
    ranges: dict[str, tuple[Any, Any]]
    #: The numbers that have a value which is not whole.
    fractional: list[str] = []
    #: For each number and vector, how far off its feature can be in any tuple, in the feature's own units.
    bounds: dict[str, float] = {}

    def bounded_as(self, section: Section) -> Summary:
        """With `fractional` and `bounds` filled in. At worst, a tuple's whole error lies in one column."""
        outline, whole, scales = section.outline, section.whole, section.scales
        error = outline.greatest_error if outline.tolerance is None else outline.tolerance
        columns, spans = self.profile.numeric, self.profile.spans
        return msgspec.structs.replace(
            self,
            fractional=[name for name in self.numbers if name not in whole],
            bounds={c.name: float(error * scales[spans[c.name].start]) for c in columns if c.precision is None},
        )

    @staticmethod
    def of(batch: Batch) -> Summary:
        profile = batch.profile
        kept = (column.name for column in profile.columns if column.role == "kept")
        return Summary(
            profile,
            _numbers(batch),
            {column.name: _counts(batch.table[column.name]) for column in profile.categories},
            {name: limits for name in kept if (limits := _range(batch.table[name]))},
        )

    @staticmethod
    def merged(parts: Sequence[Summary]) -> Summary:
        profile = parts[0].profile
        counts: dict[str, Counter[Any]] = defaultdict(Counter)
        for part in parts:
            profile = profile.merged(part.profile)
            for name, pairs in part.categories.items():
                counts[name].update(dict(pairs))
        numbers = _by_name(part.numbers for part in parts)
        ranges = _by_name(part.ranges for part in parts)
        return Summary(
            profile,
            {name: Statistics.pooled(found) for name, found in numbers.items()},
            {name: list(counter.items()) for name, counter in counts.items()},
            {
                name: (min(low for low, _ in found), max(high for _, high in found))
                for name, found in ranges.items()
                if len(found) == len(parts) and len({type(low) for low, _ in found}) == 1
            },
            sorted({name for part in parts for name in part.fractional}),
            {name: max(found) for name, found in _by_name(part.bounds for part in parts).items()},
        )


def _by_name(mappings: Iterable[dict[str, Any]]) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for mapping in mappings:
        for name, value in mapping.items():
            found[name].append(value)
    return found


def _numbers(batch: Batch) -> dict[str, Statistics]:
    names = [column.name for column in batch.profile.numeric if column.role == "number"]
    if not names:
        return {}
    profile = batch.profile
    block = dense(take_columns(to_features(batch.values, profile), number_columns(profile)))
    found = np.zeros((6, len(names)))
    _measure(contiguous(block, np.float64), *found)
    rows = zip(names, found[:5].T.tolist(), strict=True)
    return {name: Statistics(int(count), *rest) for name, (count, *rest) in rows if count}


@kernel
def _measure(
    block: np.ndarray,
    counts: np.ndarray,
    means: np.ndarray,
    deviations: np.ndarray,
    least: np.ndarray,
    greatest: np.ndarray,
    inverses: np.ndarray,
) -> None:
    """Each column's `Statistics`. Sums are in units of its greatest magnitude, so that squares stay finite."""
    least.fill(np.inf)
    greatest.fill(-np.inf)
    for row in block:
        for j in range(len(row)):
            counts[j] += row[j] == row[j]
            least[j] = row[j] if row[j] < least[j] else least[j]
            greatest[j] = row[j] if row[j] > greatest[j] else greatest[j]
    for j in range(len(counts)):
        inverses[j] = 1 / min(max(-least[j], greatest[j], 1e-300), 1e300)
    for row in block:
        for j in range(len(row)):
            means[j] += row[j] * inverses[j] - least[j] * inverses[j] if row[j] == row[j] else 0.0
    for j in range(len(counts)):
        means[j] = means[j] / counts[j] + least[j] * inverses[j]
    for row in block:
        for j in range(len(row)):
            deviations[j] += (row[j] * inverses[j] - means[j]) ** 2 if row[j] == row[j] else 0.0
    for j in range(len(counts)):
        means[j] = min(max(means[j] / inverses[j], least[j]), greatest[j])
        deviations[j] = (deviations[j] / counts[j]) ** 0.5 / inverses[j]


def _counts(column: pa.ChunkedArray) -> list[tuple[Any, int]]:
    counts = column.drop_null().value_counts()
    return list(zip(counts.field("values").to_pylist(), counts.field("counts").to_pylist(), strict=True))


def _range(column: pa.ChunkedArray) -> tuple[Any, Any] | None:
    if not (pa.types.is_integer(column.type) or pa.types.is_string(column.type)):
        return None
    low, high = pc.call_function("min_max", [column]).as_py().values()
    return None if low is None or len(str(low)) + len(str(high)) > 200 else (low, high)
