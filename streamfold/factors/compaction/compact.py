"""Compaction: neighbouring sections made into one that is smaller, with every tolerance and stored error still true."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from streamfold.factors.coding.factorize import LOADINGS, PAPER_GRAIN, loading_grain
from streamfold.factors.coding.fold import final_section, provisional_section
from streamfold.factors.compaction.merging import Merger, joined
from streamfold.factors.compaction.planning import over_cap, plan, ripe
from streamfold.factors.compaction.recoding import Recoder
from streamfold.factors.section.codec import encode
from streamfold.factors.section.contents import Section
from streamfold.factors.section.exact import Exact
from streamfold.factors.section.packing import Magnitudes, Quanta
from streamfold.factors.settings import MOST_CENTROIDS, FactorSettings
from streamfold.tuples.batch import Matrix, stack

__all__ = ["Method", "compact", "plan"]

Method = Literal["hybrid", "rebuild", "factor"]
#: `hybrid` rebuilds once factoring would leave this many times the usual loadings.
_TOO_DENSE = 3
#: The error that pure factors may gain: so many times what they had, and this share of their spread.
_HARM_UNASKED, _HARM_ON_REQUEST = (0.6, 0.002), (2.0, 0.2)


def compact(
    sections: Sequence[Section], settings: FactorSettings, method: Method = "hybrid", *, on_request: bool = True
) -> Section | None:
    """One section for all `sections`, which have one profile; None if that would gain nothing or break a bound.

    The new dictionary has half of what the old ones had, or `settings.centroids` on request. Where they have more than
    `settings.max_centroids`, fewer centroids are the gain, whatever it costs in bytes and error.
    """
    if all(section.contents.provisional for section in sections):
        return _settled(sections, settings, on_request)
    forced = over_cap([section.outline for section in sections], settings)
    final = [
        final_section(section.values(), section.profile, settings) if section.contents.provisional else section
        for section in sections
    ]
    if len({section.tolerance is None for section in final}) > 1:
        return None
    if not any(section.contents.approximation for section in final):
        merged = _exactly(final)
        return merged if _bytes([merged]) < _bytes(sections) else None
    # A tolerance is a distance in its section's own scales, which a merged section could not keep.
    scales = [section.contents.scales for section in final]
    if final[0].tolerance is not None and not all(np.array_equal(scales[0], other) for other in scales):
        return None
    merger = Merger(final)
    # Unasked, `centroids` is the size that each section was given, not one for all of them.
    asked = settings.centroids if on_request else None
    count = asked or sum(section.outline.centroids for section in final) // 2
    if forced and settings.max_centroids:
        # Unasked, leave room for the sections to come.
        count = min(asked or MOST_CENTROIDS, settings.max_centroids // (1 if on_request else 2))
    count = int(np.clip(count, 1, MOST_CENTROIDS))
    recoder = Recoder(merger.rows, np.concatenate(merger.weights), count, merger.typical, settings)
    for centroids, loadings in _attempts(recoder, final, method, forced):
        grain = loading_grain(loadings, recoder.weights, merger.typical, bounded=bool(merger.budgets))
        merged, added = merger.merged(centroids, loadings, PAPER_GRAIN if settings.coder == "nearest" else grain)
        if forced or (_smaller(merged, sections, on_request) and not _spoiled(merger, added, on_request)):
            return merged
    return None


def _settled(sections: Sequence[Section], settings: FactorSettings, on_request: bool) -> Section | None:
    """Provisional sections are exact, so they are folded as if their tuples had come at once."""
    values, profile = stack([section.values() for section in sections]), sections[0].profile
    enough = values.shape[0] >= ripe(settings)
    if not (on_request or enough or len(sections) == 1):
        return provisional_section(values, profile)
    merged, before = final_section(values, profile, settings), _bytes(sections)
    if _bytes([merged]) <= before:
        return merged
    exact = provisional_section(values, profile)
    if enough:
        tolerance = np.inf if settings.max_error is None else 0.0
        return exact.with_contents(provisional=False, tolerances=np.array([tolerance]))
    return exact if len(sections) > 1 else None


def _exactly(sections: Sequence[Section]) -> Section:
    bare = joined(sections)
    rows = stack([section.exact_values(np.arange(section.copies.rows)) for section in sections])
    return bare.with_contents(exact=Exact.of(rows), errors=Magnitudes.zeros(bare.copies.rows))


def _attempts(
    recoder: Recoder, sections: Sequence[Section], method: Method, forced: bool
) -> Iterator[tuple[Quanta, Matrix]]:
    """New factors, the cheaper way first."""
    old = [section.contents.approximation for section in sections if section.contents.approximation]
    rows, usual = len(recoder.weights), recoder.settings.loadings or LOADINGS
    # The loadings a row that leave the section smaller, given that their index may now need two bytes.
    halved = 1 - recoder.count / max(sum(each.centroids.shape[0] for each in old), 1)
    room = sum(each.loadings.columns.nbytes + each.loadings.multiples.nbytes for each in old)
    room += halved * sum(each.centroids.nbytes for each in old) / 2
    size = max(each.loadings.multiples.itemsize for each in old) + (1 if recoder.count <= 256 else 2)
    affordable = np.inf if forced else max(0.93 * room / size / rows, 0.5)
    if method != "rebuild":
        centroids, loadings = recoder.factor()
        if method == "factor" or loadings.nnz / rows <= min(_TOO_DENSE * usual, affordable):
            yield centroids, loadings
    if method != "factor":
        yield recoder.rebuild(min(usual, affordable))


def _bytes(sections: Sequence[Section]) -> int:
    return sum(len(encode(section)) for section in sections)


def _smaller(merged: Section, sections: Sequence[Section], on_request: bool) -> bool:
    """In memory and on disk. Pure factors are asked for memory, as in the paper, and may trade a little disk for it."""
    saved = sum(section.nbytes for section in sections) - merged.nbytes
    traded = saved / 2 if on_request and merged.tolerance is None else 0
    return saved > 0 and _bytes([merged]) < _bytes(sections) + traded


@np.errstate(over="ignore")
def _spoiled(merger: Merger, added: Sequence[np.ndarray], on_request: bool) -> bool:
    """Whether some section of pure factors would lose too much, as one unlike its neighbours can."""
    times, share = _HARM_ON_REQUEST if on_request else _HARM_UNASKED
    for section, weights, old, new in zip(merger.sections, merger.weights, merger.errors, added, strict=True):
        approximation = section.contents.approximation
        unit = approximation.unit if approximation else merger.unit
        had, gained = (np.average((errors / unit) ** 2, weights=weights) for errors in (old, new))
        if section.tolerance is None and gained > times**2 * had + share**2:
            return True
    return False
