"""Floats as integers: decimals where those fit, else multiples of some unit, else their bits."""

import numpy as np

from streamfold.factors.columns.forms import FLOAT_BITS, NumberForm
from streamfold.factors.columns.integers.coding import cast, pooled
from streamfold.factors.columns.integers.series import ASIDE

_TENS = np.array([float(10**decimals) for decimals in range(19)])
#: By a float's bytes: the most steps between neighbouring floats by which arithmetic may have moved it.
_NUDGE = {4: 2, 8: 256}


def bits_of(floats: np.ndarray) -> np.ndarray:
    return floats.view(f"i{floats.itemsize}")


def fit_singles(doubles: np.ndarray) -> bool:
    """NaNs must be the usual one, since machines convert the others differently."""
    return bool(((doubles.astype(np.float32) == doubles) | (bits_of(doubles) == 0x7FF8 << 48)).all())


def choose_scale(form: NumberForm, sample: np.ndarray) -> None:
    """Set the form's decimals or unit to those that store the sample in the fewest bits."""
    sample, raw = np.unique(sample[np.isfinite(sample) & (sample != 0)]), np.finfo(sample.dtype).nmant
    multiples = np.rint(sample * _TENS[:, None])
    costs = _costs(sample, multiples, multiples / _TENS[:, None])
    form.decimals, least = int(costs.argmin()), min(costs.min(), (raw - 1) * len(sample))
    if costs.min() > least:
        form.decimals = FLOAT_BITS
    if len(sample) >= 16 and least > 0.45 * raw * len(sample) and (unit := _common_unit(sample)):
        multiples = np.rint(sample / np.array([[unit]]))
        if _costs(sample, multiples, multiples * unit)[0] < least - 3 * len(sample):
            form.decimals, form.unit = 0, unit


def from_floats(form: NumberForm, floats: np.ndarray, marks: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The integers, and the nudges if the form needs any. Floats that do not fit its scale are marked ASIDE."""
    if form.decimals == FLOAT_BITS:
        return cast(_in_order(bits_of(floats)), np.int64), None
    scaled = floats / np.float64(form.unit) if form.unit else floats * _TENS[form.decimals]
    integers = cast(np.rint(scaled, out=scaled), np.int64)
    nudges = bits_of(floats) - bits_of(to_floats(form, integers, floats.dtype))
    if not nudges.any():
        return integers, None
    far = (nudges > _NUDGE[floats.itemsize]) | (nudges < -_NUDGE[floats.itemsize])
    form.nudged = bool(np.count_nonzero(nudges) - np.count_nonzero(far) > max(len(floats) / 500, 1))
    marks[far if form.nudged else nudges != 0] = ASIDE
    return integers, np.where(far, 0, nudges).astype(np.int64) if form.nudged else None


@np.errstate(over="ignore")
def to_floats(form: NumberForm, integers: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """One division or multiplication of doubles, which IEEE 754 rounds alike everywhere."""
    if form.decimals == FLOAT_BITS:
        return _in_order(integers.astype(f"i{dtype.itemsize}", copy=False)).view(dtype)
    floats = pooled(len(integers), np.float64)
    floats[:] = integers
    if form.unit:
        floats *= form.unit
    elif form.decimals:
        floats /= _TENS[form.decimals]
    return cast(floats, dtype)


def _in_order(bits: np.ndarray) -> np.ndarray:
    """Turns floats' bits into integers in the floats' order, and back. Trailing zeros stay, and so does -0.0."""
    negative = bits >> 8 * bits.itemsize - 1
    ordered = (bits ^ negative & np.iinfo(bits.dtype).max) - negative
    np.copyto(ordered, bits, where=ordered == 0)
    return ordered


def _costs(sample: np.ndarray, multiples: np.ndarray, restored: np.ndarray) -> np.ndarray:
    """The bits that the sample takes as each row of `multiples`."""
    nudges = np.abs((bits_of(restored.astype(sample.dtype)) - bits_of(sample)).astype(np.float64))
    fit = (nudges <= _NUDGE[sample.itemsize]) & (np.abs(multiples) < 2**53)
    bits = np.log2((np.abs(multiples) + 1) * (nudges + 1) ** 2)
    return np.where(fit, bits, np.finfo(sample.dtype).nmant + 12).sum(axis=1)


def _common_unit(ordered: np.ndarray) -> float:
    """What a few of the distinct values are all multiples of, such as a converter's step; 0 if there is none.

    Euclid's algorithm on the narrowest gaps, where the values' rounding errors have little room to grow.
    """
    values = ordered.astype(np.float64)
    gaps, noise = np.sort(np.diff(values)), 2 * np.finfo(ordered.dtype).eps * np.abs(values).max()
    unit, error = float(gaps[gaps > 4 * noise][:1].sum()), noise
    for gap in gaps[1:8].tolist():
        other, other_error = gap, noise
        while other > 2 * other_error and unit > 16 * error:
            times = round(unit / other)
            unit, error, other, other_error = other, other_error, abs(unit - times * other), error + times * other_error
    if not unit > 16 * error or np.isinf(gaps[-1]):
        return 0.0
    for length in [*gaps[[7, len(gaps) // 2, -1]].tolist(), *np.sort(np.abs(values))[[0, 3, -1]].tolist()]:
        if length > unit / 2:
            unit = length / round(length / unit)
    return unit
