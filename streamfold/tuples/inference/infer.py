"""From a stream's first records and the user's settings to its profile."""

import dataclasses
import difflib
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from msgspec.structs import replace

from streamfold.errors import InputError, SettingError
from streamfold.tuples.batch import numbers_of, stack
from streamfold.tuples.inference import roles
from streamfold.tuples.inference.columns import infer_column, wordy_positions
from streamfold.tuples.inference.overrides import asked_in, respelled
from streamfold.tuples.inference.time_column import find_time
from streamfold.tuples.limits import CHUNK_CELLS, FEW_TUPLES, MAX_COLUMNS
from streamfold.tuples.profile import VECTOR, Asked, Column, Profile
from streamfold.tuples.records import Hints, Records
from streamfold.tuples.reshaping import is_dropped, split, with_places, without_dropped
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.numbers import to_floats
from streamfold.tuples.values.raw import RawColumn, is_arrow, is_matrix, is_objects, present, to_objects
from streamfold.tuples.values.types import common_type, is_large, widened_to
from streamfold.tuples.values.vectors import usual_shape

#: The profile is judged from this many tuples, or from fewer if they are wide.
SAMPLE = 20_000
#: One that a live stream gave from fewer than this many is provisional.
SETTLED = 200


def is_sample(parts: Sequence[Records]) -> bool:
    """Whether `parts` hold all that `infer` would look at."""
    return sum(part.length for part in parts) >= _sample_size(parts[0])


def infer(parts: Sequence[Records], settings: InputSettings, *, live: bool = False) -> Profile | None:
    """None if no record is usable. The majority decides, so a bad first record does not fix the stream's shape.

    More of a `live` stream is still to come.
    """
    sample = joined(parts)
    provisional = live and sample.length < SETTLED and not is_sample(parts or [sample])
    _check_dropped(sample, settings)
    settings = sample.completed(settings)
    sample = without_dropped(with_places(without_dropped(sample, settings.drop)), settings.drop)
    sample = _positional(_without_strays(sample), settings)
    if not sample.length or not sample.columns:
        return None
    if len(sample.columns) > MAX_COLUMNS:
        raise InputError(f"There are {len(sample.columns):,} columns, and {MAX_COLUMNS:,} may have names of their own.")
    named = {name.casefold() for name in settings.named}
    empty = (name for part in parts for name in part.empty if name.casefold() in named and name not in sample.columns)
    sample = _with_blank(sample, empty)
    if provisional and sample.length < FEW_TUPLES:
        sample = _with_named(sample, settings)
    settings = respelled(settings, sample.columns)
    asked, time = asked_in(settings), find_time(sample, settings)
    settled = {time.name: time} if time else {}
    if time and time.time_of_day:
        settled[time.time_of_day] = Column(name=time.time_of_day, role="kept", type="string")
    profile = Profile(
        columns=tuple(judged_columns(sample, settings, asked, settled).values()),
        grid_columns=settings.grid_columns,
        missing=settings.missing,
        drop=settings.drop,
        asked=asked,
        judged=sample.length if provisional else 0,
    )
    return _with_feature(with_positions(profile, sample.columns))


def _with_feature(profile: Profile) -> Profile:
    """Greetings may have no feature, and the grid needs one until a provisional profile is revised."""
    kept = (c for c in profile.columns if c.role == "kept" and not c.blank and not profile.asked.leaves_out(c.name))
    if not profile.judged or profile.numeric or profile.categories or (first := next(kept, None)) is None:
        return profile
    return replace(profile, columns=tuple(replace(c, role="category") if c is first else c for c in profile.columns))


def judged_columns(
    sample: Records, settings: InputSettings, asked: Asked, settled: Mapping[str, Column] = {}
) -> dict[str, Column]:
    """Each column but the `settled` ones by itself; and then the counters, which only the others give away."""
    columns = {name: settled.get(name) or infer_column(name, sample, settings, asked) for name in sample.columns}
    features = sum(column.width for column in columns.values() if column.numeric)
    for name, column in columns.items():
        if column.role == "number" and name not in asked.features and not roles.is_named_as_place(name):
            cells = sample.columns[name]
            if roles.is_source_position(name, columns) or _is_counter(column, cells, settings, features - 1):
                columns[name] = infer_column(name, sample, settings, asked, "kept")
                features -= 1
    return columns


def _is_counter(column: Column, cells: RawColumn, settings: InputSettings, others: int) -> bool:
    def finite(some: RawColumn) -> np.ndarray:
        values = to_floats(some, settings.decimal, column.unit, settings.missing)
        return values[np.isfinite(values)]

    # Most columns show in their first values that they do not only rise.
    steps = np.diff(finite(cells[:256]))
    flat = len(steps) > 200 and not steps.any()
    return not (flat or (steps < 0).any()) and roles.is_counter(column.name, finite(cells), others)


def with_positions(profile: Profile, cells: Mapping[str, RawColumn]) -> Profile:
    """With latitudes and longitudes marked. Unless the grid's columns are chosen, the first position is clustered."""
    columns, first = dict(profile.by_name), ()
    for pair in roles.positions([column.name for column in profile.numeric if column.role == "number"]):
        sizes = [np.abs(numbers_of(cells[name], columns[name], profile.missing)) for name in pair]
        # Positions may also be in other units, such as ten-millionths of a degree.
        if all(np.mean(size > limit) < 0.1 for size, limit in zip(sizes, (90, 360), strict=True)):
            columns[pair[0]] = replace(columns[pair[0]], degrees="latitude")
            columns[pair[1]] = replace(columns[pair[1]], degrees="longitude")
        first = first or pair
    return replace(profile, columns=tuple(columns.values()), grid_columns=profile.grid_columns or first)


def joined(parts: Sequence[Records]) -> Records:
    """The first readable records of `parts`, as many as make a sample."""
    taken, length = [], 0
    for part in parts:
        part = part.without(part.faults)[0]
        if part.length and (room := _sample_size(part) - length) > 0:
            taken.append(part.take(slice(room)))
            length += taken[-1].length
    if len(taken) < 2:
        return taken[0] if taken else Records(0, {})
    names = dict.fromkeys(name for part in taken for name in part.columns)
    hints = reduce(Hints.joined, (part.hints for part in taken))
    return Records(length, {name: _column(name, taken) for name in names}, hints=hints)


def _sample_size(part: Records) -> int:
    return int(np.clip(CHUNK_CELLS * part.length // max(part.size, 1), 16, SAMPLE))


def _column(name: str, parts: Sequence[Records]) -> RawColumn:
    pieces = [part.columns[name] if name in part.columns else pa.nulls(part.length) for part in parts]
    if len(arrays := [piece for piece in pieces if is_arrow(piece)]) == len(pieces):
        kinds = [piece.type for piece in arrays if piece.null_count < len(piece)]
        kinds = kinds or [next((piece.type for piece in arrays if piece.type != pa.null()), pa.string())]
        large = any(map(is_large, pieces))
        kind = reduce(lambda one, other: common_type(one, other, large), kinds)
        return pa.concat_arrays([widened_to(piece, kind) for piece in pieces])
    matrices = [piece for piece in pieces if is_matrix(piece)]
    if len(matrices) == len(pieces) and len({(piece.shape[1], sp.issparse(piece)) for piece in matrices}) == 1:
        return stack(matrices)
    return [value for piece in pieces for value in to_objects(piece)]


def _check_dropped(sample: Records, settings: InputSettings) -> None:
    """A misspelled name would store what was never to be stored. Only objects may yet bring the field."""
    for pattern in settings.drop if sample.length else ():
        if not any(is_dropped(name, [pattern]) for name in sample.columns):
            close = difflib.get_close_matches(pattern, list(sample.columns), n=1, cutoff=0.8)
            if close and (sample.hints.text or sample.hints.typed):
                raise SettingError(f"There is no column {pattern!r} to drop. Did you mean {close[0]!r}?")


def _with_named(sample: Records, settings: InputSettings) -> Records:
    """With an empty column for each that the settings name and these few records lack, unless it looks misspelled."""
    names = [name.casefold() for name in sample.columns]
    absent = [name for name in sorted(settings.named) if not difflib.get_close_matches(name.casefold(), names, 1, 0.8)]
    return _with_blank(sample, absent)


def _with_blank(sample: Records, names: Iterable[str]) -> Records:
    return dataclasses.replace(sample, columns=sample.columns | dict.fromkeys(names, pa.nulls(sample.length)))


def _without_strays(sample: Records) -> Records:
    """Leave out the few records that have nothing in common with the rest, and the fields that only they have."""
    if sample.hints.typed or not any(map(is_objects, sample.columns.values())):
        return sample
    has = {name: present(cells) for name, cells in sample.columns.items() if name not in sample.hints.envelope}
    commonest = max(has, key=lambda name: has[name].sum())
    related = np.any([rows for rows in has.values() if (rows & has[commonest]).any()] or [has[commonest]], axis=0)
    strays = sample.length - related.sum()
    if VECTOR in has or strays <= max(sample.length // 10, min(2, related.sum() - 1)):
        sample, has = sample.take(np.flatnonzero(related)), {name: rows[related] for name, rows in has.items()}
    return dataclasses.replace(
        sample, columns={n: cells for n, cells in sample.columns.items() if n not in has or has[n].any()}
    )


def _positional(sample: Records, settings: InputSettings) -> Records:
    """Arrays become the columns 0, 1, ... if the settings name one of those, or if they hold text as well."""
    cells = sample.columns.get(VECTOR)
    if cells is None or (shape := usual_shape(cells)) is None or not (sample.plain_rows() & present(cells)).any():
        return sample
    width, sparse, _ = shape
    named = any(name.isdigit() for name in (*settings.named, *settings.drop))
    if sparse or width > MAX_COLUMNS or not (named or (not is_matrix(cells) and wordy_positions(cells, width).any())):
        return sample
    sample = split(sample, width)
    # A dropped element keeps its column, empty, since the columns show how long the arrays are.
    sample = _with_blank(sample, (name for name in sample.columns if is_dropped(name, settings.drop)))
    return sample.without(sample.faults)[0]
