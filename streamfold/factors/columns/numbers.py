"""Numbers, times and booleans as series of small integers, and back."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamfold.factors.columns.forms import FLOAT_BITS, Form, Nested, NumberForm
from streamfold.factors.columns.integers.coding import pooled
from streamfold.factors.columns.integers.reading import SeriesReader
from streamfold.factors.columns.integers.sampling import SAMPLE, sample_rows
from streamfold.factors.columns.integers.series import ASIDE, Series, fill_holes
from streamfold.factors.columns.integers.writing import store_series

_TENS = np.array([float(10**decimals) for decimals in range(19)])
#: By a float's bytes: the most steps between neighbouring floats by which arithmetic may have moved a decimal.
_NUDGE = {4: 2, 8: 256}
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
    form, more = NumberForm(), []
    marks = np.zeros(len(values), np.uint8) if marks is None else marks
    rows = sample_rows(len(values))[:SAMPLE]
    if values.dtype.kind == "f":
        if marks.any():
            values = np.where(marks, values.dtype.type(0), values)
        with np.errstate(all="ignore"):
            if values.itemsize == 8 and _fit_singles(values.take(rows)) and _fit_singles(values):
                form.single, values = True, values.astype(np.float32)
            form.decimals = _decimals(values.take(rows[::2])) if depth < 2 and values.itemsize > 2 else FLOAT_BITS
            integers, more = _from_floats(form, values, marks)
    else:
        integers = pooled(len(values), np.int64)
        np.copyto(integers, values, casting="unsafe")
    sample = np.sort(integers.take(rows)[marks.take(rows) == 0])
    if not depth and (marker := _marker(sample)) is not None:
        marks[(integers == marker) & (marks == 0)] = ASIDE
        sample = sample[sample != marker]
    holes = marks.any()
    if holes:
        fill_holes(integers, marks)
        if (aside := marks == ASIDE).any():
            form.aside = nest_numbers(values[aside], depth + 1)
    if len(sample) and sample[0] != sample[-1]:
        integers, sample = _divided(form, integers, sample)
        if not depth:
            integers = _ranked(form, integers, sample)
    return form, [Series(integers, marks if holes else None), *more]


def join_numbers(form: NumberForm, dtype: np.dtype, series: Iterator[Series]) -> tuple[np.ndarray, np.ndarray | None]:
    """The values, and the marks if there are any."""
    first, stored = next(series), np.dtype(np.float32) if form.single else dtype
    values = first.values if form.distinct is None else nested_numbers(form.distinct)
    if form.stride != 1:
        values = np.multiply(values, form.stride, out=pooled(len(values), np.int64))
        values += form.remainder
    values = _to_floats(values, form.decimals, stored) if stored.kind == "f" else _cast(values, stored)
    if form.distinct is not None:
        values = values.take(first.values, out=pooled(len(first.values), stored), mode="clip")
    if form.nudged:
        _bits(values)[:] += next(series).values
    if form.aside is not None:
        values = values.copy() if np.may_share_memory(values, first.values) else values
        values[first.marks == ASIDE] = nested_numbers(form.aside, stored)
    return _cast(values, dtype), first.marks


def _cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if values.dtype == dtype:
        return values
    cast = pooled(len(values), dtype)
    np.copyto(cast, values, casting="unsafe")
    return cast


def _bits(floats: np.ndarray) -> np.ndarray:
    return floats.view(f"i{floats.itemsize}")


def _in_order(bits: np.ndarray) -> np.ndarray:
    """Turns floats' bits into integers in the floats' order, and back."""
    return bits ^ (bits >> 8 * bits.itemsize - 1) & np.iinfo(bits.dtype).max


def _fit_singles(doubles: np.ndarray) -> bool:
    """NaNs must be the usual one, since machines convert the others differently."""
    same = (doubles.astype(np.float32) == doubles) | (_bits(doubles) == 0x7FF8 << 48)
    return bool(same.all())


def _decimals(sample: np.ndarray) -> int:
    """The number of decimals that stores the sample in the fewest bits, or FLOAT_BITS."""
    sample = np.unique(sample[np.isfinite(sample) & (sample != 0)])
    scaled = np.rint(sample * _TENS[:, None])
    errors = np.abs(_bits((scaled / _TENS[:, None]).astype(sample.dtype)) - _bits(sample).astype(np.float64))
    raw = np.finfo(sample.dtype).nmant
    bits = np.log2(np.abs(scaled) + 1) + 2 * np.log2(errors + 1)
    bits = np.where((errors <= _NUDGE[sample.itemsize]) & (np.abs(scaled) < 2**53), bits, raw + 12).sum(axis=1)
    return int(bits.argmin()) if bits.min() <= (raw - 1) * len(sample) else FLOAT_BITS


def _from_floats(form: NumberForm, floats: np.ndarray, marks: np.ndarray) -> tuple[np.ndarray, list[Series]]:
    """Marks ASIDE the floats that are far from any number with the form's decimals."""
    if form.decimals == FLOAT_BITS:
        return _cast(_in_order(_bits(floats)), _INT64), []
    scaled = floats * _TENS[form.decimals]
    integers = _cast(np.rint(scaled, out=scaled), _INT64)
    nudges = _bits(floats) - _bits(_to_floats(integers, form.decimals, floats.dtype))
    if not nudges.any():
        return integers, []
    far = (nudges > _NUDGE[floats.itemsize]) | (nudges < -_NUDGE[floats.itemsize])
    form.nudged = bool(np.count_nonzero(nudges) - np.count_nonzero(far) > max(len(floats) / 500, 1))
    marks[far if form.nudged else nudges != 0] = ASIDE
    return integers, [Series(np.where(far, 0, nudges).astype(np.int64))] if form.nudged else []


def _to_floats(integers: np.ndarray, decimals: int, dtype: np.dtype) -> np.ndarray:
    if decimals == FLOAT_BITS:
        return _in_order(integers.astype(f"i{dtype.itemsize}", copy=False)).view(dtype)
    floats = _cast(integers, np.dtype(np.float64))
    if decimals:
        floats /= _TENS[decimals]
    return _cast(floats, dtype)


def _marker(sample: np.ndarray) -> int | None:
    """A frequent value far outside the rest of a sorted sample, such as -9999 for a missing reading."""
    for ordered in (sample, sample[::-1]) if len(sample) >= 100 else ():
        if ordered[0] == ordered[3]:
            rest = ordered[np.count_nonzero(ordered == ordered[0]) :]
            if len(rest) >= 50 and np.count_nonzero(rest[1:] != rest[:-1]) >= 16:
                marker, nearest, quartile = int(ordered[0]), int(rest[0]), int(rest[len(rest) // 4])
                if abs(nearest - marker) > abs(quartile - nearest) > 0:
                    return marker
    return None


def _divided(form: NumberForm, integers: np.ndarray, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The integers and their sample, divided by the greatest stride that they all keep to."""
    stride = int(np.gcd.reduce(sample[::8] - sample[-1]))
    if stride <= 1 or int(integers.max()) - int(integers.min()) >= 2**63:
        return integers, sample
    remainder, quotients = int(sample[0]) % stride, integers // stride
    if (off := quotients * stride + remainder != integers).any():
        stride = int(np.gcd.reduce(integers[off] - sample[0], initial=stride))
        remainder, quotients = remainder % stride, integers // stride
    form.stride, form.remainder = stride, remainder
    return quotients, sample // stride


def _ranked(form: NumberForm, integers: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Ranks among the distinct values in place of the integers, if those lie far enough apart."""
    gaps = np.diff(sample)
    size, repeats = len(integers), len(gaps) - np.count_nonzero(gaps)
    if size < 32 or not 2 <= repeats < len(gaps) - 2 or np.count_nonzero(gaps == 1) > 0.5 * (len(gaps) - repeats):
        return integers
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
    nearest = np.minimum(np.append(bits, np.inf), np.append(np.inf, bits))
    # The commonest values are cheap either way.
    weights = np.minimum(counts[order], size // 16)
    if (weights * nearest).sum() - bits.sum() - 3 * len(bits) - 100 < 0.5 * weights.sum():
        return integers
    form.distinct, ranks = nest_numbers(distinct), np.zeros(len(counts), np.int64)
    ranks[order] = np.arange(len(order))
    return ranks.take(codes)
