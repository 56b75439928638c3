"""From a stream's first records and the user's settings to its profile."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from msgspec.structs import replace

from streamfold.errors import InputError
from streamfold.tuples.batch import stack
from streamfold.tuples.convert import convert
from streamfold.tuples.inference import roles
from streamfold.tuples.inference.columns import as_numbers, infer_column, wordy_positions
from streamfold.tuples.inference.overrides import respelled
from streamfold.tuples.inference.time_column import find_time, read_times
from streamfold.tuples.inference.unnamed import split
from streamfold.tuples.limits import CHUNK_CELLS, MAX_COLUMNS
from streamfold.tuples.profile import VECTOR, Column, Profile
from streamfold.tuples.records import Records
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.narrowing import narrowest
from streamfold.tuples.values.raw import RawColumn, is_matrix, is_objects, present, to_objects, to_text
from streamfold.tuples.values.vectors import usual_shape

#: The profile is judged from this many tuples, or from fewer if they are wide.
SAMPLE = 20_000


def is_sample(parts: Sequence[Records]) -> bool:
    """Whether `parts` hold all that `infer` would look at."""
    return sum(part.length for part in parts) >= _sample_size(parts[0])


def infer(parts: Sequence[Records], settings: InputSettings) -> Profile | None:
    """None if no record is usable. The majority decides, so a bad first record does not fix the stream's shape."""
    sample = joined(parts)
    profile = _judged(sample, settings)
    if profile is not None and not all(map(is_matrix, sample.columns.values())):
        faults = convert(sample, profile, settings)[1]
        if 0 < len(faults) < sample.length / 2:
            return _judged(sample.without(faults)[0], settings)
    return profile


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
    return Records(length, {name: _column(name, taken) for name in names}, hints=taken[0].hints)


def _sample_size(part: Records) -> int:
    return int(np.clip(CHUNK_CELLS * part.length // max(part.size, 1), 16, SAMPLE))


def _column(name: str, parts: Sequence[Records]) -> RawColumn:
    pieces = [part.columns.get(name, [None] * part.length) for part in parts]
    if all(isinstance(piece, pa.Array) for piece in pieces) and len({piece.type for piece in pieces}) == 1:
        return pa.concat_arrays(pieces)
    if all(map(is_matrix, pieces)) and len({(piece.shape[1], sp.issparse(piece)) for piece in pieces}) == 1:
        return stack(pieces)
    return [value for piece in pieces for value in to_objects(piece)]


def _judged(sample: Records, settings: InputSettings) -> Profile | None:
    settings = sample.completed(settings)
    sample = _positional(_without_strays(sample), settings)
    if not sample.length or not sample.columns:
        return None
    if len(sample.columns) > MAX_COLUMNS:
        raise InputError(f"There are {len(sample.columns):,} columns, and {MAX_COLUMNS:,} may have names of their own.")
    # Text is parsed here once, not by each rule.
    arrays = {n: narrowest(c, settings.decimal) for n, c in sample.columns.items() if isinstance(c, pa.Array)}
    written, sample = sample.columns, dataclasses.replace(sample, columns=sample.columns | arrays)
    settings = respelled(settings, sample.columns)
    time = find_time(sample, settings)
    pairs = _positions(sample, settings)
    exact = {name: 0.0 for pair in pairs for name in pair}
    settings = replace(settings, precision=exact | (settings.precision or {}))
    settled = {time.name: time} if time else {}
    if time and time.time_of_day:
        settled[time.time_of_day] = Column(name=time.time_of_day, role="kept", type="string")
    columns = {
        name: settled.get(name)
        or infer_column(name, cells, settings, code=name in sample.hints.codes, written=written[name])
        for name, cells in sample.columns.items()
    }
    _keep_non_measurements(columns, sample, written, settings)
    grid_columns = settings.grid_columns or (pairs[0] if pairs else ())
    return Profile(columns=tuple(columns.values()), grid_columns=grid_columns, missing=settings.missing)


def _without_strays(sample: Records) -> Records:
    """Leave out the few records that have nothing in common with the rest, and the fields that only they have."""
    if not any(map(is_objects, sample.columns.values())):
        return sample
    has = {name: present(cells) for name, cells in sample.columns.items()}
    commonest = max(has, key=lambda name: has[name].sum())
    related = np.any([rows for rows in has.values() if (rows & has[commonest]).any()] or [has[commonest]], axis=0)
    strays = sample.length - related.sum()
    if VECTOR in has or strays <= max(sample.length // 10, min(2, related.sum() - 1)):
        sample, has = sample.take(np.flatnonzero(related)), {name: rows[related] for name, rows in has.items()}
    return dataclasses.replace(sample, columns={n: cells for n, cells in sample.columns.items() if has[n].any()})


def _positional(sample: Records, settings: InputSettings) -> Records:
    """Arrays become the columns 0, 1, ... if the settings name one of those, or if they hold text as well."""
    cells = sample.columns.get(VECTOR)
    if cells is None or (shape := usual_shape(cells)) is None:
        return sample
    width, sparse, _ = shape
    named = any(name.isdigit() for name in settings.named)
    if sparse or width > MAX_COLUMNS or not (named or (not is_matrix(cells) and wordy_positions(cells, width).any())):
        return sample
    sample = split(sample, width)
    return sample.without(sample.faults)[0]


def _positions(sample: Records, settings: InputSettings) -> list[tuple[str, str]]:
    def is_number(name: str) -> bool:
        return infer_column(name, sample.columns[name], settings).role == "number"

    return [pair for pair in roles.positions(list(sample.columns)) if all(map(is_number, pair))]


def _keep_non_measurements(
    columns: dict[str, Column], sample: Records, written: dict[str, RawColumn], settings: InputSettings
) -> None:
    """Numbers that only the other columns give away: positions, counters, ports, times beside the time."""
    features, named = sum(column.width for column in columns.values() if column.numeric), settings.named
    kept = (sample.columns[name] for name, column in columns.items() if column.role == "kept")
    flows = any(roles.are_addresses(to_text(cells[:200])) for cells in kept)
    time = next((column for column in columns.values() if column.role == "time"), None)
    times = read_times(sample.take(slice(200)).columns, time, settings)[1] if time else np.empty(0)
    for name, column in columns.items():
        if column.role != "number" or name in named:
            continue
        cells = sample.columns[name]
        if (numbers := as_numbers(narrowest(cells, settings.decimal), settings)) and (
            roles.is_source_position(name, columns)
            or roles.is_counter(name, numbers.values, features - 1)
            or (flows and roles.are_client_ports(name, numbers.values))
            or roles.are_times_near(numbers.values, times)
        ):
            columns[name] = infer_column(name, cells, replace(settings, keep=(name,)), written=written[name])
            features -= 1
