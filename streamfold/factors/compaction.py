"""Compaction: neighbouring sections made into one that is smaller, with every tolerance and stored error still true."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec.structs import replace

from streamfold.factors.codec import encode
from streamfold.factors.exact import Exact
from streamfold.factors.factoring import LOADINGS
from streamfold.factors.folding import exact_section, factored_section
from streamfold.factors.merging import Merger, joined
from streamfold.factors.planning import over_cap, plan, ripe
from streamfold.factors.recoding import Recoder
from streamfold.factors.section import Section
from streamfold.factors.settings import MOST_CENTROIDS, FactorSettings
from streamfold.tuples.batch import Matrix, stack

__all__ = ["Method", "compact", "plan"]

Method = Literal["hybrid", "rebuild", "factor"]
#: `hybrid` rebuilds once factoring would leave this many times the usual loadings.
_TOO_DENSE = 3


def compact(
    sections: Sequence[Section], settings: FactorSettings, method: Method = "hybrid", *, on_request: bool = True
) -> Section | None:
    """One section for all `sections`, which have one profile; None if that would gain nothing or break a bound.

    The new dictionary has `settings.centroids`, or half of what the old ones had. Where they have more than
    `settings.max_centroids`, fewer centroids are the gain, whatever it costs in bytes and error.
    """
    if all(section.contents.provisional for section in sections):
        return _settled(sections, settings, on_request)
    forced = over_cap([section.outline for section in sections], settings)
    final = [
        factored_section(section.values(), section.profile, settings) if section.contents.provisional else section
        for section in sections
    ]
    if len({section.tolerance is None for section in final}) > 1:
        return None
    if not any(section.contents.approximation for section in final):
        merged = _exactly(final)
        return merged if _bytes([merged]) < _bytes(sections) else None
    # A tolerance is a distance in its section's own scales, which a merged section could not keep.
    scales = [section.contents.deviations for section in final]
    if final[0].tolerance is not None and not all(np.array_equal(scales[0], other) for other in scales):
        return None
    merger = Merger(final)
    count = settings.centroids or sum(section.outline.centroids for section in final) // 2
    if forced and settings.max_centroids:
        # Unasked, leave room for the sections to come.
        count = min(settings.centroids or MOST_CENTROIDS, settings.max_centroids // (1 if on_request else 2))
    recoder = Recoder(merger.parts, merger.weights, int(np.clip(count, 1, MOST_CENTROIDS)), merger.typical, settings)
    for loadings in _attempts(recoder, final, method, forced):
        merged, added = merger.merged(recoder.centroids, loadings)
        if forced or (_smaller(merged, sections) and not _spoiled(merger, added)):
            return merged
    return None


def _settled(sections: Sequence[Section], settings: FactorSettings, on_request: bool) -> Section | None:
    """Provisional sections are exact, so they are folded as if their tuples had come at once."""
    values, profile = stack([section.values() for section in sections]), sections[0].profile
    enough = values.shape[0] >= ripe(settings)
    if not (on_request or enough or len(sections) == 1):
        return exact_section(values, profile)
    merged, before = factored_section(values, profile, settings), _bytes(sections)
    if _bytes([merged]) <= before:
        return merged
    exact = exact_section(values, profile)
    if enough:
        return Section(profile, replace(exact.contents, provisional=False))
    return exact if len(sections) > 1 else None


def _exactly(sections: Sequence[Section]) -> Section:
    bare = joined(sections)
    rows = stack([section.exact_values(np.arange(section.copies.rows)) for section in sections])
    errors = replace(bare.contents.errors, rungs=np.broadcast_to(np.uint8(0), bare.copies.rows))
    return Section(bare.profile, replace(bare.contents, exact=Exact.of(rows), errors=errors))


def _attempts(recoder: Recoder, sections: Sequence[Section], method: Method, forced: bool) -> Iterator[list[Matrix]]:
    """New loadings for each section, the cheaper way first."""
    old = [section.contents.approximation.loadings for section in sections if section.contents.approximation]
    had, rows = sum(Z.size for Z in old), sum(section.copies.rows for section in sections)
    usual, parts = recoder.settings.loadings or LOADINGS, range(len(sections))
    # What Z may take if the section is to shrink, counted in loadings that may need a wider index than before.
    saved = sum(s.contents.approximation.centroids.nbytes for s in sections if s.contents.approximation)
    room = sum(Z.columns.nbytes + Z.multiples.nbytes for Z in old) + saved - recoder.centroids.nbytes
    each = max(Z.multiples.itemsize for Z in old) + (1 if recoder.centroids.shape[0] <= 256 else 2)
    affordable = np.inf if forced else 0.93 * room / each / rows
    if method != "rebuild":
        loadings = [recoder.factored(part) for part in parts]
        if method == "factor" or sum(Z.nnz for Z in loadings) / rows <= min(_TOO_DENSE * usual, affordable):
            yield loadings
    if method != "factor":
        average = min(usual, affordable, max(had / rows, 1))
        yield [recoder.rebuilt(part, average) for part in parts]


def _bytes(sections: Sequence[Section]) -> int:
    return sum(len(encode(section)) for section in sections)


def _smaller(merged: Section, sections: Sequence[Section]) -> bool:
    return merged.nbytes < sum(section.nbytes for section in sections) and _bytes([merged]) < _bytes(sections)


def _spoiled(merger: Merger, added: Sequence[np.ndarray]) -> bool:
    """Whether some section of pure factors would more than double its error, as one unlike its neighbours can."""
    for section, weights, old, new in zip(merger.sections, merger.weights, merger.errors, added, strict=True):
        approximation = section.contents.approximation
        unit = approximation.unit if approximation else merger.unit
        had, gained = (np.average((errors / unit) ** 2, weights=weights) for errors in (old, new))
        if section.tolerance is None and gained > 3 * had + 0.02**2:
            return True
    return False
