"""Records with the columns to be stored: dropped fields go, places are added, and unnamed values get names."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.tuples.patterns import matches
from streamfold.tuples.profile import OTHER, VECTOR, Column, Profile
from streamfold.tuples.records import Records
from streamfold.tuples.values.numbers import to_floats
from streamfold.tuples.values.raw import WHOLE_LIMIT, RawColumn, is_matrix, is_objects, to_objects
from streamfold.tuples.values.vectors import element_type, usual_shape


def without_dropped(records: Records, patterns: Sequence[str]) -> Records:
    """Without the fields that a pattern matches and all that is nested in them, also inside maps and lists."""
    if not patterns:
        return records
    columns = {
        name: [pruned(value, "" if name == OTHER else name, patterns) for value in cells]
        if is_objects(cells) and {dict, list} & set(map(type, cells))
        else cells
        for name, cells in records.columns.items()
        if not is_dropped(name, patterns)
    }
    return replace(records, columns=columns)


def is_dropped(name: str, patterns: Sequence[str]) -> bool:
    return any(matches(name, pattern) or matches(name, f"{pattern}.*") for pattern in patterns)


def pruned(value: Any, name: str, patterns: Sequence[str]) -> Any:
    """The value of the field `name` without the dropped fields inside it."""
    if type(value) is list and value and all(type(item) is tuple and len(item) == 2 for item in value):
        # These are the entries of one of Arrow's maps.
        return [entry for item in value for entry in pruned(dict([item]), name, patterns).items()]
    if type(value) is list:
        return [pruned(item, name, patterns) if type(item) in (dict, list) else item for item in value]
    if type(value) is not dict:
        return value
    inner = {key: f"{name}.{key}" if name else str(key) for key in value}
    return {key: pruned(value[key], path, patterns) for key, path in inner.items() if not is_dropped(path, patterns)}


def with_places(records: Records) -> Records:
    """With a longitude and a latitude beside the coordinates of GeoJSON's points."""
    added = {}
    for name, cells in records.columns.items():
        if name.endswith("coordinates") and f"{(stem := name.removesuffix('coordinates'))}type" in records.columns:
            pairs = zip(to_objects(records.columns[f"{stem}type"]), to_objects(cells), strict=True)
            points = [place if kind == "Point" and type(place) is list else () for kind, place in pairs]
            for at, axis in enumerate(("longitude", "latitude") if any(points) else ()):
                added[stem + axis] = [point[at] if len(point) > 1 else None for point in points]
    return replace(records, columns=records.columns | added | records.columns) if added else records


def arranged(records: Records, profile: Profile) -> Records:
    """Values with no names are either one vector or the columns 0, 1, ... The profile says which."""
    records = _by_length(with_places(records), profile)
    vector = profile.by_name.get(VECTOR)
    if vector is None and VECTOR in records.columns and "0" in profile.by_name:
        return split(records, next(at for at in range(len(profile.columns) + 1) if str(at) not in profile.by_name))
    own = [name for name in records.columns if name not in records.hints.envelope]
    if vector and vector.role == "vector" and own and own == [str(at) for at in range(len(own))]:
        others = dict(records.columns)
        numbers = np.stack([to_floats(others.pop(name), records.hints.decimal) for name in own], axis=1)
        if not (np.abs(numbers) >= WHOLE_LIMIT).any():
            return replace(records, columns={VECTOR: numbers} | others)
        # Words and large whole numbers must stay as they were written.
        rows = zip(*(to_objects(records.columns[name]) for name in own), strict=True)
        odd = np.any(np.abs(numbers) >= WHOLE_LIMIT, axis=1).tolist()
        arrays = [list(row if wrong else each) for row, each, wrong in zip(rows, numbers.tolist(), odd, strict=True)]
        return replace(records, columns={VECTOR: arrays} | others)
    return records


def successor(vector: Column, cells: RawColumn) -> Column | None:
    """A vector for arrays of another length than the first few had, once most are like that. It is NAME.LENGTH."""
    shape = None if vector.sparse else usual_shape(cells)
    if shape is None or shape[1] or shape[0] == vector.width or shape[2] <= 0.6 or not (kind := element_type(cells)):
        return None
    return Column(name=f"{vector.name}.{shape[0]}", role="vector", type=kind, width=shape[0])


def _by_length(records: Records, profile: Profile) -> Records:
    """With the arrays that have the length of a vector's `successor` under its name."""
    for column in profile.vectors:
        name, _, length = column.name.rpartition(".")
        cells = records.columns.get(name) if length == str(column.width) and name in profile.spans else None
        if cells is None or column.name in records.columns:
            continue
        if is_objects(cells):
            fitting = [type(value) is list and len(value) == column.width for value in cells]
            own = [value if fits else None for value, fits in zip(cells, fitting, strict=True)]
            rest = [None if fits else value for value, fits in zip(cells, fitting, strict=True)]
            records = replace(records, columns=records.columns | {name: rest, column.name: own})
        elif is_matrix(cells) and cells.shape[1] == column.width:
            columns = {column.name if key == name else key: each for key, each in records.columns.items()}
            records = replace(records, columns=columns)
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
    rows, faults, nothing = to_objects(cells), {}, [None] * width
    for row, value in enumerate(rows):
        if type(value) is not list or len(value) != width:
            rows[row] = nothing
            faults |= {} if value is None else {row: wrong}
    columns = {str(at): values for at, values in enumerate(zip(*rows, strict=True))}
    for name in columns.keys() & others.keys():
        pairs = zip(columns[name], to_objects(others.pop(name)), strict=True)
        columns[name] = tuple(named if value is None else value for value, named in pairs)
    return replace(records, columns=columns | others, faults=faults | records.faults)
