"""One column's entry in a profile, from its first values and the user's settings."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamfold.errors import InputError
from streamfold.tuples.features import asinh
from streamfold.tuples.inference import roles
from streamfold.tuples.limits import CHUNK_CELLS, MAX_CATEGORIES
from streamfold.tuples.profile import VECTOR, Column, Role, type_name
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.narrowing import are_quantities, exactly, narrowest
from streamfold.tuples.values.numbers import UNCLEAR_MARK, common_unit, to_floats, written_units
from streamfold.tuples.values.raw import WHOLE_LIMIT, RawColumn, is_matrix, is_number, is_whole, pc, to_text
from streamfold.tuples.values.vectors import to_arrays, usual_shape

#: What may stand for a measurement: a word, or a limit of detection such as <0.1.
_MARKER = re.compile(r"\D*|[<>≤≥].*")


class Numbers(NamedTuple):
    #: The finite values, in their order of arrival.
    values: np.ndarray
    unit: str


def infer_column(
    name: str, cells: RawColumn, settings: InputSettings, *, code: bool = False, written: RawColumn | None = None
) -> Column:
    """A `code` is known to be no quantity, whatever its values look like. `cells` may be `written`, narrowed."""
    role = _asked_role(name, settings)
    precision = (settings.precision or {}).get(name, 0.0 if name in settings.grid_columns else None)
    if role is None and (vector := _vector(name, cells)):
        return replace(vector, precision=precision, first_index=settings.first_index)
    array = narrowest(cells, settings.decimal)
    wanted = name in settings.columns or precision is not None
    if role is None and not wanted and array.null_count == len(array):
        return Column(name=name, role="kept", type="null")
    if role is None and (wanted or not code) and (numbers := as_numbers(array, settings)):
        ids = pa.types.is_integer(array.type) and np.abs(numbers.values).max(initial=0) >= WHOLE_LIMIT
        # Features are float64, so these can be exact only beside them.
        wanted = wanted and not (ids and precision == 0 and name not in (*settings.columns, *settings.grid_columns))
        role = "number" if wanted else "kept" if ids else roles.number_role(name, numbers.values)
        if role == "number":
            dated = precision is None and roles.is_named_as_calendar(name) and is_whole(numbers.values)
            return _number(name, numbers, 0.0 if dated else precision)
    if role is None:
        feature = name in settings.columns or name in settings.grid_columns
        role = "category" if feature else roles.text_role(name, to_text(array))
        if not (feature or code) and array.type == pa.string() and not roles.is_named_as_code(name):
            _refuse_near_numbers(name, array.drop_null()[:2000], settings)
    if role == "category" and (count := len(array.unique())) > MAX_CATEGORIES:
        raise InputError(
            f"The column {name!r} has {count:,} distinct values, and a category may have {MAX_CATEGORIES:,}. "
            "Name it in --keep instead."
        )
    by_value = False
    if is_number(array.type):
        written = cells if written is None else written
        by_value = (settings.precision or {}).get(name) == 0 or are_quantities(written, settings.decimal)
        array = exactly(name, written, settings.decimal, by_value=by_value)
    large = array.type == pa.int64() and np.abs(array.drop_null().to_numpy() / WHOLE_LIMIT).max(initial=0) > 0.01
    precision = 0.0 if by_value and is_number(array.type) else None
    return Column(name=name, role=role, type=type_name(array.type), precision=precision, large=bool(large))


def as_numbers(array: pa.Array, settings: InputSettings) -> Numbers | None:
    """The column as numbers, if that is what it holds but for a few bad cells."""
    unit = ""
    if array.type == pa.string():
        head = array.drop_null()[:2000]
        if pc.mean(pc.match_substring_regex(head, r"^0\d+$|^\+\d{7,}$|^\d{17,}$")).as_py() > 0.002:
            return None
        unit = common_unit(head)
        values, faults = to_floats(head, settings.decimal, unit, settings.missing)
        unclear = list(faults.values()).count(UNCLEAR_MARK)
        good, bad = np.isfinite(values).sum() + unclear, len(faults) - unclear
        if bad >= good or bad > max(1, good // 10):
            return None
    elif not is_number(array.type):
        return None
    values = to_floats(array, settings.decimal, unit, settings.missing)[0]
    return Numbers(values[np.isfinite(values)], unit)


def wordy_positions(cells: RawColumn, width: int) -> np.ndarray:
    """For each position in the arrays of this width, whether it mostly holds something other than numbers."""
    head = to_arrays(cells[: min(200, CHUNK_CELLS // width)])
    rows = [row for row in head if type(row) is list and len(row) == width]
    wrong = np.isinf(to_floats([item for row in rows for item in row])[0]).reshape(-1, width)
    return 2 * wrong.sum(axis=0) > len(rows)


def _refuse_near_numbers(name: str, text: pa.Array, settings: InputSettings) -> None:
    """Measurements that cannot be read must not pass for free text, and so drop out of the features unnoticed."""
    values, faults = to_floats(text, settings.decimal, common_unit(text), settings.missing)
    words = text.take(np.array(list(faults), int)).unique().to_pylist()
    units = [unit for unit in written_units(text) if unit[:1].isspace()]
    if 0 < len(words) <= 3 and len(np.unique(values)) > 20 and all(map(_MARKER.fullmatch, words)):
        problem = f"holds numbers and also {words[0][:30]!r}. If that means none, name it in --missing"
    elif len(units) > 0.9 * len(text) and 1 < len(set(units)) <= 6 and len(text.unique()) > 20:
        problem = f"has numbers in several units ({','.join(sorted(set(units))).strip()}). Convert them to one"
    else:
        return
    raise InputError(f"The column {name!r} {problem}; or name the column in --keep to store it as text.")


def _asked_role(name: str, settings: InputSettings) -> Role | None:
    if name in settings.categories:
        return "category"
    if name in settings.columns or name in settings.grid_columns:
        return None
    return "kept" if name in settings.keep or settings.columns else None


def _vector(name: str, cells: RawColumn) -> Column | None:
    """A field is a vector if its arrays are numbers of one length. Lists of tags, or of any length, are kept."""
    shape = usual_shape(cells)
    if shape is None:
        return None
    width, sparse, share = shape
    if name != VECTOR and not sparse and _are_ids(name, cells):
        return None
    if is_matrix(cells):
        return Column(name=name, role="vector", type=str(cells.dtype), width=width, sparse=sparse)
    if name == VECTOR or sparse or (share > 0.6 and not wordy_positions(cells, width).any()):
        return Column(name=name, role="vector", width=width, sparse=sparse)
    return None


def _are_ids(name: str, cells: RawColumn) -> bool:
    """Whether the arrays hold whole numbers that are named as ids, or that float64 would round."""
    items = [item for row in to_arrays(cells[:16]) if type(row) is list for item in row[:64]]
    whole = bool(items) and all(type(item) is int for item in items)
    return whole and (roles.is_named_as_id(name) or max(map(abs, items)) > WHOLE_LIMIT)


def _number(name: str, numbers: Numbers, precision: float | None) -> Column:
    # A tolerance in the column's own units is not a relative one.
    knee = None if precision else roles.knee(name, numbers.values)
    center, scale = roles.center_and_scale(numbers.values if knee is None else asinh(numbers.values, knee))
    return Column(
        name=name,
        role="number",
        type="int64" if is_whole(numbers.values) else "float64",
        transform="none" if knee is None else "asinh",
        knee=knee or 1.0,
        precision=precision,
        center=center,
        scale=scale,
        unit=numbers.unit,
    )
