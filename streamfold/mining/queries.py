"""What a user may give as a query or as a starting centroid, turned into features."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from streamfold.archive.read.arrow import ADDED, free_name
from streamfold.archive.read.layout import Layout
from streamfold.errors import SettingError
from streamfold.factors.matrices import blocks, dense, entries
from streamfold.mining.pieces import tables
from streamfold.mining.pieces.piece import Piece
from streamfold.mining.pieces.space import Space
from streamfold.tuples.batch import Matrix, stack
from streamfold.tuples.features import to_features
from streamfold.tuples.profile import Profile
from streamfold.tuples.values.own_records import plain_tuple


def as_features(given: Any, layout: Layout) -> tuple[Matrix, bool]:
    """A row of features for each vector or record, with NaN for what a record lacks; and whether just one was given."""
    runs, single = _in_runs(given, layout)
    if not (runs := list(runs)):
        raise SettingError("There is no record to look for.")
    return runs[0] if len(runs) == 1 else stack(runs), single


def answers(given: Any, space: Space, answer: Callable[[Piece], np.ndarray]) -> np.ndarray:
    """An `answer` for each vector or record, or for the one `given`. What a record lacks is taken as typical."""
    runs, single = _in_runs(given, space.layout)
    found = [answer(tables.piece_of(space.scaled(run))) for run in runs if run.shape[0]]
    if not found:
        raise SettingError("There is no vector or record in the data.")
    return found[0][0] if single else np.concatenate(found)


def _in_runs(given: Any, layout: Layout) -> tuple[Iterable[Matrix], bool]:
    given = plain_tuple(given)
    listed = isinstance(given, list | tuple) and len(given) and isinstance(given[0], Mapping)
    if isinstance(given, Mapping):
        return _of_records([given], layout), True
    if listed or hasattr(given, "columns"):
        return _of_records(given, layout), False
    try:
        vectors: Matrix = sp.csr_array(given, dtype=np.float64) if sp.issparse(given) else np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise SettingError(
            "Give vectors of numbers, all of one length; or records, as dicts or a data frame."
        ) from None
    if vectors.ndim not in (1, 2) or vectors.shape[-1] != layout.width:
        hint = " Give a record as a dict, and it is turned into features." if len(layout.profile.columns) > 1 else ""
        raise SettingError(
            f"The archive has {layout.width:,} features, and these vectors have the shape {vectors.shape}.{hint}"
        )
    matrix = vectors.reshape(1, -1) if vectors.ndim == 1 else vectors
    matrix = sp.csr_array(matrix) if layout.sparse else dense(matrix)
    if np.isinf(entries(matrix)).any():
        raise SettingError("A vector holds an infinite value.")
    count = 1 if vectors.ndim == 1 else vectors.shape[0]
    return [matrix] if count <= 64 else (matrix[run] for run in _runs(count, layout)), vectors.ndim == 1


def _runs(count: int, layout: Layout) -> Iterator[slice]:
    return blocks(count, 64 if layout.sparse else layout.width, 1 << 21)


def _of_records(records: Any, layout: Layout) -> Iterator[Matrix]:
    from streamfold.tuples.settings import InputSettings
    from streamfold.tuples.sources import read

    # A query needs no time or id, and one that it has is not looked at.
    wanted = tuple(column for column in layout.profile.columns if column.numeric or column.role == "category")
    known = {*layout.profile.by_name, *(free_name(name, layout.profile.by_name) for name in ADDED)}
    profile = Profile(columns=wanted, missing=layout.profile.missing)
    for batch in (whole[run] for whole in read(records, InputSettings(), profile) for run in _runs(len(whole), layout)):
        if strange := [name for name in batch.profile.by_name if name not in known]:
            names = ", ".join(column.name for column in wanted[:20])
            raise SettingError(f"The archive has no column {strange[0]!r}. Its features come from: {names}.")
        if words := batch.not_numbers():
            raise SettingError(f"The column {next(iter(words))!r} is a number, and a record has none there.")
        spans = [batch.values[:, batch.profile.spans[c.name]][:, : c.width] for c in profile.numeric]
        values = (
            sp.hstack(spans, format="csr")
            if layout.sparse
            else np.hstack([dense(span) for span in (batch.values[:, :0], *spans)])
        )
        named = {column.name: batch.table[column.name] for column in profile.categories}
        features = layout.features(to_features(values, profile), profile, layout.codes(named, len(batch)))
        lacking = layout.spanning({name: column.is_null().to_numpy() for name, column in named.items()}, len(batch))
        yield (features + lacking * np.nan if layout.sparse else features + dense(lacking * np.nan)).astype(np.float64)
