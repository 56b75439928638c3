"""A caller's own data as batches. Plain arrays take a short way round the readers."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from msgspec.structs import replace

from streamfold.errors import InputError
from streamfold.grid.coordinates.axes import SKETCH_WIDTH, Axes
from streamfold.tuples.batch import Batch, Matrix, side_by_side
from streamfold.tuples.profile import VECTOR, Column, Profile
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.times import UNREADABLE, to_ticks

_NOTHING_KEPT = pa.table({})
_MOST_SECONDS = 2.5e11  # the year 9892


def as_matrix(data: Any, width: int | None) -> Matrix | None:
    """`data` as rows of numbers, or None if it is something else. A flat array is one tuple, unless `width` is 1."""
    if isinstance(data, list | tuple):
        with suppress(ValueError):  # ragged: the readers will say which row is wrong
            data = np.asarray(data)
    if isinstance(data, np.ndarray):
        if data.dtype.kind not in "fiub":
            return None
        data = np.asarray(data.astype(np.float64).filled(np.nan) if np.ma.isMaskedArray(data) else data)  # type: ignore
    elif sp.issparse(data):
        data = sp.csr_array(data, copy=True)
        data.sum_duplicates()
        data = data.reshape(1, -1).tocsr() if data.ndim == 1 and data.shape[0] > SKETCH_WIDTH else data
        data = data.toarray() if data.shape[-1] <= SKETCH_WIDTH else data
    else:
        return None
    if data.ndim == 1:
        data = data.reshape((-1, 1) if width == 1 else (1, -1) if data.size else (0, width or 1))
    if data.ndim != 2 or not data.shape[1]:
        raise InputError(
            f"Tuples must be the rows of a two-dimensional array, but this one has the shape {data.shape}."
        )
    if np.isinf(data.data if sp.issparse(data) else data).any():
        raise InputError("A tuple holds an infinite value. Use NaN for a value that is missing.")
    return data


def plain_profile(matrix: Matrix) -> Profile:
    return Profile(columns=(Column(name=VECTOR, role="vector", width=matrix.shape[1], sparse=sp.issparse(matrix)),))


def batch_of(matrix: Matrix, profile: Profile, first: int = 0) -> Batch:
    """Rows that are all the numbers of `profile`, numbered from `first`."""
    count = matrix.shape[0]
    if matrix.shape[1] != profile.width:
        raise InputError(f"These tuples have {matrix.shape[1]:,} values, but the grid's have {profile.width:,}.")
    if sp.issparse(matrix) != profile.sparse:
        matrix = matrix.toarray() if sp.issparse(matrix) else sp.csr_array(matrix)
    matrix = matrix if matrix.dtype in (np.float32, np.float64) else matrix.astype(np.float64)
    return Batch(profile, matrix, _NOTHING_KEPT, None, np.arange(first, first + count), np.zeros(count, np.int32))


def read(data: Any, settings: InputSettings, profile: Profile | None) -> Iterable[Batch]:
    from streamfold.tuples import sources

    if (
        profile
        and list(profile.by_name) == [VECTOR]
        and hasattr(data, "to_numpy")
        and VECTOR not in getattr(data, "columns", ())
    ):
        data = data.to_numpy()  # a data frame, where the stream began with arrays
    return sources.read([data] if isinstance(data, dict) else data, settings, profile)


def batches_like(data: Any, layout: Axes) -> Iterable[Batch]:
    """`data` under the layout's profile. An array may hold only the columns that the grid is on."""
    profile = layout.profile
    if isinstance(data, Batch):
        # The layout's roles hold, also for an archive that is now read in those of a later revision.
        return [data.conformed(profile.merged(replace(data.profile, revision=profile.revision)))]
    edges = np.cumsum([0, *(column.width for column in layout.columns)])
    matrix = None if layout.categories else as_matrix(data, int(edges[-1]))
    if matrix is None or (matrix.shape[1] not in (profile.width, edges[-1]) and profile.kept):
        return read(data, InputSettings(), profile)
    if matrix.shape[1] == edges[-1] != profile.width:
        parts = {column.name: matrix[:, a:b] for column, a, b in zip(layout.columns, edges, edges[1:], strict=False)}
        matrix = side_by_side(parts, profile, matrix.shape[0])
    return [batch_of(matrix, profile)]


def microseconds(times: Any) -> np.ndarray:
    """Seconds since 1970, or datetimes of any kind, as `Batch.times`."""
    if type(times) in (float, int, np.float64) and abs(times) < _MOST_SECONDS:
        return np.array([round(times * 1e6)])
    times = np.atleast_1d(times)
    if times.ndim == 1 and times.dtype.kind in "fiu" and (np.abs(times) < _MOST_SECONDS).all():
        return np.rint(times * np.float64(1e6)).astype(np.int64)
    if times.ndim == 1 and times.dtype.kind == "M" and not np.isnat(times).any():
        return times.astype("datetime64[us]").astype(np.int64)
    if times.ndim == 1 and times.dtype.kind in "OU" and ((ticks := to_ticks(times.tolist())) > UNREADABLE).all():
        return ticks
    raise InputError("times must be datetimes or seconds (not milliseconds) since 1970, with none missing.")
