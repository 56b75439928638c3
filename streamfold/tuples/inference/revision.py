"""Judging a stream again once it has shown what it is, since its first tuples may have been tests or lacked fields.

Stored values do not depend on roles, so a revision only changes what is clustered and mined.
"""

import threading

import numpy as np
from msgspec.structs import replace

from streamfold.tuples.batch import Batch, columns_of, concatenate, numbers_of
from streamfold.tuples.inference import roles
from streamfold.tuples.inference.infer import SAMPLE, SETTLED, judged_columns, with_positions
from streamfold.tuples.inference.scales import measured
from streamfold.tuples.limits import FEW_TUPLES, MAX_CATEGORIES
from streamfold.tuples.profile import Column, Profile, other_name
from streamfold.tuples.records import Hints, Records
from streamfold.tuples.reshaping import successor
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.raw import RawColumn
from streamfold.tuples.values.types import is_instant
from streamfold.tuples.values.vectors import as_arrays, stored_values

#: A provisional profile is judged again whenever the stream has grown this many times longer.
_GROWTH = 4
#: A settled one is, after this many tuples in a row of which nearly none had any of its features.
_STRANGERS = 1000
#: A number's scale was wrong if it was off by this factor, or its center by this many scales.
_FAR = 10


class Reviser:
    """Show it a stream's batches, of any partition and from any thread. It holds tuples only while it has a doubt."""

    def __init__(self, settings: InputSettings) -> None:
        self._settings = settings
        self._held: list[Batch] = []
        self._judged = 0
        self._lock = threading.Lock()

    def see(self, batch: Batch) -> Profile | None:
        """The profile to use from this batch on, if not its own. If `revision` is higher, roles have changed."""
        if not len(batch):
            return None
        with self._lock:
            profile, judged = batch.profile, max(self._judged, batch.profile.judged)
            guessed = self._settings.profile is None
            if profile.judged:
                needed, judge = min(max(FEW_TUPLES, _GROWTH * judged), SETTLED), self._provisional
            elif unmeasured := [c.name for c in profile.numeric if c.unmeasured] or (guessed and _late_place(profile)):
                needed, judge = SETTLED // 2, _remeasured
                if all(batch.table[name].null_count == len(batch) for name in unmeasured):
                    return None
            elif guessed and _lacks_features(batch):
                needed, judge = _STRANGERS, self._estranged
            else:
                self._held = []
                return None
            self._held.append(batch[:SAMPLE])
            if sum(map(len, self._held)) < needed:
                return None
            held = concatenate([batch[:0], *self._held])
            self._held = []
            revised = judge(held)
            return None if revised == profile else revised

    def _provisional(self, held: Batch) -> Profile:
        profile = held.profile
        first = max(self._judged, profile.judged)
        self._judged = len(held)
        # So few tuples may all have been tests, and what only they had is no part of the stream.
        doubtful = first < FEW_TUPLES
        sample = held[first if doubtful else 0 :]
        other = self._rejudged(sample, forget=doubtful)
        other = _without_lost_vectors(other, sample) if doubtful else other
        pairs = zip(profile.columns, other.columns, strict=False)
        changed = any(old.role != new.role or (doubtful and _moved(old, new)) for old, new in pairs)
        settled = len(held) >= SETTLED
        self._held = [] if settled else [sample]
        if (changed or other.grid_columns != profile.grid_columns) and (other.numeric or other.categories):
            return replace(other, revision=profile.revision + 1, judged=0 if settled else len(held))
        return (
            replace(profile, judged=0 if settled else len(held))
            if settled or (doubtful and profile.vectors)
            else profile
        )

    def _estranged(self, held: Batch) -> Profile:
        """What the stream has now joins the features, and nothing leaves them."""
        profile = held.profile
        pairs = zip(profile.columns, self._rejudged(held, forget=False).columns, strict=True)
        columns = tuple(new if old.role == "kept" else old for old, new in pairs)
        if all(old.role == new.role for old, new in zip(profile.columns, columns, strict=True)):
            return profile
        other = replace(profile, columns=columns, grid_columns=profile.asked.grid_columns)
        return replace(with_positions(other, columns_of(held.table)), revision=profile.revision + 1)

    def _rejudged(self, held: Batch, forget: bool) -> Profile:
        """The profile with the roles that these tuples suggest. To `forget` a column that they lack is to keep it."""
        # No more, since a category with too many values must not stop a running stream.
        profile, held = held.profile, held[:MAX_CATEGORIES]
        cells: dict[str, RawColumn] = {n: held.values[:, s] for n, s in profile.spans.items()}
        cells |= {name: column.combine_chunks() for name, column in columns_of(held.table).items()}
        open_to_doubt = {c.name: cells[c.name] for c in profile.columns if c.role == "vector" or _is_guessed(c)}
        sample = Records(len(held), open_to_doubt, hints=Hints(typed=True))
        found, columns = judged_columns(sample, self._settings, profile.asked), []
        for column in profile.columns:
            if _is_guessed(column) and (forget or held.table[column.name].null_count < len(held)):
                column = column.judged_as(found[column.name])
            columns.append(column)
        features = {column.name for column in columns if column.role != "kept"}
        grid_columns = profile.grid_columns if features.issuperset(profile.grid_columns) else ()
        return with_positions(replace(profile, columns=tuple(columns), grid_columns=grid_columns), cells)


def _without_lost_vectors(profile: Profile, sample: Batch) -> Profile:
    """A vector that only the first tuples had leaves the grid, and arrays of another length get one of their own."""
    spans, cells = sample.profile.spans, columns_of(sample.table)
    lost = [c for c in profile.vectors if np.isnan(stored_values(sample.values[:, spans[c.name]])).all()]
    others = ((c, as_arrays(cells[other_name(c.name)].combine_chunks())) for c in lost if other_name(c.name) in cells)
    profile = profile.merged(replace(profile, columns=tuple(filter(None, (successor(*each) for each in others)))))
    features = tuple(c.name for c in profile.columns if c.role not in ("kept", "time") and c not in lost)
    return replace(profile, grid_columns=features) if lost and not profile.grid_columns else profile


def _is_guessed(column: Column) -> bool:
    declared = column.role in ("vector", "time") or column.levels or column.map or column.envelope
    return not (declared or column.blank or is_instant(column.arrow_type))


def _moved(old: Column, new: Column) -> bool:
    if old.role != "number":
        return False
    ratio = max(old.scale / new.scale, new.scale / old.scale)
    return old.transform != new.transform or ratio > _FAR or abs(old.center - new.center) > _FAR * new.scale


def _late_place(profile: Profile) -> list[str]:
    """A latitude and a longitude that came after the profile was judged."""
    if profile.grid_columns or any(column.degrees for column in profile.numeric):
        return []
    pairs = roles.positions([column.name for column in profile.numeric if column.role == "number"])
    return list(pairs[0]) if pairs else []


def _lacks_features(batch: Batch) -> bool:
    features = (*batch.profile.numeric, *batch.profile.categories)
    return all(c.role != "vector" and batch.table[c.name].null_count > 0.9 * len(batch) for c in features)


def _remeasured(held: Batch) -> Profile:
    profile, cells = held.profile, columns_of(held.table)
    names = {column.name for column in profile.numeric if column.unmeasured}
    place = [] if names else _late_place(profile)
    columns = (measured(c, numbers_of(cells[c.name], c)) if c.name in (*names, *place) else c for c in profile.columns)
    profile = replace(profile, columns=tuple(columns), revision=profile.revision + 1)
    return with_positions(profile, cells) if place else profile
