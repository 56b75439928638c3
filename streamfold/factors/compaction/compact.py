"""Pure factors of neighbouring sections made into smaller ones, with every stored error still true."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse as sp

from streamfold.factors.coding.factorize import LOADINGS, PAPER_GRAIN, loading_grain
from streamfold.factors.compaction.merging import Merger
from streamfold.factors.compaction.recoding import Recoder
from streamfold.factors.section.approximated import Approximated
from streamfold.factors.section.codec import encode
from streamfold.factors.section.packing import Quanta
from streamfold.factors.settings import MOST_CENTROIDS, FactorSettings, Method

#: `hybrid` rebuilds once factoring would leave this many times the usual loadings.
_TOO_DENSE = 3
#: The error that pure factors may gain: so many times what they had, and this share of their spread.
_HARM_UNASKED, _HARM_ON_REQUEST = (0.6, 0.002), (2.0, 0.2)


def compact(
    sections: Sequence[Approximated], settings: FactorSettings, method: Method = "hybrid", *, on_request: bool = True
) -> Approximated | None:
    """One for all `sections`, which have one profile; None if that would gain nothing or lose too much.

    The new dictionary has half of what the old ones had, or `settings.centroids` on request. Where they have more than
    `settings.max_centroids`, fewer centroids are the gain, whatever it costs in bytes and error.
    """
    merger, had = Merger(sections), sum(section.centroids for section in sections)
    forced = settings.max_centroids is not None and had > settings.max_centroids
    # Unasked, `centroids` is the size that each section was given, not one for all of them.
    asked = settings.centroids if on_request else None
    count = asked or had // 2
    if forced and settings.max_centroids:
        # Unasked, leave room for the sections to come.
        count = min(asked or MOST_CENTROIDS, settings.max_centroids // (1 if on_request else 2))
    count = int(np.clip(count, 1, MOST_CENTROIDS))
    recoder = Recoder(merger.rows, np.concatenate(merger.weights), count, merger.typical, settings)
    for centroids, loadings in _attempts(recoder, sections, method, forced):
        grain = loading_grain(loadings, recoder.weights, merger.typical, bounded=False)
        merged, added = merger.merged(centroids, loadings, PAPER_GRAIN if settings.coder == "nearest" else grain)
        if forced or (_smaller(merged, sections, on_request) and not _spoiled(merger, added, on_request)):
            return merged
    return None


def _attempts(
    recoder: Recoder, sections: Sequence[Approximated], method: Method, forced: bool
) -> Iterator[tuple[Quanta, sp.csr_array]]:
    """New factors, the cheaper way first."""
    old = [section.contents.approximation for section in sections]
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


def _smaller(merged: Approximated, sections: Sequence[Approximated], on_request: bool) -> bool:
    """In memory and on disk. Pure factors are asked for memory, as in the paper, and may trade a little disk for it."""
    saved = sum(section.nbytes for section in sections) - merged.nbytes
    room = sum(len(encode(section.contents)) for section in sections) + (saved / 2 if on_request else 0)
    return saved > 0 and len(encode(merged.contents)) < room


@np.errstate(over="ignore")
def _spoiled(merger: Merger, added: Sequence[np.ndarray], on_request: bool) -> bool:
    """Whether some section would lose too much, as one unlike its neighbours can."""
    times, share = _HARM_ON_REQUEST if on_request else _HARM_UNASKED
    for section, weights, old, new in zip(merger.sections, merger.weights, merger.errors, added, strict=True):
        unit = section.contents.approximation.unit
        had, gained = (np.average((errors / unit) ** 2, weights=weights) for errors in (old, new))
        if gained > times**2 * had + share**2:
            return True
    return False
