"""Traits of tuples whose own values are at hand, as an archive's are."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
import scipy.sparse as sp

from streamfold.grid.coordinates import details, placing
from streamfold.grid.coordinates.axes import axes_of
from streamfold.grid.traits.contrast import SPARSE, TupleSample, category_keys, numbered
from streamfold.grid.traits.wording import Description, described
from streamfold.tuples.batch import Batch


def describe(
    batch: Batch, labels: np.ndarray, sizes: Mapping[int, float] | None = None, columns: Sequence[str] | None = None
) -> dict[int, Description]:
    """What sets the tuples of each label apart from all others. Those labelled -1 only count among the others.

    A sample of some hundreds for each label is enough; `sizes` then says how many tuples each label stands for.
    Traits are taken from `columns`, or else from those that the grid would cluster.
    """
    profile = batch.profile if columns is None else msgspec.structs.replace(batch.profile, grid_columns=tuple(columns))
    layout, order = axes_of(profile, False, ()), np.argsort(labels, kind="stable")
    names, counts = np.unique(labels, return_counts=True)
    values, count = batch.values[order], len(order)
    numbers = placing.dense_numbers(values, layout) if layout.dense else np.zeros((count, 0))
    rows, keys, amounts, legend = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], [np.zeros(0)], {}
    for number, column in enumerate(placing.coded_columns(batch, layout.categories).values()):
        codes, named = placing.category_codes(column)
        legend |= named
        rows, keys, amounts = (
            [*rows, np.arange(count)],
            [*keys, category_keys(number, codes[order])],
            [*amounts, np.ones(count)],
        )
    if layout.sparse:
        sparse = placing.selected(values, profile, layout.sparse)
        assert sp.issparse(sparse)
        rows.append(np.repeat(np.arange(count), np.diff(sparse.indptr)))
        keys.append(details.sparse_names(sparse, [column.width for column in layout.sparse]) | SPARSE)
        amounts.append(sparse.data)
    owners = np.concatenate(rows)
    by_row = np.argsort(owners, kind="stable")
    distinct, features = numbered(np.concatenate(keys)[by_row])
    sample = TupleSample(
        numbers=np.require(numbers, np.float64, ["C", "W"]),
        starts=np.searchsorted(owners[by_row], np.arange(count + 1)),
        keys=distinct,
        features=features,
        values=np.concatenate(amounts)[by_row],
        known=np.ones(count, bool),
        bounds=np.cumsum([0, *counts]),
        sizes=np.array([(sizes or {}).get(name, own) for name, own in zip(names.tolist(), counts, strict=True)]),
    )
    found = zip(names.tolist(), described(sample, layout, legend), strict=True)
    return {name: description for name, description in found if name != -1}
