"""Tuples with no names are either one vector or the columns 0, 1, ... The stream's profile says which."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.tuples.profile import VECTOR, Profile
from streamfold.tuples.records import Records
from streamfold.tuples.values.numbers import to_floats
from streamfold.tuples.values.raw import is_matrix
from streamfold.tuples.values.vectors import to_arrays


def arranged(records: Records, profile: Profile) -> Records:
    """`records` with their unnamed values in the form that `profile` has."""
    vector = profile.by_name.get(VECTOR)
    if vector is None and VECTOR in records.columns and "0" in profile.by_name:
        return split(records, next(at for at in range(len(profile.columns) + 1) if str(at) not in profile.by_name))
    if vector and list(records.columns) == [str(at) for at in range(len(records.columns))] and records.columns:
        numbers = [to_floats(cells, records.hints.decimal)[0] for cells in records.columns.values()]
        return replace(records, columns={VECTOR: np.stack(numbers, axis=1)})
    return records


def split(records: Records, width: int) -> Records:
    """The unnamed vector as `width` columns. An array of another length is a fault."""
    others = dict(records.columns)
    cells = others.pop(VECTOR)
    if is_matrix(cells) and cells.shape[1] == width:
        dense = cells.toarray() if sp.issparse(cells) else cells
        dense = dense.astype(np.float32) if dense.dtype == np.float16 else dense
        return replace(records, columns={str(at): pa.array(dense[:, at]) for at in range(width)} | others)
    wrong = f"it is not an array of {width:,} values, as the stream's tuples are"
    if is_matrix(cells):
        return replace(records, columns=others, faults=dict.fromkeys(range(records.length), wrong) | records.faults)
    rows, faults, nothing = to_arrays(cells), {}, [None] * width
    for row, value in enumerate(rows):
        if type(value) is not list or len(value) != width:
            rows[row] = nothing
            faults |= {} if value is None else {row: wrong}
    columns = {str(at): values for at, values in enumerate(zip(*rows, strict=True))}
    for name in columns.keys() & others.keys():
        pairs = zip(columns[name], to_arrays(others.pop(name)), strict=True)
        columns[name] = tuple(named if value is None else value for value, named in pairs)
    return replace(records, columns=columns | others, faults=faults | records.faults)
