"""From tuples to the bytes of a section. This is the heavy work, and has no state."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import msgspec
import numpy as np
import xxhash

from streamfold.archive.format import columns
from streamfold.archive.format.journal import FORMAT
from streamfold.archive.format.manifest import Extent, Position, Times
from streamfold.archive.format.records import factor_bytes, is_brief
from streamfold.archive.format.summary import Summary
from streamfold.factors import rule
from streamfold.factors.coding.exact_factors import find_leaves, leaf_count
from streamfold.factors.coding.fold import approximate
from streamfold.factors.columns.encoding import encode
from streamfold.factors.section.approximated import Approximated
from streamfold.factors.section.leaves import Leaves
from streamfold.factors.section.outline import Outline
from streamfold.factors.section.section import error_bounds
from streamfold.factors.section.share import Share
from streamfold.factors.settings import EXACT, FactorSettings, Promise
from streamfold.tuples.batch import Batch, Matrix
from streamfold.tuples.features import to_features
from streamfold.tuples.profile import Profile

#: Unless pure factors are asked for, a section of fewer tuples is provisional: it waits for its neighbours.
_FEW_TO_FACTOR = 256
#: The share of a section's exact columns that filters of its keys may add.
_FILTERS = 0.02


@dataclass(frozen=True)
class Sealed:
    """A section ready to be committed."""

    extent: Extent
    summary: bytes
    factors: bytes
    columns: bytes

    @property
    def size(self) -> int:
        return len(self.summary) + len(self.factors) + len(self.columns)


def seal(batch: Batch, settings: FactorSettings, *, provisional: bool = False, now: int | None = None) -> Sealed:
    """`batch`, which arrived by `now`, as one section. A provisional one is exact until compaction merges it."""
    promise = EXACT if settings.exact_for else settings.promise
    waits = provisional or is_few(len(batch), promise)
    draft = Draft.exact(batch, promise, provisional=True) if waits else Draft.final(batch, promise, settings)
    return draft.sealed(settings.centroids, now)


def is_few(tuples: int, promise: Promise) -> bool:
    return promise.max_error is not None and tuples < _FEW_TO_FACTOR


def digest(promise: Promise) -> int:
    return 0 if promise == EXACT else xxhash.xxh32_intdigest(msgspec.msgpack.encode(promise, order="sorted"))


@dataclass(frozen=True)
class Draft:
    """A section whose values are settled: which are approximated, and which have been rounded by how much."""

    batch: Batch
    promise: Promise
    share: Share
    approximated: Approximated | None = None
    rounding: dict[str, float] = field(default_factory=dict)
    provisional: bool = False

    @classmethod
    def exact(cls, batch: Batch, promise: Promise, earlier: Mapping[str, float] = {}, *, provisional: bool) -> Draft:
        """`earlier` has the errors of the columns that are rounded already."""
        return cls(batch, promise, Share(batch.profile, {}), None, dict(earlier), provisional)

    @classmethod
    def final(
        cls, batch: Batch, promise: Promise, settings: FactorSettings, earlier: Mapping[str, float] = {}
    ) -> Draft:
        """As small as `promise` lets it be, however few its tuples. What was rounded `earlier` moves no further."""
        batch, rounding = rule.rounded(batch, promise, earlier)
        share = rule.to_approximate(batch, promise, earlier)
        factored = approximate(batch.values, share, rule.vector_error(promise), settings)
        return cls(batch, promise, *factored, {**earlier, **rounding})

    def sealed(
        self, centroids: int | None, arrived: int | None, find: Callable[[Matrix, Profile, int], Leaves] = find_leaves
    ) -> Sealed:
        """`find` gives the factors of the exact features, with as many `centroids` as asked for or as suit them."""
        batch, exact = self.batch, self.share.rest()
        values, leaves = exact.taken(batch.values), None
        features = to_features(values, exact.profile)
        if exact:
            leaves = find(features, exact.profile, leaf_count(len(batch), exact.profile.width, centroids))
        labels = leaves.labels if leaves and len(leaves.centroids) > 1 else None
        table = columns.to_table(batch, self.share, exact.profile, values, labels)
        data = encode(table, columns.known_names(batch.profile))
        summary = self._summary(features if exact.is_whole else None, int(_FILTERS * len(data)))
        extent = self._extent(self._outline(summary, leaves), arrived)
        if is_brief(extent.outline):
            summary = Summary(batch.profile, rounding=self.rounding, promise=self.promise)
        return Sealed(extent, summary.to_bytes(), factor_bytes(self.share, self.approximated, leaves), data)

    def _summary(self, features: Matrix | None, room: int) -> Summary:
        summary, bounds = Summary.of(self.batch, features, room), {}
        if own := self.approximated:
            # At worst, a tuple's whole error lies in one column.
            error = (own.errors if own.is_pure else own.tolerances).max()
            bounds = {name: float(error * scale) for name, scale in own.column_scales.items()}
        ranges = {name: limits for name, limits in summary.ranges.items() if name not in bounds}
        promised = {"bounds": bounds, "rounding": self.rounding, "promise": self.promise}
        return msgspec.structs.replace(summary, ranges=ranges, **promised)

    def _outline(self, summary: Summary, leaves: Leaves | None) -> Outline:
        tuples, own = len(self.batch), self.approximated
        errors, tolerances = error_bounds(tuples, own, *summary.rounded_by_max_error())
        loadings = own.contents.approximation.loadings.counts @ own.copies.counts() / tuples if own else 0
        return Outline(
            tuples=tuples,
            centroids=(own.centroids if own else 0) + (len(leaves.centroids) if leaves else 0),
            loadings=float(loadings + bool(leaves)),
            provisional=self.provisional,
            tolerance=None if own and own.is_pure else float(tolerances.max()),
            mean_error=float((errors / tuples).sum()),
            greatest_error=float(errors.max()),
            only_rounded=bool(self.rounding) and not own,
        )

    def _extent(self, outline: Outline, arrived: int | None) -> Extent:
        batch, times = self.batch, None
        first, last = (Position(int(batch.offsets[end]), int(batch.rows[end])) for end in (0, -1))
        if batch.times is not None:
            median = np.partition(batch.times, len(batch) // 2)[len(batch) // 2]
            times = Times(int(batch.times.min()), int(median), int(batch.times.max()))
        # Tuples with times and without do not share a section, nor do pure factors of different columns.
        left = self.share.rest().profile.numeric if self.approximated and self.approximated.is_pure else ()
        spared = [column.name for column in left if rule.for_pure_factors(column, self.promise)]
        kind = xxhash.xxh3_64_intdigest(msgspec.msgpack.encode((batch.profile, times is None, *spared)))
        return Extent(outline, first, last, times, kind, FORMAT, digest(self.promise), arrived)
