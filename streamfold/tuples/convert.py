"""From records to a batch: the one path that files, objects and messages share.

Whether a record is accepted, and with what values, depends on that record and the profile alone.
"""

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamfold.errors import InputError
from streamfold.tuples.batch import Batch, Matrix, side_by_side, table_of
from streamfold.tuples.inference.columns import infer_column
from streamfold.tuples.inference.time_column import read_times
from streamfold.tuples.inference.unnamed import arranged
from streamfold.tuples.limits import MAX_FIELDS
from streamfold.tuples.profile import VECTOR, Column, Profile
from streamfold.tuples.records import Records
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.narrowing import count_values, fitted, widened
from streamfold.tuples.values.numbers import to_floats
from streamfold.tuples.values.raw import RawColumn, is_matrix, present, to_json, to_objects
from streamfold.tuples.values.times import ABSENT, UNREADABLE
from streamfold.tuples.values.vectors import Faults, stored_values, to_matrix

#: A blank column that gets fewer values at once is kept. A stray one shows little, and a number would reject words.
_TELLING = 20


def convert(records: Records, profile: Profile, settings: InputSettings) -> tuple[Batch, Faults]:
    """The good records, with their row numbers as offsets; and the cause for each of the others.

    The batch's profile has grown if a good record needed that. A time that the source lacks is ABSENT.
    """
    settings = records.completed(replace(settings, missing=profile.missing + settings.missing))
    records = arranged(records, profile)
    faults = _foreign(records, profile) | records.faults
    while True:
        good, rows = records.without(faults)
        batch, more = _attempt(good, profile, settings)
        if not more:
            return Batch(batch.profile, batch.values, batch.table, batch.times, rows, batch.rows), faults
        faults |= {int(rows[row]): cause for row, cause in more.items()}


def _foreign(records: Records, profile: Profile) -> Faults:
    """Records that have nothing in common with the stream, or a field for which it has no room."""
    new = [name for name in records.columns if name not in profile.by_name]
    if not new:
        return {}
    has = {name: present(cells) for name, cells in records.columns.items()}
    known = np.any([np.zeros(records.length, bool), *(has[name] for name in has if name in profile.by_name)], axis=0)
    names = ", ".join(list(profile.by_name)[:5]) + (", ..." if len(profile.columns) > 5 else "")
    form = (
        "an array, as the stream's tuples are" if names == VECTOR else f"a record with the stream's columns ({names})"
    )
    strays = np.any([has[name] for name in new], axis=0) & ~known
    faults = dict.fromkeys(np.flatnonzero(strays).tolist(), f"it is not {form}")
    new = [name for name in new if (has[name] & known).any()]
    for name in new[max(MAX_FIELDS - len(profile.columns), 0) :]:
        cause = f"its field {name[:40]!r} is one too many: a stream grows to {MAX_FIELDS:,} columns"
        faults |= dict.fromkeys(np.flatnonzero(has[name]).tolist(), cause)
    return faults


def _attempt(records: Records, profile: Profile, settings: InputSettings) -> tuple[Batch, Faults]:
    profile = _grown(profile, records, settings)
    columns = list(profile.columns)
    numeric, kept, faults, times = {}, {}, {}, records.times
    for at, column in enumerate(columns):
        if (cells := records.columns.get(column.name)) is None or not records.length or column.blank:
            continue
        wrong: Faults = {}
        if column.role == "number":
            values, wrong = to_floats(cells, settings.decimal, column.unit, settings.missing)
            numeric[column.name] = values[:, None]
            array = fitted(cells, column, settings.decimal)
            if array.type == pa.string() or settings.missing:
                array = pa.array(values, from_pandas=True)
            kept[column.name], columns[at] = array, widened(column, array)
        elif column.role == "vector":
            numeric[column.name], wrong = to_matrix(cells, column, settings.missing)
            columns[at] = _holding(column, numeric[column.name])
        else:
            if column.role == "time":
                cells, own_times, wrong = _times(records, column, settings)
                times = own_times if times is None else np.where(own_times == ABSENT, times, own_times)
            array = kept[column.name] = fitted(cells, column, settings.decimal)
            columns[at] = widened(column, array)
        faults = _explained(wrong, column.name, records.columns[column.name]) | faults
    if tuple(columns) != profile.columns:
        profile = replace(profile, columns=tuple(columns))
    if times is None and profile.time:
        times = np.full(records.length, ABSENT)
    values, table = side_by_side(numeric, profile, records.length), table_of(kept, profile, records.length)
    nothing = np.zeros(records.length, np.int32)
    return Batch(profile, values, table, times, nothing, nothing), faults


def _grown(profile: Profile, records: Records, settings: InputSettings) -> Profile:
    """The profile with the fields that are new, and with the blank columns that now have values."""
    new = []
    for name, cells in records.columns.items():
        if (known := profile.by_name.get(name)) is None:
            new += [_new_column(name, records, settings)] if present(cells).any() else []
        elif known.blank and (count := count_values(cells)):
            new.append(_new_column(name, records, settings if count >= _TELLING else replace(settings, keep=(name,))))
    return profile.merged(Profile(columns=tuple(new))) if new else profile


def _new_column(name: str, records: Records, settings: InputSettings) -> Column:
    try:
        return infer_column(name, records.columns[name], settings, code=name in records.hints.codes)
    except InputError:
        # A late field that breaks a limit must not stop a running stream.
        return Column(name=name, role="kept", type="string")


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


def _times(records: Records, column: Column, settings: InputSettings) -> tuple[RawColumn, np.ndarray, Faults]:
    """What the time column stores, the tuples' times, and the rows whose time cannot be read."""
    own, times = read_times(records.columns, column, settings)
    cause = "is not a time" + (f" like {column.time_format}" if column.time_format else "")
    cause += f" (read with --date-order {order})" if (order := settings.date_order or column.date_order) else ""
    cause += f", or {column.time_of_day} is not a time of day" if column.time_of_day else ""
    faults = dict.fromkeys(np.flatnonzero(times == UNREADABLE).tolist(), cause)
    if not pa.types.is_timestamp(column.arrow_type):
        return records.columns[column.name], times, faults
    return pa.array(own, column.arrow_type, mask=own <= UNREADABLE), times, faults


def _explained(faults: Faults, name: str, cells: RawColumn) -> Faults:
    """Each cause with the column's name and, if it is short, the value."""
    explained = {}
    for row, cause in faults.items():
        value = None if is_matrix(cells) else to_objects(cells[row : row + 1])[0]
        shown = "" if value is None or type(value) in (list, dict) else f" ({_shown(value)})"
        explained[row] = f"{'it' if name == VECTOR else f'the column {name[:40]!r}'}{shown} {cause}"
    return explained


def _shown(value: object) -> str:
    return repr(value[:40]) if isinstance(value, str) else str(value) if type(value) is float else to_json(value)[:40]
