"""Stored sections sealed anew: merged, brought from exact to `max_error`, or without some of their tuples."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from streamfold.archive.format.stored import StoredSection
from streamfold.archive.format.summary import Summary
from streamfold.archive.write.sealing import Draft, Sealed, is_few
from streamfold.factors.coding.exact_factors import find_leaves, merge_leaves
from streamfold.factors.compaction.compact import compact
from streamfold.factors.compaction.planning import over_cap, ripe
from streamfold.factors.compaction.removal import remaining
from streamfold.factors.section.leaves import Leaves
from streamfold.factors.section.share import Share
from streamfold.factors.settings import FactorSettings, Method
from streamfold.tuples.batch import Batch, Matrix, concatenate
from streamfold.tuples.profile import Profile


def merge(
    run: Sequence[StoredSection], settings: FactorSettings, method: Method = "hybrid", *, on_request: bool = False
) -> Sealed | None:
    """Neighbouring sections of one profile and promise as one; None if that would gain nothing.

    The result keeps their promise, whatever `settings` say. Only pure factors gain any error.
    """
    outlines, promise = [stored.entry.extent.outline for stored in run], run[0].summary.promise
    batches, before = [stored.read_batch() for stored in run], sum(stored.entry.size for stored in run)
    batch = concatenate(batches)
    if all(outline.provisional for outline in outlines):
        # Unasked, a section is offered alone only when nothing more can join it.
        for_good = len(batch) >= ripe(settings) or (len(run) == 1 and not on_request)
        earlier = _greatest(batch.profile, (stored.summary.rounding for stored in run))
        if for_good or on_request:
            final = _sealed(Draft.final(batch, promise, settings, earlier), run, settings, method)
            if final.size <= before or (for_good and promise.max_error is None):
                return final
        if len(run) == 1 and not for_good:
            return None
        return _sealed(Draft.exact(batch, promise, earlier, provisional=not for_good), run, settings, method)
    drafts = [
        Draft.final(own, promise, settings, stored.summary.rounding) if outline.provisional else _draft(stored, own)
        for stored, own, outline in zip(run, batches, outlines, strict=True)
    ]
    rounding = _greatest(batch.profile, (draft.rounding for draft in drafts))
    draft = Draft(concatenate([each.batch for each in drafts]), promise, drafts[0].share, None, rounding)
    parts = [each.approximated for each in drafts if each.approximated]
    if not parts:
        merged = _sealed(draft, run, settings, method)
        return merged if merged.size < before else None
    if len(parts) < len(run) or not all(part.is_pure and part.profile == parts[0].profile for part in parts):
        return None
    capped = settings if over_cap(outlines, settings) else msgspec.structs.replace(settings, max_centroids=None)
    approximated = compact(parts, capped, method, on_request=on_request)
    return _sealed(replace(draft, approximated=approximated), run, settings, method) if approximated else None


def aged(stored: StoredSection, settings: FactorSettings) -> Sealed:
    """An exact section that has outlived `exact_for`, under the promise of `settings`."""
    batch, promise, earlier = stored.read_batch(), settings.promise, stored.summary.rounding
    if is_few(len(batch), promise):
        return _sealed(Draft.exact(batch, promise, earlier, provisional=True), [stored], settings, "rebuild")
    return _sealed(Draft.final(batch, promise, settings, earlier), [stored], settings, "rebuild")


def without(stored: StoredSection, erased: np.ndarray, profile: Profile | None = None) -> Sealed | None:
    """The section without the tuples of a mask; None if that leaves none. No other tuple's values change.

    `profile` may differ from the section's own in the values that its categories declare.
    """
    if erased.all():
        return None
    draft = _draft(stored, stored.read_batch())
    batch = replace(draft.batch.only(~erased), profile=profile or draft.batch.profile)
    draft = replace(draft, share=Share(batch.profile, draft.share.elements))
    approximated = remaining(draft.approximated, ~erased) if draft.approximated else None
    return _sealed(replace(draft, batch=batch, approximated=approximated), [stored], FactorSettings(), "rebuild")


def _greatest(profile: Profile, roundings: Iterable[dict[str, float]]) -> dict[str, float]:
    return Summary.merged([Summary(profile, rounding=rounding) for rounding in roundings]).rounding


def _draft(stored: StoredSection, batch: Batch) -> Draft:
    section, summary = stored.read_factors(), stored.summary
    provisional = stored.entry.extent.outline.provisional
    return Draft(batch, summary.promise, section.share, section.approximated, summary.rounding, provisional)


def _sealed(draft: Draft, run: Sequence[StoredSection], settings: FactorSettings, method: Method) -> Sealed:
    """It spans the positions that `run` did, even where their tuples are gone."""

    def find(features: Matrix, profile: Profile, count: int) -> Leaves:
        sections = [stored.read_factors() for stored in run] if method != "rebuild" else []
        if not sections or not all(_same(each.share, draft.share) for each in sections):
            return find_leaves(features, profile, count)
        return merge_leaves([section.leaves() for section in sections], features, profile, count, method)

    extents = [stored.entry.extent for stored in run]
    sealed = draft.sealed(settings.centroids, max((e.arrived for e in extents if e.arrived), default=None), find)
    return replace(sealed, extent=msgspec.structs.replace(sealed.extent, first=extents[0].first, last=extents[-1].last))


def _same(share: Share, other: Share) -> bool:
    return share.profile == other.profile and all(own is None for own in share.elements.values())
