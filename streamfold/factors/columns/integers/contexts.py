"""Contexts: a byte for each tuple that the reader already has, and that chooses the table for its token."""

import numpy as np

from streamfold.factors.columns.integers.bits import bit_length, minus
from streamfold.factors.columns.integers.entropy import quarter
from streamfold.factors.columns.integers.estimates import n_log_n
from streamfold.factors.columns.integers.series import FIRST_BIN
from streamfold.kernels import kernel

#: Contexts and tokens are lumped into this many classes when they are compared on a sample.
_CLASSES = 16
_MOST_TABLES = 20


@kernel
def value_contexts(values: np.ndarray) -> np.ndarray:
    """The highest eight bits of each value's distance from the least."""
    least, greatest, contexts = values[0], values[0], np.empty(len(values), np.uint8)
    for i in range(len(values)):
        least, greatest = min(least, values[i]), max(greatest, values[i])
    shift = np.uint64(max(bit_length(minus(greatest, least)) - 8, 0))
    for i in range(len(values)):
        contexts[i] = np.uint64(minus(values[i], least)) >> shift
    return contexts


def tokens_before(tokens: np.ndarray) -> np.ndarray:
    """Each coder starts with none."""
    contexts = np.empty(len(tokens), np.uint8)
    contexts[1:] = tokens[:-1]
    contexts[: 4 * quarter(len(tokens)) or 1 : quarter(len(tokens)) or 1] = 0
    return contexts


@kernel
def _lump(counts: np.ndarray, total: int, most: int) -> np.ndarray:
    """For each byte, its class: neighbours are lumped into at most `most` classes of about equal counts."""
    class_of, number, held = np.zeros(256, np.uint8), 0, 0
    for byte in range(256):
        share = total / (most - number)
        if counts[byte] and held and number < most - 1 and (held + counts[byte] / 2 > share or byte <= FIRST_BIN):
            number, total, held = number + 1, total - held, 0
        held += counts[byte]
        class_of[byte] = number
    return class_of


@kernel
def classes(sample: np.ndarray) -> np.ndarray:
    counts, found = np.zeros(256, np.int64), np.empty(len(sample), np.uint8)
    for i in range(len(sample)):
        counts[sample[i]] += 1
    class_of = _lump(counts, len(sample), np.int64(_CLASSES))
    for i in range(len(sample)):
        found[i] = class_of[sample[i]]
    return found


@kernel
def context_bits(tokens: np.ndarray, contexts: np.ndarray, tried: np.ndarray) -> np.ndarray:
    """What the classes of `tokens` cost, given those in each of the `tried` rows of `contexts`."""
    bits = np.zeros(len(tried))
    for place in range(len(tried)):
        counts, row = np.zeros(_CLASSES * _CLASSES, np.int64), np.uint64(tried[place])
        for i in range(len(tokens)):
            counts[np.uint64(contexts[row, i] * _CLASSES + tokens[i])] += 1
        for context in range(_CLASSES):
            total = 0
            for token in range(context * _CLASSES, (context + 1) * _CLASSES):
                total += counts[token]
                bits[place] += (counts[token] > 0) - n_log_n(counts[token])
            bits[place] += n_log_n(total)
    return bits


@kernel
def _table_bits(counts: np.ndarray, one: int, other: int) -> float:
    """What the tokens of two rows cost with one table, the table included."""
    total, bits = 0, 8.0
    for token in range(counts.shape[1]):
        count = counts[one, token] + counts[other, token]
        total += count
        bits += 5 - n_log_n(count) if count else 1.5
    return bits + n_log_n(total)


@kernel
def share_tables(tokens: np.ndarray, contexts: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Each context's table, each table's counts of tokens, and the bits saved. Neighbours share where that pays."""
    each, totals = np.zeros((256, count), np.int32), np.zeros(256, np.int64)
    for i in range(len(tokens)):
        each[contexts[i], tokens[i]] += 1
    for context in range(256):
        for token in range(count):
            totals[context] += each[context, token]
    table_of = _lump(totals, len(tokens), np.int64(_MOST_TABLES))
    # The two last rows are for all tokens and for none.
    tables = np.int64(table_of[255]) + 1
    counts, empty = np.zeros((tables + 2, count), np.int64), tables + 1
    for context in range(256):
        for token in range(count if totals[context] else 0):
            counts[table_of[context], token] += each[context, token]
            counts[tables, token] += each[context, token]
    last, saved, held = np.int64(0), _table_bits(counts, tables, empty), _table_bits(counts, np.int64(0), empty)
    for table in range(1, tables):
        alone, together = _table_bits(counts, table, empty), _table_bits(counts, last, table)
        apart = held + alone < together
        saved -= held * apart
        last, held = last + apart, alone if apart else together
        for token in range(count):
            counts[last, token] = counts[table, token] + (0 if apart else counts[last, token])
        totals[table] = last
    totals[0] = 0
    for context in range(256):
        table_of[context] = totals[table_of[context]]
    return table_of, counts[: last + 1], saved - held
