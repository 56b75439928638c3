"""The storage rule: everything comes back exactly, except long vectors of fractions, unless the user asks for less."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.errors import SettingError
from streamfold.factors.columns import rounding
from streamfold.factors.matrices import blocks, dense, entries, with_entries
from streamfold.factors.section.share import Share
from streamfold.factors.settings import Promise
from streamfold.tuples.batch import Batch, Matrix, values_of
from streamfold.tuples.patterns import matches, precision_of
from streamfold.tuples.profile import Column, Profile
from streamfold.tuples.values.raw import WHOLE_LIMIT, is_number

#: With `max_error="auto"`, a vector of more elements than this is long, and its error is this share of its spread.
SHORT_VECTOR, AUTO_ERROR = 16, 0.1


def vector_error(promise: Promise) -> float | None:
    """An approximated vector's tolerance as a share of its spread; None for pure factors."""
    return AUTO_ERROR if promise.max_error == "auto" else promise.max_error


def own_precision(column: Column, promise: Promise) -> float | None:
    """One precision for all columns is meant for the numbers and vectors. No precision reaches the time."""
    if column.role == "time" or not (column.numeric or isinstance(promise.precision, dict)):
        return None
    given = precision_of(column.name, promise.precision)
    return column.precision if given is None else given


def require_columns(profile: Profile, promise: Promise) -> None:
    """A misspelt name would leave its column to `max_error`."""
    for pattern in promise.precision if isinstance(promise.precision, dict) else ():
        if not any(matches(name, pattern) for name in profile.by_name):
            names = ", ".join(list(profile.by_name)[:20])
            raise SettingError(f"precision names {pattern!r}, which matches no column. The columns are: {names}.")


def for_pure_factors(column: Column, promise: Promise) -> bool:
    """Whether pure factors stand for this number or vector, unless its values rule that out."""
    return own_precision(column, promise) is None and (is_number(column.arrow_type) or column.type == "bool")


def to_approximate(batch: Batch, promise: Promise, settled: Collection[str] = ()) -> Share:
    """The features that factors and residuals stand for. All others are stored exactly, some after rounding."""
    values, profile = batch.values, batch.profile
    chosen: dict[str, np.ndarray | None] = {}
    for column in profile.numeric if promise.max_error != 0 else ():
        if column.name in settled or own_precision(column, promise) is not None:
            continue
        if promise.max_error is None:
            if for_pure_factors(column, promise) and (column.role == "vector" or _fit_floats(batch.table[column.name])):
                chosen[column.name] = None
        elif column.role != "vector" or column.transform != "none":
            continue
        elif promise.max_error != "auto":
            chosen[column.name] = None
        elif column.width > SHORT_VECTOR and pa.types.is_floating(column.arrow_type):
            chosen |= _fractions(span_of(values, profile, column), column)
    return Share(profile, chosen)


def rounded(batch: Batch, promise: Promise, settled: Collection[str] = ()) -> tuple[Batch, dict[str, float]]:
    """`batch` with the columns that `promise` rounds, unless they are `settled`; and the greatest error of each."""
    profile, share = batch.profile, 0.0 if promise.max_error in ("auto", None) else float(promise.max_error)
    precisions = {c.name: error for c in profile.columns if (error := own_precision(c, promise)) is not None}
    precisions |= dict.fromkeys(settled, 0.0)
    if not share and not any(precisions.values()):
        return batch, {}
    # The other columns stay in the table, since they tell the groups within which a number varies.
    spared = {column.name: 0.0 for column in profile.kept}
    named = {name: error for name, error in precisions.items() if profile.by_name[name].role != "vector"}
    steps = rounding.choose_steps(batch.table, share, spared | named) if profile.scalars else {}
    table = rounding.rounded(batch.table, steps)
    errors = {name: rounding.error_of(batch.table[name], table[name], step) for name, step in steps.items()}
    known = {column.name: span_of(batch.values, profile, column) for column in profile.numeric}
    known = {name: matrix for name, matrix in known.items() if name not in steps}
    for name, matrix in known.items():
        if profile.by_name[name].role == "vector" and precisions.get(name):
            known[name], error = _rounded_vector(matrix, profile.by_name[name], precisions[name])
            errors |= error
    if not errors:
        return batch, {}
    values = values_of(table, profile, len(batch), known)
    return replace(batch, table=table, values=values), errors


def span_of(values: Matrix, profile: Profile, column: Column) -> Matrix:
    """One number's or vector's part of `values`: CSR only if the column itself is sparse."""
    block = values if column.width == profile.width else values[:, profile.spans[column.name]]
    return block if column.sparse else dense(block)


def float_type(column: Column) -> str:
    """The float type that holds a vector's elements, and NaN for a missing one."""
    return Profile(columns=(column,)).dtype


def _rounded_vector(vector: Matrix, column: Column, precision: float) -> tuple[Matrix, dict[str, float]]:
    """To values that its own type holds, since it comes back in that."""
    name, kind = column.name, column.arrow_type
    elements = pa.table({name: entries(vector).astype("float16" if pa.types.is_float16(kind) else float_type(column))})
    steps = rounding.choose_steps(elements, 0.0, {name: precision})
    moved = rounding.rounded(elements, steps)[name]
    values = np.array(moved, float_type(column))
    if pa.types.is_integer(kind):
        values = values.clip(np.iinfo(column.type).min, np.iinfo(column.type).max)
    errors = {name: rounding.error_of(elements[name], moved, steps[name])} if steps else {}
    return with_entries(vector, values), errors


def _fit_floats(cells: pa.ChunkedArray) -> bool:
    """Whether a number's feature is its value: not so for an infinity, or for a whole number that float64 rounds."""
    values = cells.drop_null().to_numpy()
    lost = np.isinf(values) if values.dtype.kind == "f" else np.abs(values, dtype=np.float64) >= WHOLE_LIMIT
    return not lost.any()


def _fractions(vector: Matrix, column: Column) -> dict[str, np.ndarray | None]:
    """The elements that are not always whole. Constant ones go with them: approximation leaves those as they are."""
    if sp.issparse(vector):
        return {} if _are_whole(vector.data[:, None]).all() else {column.name: None}
    whole = _are_whole(vector)
    if whole.all():
        return {}
    candidates = vector[:, whole]
    whole[whole] = np.fmin.reduce(candidates, axis=0) < np.fmax.reduce(candidates, axis=0)
    return {column.name: np.flatnonzero(~whole) if whole.any() else None}


def _are_whole(rows: np.ndarray) -> np.ndarray:
    """For each column, whether all of its values that are not missing are whole."""
    whole = np.ones(rows.shape[1], bool)
    for part in (slice(8), *blocks(*rows.shape)):
        if not whole.any():
            break
        block = rows[part] if whole.all() else rows[part][:, whole]
        whole[whole] = ~(np.floor(block) < block).any(axis=0)
    return whole
