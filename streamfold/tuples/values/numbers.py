"""Numbers, as programs and people write them: `1e3`, `2,6`, `1 234,5`, `11.64 W`, `n/a`."""

import re
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamfold.tuples.settings import Decimal
from streamfold.tuples.values.raw import RawColumn, is_number, is_objects, pc, to_mask, to_scalars, to_text

#: What stands for a missing number or time, in lower case. In a column of text these are ordinary words.
MISSING = ("", "na", "n/a", "nan", "nat", "null", "none", "nil", "-", "--", "?", "#n/a", "[n/a]", "<na>", "\\n")

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_GAP = r"[ '\x{a0}\x{202f}\x{2009}\x{2019}]"
_POINT = rf"^[-+]?((\d+|[1-9]\d{{0,2}}((,|{_GAP})\d{{3}})+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?$"
_COMMA = rf"^[-+]?((\d+|[1-9]\d{{0,2}}((\.|{_GAP})\d{{3}})+)(,\d*)?|,\d+)([eE][-+]?\d+)?$"
#: One thousand two hundred and thirty-four, or a little over one.
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_UNIT = r"^[-+]?(?P<before>[$€£¥]?)\s*[-+]?[\d.,]*\d(?P<after>[\s\x{a0}]*[^\d\s.,+-][^\s]{0,7})?$"


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """`array` as `kind`, or None if a value does not fit. A few go first, since Arrow is slow to fail."""
    try:
        array[:16].cast(kind)
        return array.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def without_missing(text: pa.Array, markers: Sequence[str] = ()) -> pa.Array:
    """Trimmed text, with null for the ways of writing that there is no value."""
    text = pc.utf8_trim_whitespace(text)
    words = pa.array([*MISSING, *(marker.lower() for marker in markers)])
    return _nulled(text, pc.is_in(pc.utf8_lower(text) if markers else pc.ascii_lower(text), words))


def without_markers(array: pa.Array, markers: Sequence[str]) -> pa.Array:
    """With null for the values that the user has named as missing."""
    if not markers or pa.types.is_temporal(array.type):
        return array
    # A marker such as -999.9 is another number in float32.
    values = array.to_numpy(zero_copy_only=False) if pa.types.is_floating(array.type) else to_floats(array)
    marked = np.isnan(unmarked(values, markers)) & ~np.isnan(values)
    if array.type == pa.string():
        words = pa.array([marker.lower() for marker in markers])
        marked |= to_mask(pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(array)), words))
    return _nulled(array, pa.array(marked))


def _nulled(array: pa.Array, rows: pa.Array) -> pa.Array:
    return pc.if_else(rows, None, array) if pc.any(rows).as_py() else array


def plainly(text: pa.Array, decimal: Decimal | None, unit: str = "") -> pa.Array:
    """Each number spelled as Arrow reads it, and null for all else. With no `decimal`, a value must show its own."""
    # Ledgers write amounts below zero as (10.50) or 10.50-. With no mark in it, that is more likely a name.
    text = pc.replace_substring_regex(text, r"^\((.*\d[.,]\d.*)\)$|^(.*\d[.,]\d+)-$", r"-\1\2")
    if unit:
        quoted = "".join(f"\\x{{{ord(letter):x}}}" for letter in unit)
        text = pc.replace_substring_regex(text, rf"^([-+−]?){quoted}\s*|[\s\x{{a0}}]*{quoted}$", r"\1")
    text = pc.replace_substring(text, "−", "-")
    point, comma = (pc.match_substring_regex(text, pattern) for pattern in (_POINT, _COMMA))
    if decimal is None:
        clear = pc.invert(pc.and_(pc.match_substring_regex(text, _EITHER), pc.match_substring(text, ",")))
        point, comma = pc.and_(point, clear), pc.and_(comma, clear)
    plain = pa.nulls(len(text), pa.string())
    if decimal != ".":
        bare = pc.replace_substring_regex(text, rf"^\+|\.|{_GAP}", "")
        plain = pc.if_else(comma, pc.replace_substring(bare, ",", "."), plain)
    if decimal != ",":
        plain = pc.if_else(point, pc.replace_substring_regex(text, rf"^\+|,|{_GAP}", ""), plain)
    return plain


def decimal_marks(text: pa.Array) -> set[str]:
    """The decimal marks that numbers in `text` prove. "?" and a mark is a value that could be read either way."""
    text = pc.replace_substring_regex(text, r"^[-($€£¥\s]+|[^\d]+$", "")
    point, comma, either = (to_mask(pc.match_substring_regex(text, pattern)) for pattern in (_POINT, _COMMA, _EITHER))
    commas = to_mask(pc.match_substring(text, ","))
    # Four groups with points are more often an address than billions.
    comma = comma & (commas | (pc.count_substring(text, ".").fill_null(0).to_numpy() < 3))
    found = {".": point & ~comma, ",": comma & ~point, "?,": either & commas, "?.": either & ~commas}
    return {mark for mark, rows in found.items() if rows.any()}


def common_unit(text: pa.Array) -> str:
    """The unit that most values have. The ends of `4G`, `12A`, `8:00` and `7/10` are none."""
    units = [part["before"] or part["after"] for part in pc.extract_regex(text[:200], _UNIT).drop_null().to_pylist()]
    unit = max(sorted(set(units)), key=units.count, default="")
    glued = unit.isalnum() and unit.lower() not in ("ns", "us", "ms", "s", "mm", "cm", "km", "kg", "kb", "mb", "gb")
    return "" if glued or re.match(r"[\W_]\d", unit.strip()) else unit.strip()


def to_floats(
    cells: RawColumn, decimal: Decimal | None = None, unit: str = "", markers: Sequence[str] = ()
) -> np.ndarray:
    """The values as float64: NaN where one is missing, and infinite where it is no number. A duration is in seconds."""
    values = packed(cells) if is_objects(cells) else None
    if values is None:
        array = to_scalars(cells)
        kind = array.type
        if is_number(kind) or pa.types.is_boolean(kind):
            values = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        elif pa.types.is_duration(kind):
            values = to_floats(array.view(pa.int64())) / _PER_SECOND[kind.unit]
        else:
            values = _parsed(to_text(array), decimal, unit, markers)
    return unmarked(values, markers)


def packed(numbers: Sequence[Any]) -> np.ndarray | None:
    """Python numbers as float64, several times faster than numpy makes them. None if one is not a number."""
    try:
        return np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))
    except (struct.error, OverflowError):
        return None


def unmarked(values: np.ndarray, markers: Sequence[str]) -> np.ndarray:
    """`values` with NaN for the markers that are numbers."""
    if not markers:
        return values
    marked = plainly(pa.array(markers, pa.string()), ".").drop_null().cast(pa.float64()).to_numpy()
    with np.errstate(over="ignore"):
        return np.where(np.isin(values, marked.astype(values.dtype)), np.nan, values)


def _parsed(text: pa.Array, decimal: Decimal | None, unit: str, markers: Sequence[str]) -> np.ndarray:
    """Text that is no number becomes infinity, which is no feature either."""
    if decimal != "," and (floats := cast(text, pa.float64())) is not None:
        return floats.to_numpy(zero_copy_only=False)
    coded = text.dictionary_encode(null_encoding="encode")
    words = without_missing(coded.dictionary, markers)
    for word, number in (("true", "1"), ("false", "0")):
        words = pc.if_else(pc.equal(pc.utf8_lower(words), word), number, words)
    plain = pc.if_else(words.is_valid(), plainly(words, decimal, unit).fill_null("inf"), None)
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False)[coded.indices.to_numpy()]
