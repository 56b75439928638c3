"""Rounding on request, to steps of 1, 2 or 5 times a power of ten."""

import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa


def choose_steps(table: pa.Table, max_error: float, precisions: Mapping[str, float] = {}) -> dict[str, float]:
    """The step of each column that is to be rounded. A value moves by at most half of it.

    A precision is a column's greatest error in its own units, and overrides `max_error`; 0 keeps the column exact.
    """
    steps = {}
    for field, column in zip(table.schema, table.columns, strict=True):
        if pa.types.is_floating(field.type):
            values = column.to_numpy().astype(np.float64)
            values = values[np.isfinite(values)]
            fractions = (values != np.rint(values)).any()
            error = precisions.get(field.name, max_error * np.abs(np.diff(values)).mean() if fractions else 0)
            if error > 0:
                ten = math.floor(math.log10(2 * error))
                steps[field.name] = max(s for m in (0.5, 1, 2, 5) if (s := float(f"{m}e{ten}")) <= 2 * error)
    return steps


def rounded(table: pa.Table, steps: Mapping[str, float]) -> pa.Table:
    """`table` with each column of `steps` at the nearest multiples of its step, in its own type."""
    for name, step in steps.items():
        column = table[name]
        values = np.round(np.rint(column.to_numpy() / step) * step, max(0, -math.floor(math.log10(step))))
        array = pa.array(values, column.type, mask=column.is_null().to_numpy())
        table = table.set_column(table.column_names.index(name), table.field(name), array)
    return table
