"""Compiled loops over text: they read plain numbers, and cut JSON objects into the values of known fields."""

import numpy as np

from streamfold.kernels import inner_kernel, kernel

#: What a value is, as bits. A LONG number has too many digits to be read here. RAW is anything else: an array, a map,
#: text with escapes. Both are only found, and left to a full parser. LARGE is a whole number that float64 would round.
WHOLE, LARGE, FRACTION, LONG, TEXT, TRUTH, RAW, NULL = (1 << bit for bit in range(8))

_QUOTE, _BACKSLASH, _COLON, _COMMA, _MINUS, _PLUS, _POINT, _ZERO = b'"\\:,-+.0'
_OPEN, _CLOSE, _OPEN_ARRAY, _CLOSE_ARRAY, _E = b"{}[]e"
_TRUE, _FALSE, _NULL = (np.frombuffer(word, np.uint8) for word in (b"true", b"false", b"null"))
_TENS = 10.0 ** np.arange(23)
_TENTH = 2**63 // 10
_DEPTH = 16


@inner_kernel
def _past_space(data: np.ndarray, at: int) -> int:
    while data[at] == 32 or data[at] == 10 or data[at] == 13 or data[at] == 9:
        at += 1
    return at


@inner_kernel
def _spells(data: np.ndarray, at: int, word: np.ndarray) -> bool:
    same = True
    for letter in word:
        same &= data[at] == letter
        at += 1
    return same


@inner_kernel
def _text_end(data: np.ndarray, at: int) -> tuple[int, bool]:
    """Where the text that starts at `at` has its closing quote, or -1; and whether it has escapes."""
    escapes = False
    while data[at] != _QUOTE:
        if data[at] < 32:
            return -1, False
        if data[at] == _BACKSLASH:
            escapes = True
            at += data[at + 1] >= 32
        at += 1
    return at, escapes


@inner_kernel
def _nested_end(data: np.ndarray, at: int) -> int:
    """Past the bracket that closes the one at `at`, or -1."""
    depth = 0
    while data[at]:
        if data[at] == _QUOTE:
            at = _text_end(data, at + 1)[0]
            if at < 0:
                break
        depth += int(data[at] == _OPEN or data[at] == _OPEN_ARRAY) - int(data[at] == _CLOSE or data[at] == _CLOSE_ARRAY)
        at += 1
        if depth == 0:
            return at
    return -1


@inner_kernel
def _digits(data: np.ndarray, at: int, value: int) -> tuple[int, int]:
    """Where they end, and `value` with them appended: -1 if that is too large."""
    while _ZERO <= data[at] <= _ZERO + 9:
        value = value * 10 + (data[at] - _ZERO) if 0 <= value < _TENTH else -1
        at += 1
    return at, value


@inner_kernel
def _number(data: np.ndarray, at: int) -> tuple[int, int, int, float]:
    """Its end, or -1; its kind; and its value, whole and as a float. One division of exact floats rounds rightly."""
    sign = -1 if data[at] == _MINUS else 1
    first = at + (sign < 0)
    at, value = _digits(data, first, 0)
    count, decimals = at - first, 0
    if count == 0 or (count > 1 and data[first] == _ZERO):
        return -1, 0, 0, 0.0
    if data[at] == _POINT:
        end, value = _digits(data, at + 1, value)
        decimals, at = end - at - 1, end
        if decimals == 0:
            return -1, 0, 0, 0.0
    if data[at] | 32 == _E:
        first = at + 1 + (data[at + 1] == _MINUS or data[at + 1] == _PLUS)
        at = _digits(data, first, 0)[0]
        return (at if at > first else -1), (LONG if at - first < 3 and count < 200 else RAW), 0, 0.0
    if decimals:
        if decimals >= len(_TENS) or not 0 <= value <= 2**53:
            return at, (LONG if count < 200 else RAW), 0, 0.0
        return at, FRACTION, 0, sign * (value / _TENS[decimals])
    if value < 0 or (value == 0 and sign < 0):
        return at, RAW, 0, 0.0
    return at, (LARGE if value > 2**53 else WHOLE), sign * value, float(sign * value)


@kernel
def plain_numbers(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, wholes: np.ndarray, floats: np.ndarray, odd: np.ndarray
) -> bool:
    """Read each cell that is a short number as JSON spells it, and mark the others. True if one has a fraction."""
    fractions = False
    for row in range(len(starts)):
        first, end = np.int64(starts[row]), np.int64(ends[row])
        sign = -1 if first < end and data[first] == _MINUS else 1
        first += sign < 0
        value, point, wrong = 0, end, not 0 < end - first < 16
        for at in range(first, first if wrong else end):
            digit = np.int64(data[np.uint64(at)]) - _ZERO
            if 0 <= digit <= 9:
                value = value * 10 + digit
            else:
                wrong |= digit != _POINT - _ZERO or point < end or at == first or at == end - 1
                point = at
        odd[row] = wrong = wrong or (data[first] == _ZERO and point > first + 1)
        fractions |= point < end and not wrong
        wholes[row] = sign * value
        floats[row] = sign * (value / _TENS[end - point - 1] if point < end and not wrong else float(value))
    return bool(fractions)


@inner_kernel
def _is_key(data: np.ndarray, at: int, names: np.ndarray, first: int, last: int) -> bool:
    """Whether the key at this place in `names` stands at `at`. Its spelling ends with the closing quote."""
    for letter in range(first, last):
        if data[at] != names[letter]:
            return False
        at += 1
    return True


@kernel
def scan(
    data: np.ndarray,
    edges: np.ndarray,
    names: np.ndarray,
    keys: np.ndarray,
    opaque: np.ndarray,
    kinds: np.ndarray,
    wholes: np.ndarray,
    floats: np.ndarray,
    spans: np.ndarray,
) -> bool:
    """Fill the last four, each by field and row. False if a text is anything but an object of known fields.

    Text `row` starts at `edges[row]` in `data`, and a zero byte follows it. A row of `keys` has the field of the object
    that it is in (-1 for the outermost), its own field, and its place in `names`. `opaque` fields are not looked into.
    """
    following = np.zeros(len(keys) + 1, np.int64)
    parents = np.full(_DEPTH + 1, -1)
    for row in range(len(edges) - 1):
        at, depth, key = _past_space(data, edges[row]), 0, len(keys)
        if data[at] != _OPEN:
            return False
        while depth >= 0:
            at = _past_space(data, at + 1)
            if data[at] != _QUOTE:
                return False
            # Keys nearly always come in the order that they had in the object before.
            before, key, tries = key, following[key], 0
            while keys[key, 0] != parents[depth] or not _is_key(data, at + 1, names, keys[key, 2], keys[key, 3]):
                key, tries = (key + 1) % len(keys), tries + 1
                if tries == len(keys):
                    return False
            following[before], field = key, keys[key, 1]
            at = _past_space(data, at + 1 + keys[key, 3] - keys[key, 2])
            if data[at] != _COLON or kinds[field, row]:
                return False
            start = at = _past_space(data, at + 1)
            first, kind = data[at], NULL
            if first == _QUOTE:
                at, escapes = _text_end(data, at + 1)
                at, kind = at + (at >= 0), RAW if escapes else TEXT
            elif first <= _ZERO + 9:
                at, kind, wholes[field, row], floats[field, row] = _number(data, at)
            elif first == _OPEN and not opaque[field]:
                at = _past_space(data, at + 1)
                if data[at] != _CLOSE:
                    if depth == _DEPTH:
                        return False
                    at, depth, kinds[field, row] = start, depth + 1, NULL
                    parents[depth] = field
                    continue
                at, kind = at + 1, RAW
            elif first | 32 == _OPEN:  # or the bracket of an array
                at, kind = _nested_end(data, at), RAW
            elif _spells(data, at, _TRUE) or _spells(data, at, _FALSE):
                at, kind, wholes[field, row] = at + 4 + (first == _FALSE[0]), TRUTH, first == _TRUE[0]
            else:
                at = at + 4 if _spells(data, at, _NULL) else -1
            if at < 0:
                return False
            kinds[field, row], spans[field, row, 0], spans[field, row, 1] = kind, start, at
            at = _past_space(data, at)
            while depth >= 0 and data[at] == _CLOSE:
                at, depth = _past_space(data, at + 1), depth - 1
            if depth >= 0 and data[at] != _COMMA:
                return False
        if at != edges[row + 1] - 1:
            return False
    return True


@kernel
def gathered(
    data: np.ndarray, kinds: np.ndarray, spans: np.ndarray, inset: int, listed: int
) -> tuple[np.ndarray, np.ndarray]:
    """One field's values without `inset` bytes at each end, and their edges. If `listed`, with commas and nulls."""
    edges = np.zeros(len(kinds) + 1, np.int32)
    for row in range(len(kinds)):
        size = spans[row, 1] - spans[row, 0] - 2 * inset if kinds[row] & ~NULL else len(_NULL) * listed
        edges[row + 1] = edges[row] + size + listed
    text = np.full(edges[-1], _COMMA, np.uint8)
    for row in range(len(kinds)):
        for at in range(edges[row + 1] - edges[row] - listed):
            text[edges[row] + at] = data[spans[row, 0] + inset + at] if kinds[row] & ~NULL else _NULL[at]
    return text, edges
