"""Which neighbouring sections of a partition are worth merging, judged from their outlines alone."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from streamfold.factors.section.outline import Outline
from streamfold.factors.settings import SECTION_SIZE, FactorSettings

#: A merged section holds up to about this many times `section_size`.
_MERGED = 8.5
#: A query decodes a section's columns whole, so exact sections are merged to no more tuples than this.
_MOST_EXACT = 1.5 * SECTION_SIZE
#: While tuples keep coming, provisional sections are merged this many at a time: each merge writes its tuples again.
_FAN_IN = 32


def plan(
    outlines: Sequence[Outline],
    settings: FactorSettings,
    *,
    on_request: bool,
    followed: bool = False,
    paused: bool = False,
) -> list[range]:
    """Disjoint runs of `outlines` to merge. Unasked, they keep the work per tuple constant.

    They are `followed` if sections of another kind come after them, and `paused` if the stream has fallen silent.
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
            found = _provisional_runs(sizes, settings, closed, paused)
        elif kind == "final":
            found = ()
        else:
            limit = min(_MERGED * settings.section_size, _MOST_EXACT if kind == "exact" else float("inf"))
            found = _factored_runs(sizes, settings.section_size, limit, closed or paused, on_request)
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
    # Vectors under a bound could be merged only by adding to their error.
    approximated = outline.tolerance > 0 and not outline.only_rounded
    return "final" if approximated or outline.tuples >= SECTION_SIZE // 2 else "exact"


def _provisional_runs(sizes: list[int], settings: FactorSettings, closed: bool, paused: bool) -> Iterator[range]:
    if closed or sum(sizes) >= ripe(settings):
        yield from _even_runs(sizes, max(round(sum(sizes) / (2 * ripe(settings))), 1))
        return
    # Merge as many of the newest as leave the largest of them a small share, so a tuple is rewritten only a few times.
    fewest, share = (2, 2 / 3) if paused else (_FAN_IN, 2 / _FAN_IN)
    for start in range(len(sizes) - fewest + 1):
        newest = sizes[start:]
        # Those that make up much of a ripe section are soon merged anyway.
        worthwhile = max(newest) <= share * sum(newest) and (paused or sum(newest) < ripe(settings) / 4)
        if worthwhile or len(newest) >= 2 * _FAN_IN:
            yield range(start, len(sizes))
            return


def _factored_runs(sizes: list[int], section_size: int, limit: float, closed: bool, asked: bool) -> Iterator[range]:
    start, total = 0, 0
    for stop, size in enumerate([*sizes, None]):
        if size is None or total + size > limit:
            full = closed or size is not None or total + section_size > limit
            if full and stop - start > 1 and (asked or max(sizes[start:stop]) <= 0.75 * total):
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
