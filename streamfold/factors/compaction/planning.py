"""Which neighbouring sections of a partition are worth merging, judged from their outlines alone."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from streamfold.factors.section.outline import Outline
from streamfold.factors.settings import SECTION_SIZE, FactorSettings

#: A merged section holds up to about this many times `section_size`.
_MERGED = 8.5


def plan(
    outlines: Sequence[Outline], settings: FactorSettings, *, on_request: bool, followed: bool = False
) -> list[range]:
    """Disjoint runs of `outlines` to offer to `compact`. Unasked, they keep the work per tuple constant.

    They are `followed` if sections of another profile come after them.
    """
    kinds = [_kind(outline) for outline in outlines]
    if over_cap(outlines, settings) and set(kinds) <= {"pure", "provisional"}:
        return [range(len(outlines))]
    runs, start = [], 0
    for kind, group in groupby(kinds):
        stop = start + len(list(group))
        sizes = [outline.tuples for outline in outlines[start:stop]]
        # Nothing more can join sections that have others after them.
        closed = on_request or followed or stop < len(outlines)
        if kind == "provisional":
            found = _provisional_runs(sizes, settings, closed)
        else:
            found = _factored_runs(sizes, settings, closed, on_request) if kind != "spent" else ()
        runs += [range(start + run.start, start + run.stop) for run in found]
        start = stop
    return runs


def over_cap(outlines: Sequence[Outline], settings: FactorSettings) -> bool:
    pure = sum(outline.centroids for outline in outlines if outline.tolerance is None)
    return settings.max_centroids is not None and pure > settings.max_centroids


def ripe(settings: FactorSettings) -> int:
    """How many provisional tuples factor about as well as a full section."""
    return max(settings.section_size, SECTION_SIZE) // 2


def _kind(outline: Outline) -> str:
    if outline.provisional or outline.tolerance is None:
        return "provisional" if outline.provisional else "pure"
    # Under a bound, merging can pay only where dictionaries and headers weigh much and most tolerance is left to spend.
    if outline.tuples > SECTION_SIZE // 4 or outline.mean_error > 0.25 * outline.tolerance:
        return "spent"
    return "bounded" if outline.tolerance else "exact"


def _provisional_runs(sizes: list[int], settings: FactorSettings, closed: bool) -> Iterator[range]:
    if closed or sum(sizes) >= ripe(settings):
        yield from _even_runs(sizes, max(round(sum(sizes) / (2 * ripe(settings))), 1))
        return
    # Merge the newest while each is not much larger than those after it, so a tuple is rewritten only a few times.
    start, newer = len(sizes) - 1, sizes[-1]
    while start and sizes[start - 1] <= 2 * newer:
        start -= 1
        newer += sizes[start]
    if len(sizes) - start > 1:
        yield range(start, len(sizes))


def _factored_runs(sizes: list[int], settings: FactorSettings, closed: bool, on_request: bool) -> Iterator[range]:
    limit, start, total = _MERGED * settings.section_size, 0, 0
    for stop, size in enumerate([*sizes, None]):
        if size is None or total + size > limit:
            full = closed or size is not None or total + settings.section_size > limit
            if full and stop - start > 1 and (on_request or max(sizes[start:stop]) <= 0.75 * total):
                yield range(start, stop)
            start, total = stop, 0
        total += size or 0


def _even_runs(sizes: list[int], count: int) -> Iterator[range]:
    start, so_far, total = 0, 0, sum(sizes)
    for stop, size in enumerate(sizes, 1):
        if (so_far + size) * count // total > so_far * count // total:
            yield range(start, stop)
            start = stop
        so_far += size
