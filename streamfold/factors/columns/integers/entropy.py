"""Tokens to bytes and back, by range asymmetric numeral systems (Duda, 2013) with a table for each context.

The bytes hold a string of bits (the bins, the tables, and each value's place in its bin), then 16-bit words that are
read from the end backwards.
"""

import numpy as np

from streamfold.factors.columns.integers.bits import STEP, get_number, load, minus, plus, put, put_number, store
from streamfold.factors.columns.integers.series import FIRST_BIN
from streamfold.kernels import kernel

_PRECISION = 12
_SLOTS, _LEAST_STATE = 1 << _PRECISION, 1 << 16
#: From this many tokens on, each quarter has a coder of its own, so that the processor can overlap them.
_INTERLEAVED = 2048


@kernel
def quarter(size: int) -> int:
    """How many tokens each of the first three coders has. The fourth has the rest."""
    return size // 4 if size >= _INTERLEAVED else 0


@kernel
def _spread(roots: np.ndarray, count: int, entries: np.ndarray, table: int) -> None:
    """Share out the slots by the squares of `roots`. An entry is a token's first slot << 16 | how many it has."""
    total, used, greatest = 0, 0, 0
    for token in range(count):
        total += roots[token] * roots[token]
        greatest = token if roots[token] > roots[greatest] else greatest
    rare, common = 0, 0
    for token in range(count):
        weight = roots[token] * roots[token]
        if weight * _SLOTS >= 2 * total:
            common += weight
        elif weight:
            rare += 1 + (2 * weight * _SLOTS >= 3 * total)
    for token in range(count):
        weight = roots[token] * roots[token]
        if weight and weight * _SLOTS >= 2 * total:
            entries[table + token] = max(weight * (_SLOTS - rare) // common, 1)
        else:
            entries[table + token] = 1 + (2 * weight * _SLOTS >= 3 * total) if weight else 0
        used += entries[table + token]
    entries[table + greatest] += _SLOTS - 1 - used  # one is left over, so that any count fits 12 bits
    used = 0
    for token in range(count):
        slots = entries[table + token]
        entries[table + token] = used << 16 | slots
        used += slots


@kernel
def write_tokens(
    residuals: np.ndarray,
    tokens: np.ndarray,
    lows: np.ndarray,
    widths: np.ndarray,
    contexts: np.ndarray,
    table_of: np.ndarray,
    counts: np.ndarray,
    data: np.ndarray,
) -> int:
    """Fill `data`, and count the bytes. `counts` has a row for each table."""
    size, (tables, count) = len(tokens), counts.shape
    tables *= count != FIRST_BIN + 1 or counts[0, FIRST_BIN] < size
    at = put_number(data, np.int64(0), tables)
    if tables:
        at = put_number(data, at, count - FIRST_BIN)
    end, width, widest = 0, 0, 0
    for token in range(FIRST_BIN, count):
        widest = max(widest, widths[token])
        at = put_number(data, at, widths[token] - width)
        at = put_number(data, at, minus(lows[token], end) >> min(width, widths[token]))
        width = widths[token]
        end = plus(lows[token], 1 << width)
    entries, roots, start = np.empty(tables << 8, np.uint32), np.zeros(count, np.int64), 0
    for table in range(tables):
        if table:
            end = start
            while table_of[start] < table:
                start += 1
            at = put_number(data, at, start - end - 1)
        for token in range(1, count):
            roots[token] = np.int64(np.sqrt(counts[table, token]) + 0.5)
            at = put_number(data, at, roots[token] - (roots[token - 1] if token > FIRST_BIN else 0))
        _spread(roots, count, entries, table << 8)
    if widest > STEP:
        for i in range(size):
            at = put(data, at, residuals[i] - lows[tokens[i]], widths[tokens[i]])
    elif widest:  # the same, with the unfinished byte kept at hand
        word = data[at >> 3] & (1 << (at & 7)) - 1
        for i in range(size):
            width = widths[tokens[i]]
            word |= (residuals[i] - lows[tokens[i]] & (1 << width) - 1) << (at & 7)
            store(data, at >> 3, word)
            word >>= (at & 7) + width & 56
            at += width
    at, length = at + 7 >> 3, quarter(size)
    if not tables:
        return at
    a = b = c = d = np.int64(_LEAST_STATE)
    for i in range(size - 1, 4 * length - 1, -1):
        d, at = _push(d, entries[np.int64(table_of[contexts[i]]) << 8 | tokens[i]], data, at)
    for turn in range(length):
        for lane in range(4):
            i = np.uint64((4 - lane) * length - 1 - turn)
            d, at = _push(d, entries[np.uint64(np.int64(table_of[contexts[i]]) << 8 | tokens[i])], data, at)
            a, b, c, d = d, a, b, c
    if length:
        store(data, at, a | b << 32)
        store(data, at + 8, c)
        at += 12
    store(data, at, d)
    return at + 4


@kernel
def _push(state: int, entry: int, data: np.ndarray, at: int) -> tuple[int, int]:
    slots = int(np.int64(entry & 0xFFFF))
    full = (slots << 32 - _PRECISION) - 1 - state >> 63
    store(data, at, state)
    state >>= full & 16
    quotient = int(np.int64(np.uint32(state) // np.uint32(slots)))
    return state + quotient * (_SLOTS - slots) + (entry >> 16), at - 2 * full


@kernel
def _pop(state: int, slot: int, data: np.ndarray, end: int) -> tuple[int, int]:
    """A slot is how many its token has << 20 | its place among them << 8 | the token. `end` counts words."""
    state = int(np.int64(slot >> 20)) * (state >> _PRECISION) + (slot >> 8 & _SLOTS - 1)
    low, refilled = state < _LEAST_STATE, state << 16 | load(data, 2 * end - 2) & 0xFFFF
    return refilled if low else state, end - low


@kernel
def read_tokens(
    data: np.ndarray,
    end: int,
    contexts: np.ndarray,
    tokens: np.ndarray,
    lows: np.ndarray,
    widths: np.ndarray,
) -> tuple[int, int]:
    """Fill `tokens`, `lows` and `widths`. Returns where the values' bits are, and a mask of the first tokens in use.

    `contexts` may be `tokens` moved by one place.
    """
    size, count, used = len(tokens), 1, 0
    tables, at = get_number(data, np.int64(0))
    if tables:
        count, at = get_number(data, at)
    count += FIRST_BIN
    high, width = 0, 0
    for token in range(FIRST_BIN, count):
        change, at = get_number(data, at)
        gap, at = get_number(data, at)
        lows[token] = high + (gap << min(width, width + change))
        widths[token] = width = width + change
        high = lows[token] + (1 << width)
    if not tables:
        for i in range(size):
            tokens[i] = FIRST_BIN
        return at, used
    entries, roots, start = np.empty(tables << 8, np.uint32), np.zeros(count, np.int64), 0
    slots, table_of = np.empty(tables << _PRECISION, np.uint32), np.zeros(256, np.int64)
    for table in range(tables):
        if table:
            gap, at = get_number(data, at)
            start += gap + 1
            for i in range(start, 256):
                table_of[np.uint64(i)] = table << _PRECISION
        for token in range(1, count):
            change, at = get_number(data, at)
            roots[token] = change + (roots[token - 1] if token > FIRST_BIN else 0)
        _spread(roots, count, entries, table << 8)
        for token in range(count):
            entry = np.int64(entries[table << 8 | token])
            first, slot = np.uint64((table << _PRECISION) + (entry >> 16)), (entry & 0xFFFF) << 20 | token
            for i in range(entry & 0xFFFF):
                slots[first + np.uint64(i)] = slot | i << 8
            used |= int(entry & 0xFFFF > 0) << min(token, FIRST_BIN)
    length, d = quarter(size), load(data, end - 4) & 0xFFFFFFFF
    end -= 16 if length else 4
    a, b, c = load(data, end) & 0xFFFFFFFF, load(data, end + 4) & 0xFFFFFFFF, load(data, end + 8) & 0xFFFFFFFF
    words, end = data[end & 1 :], end >> 1
    for turn in range(length):
        for lane in range(4):
            i = np.uint64(lane * length + turn)
            tokens[i] = slot = slots[np.uint64(table_of[contexts[i]] + (a & _SLOTS - 1))]
            a, end = _pop(a, slot, words, end)
            a, b, c, d = b, c, d, a
    for i in range(4 * length, size):
        tokens[i] = slot = slots[table_of[contexts[i]] + (d & _SLOTS - 1)]
        d, end = _pop(d, slot, words, end)
    return at, used
