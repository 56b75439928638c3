"""Rounding on request, to steps of 1, 2 or 5 times a power of ten. Zero stays zero, and order is kept."""

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfold.factors.columns.variation import Groupings


def choose_steps(table: pa.Table, max_error: float, precisions: Mapping[str, float] | None = None) -> dict[str, float]:
    """The step of each column that rounding would change. A value moves by at most half of it.

    `max_error` is a share of a column's variation within its groups, and applies only to floats with fractions.
    A precision is a column's greatest error in its own units, and overrides it; 0 keeps the column exact.
    """
    steps, groupings = {}, Groupings(table)
    for name, column in zip(table.column_names, table.columns, strict=True):
        error = (precisions or {}).get(name)
        if pa.types.is_floating(column.type):
            values = column.to_numpy()
            values = np.where(np.isfinite(values), values, 0)
            if error is None and max_error and (values != np.rint(values)).any():
                error = max_error * groupings.variation(values)
            # A value halfway between two multiples can end up past the error, by the floats' own rounding.
            for step in _steps_within(error or 0):
                moved = np.abs(_rounded_floats(values, step).astype(np.float64) - values).max(initial=0)
                if moved <= error:
                    steps |= {name: step} if moved else {}
                    break
        elif error and (pa.types.is_integer(column.type) or pa.types.is_decimal(column.type)):
            step = next(_steps_within(error), 0)
            if step and not _rounded_exactly(column, step).equals(column):
                steps[name] = step
    return steps


def rounded(table: pa.Table, steps: Mapping[str, float]) -> pa.Table:
    """`table` with each column of `steps` at the nearest multiples of its step, in its own type."""
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name in steps and pa.types.is_floating(column.type):
            nulls = column.is_null().to_numpy() if column.null_count else None
            column = pa.array(_rounded_floats(column.to_numpy(), steps[name]), mask=nulls)
        elif name in steps:
            column = _rounded_exactly(column, steps[name])
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=table.schema) if steps else table


def error_of(column: pa.ChunkedArray, moved: pa.ChunkedArray, step: float) -> float:
    """Half the step, or more where the nearest float to a multiple of it lies farther off."""
    if not pa.types.is_floating(column.type):
        return step / 2
    with np.errstate(invalid="ignore"):
        return float(np.fmax.reduce(np.abs(moved.to_numpy().astype(np.float64) - column.to_numpy()), initial=step / 2))


def _steps_within(error: float) -> Iterator[float]:
    """The few largest steps that are at most twice `error`, largest first."""
    if 1e-300 < error < 1e300:
        power = math.floor(math.log10(2 * error))
        steps = (float(f"{digit}e{tens}") for tens in (power + 1, power, power - 1) for digit in (5, 2, 1))
        yield from (step for step in steps if step <= 2 * error)


def _rounded_floats(values: np.ndarray, step: float) -> np.ndarray:
    """Each result is the float nearest to a decimal, which is what makes it cheap to store."""
    digit, power = map(int, f"{step:.0e}".split("e"))
    with np.errstate(all="ignore"):
        multiples = np.rint(values / np.float64(step)) * digit
        moved = (multiples / float(10**-power) if power < 0 else multiples * float(10**power)).astype(values.dtype)
        return np.where((np.abs(multiples) < 2**52) & np.isfinite(moved), moved + 0, values)


def _rounded_exactly(column: pa.ChunkedArray, step: float) -> pa.ChunkedArray:
    """Integers or decimals. They stay as they are where their type cannot hold the step or its multiples."""
    try:
        multiple = pa.scalar(Decimal(f"{step:.0e}")).cast(column.type)
        return pc.call_function("round_to_multiple", [column], pc.RoundToMultipleOptions(multiple))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return column
