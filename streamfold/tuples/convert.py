"""From records to a batch: the one path that files, objects and messages share.

Whether a record is accepted, and with what values, depends on that record and the profile alone.
"""

import dataclasses

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamfold.errors import InputError
from streamfold.tuples.batch import Batch, Matrix, derived, table_of
from streamfold.tuples.fitting import fitted
from streamfold.tuples.inference.columns import infer_column
from streamfold.tuples.inference.time_column import as_time, read_times
from streamfold.tuples.limits import FEW_TUPLES, MAX_FIELDS
from streamfold.tuples.profile import VECTOR, Column, Profile, other_name
from streamfold.tuples.records import Records
from streamfold.tuples.reshaping import arranged, successor, without_dropped
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.raw import RawColumn, present, take, to_text
from streamfold.tuples.values.times import ABSENT, UNREADABLE
from streamfold.tuples.values.vectors import Faults, as_arrays, finite, inexact_rows, stored_values, to_matrix

#: Plain arrays of up to this length are stored exactly, infinities too.
_SHORT = 16
_RESERVE = 256


def convert(records: Records, profile: Profile, settings: InputSettings) -> tuple[Batch, Faults]:
    """The good records, with their row numbers as offsets; and the cause for each of the others.

    The batch's profile has grown if a good record needed that. A time that the source lacks is ABSENT.
    """
    settings = records.completed(replace(settings, missing=profile.missing + settings.missing))
    records = without_dropped(records, drop := settings.drop or profile.drop)
    if profile.doubtful and records.length >= FEW_TUPLES:
        found = (successor(c, records.columns[c.name]) for c in profile.vectors if c.name in records.columns)
        profile = profile.merged(replace(profile, columns=tuple(filter(None, found))))
    if (laid_out := arranged(records, profile)) is not records:
        records = without_dropped(laid_out, drop)
    faults = _crowded_out(records, profile) | records.faults
    while True:
        good, rows = records.without(faults)
        batch, more = _attempt(good, profile, settings)
        if not more:
            return dataclasses.replace(batch, offsets=rows), faults
        faults |= {int(rows[row]): cause for row, cause in more.items()}


def _crowded_out(records: Records, profile: Profile) -> Faults:
    """Rows of a table with a column for which the stream has no room."""
    new = [name for name in records.columns if name not in profile.by_name]
    spared = [name for name in new if name in records.hints.maps or name in records.hints.envelope]
    # A full stream still has room for the maps that take further fields, and for a key.
    spared = spared[: max(MAX_FIELDS + _RESERVE - len(profile.columns), 0)]
    faults: Faults = {}
    for name in [name for name in new if name not in spared][max(MAX_FIELDS - len(profile.columns), 0) :]:
        cause = f"its field {name[:40]!r} is one too many: a stream grows to {MAX_FIELDS:,} columns"
        faults |= dict.fromkeys(np.flatnonzero(present(records.columns[name])).tolist(), cause)
    return faults


def _attempt(records: Records, profile: Profile, settings: InputSettings) -> tuple[Batch, Faults]:
    profile = _grown(profile, records, settings)
    columns, cells_of = dict(profile.by_name), dict(records.columns) if records.length else {}
    vectors: dict[str, Matrix] = {}
    arrays: dict[str, pa.Array] = {}
    faults: Faults = {}
    for column in profile.vectors:
        if (cells := cells_of.pop(column.name, None)) is not None:
            plain = records.plain_rows() if column.name == VECTOR and not profile.doubtful else None
            vectors[column.name], columns[column.name], others, wrong = _vectors(cells, column, plain, settings)
            faults = wrong | faults
            if others is not None:
                name = other_name(column.name)
                cells_of[name] = others
                columns.setdefault(name, Column(name=name, role="kept", type="string"))
    for name, cells in cells_of.items():
        if (column := columns.get(name)) and not column.blank:
            column = column.declared_as(records.hints.levels.get(name), name in records.hints.maps)
            arrays[name], columns[name] = fitted(cells, column, settings, records.hints.is_untyped(name))
    if tuple(columns.values()) != profile.columns:
        profile = replace(profile, columns=tuple(columns.values()))
    table, nothing = table_of(arrays, profile, records.length), np.zeros(records.length, np.int32)
    values = derived(arrays, profile, records.length, vectors)
    return Batch(profile, values, table, _times(records, arrays, profile, settings), nothing, nothing), faults


def _grown(profile: Profile, records: Records, settings: InputSettings) -> Profile:
    """The profile with the fields that are new, and with the blank columns that now have values."""
    names = [name for name in records.columns if name not in profile.by_name or profile.by_name[name].blank]
    names = [name for name in names if present(records.columns[name]).any()]
    if not names:
        return profile
    related = np.zeros(records.length, bool)
    for name, cells in records.columns.items():
        if (column := profile.by_name.get(name)) and column.role != "kept" and not column.envelope:
            related |= present(cells)
    new = []
    for name in names:
        has = present(records.columns[name])
        # The fields of a few records that have nothing in common with the stream do not become features.
        stray = not (profile.judged or name in profile.by_name or (has & related).any() or has.sum() >= FEW_TUPLES)
        new.append(_new_column(name, records, profile, settings, stray))
    return profile.merged(replace(profile, columns=tuple(new)))


def _new_column(name: str, records: Records, profile: Profile, settings: InputSettings, stray: bool) -> Column:
    """A late field that breaks a limit, or whose dates are unclear, must not stop a running stream."""
    try:
        if profile.time and profile.time.name == name:
            return as_time(name, records, settings) or Column(name=name, role="time", type="string")
        return infer_column(name, records, settings, profile.asked, "kept" if stray else None)
    except InputError:
        return Column(name=name, role=profile.by_name[name].role if name in profile.by_name else "kept", type="string")


def _vectors(
    cells: RawColumn, column: Column, plain: np.ndarray | None, settings: InputSettings
) -> tuple[Matrix, Column, pa.Array | None, Faults]:
    """The matrix; the column once it holds that; as JSON, the values that it cannot hold; and the bad `plain` rows."""
    cells = as_arrays(cells)
    matrix, misshapen = to_matrix(cells, column, settings.missing)
    column = _holding(column, matrix)
    matrix, infinite = finite(matrix)
    faults: Faults = {}
    if plain is not None:
        faults = {row: f"it {cause}" for row, cause in misshapen.items()}
        if column.sparse or column.width > _SHORT:
            faults = dict.fromkeys(infinite, "it holds a value that is not a finite number") | faults
        faults = {row: cause for row, cause in faults.items() if plain[row]}
    rows = sorted({*misshapen, *infinite, *inexact_rows(cells, matrix, column.name != VECTOR)} - faults.keys())
    if not rows:
        return matrix, column, None, faults
    places = np.full(matrix.shape[0], -1)
    places[rows] = range(len(rows))
    others = to_text(take(cells, np.array(rows)))
    return matrix, column, others.take(pa.array(places, mask=places < 0)), faults


def _holding(column: Column, matrix: Matrix) -> Column:
    """The vector column, widened if its width or its type cannot hold `matrix`."""
    if column.sparse and matrix.shape[1] > column.width:
        column = replace(column, width=matrix.shape[1])
    if column.type == "float64" or matrix.dtype == column.type:
        return column
    stored = stored_values(matrix)
    with np.errstate(all="ignore"):
        fits = ((stored.astype(column.type) == stored) | (stored != stored)).all()
    return column if fits else replace(column, type="float64")


def _times(
    records: Records, arrays: dict[str, pa.Array], profile: Profile, settings: InputSettings
) -> np.ndarray | None:
    """The time column's times. Where it has none, those that the source gave beside it."""
    if profile.time is None:
        return records.times
    fallback = np.full(records.length, ABSENT) if records.times is None else records.times
    if profile.time.name not in arrays:
        return fallback
    own = read_times(arrays, profile.time, settings)
    return np.where(own <= UNREADABLE, fallback, own)
