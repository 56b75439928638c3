"""One column's entry in a profile, from its first values and the roles that the user asked for."""

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamfold.errors import InputError
from streamfold.tuples.batch import numbers_of
from streamfold.tuples.fitting import fitted
from streamfold.tuples.inference import roles
from streamfold.tuples.inference.overrides import assigned
from streamfold.tuples.inference.scales import measured
from streamfold.tuples.inference.time_column import as_timestamps
from streamfold.tuples.limits import CHUNK_CELLS, MAX_CATEGORIES
from streamfold.tuples.profile import VECTOR, Asked, Column, Role
from streamfold.tuples.records import Records
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.lists import shaped_element
from streamfold.tuples.values.narrowing import NAME, any_match, are_quantities, narrowest
from streamfold.tuples.values.numbers import common_unit, to_floats
from streamfold.tuples.values.raw import (
    WHOLE_LIMIT,
    RawColumn,
    is_arrow,
    is_matrix,
    is_number,
    pc,
    present,
    to_scalars,
    to_text,
)
from streamfold.tuples.values.types import is_instant, is_large, is_quantity, type_name
from streamfold.tuples.values.vectors import as_arrays, element_type, usual_shape


def infer_column(
    name: str, records: Records, settings: InputSettings, asked: Asked, guess: Role | None = None
) -> Column:
    """`guess` is a role that the other columns have given away."""
    hints = records.hints
    cells, untyped = records.columns[name], hints.is_untyped(name)
    if name in hints.labels or name in hints.maps or name in hints.envelope:
        guess = "kept"
    wanted = name in asked.features
    free = guess is None and not asked.leaves_out(name) and name not in asked.categories
    plain = name == VECTOR and (is_matrix(cells) or bool((records.plain_rows() & present(cells)).any()))
    if free and (vector := _vector(name, as_arrays(cells) if hints.text else cells, plain)):
        declared = shaped_element(hints.lists.get(name))
        return replace(vector, type=declared or vector.type, first_index=settings.first_index)
    written = to_scalars(cells)
    untyped = untyped and written.type == pa.string()
    addresses = roles.are_addresses(written)
    array = narrowest(written, settings.decimal, by_value=True) if untyped and not addresses else written
    column = Column(name=name, role="kept", type="null", envelope=name in hints.envelope, lists=hints.lists.get(name))
    column = column.declared_as(hints.levels.get(name), name in hints.maps)
    if array.null_count == len(array):
        blank = replace(column, blank_type=type_name(array.type)) if hints.typed and is_arrow(cells) else column
        return assigned(replace(column, type="float64") if wanted else blank, asked)
    as_written = hints.typed or column.envelope or name in (*asked.keep, *asked.categories, *hints.strings)
    if array.type == pa.string() and not as_written and (times := as_timestamps(column, array, settings, untyped)):
        return assigned(times, asked)
    values, unit = (None, "") if addresses else _numbers(array, settings)
    if guess is None:
        declared = name in hints.codes or name in hints.levels
        guess = roles.text_role(name, to_text(array)) if values is None or declared else roles.number_role(name, values)
        guess = "kept" if is_instant(array.type) or (pa.types.is_integer(array.type) and is_large(array)) else guess
    column = assigned(replace(column, role=guess), asked, measurable=values is not None)
    if column.role == "number":
        column = replace(column, unit=unit)
    elif untyped and is_number(array.type) and roles.is_named_as_version(name) and any_match(written, r"\."):
        column = replace(column, type="string")
    elif is_number(array.type):
        column = replace(column, by_value=are_quantities(written, settings.decimal))
    # Text that was read by value need not be read again.
    read = untyped and array is not written and column.reads_by_value and column.blank and not column.unit
    array, column = fitted(array if read and not settings.missing else written, column, settings, untyped)
    if column.role == "category" and (count := len(array.unique())) > MAX_CATEGORIES:
        raise InputError(
            f"The column {name!r} has {count:,} distinct values, and a category may have {MAX_CATEGORIES:,}. "
            "Name it in --keep instead."
        )
    return measured(column, numbers_of(array, column)) if column.role == "number" else column


def _numbers(array: pa.Array, settings: InputSettings) -> tuple[np.ndarray | None, str]:
    """The finite values in their order, and their unit, if the column holds numbers but for some words."""
    unit = ""
    if array.type == pa.string():
        head = array.drop_null()[:2000]
        if not any_match(head, r"^[^A-Za-z]*\d"):
            return None, ""
        if pc.mean(pc.match_substring_regex(head, rf"{NAME}|^\d{{17,}}$|(?i:^(true|false)$)")).as_py() > 0.002:
            return None, ""
        unit = common_unit(head)
        values = to_floats(head, settings.decimal, unit, settings.missing)
        good, words = values[np.isfinite(values)], head.filter(np.isinf(values))
        rare = len(words) < len(good) and len(words) <= max(1, len(good) // 10)
        if not rare and len(np.unique(good)) <= max(20, 2 * len(words.unique())):
            return None, ""
    elif not is_quantity(array.type):
        return None, ""
    values = to_floats(array, settings.decimal, unit, settings.missing)
    return values[np.isfinite(values)], unit


def wordy_positions(cells: RawColumn, width: int) -> np.ndarray:
    """For each position in the arrays of this width, whether it mostly holds something other than numbers."""
    rows = [row for row in as_arrays(cells[: min(200, CHUNK_CELLS // width)]) if type(row) is list]
    items = [0 if type(item) is float else item for row in rows if len(row) == width for item in row]
    wrong = np.isinf(to_floats(items)).reshape(-1, width)
    return 2 * wrong.sum(axis=0) > len(wrong)


def _vector(name: str, cells: RawColumn, plain: bool) -> Column | None:
    """A field is a vector if its arrays are numbers of one length. Lists of tags or ids, or of any length, are kept."""
    if (shape := usual_shape(cells)) is None:
        return None
    width, sparse, share = shape
    column = Column(name=name, role="vector", width=width, sparse=sparse)
    if plain or sparse:
        return replace(column, type=str(cells.dtype)) if is_matrix(cells) else column
    kind = element_type(cells)
    if kind is None or share <= 0.6:
        return None
    if "int" in kind:
        head = cells[:16].tolist() if isinstance(cells, np.ndarray) else cells[:16]
        items = [item for row in head if type(row) is list for item in row if type(item) is int]
        if roles.is_named_as_id(name) or max(map(abs, items), default=0) > WHOLE_LIMIT:
            return None
    return replace(column, type=kind)
