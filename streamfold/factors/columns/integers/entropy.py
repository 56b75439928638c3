"""Tokens to bytes and back, by range asymmetric numeral systems (Duda, 2013) with a table for each context.

The bytes hold a string of bits (the bins, the tables, and each value's place in its bin), then 16-bit words that are
read from the end backwards.
"""

import numpy as np

from streamfold.factors.columns.integers.bits import get_number, put, put_number
from streamfold.factors.columns.integers.series import FIRST_BIN, TOKEN_BEFORE, TOKEN_OF_KEY
from streamfold.kernels import kernel

_PRECISION = 12
_SLOTS = 1 << _PRECISION
#: From this many tokens on, four coders take turns, so that the processor can overlap them.
_INTERLEAVED = 2048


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
    entries[table + greatest] += _SLOTS - used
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
    words: np.ndarray,
    halves: np.ndarray,
) -> int:
    """Fill `words`, of which `halves` is a 16-bit view, and count the bytes. `counts` has a row for each table."""
    size, (tables, count) = len(tokens), counts.shape
    tables *= count != FIRST_BIN + 1 or counts[0, FIRST_BIN] < size
    words[0] = 0
    at = put_number(words, np.int64(0), tables)
    if tables:
        at = put_number(words, at, count - FIRST_BIN)
    end, width = 0, 0
    for token in range(FIRST_BIN, count):
        at = put_number(words, at, widths[token] - width)
        at = put_number(words, at, lows[token] - end >> min(width, widths[token]))
        width = widths[token]
        end = lows[token] + (1 << width)
    entries, roots, start = np.empty(tables << 8, np.uint32), np.zeros(count, np.int64), 0
    for table in range(tables):
        if table:
            end = start
            while table_of[start] < table:
                start += 1
            at = put_number(words, at, start - end - 1)
        for token in range(1, count):
            roots[token] = np.int64(np.sqrt(counts[table, token]) + 0.5)
            at = put_number(words, at, roots[token] - (roots[token - 1] if token > FIRST_BIN else 0))
        _spread(roots, count, entries, table << 8)
    for i in range(size):
        token = tokens[i]
        at = put(words, at, (residuals[i] - lows[token]) & ((1 << widths[token]) - 1), widths[token])
    if not tables:
        return at + 7 >> 3
    at, lanes = at + 15 >> 4, 3 if size >= _INTERLEAVED else 0
    states = np.full(4, 1 << 16, np.int64)
    for back in range(size):
        i = np.uint64(size - 1 - back)
        entry = np.int64(entries[np.uint64(np.int64(table_of[contexts[i]]) << 8 | tokens[i])])
        state, slots = states[i & np.uint64(lanes)], entry & 0xFFFF
        full = np.int64(state >= slots << 32 - _PRECISION)
        halves[np.uint64(at)] = state
        at += full
        state >>= full << 4
        quotient = np.int64(np.uint32(state) // np.uint32(slots))
        states[i & np.uint64(lanes)] = state + quotient * (_SLOTS - slots) + (entry >> 16)
    for lane in range(lanes + 1):
        halves[at], halves[at + 1] = states[lane], states[lane] >> 16
        at += 2
    return 2 * at


@kernel
def read_tokens(
    words: np.ndarray,
    halves: np.ndarray,
    context: int,
    contexts: np.ndarray,
    earlier: np.ndarray,
    tokens: np.ndarray,
    lows: np.ndarray,
    widths: np.ndarray,
) -> int:
    """Fill `tokens`, `lows` and `widths`. Returns the place in `words` of the values' bits."""
    size, count = len(tokens), 1
    tables, at = get_number(words, np.int64(0))
    if tables:
        count, at = get_number(words, at)
    count += FIRST_BIN
    end, width = 0, 0
    for token in range(FIRST_BIN, count):
        change, at = get_number(words, at)
        gap, at = get_number(words, at)
        lows[token] = end + (gap << min(width, width + change))
        widths[token] = width = width + change
        end = lows[token] + (1 << width)
    if not tables:
        for i in range(size):
            tokens[i] = FIRST_BIN
        return at
    entries, roots, start = np.empty(tables << 8, np.uint32), np.zeros(count, np.int64), 0
    token_at, table_of = np.empty(tables << _PRECISION, np.uint8), np.zeros(256, np.int64)
    for table in range(tables):
        if table:
            gap, at = get_number(words, at)
            start += gap + 1
            for i in range(start, 256):
                table_of[np.uint64(i)] = table
        for token in range(1, count):
            change, at = get_number(words, at)
            roots[token] = change + (roots[token - 1] if token > FIRST_BIN else 0)
        _spread(roots, count, entries, table << 8)
        for token in range(count):
            entry = np.int64(entries[table << 8 | token])
            for i in range(entry & 0xFFFF):
                token_at[np.uint64((table << _PRECISION) + (entry >> 16) + i)] = token
    states, end, lanes = np.empty(4, np.int64), len(halves) - 1, 3 if size >= _INTERLEAVED else 0
    for lane in range(lanes, -1, -1):
        states[lane] = np.int64(halves[end]) << 16 | halves[end - 1]
        end -= 2
    last = np.uint8(0)
    for i in range(size):
        if context > TOKEN_OF_KEY:
            last = contexts[i]
        elif context == TOKEN_OF_KEY and earlier[i] >= 0:
            last = tokens[np.uint32(earlier[i])]
        table = table_of[last] if context >= TOKEN_BEFORE else 0
        state = states[np.uint64(i & lanes)]
        slot = state & _SLOTS - 1
        tokens[i] = last = token_at[np.uint64(table << _PRECISION | slot)]
        entry = np.int64(entries[np.uint64(table << 8 | last)])
        state = (entry & 0xFFFF) * (state >> _PRECISION) + slot - (entry >> 16)
        low = state - (1 << 16) >> 63
        states[np.uint64(i & lanes)] = state << (low & 16) | halves[np.uint64(end)] & low
        end += low
    return at
