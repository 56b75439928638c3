"""The cells of a text file, which have no type, in the narrowest type that loses nothing."""

import numpy as np
import pyarrow as pa

from streamfold.tuples.settings import Decimal
from streamfold.tuples.values.numbers import cast, plainly, without_missing
from streamfold.tuples.values.raw import ANY_64_BITS, WHOLE_LIMIT, pc, text_bytes, to_text

#: Numbers that are names: a zero in front (postcodes), hexadecimal, or a telephone's.
NAME = r"^\s*(-?0[\dxX]|\+\d{7,}$)"
#: Text that its value would not give back, which matters unless the column holds quantities: +5, 12E3, 1.10.
_SPELLED = r"^\s*(\+|\d+[eE]\d)"
_PADDED = r"\.\d+0$"
#: Whole numbers in groups may as well be an address, a telephone number or a list: 192.168.100.101, 123 456 789.
_GROUPED = r"\d\D\d"
#: More digits than float64 has.
_FINE = r"^-?[0.]*[1-9](\.?\d){16,}\.?[1-9]0*$"
_LONG = r"^-?\d{16,}(\.\d*)?$"
_INFINITE = r"(?i)^[-+]?inf(inity)?$"
#: So many different fractions are measurements, however they are spelled.
_MANY = 256
#: So many cells are worth a compiled loop.
_COMPILED = 2000


def narrowest(text: pa.Array, decimal: Decimal | None, unit: str = "", *, by_value: bool) -> pa.Array:
    """Whole numbers, floats or booleans if all are; else `text` itself. Unless read `by_value`, 1.10 is text."""
    if text.null_count == len(text):
        return text
    if (numbers := _numbers(text, decimal, unit, by_value)) is not None:
        return numbers
    for some in (text[:64], text):
        if not pc.all(pc.is_in(pc.ascii_lower(some.drop_null()), pa.array(["true", "false"])), min_count=0).as_py():
            return text
    return text.cast(pa.bool_())


def are_quantities(array: pa.Array, decimal: Decimal | None) -> bool:
    """Whether a zero at a number's end means nothing: the fractions are many, or all are padded to one length."""
    if array.type != pa.string():
        return array.type == pa.float64() and int(np.count_nonzero(_finite(array.unique()) % 1)) > _MANY
    plain = plainly(without_missing(array.unique()), decimal).drop_null().unique()
    fractions = plain.filter(pc.match_substring_regex(plain, r"\.\d+$"))
    values = np.unique(_finite(fractions))
    if len(values) < len(fractions):
        return False
    lengths = pc.subtract(pc.binary_length(fractions), pc.find_substring(fractions, ".")).unique()
    return int(np.count_nonzero(values % 1)) > _MANY or (len(lengths) == 1 and any_match(fractions, _PADDED))


def with_points(text: pa.Array, decimal: Decimal | None, unit: str) -> pa.Array:
    """Numbers among words stay text. They get a decimal point, since the file's own mark is not stored with them."""
    text = without_missing(text)
    marked = pc.match_substring_regex(text, "[.,]" if decimal == "," else ",")
    if not pc.any(marked).as_py():
        return text
    return pc.if_else(marked, pc.coalesce(plainly(text, decimal, unit), text), text)


def any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _finite(array: pa.Array) -> np.ndarray:
    values = array.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return values[np.isfinite(values)]


def _numbers(text: pa.Array, decimal: Decimal | None, unit: str, by_value: bool) -> pa.Array | None:
    quick = _short_numbers(text, decimal) if len(text) >= _COMPILED else None
    if quick is not None and (by_value or quick.type == pa.int64()):
        return quick
    if _has_names(text):
        return None
    plain, numbers = text, _plain_numbers(text, fractions=decimal != ",")
    if numbers is None and len(text) > 64 and _numbers(text[:64], decimal, unit, by_value) is None:
        return None
    if numbers is None and (plain := without_missing(text)).null_count > text.null_count:
        numbers = _plain_numbers(plain, fractions=decimal != ",")
    if numbers is None:
        coded = plain.dictionary_encode()
        given = without_missing(coded.dictionary)
        words = pc.if_else(pc.match_substring_regex(given, _INFINITE), given, plainly(given, decimal, unit))
        if words.null_count > given.null_count or (numbers := _plain_numbers(words, fractions=True)) is None:
            return None
        plain, numbers = words.take(coded.indices), numbers.take(coded.indices)
    floating = numbers.type == pa.float64()
    if not by_value and (floating or plain is not text) and any_match(text, _SPELLED):
        return None
    if not by_value and not floating and plain is not text and any_match(text, _GROUPED):
        return None
    if floating and not by_value and any_match(plain, _PADDED):
        return None
    return _unrounded(numbers, plain) if floating else numbers


def _short_numbers(text: pa.Array, decimal: Decimal | None) -> pa.Array | None:
    """The usual case, several times faster: each cell is missing, or a plain number of up to 15 characters."""
    from streamfold.tuples.values.text_kernels import plain_numbers

    wholes, floats, odd = np.empty(len(text), np.int64), np.empty(len(text)), np.empty(len(text), bool)
    fractions = plain_numbers(*text_bytes(text), wholes, floats, odd)
    rows = np.flatnonzero(odd)
    for some in (rows[:64], rows) if len(rows) else ():
        if len(without_missing(text.take(some).unique()).drop_null()):
            return None
    if fractions and decimal == ",":
        return None
    return pa.array(floats if fractions else wholes, mask=odd if len(rows) else None)


def _has_names(text: pa.Array) -> bool:
    """Only the few cells that start with a plus, or with a zero and no mark, need the pattern."""
    data, starts, ends = text_bytes(text)
    if not len(data):
        return False
    first = data.take(starts, mode="clip")
    signed = starts + (first == ord("-"))
    zeros = (data.take(signed, mode="clip") == ord("0")) & (data.take(signed + 1, mode="clip") > ord("."))
    rows = np.flatnonzero((zeros & (ends > signed + 1)) | (first == ord("+")) | (first == ord(" ")))
    return len(rows) > 0 and any_match(text.take(rows), NAME)


def _plain_numbers(text: pa.Array, fractions: bool) -> pa.Array | None:
    """Arrow's reading of numbers as programs write them."""
    if (whole := cast(text, pa.int64())) is not None:
        return whole
    floats = cast(text, pa.float64()) if fractions else None
    if floats is None or pc.all(pc.is_finite(floats)).as_py():
        return floats
    overflowed = pc.and_not(pc.is_inf(floats), pc.match_substring_regex(text, _INFINITE))
    return None if pc.any(overflowed).as_py() else pc.if_else(pc.is_nan(floats), None, floats)


def _unrounded(floats: pa.Array, plain: pa.Array) -> pa.Array | None:
    """`floats`; or, if that has dropped digits, whole numbers of 64 bits, or None."""
    _, starts, ends = text_bytes(plain)
    if (ends - starts).max() < 16:
        return floats
    sizes = np.abs(floats.to_numpy(zero_copy_only=False))
    if (large := np.flatnonzero(sizes >= WHOLE_LIMIT)).size and any_match(plain.take(large), _LONG):
        bare = pc.replace_substring_regex(plain, r"\.0*$", "")
        for kind in (pa.int64(), pa.uint64(), ANY_64_BITS):
            if (whole := cast(bare, kind)) is not None:
                return whole
        rounded = pc.not_equal(bare.take(large), to_text(floats.take(large)))
        if any_match(bare.take(large).filter(rounded), _LONG):
            return None
    digits = pc.binary_length(pc.ascii_ltrim(plain, "-0.")).fill_null(0).to_numpy() - (sizes >= 1)
    return None if any_match(plain.filter(digits > 17), _FINE) else floats
