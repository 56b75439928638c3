"""Numbers, times and booleans as series of small integers, and back."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamfold.factors.columns.floats import bits_of, choose_scale, fit_singles, from_floats, to_floats
from streamfold.factors.columns.forms import FLOAT_BITS, Form, Nested, NumberForm
from streamfold.factors.columns.integers.coding import cast, pooled
from streamfold.factors.columns.integers.reading import SeriesReader
from streamfold.factors.columns.integers.sampling import SAMPLE, sample_rows
from streamfold.factors.columns.integers.series import ASIDE, Series, fill_holes
from streamfold.factors.columns.integers.writing import store_series
from streamfold.factors.columns.patterns import common_stride, markers, nearest_stride, smoothness

_INT64 = np.dtype(np.int64)


def nest(size: int, form: Form, series: list[Series]) -> Nested:
    stored = store_series(dict(enumerate(series)), repeats=False)
    return Nested(size, form, [stored[number] for number in range(len(series))])


def nested_series(nested: Nested) -> Iterator[Series]:
    return map(SeriesReader(nested.series.__getitem__, nested.size).series, range(len(nested.series)))


def nest_numbers(values: np.ndarray, depth: int = 1) -> Nested:
    return nest(len(values), *split_numbers(values, None, depth))


def nested_numbers(nested: Nested, dtype: np.dtype = _INT64) -> np.ndarray:
    assert isinstance(nested.form, NumberForm)
    return join_numbers(nested.form, dtype, nested_series(nested))[0]


def split_numbers(values: np.ndarray, marks: np.ndarray | None, depth: int = 0) -> tuple[NumberForm, list[Series]]:
    """`marks` is NULL for each missing value. Values that are set aside are split again, at the next `depth`."""
    form, rows, nudges, remainders = NumberForm(), sample_rows(len(values))[:SAMPLE], None, None
    if values.dtype.kind == "f" and marks is not None:
        values = np.where(marks, values.dtype.type(0), values)
    marks = np.zeros(len(values), np.uint8) if marks is None else marks
    if values.dtype.kind == "f":
        with np.errstate(all="ignore"):
            some = values.take(rows)
            if values.itemsize == 8 and (some % 1 > 0).any() and fit_singles(some) and fit_singles(values):
                form.single, values = True, values.astype(np.float32)
            form.decimals = FLOAT_BITS
            if values.itemsize > 2 and (not depth or (depth == 1 and (np.isfinite(some) & (some != 0)).any())):
                choose_scale(form, values.take(rows[:: 1 + len(rows) // 200]))
            integers, nudges = from_floats(form, values, marks)
    else:
        integers = values.astype(np.int64)
    sample = np.sort(integers.take(rows)[marks.take(rows) == 0])
    for marker in () if depth else markers(sample):
        marks[(integers == marker) & (marks == 0)] = ASIDE
        sample = sample[sample != marker]
    if holes := marks.any():
        fill_holes(integers, marks)
        if (aside := marks == ASIDE).any():
            form.aside = nest_numbers(values[aside], depth + 1)
    if len(sample) > 2 and sample[0] != sample[-1]:
        integers, remainders = _reduced(form, integers, sample, bool(holes), depth)
    more = [Series(more) for more in (remainders, nudges) if more is not None]
    return form, [Series(integers, marks if holes else None), *more]


def join_numbers(form: NumberForm, dtype: np.dtype, series: Iterator[Series]) -> tuple[np.ndarray, np.ndarray | None]:
    """The values, and the marks if there are any."""
    first, stored = next(series), np.dtype(np.float32) if form.single else dtype
    values = first.values if form.distinct is None else nested_numbers(form.distinct)
    for _ in range(form.differences):
        values = np.cumsum(values)
    if form.stride != 1:
        values = np.multiply(values, form.stride, out=pooled(len(values), np.int64))
        values += next(series).values if form.remainder is None else form.remainder
    values = to_floats(form, values, stored) if stored.kind == "f" else cast(values, stored)
    if form.distinct is not None:
        values = values.take(first.values, out=pooled(len(first.values), stored), mode="clip")
    if form.nudged:
        bits_of(values)[:] += next(series).values
    if form.aside is not None:
        values = values.copy() if np.may_share_memory(values, first.values) else values
        values[first.marks == ASIDE] = nested_numbers(form.aside, stored)
    return cast(values, dtype), first.marks


def _reduced(
    form: NumberForm, integers: np.ndarray, sample: np.ndarray, holes: bool, depth: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Smaller integers that say the same, and their remainders if those vary. `sample` is sorted."""
    if (stride := common_stride(integers, sample)) > 1:
        form.stride, form.remainder = stride, int(sample[0]) % stride
        integers, sample = integers // stride, sample // stride
    if (ranks := _ranked(form, integers, sample)) is not None:
        return ranks, None
    if depth:
        return integers, None
    if form.stride == 1 and (stride := nearest_stride(sample)) > 1:
        form.stride, form.remainder = stride, None
        quotients = (integers + stride // 2) // stride
        return quotients, integers - quotients * stride
    form.differences = 0 if holes else smoothness(integers, sample)
    for _ in range(form.differences):
        integers = np.diff(integers, prepend=0)
    return integers, None


def _ranked(form: NumberForm, integers: np.ndarray, sample: np.ndarray) -> np.ndarray | None:
    """The integers' ranks among their distinct values, if those are few and lie far enough apart."""
    if sample[len(sample) // 32] == sample[-1 - len(sample) // 32]:
        return None
    gaps = sample[1:] - sample[:-1]
    size, steps = len(integers), np.count_nonzero(gaps)
    if size < 32 or not 1 < steps <= len(gaps) - 2 or np.count_nonzero(gaps == 1) > 0.2 * steps:
        return None
    least = int(integers.min())
    if int(integers.max()) - least < 4 * size:
        codes = integers - least
        counts = np.bincount(codes)
        order = np.flatnonzero(counts)
        distinct = order + least
    else:
        encoded = pa.array(integers).dictionary_encode()
        codes, distinct = encoded.indices.to_numpy(), encoded.dictionary.to_numpy()
        counts, order = np.bincount(codes), np.argsort(distinct)
        distinct = distinct[order]
    bits = np.log2(np.diff(distinct).view(np.uint64))
    nearest = np.concatenate([bits[:1], np.minimum(bits[:-1], bits[1:]), bits[-1:]])
    # The commonest values are cheap either way.
    weights = np.minimum(counts[order], size // 16)
    if (weights * nearest).sum() - bits.sum() - 3 * len(bits) - 100 < 0.5 * weights.sum():
        return None
    form.distinct, ranks = nest_numbers(distinct), np.zeros(len(counts), np.int64)
    ranks[order] = np.arange(len(order))
    return ranks.take(codes)
