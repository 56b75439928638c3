"""The tuples on which choices are made, and what they say of one series alone."""

from functools import lru_cache

import numpy as np

from streamfold.factors.columns.integers.coding import Binned
from streamfold.factors.columns.integers.series import FIRST_BIN, NEW, NULL, Series
from streamfold.kernels import kernel

#: Tuples on which predictors are compared; on which contexts are; and on which a series' own distribution is judged.
SAMPLE, CONTEXT_SAMPLE, _WIDE_SAMPLE = 512, 1024, 2048


@lru_cache(16)
def sample_rows(size: int) -> np.ndarray:
    """Scattered tuples, the same every time. Each of the three samples is the start of the next."""
    if size <= SAMPLE:
        return np.arange(size)
    mixed = np.arange(size, dtype=np.uint32) * np.uint32(0x9E3779B1)
    mixed = (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B)
    rows = np.flatnonzero(mixed <= min(2**32 * _WIDE_SAMPLE // size, 2**32 - 1))
    rows = rows[np.argsort(mixed[rows])]
    for part in rows[:SAMPLE], rows[SAMPLE:CONTEXT_SAMPLE], rows[CONTEXT_SAMPLE:]:
        part.sort()
    return rows


class Sampled:
    """A series on its way to being coded."""

    def __init__(self, number: int, series: Series) -> None:
        self.number, self.values, self.category = number, series.values, series.category
        #: At first only holes and new categories have their tokens.
        self.tokens = np.zeros(len(self.values), np.uint8) if series.marks is None else series.marks.copy()
        if self.category:
            _mark_new(self.values, self.tokens)
        rows = sample_rows(len(self.values))
        binned = Binned.of(self.values.take(rows), self.tokens.take(rows))
        self.wide_sample, self.sample = binned.residuals, binned.residuals[:SAMPLE]
        #: What each sampled value costs with no predictor; -1 for those that cost only their token.
        self.plain = np.empty(len(self.sample))
        self.plain_bits = _plain_bits(binned.tokens, binned.widths, self.plain)
        self.present = self.plain >= 0


@kernel
def _mark_new(codes: np.ndarray, tokens: np.ndarray) -> None:
    seen = 0
    for i in range(len(codes)):
        if codes[i] == seen and tokens[i] != NULL:
            tokens[i] = NEW
            seen += 1


@kernel
def _plain_bits(tokens: np.ndarray, widths: np.ndarray, each: np.ndarray) -> float:
    counts, bits, binned, total = np.zeros(256, np.int64), np.empty(256), 0, 0.0
    for i in range(len(tokens)):
        counts[tokens[i]] += 1
        binned += tokens[i] >= FIRST_BIN
    for token in range(256):
        bits[token] = widths[token] + np.log2(binned / counts[token]) if token >= FIRST_BIN and counts[token] else -1
    for i in range(len(each)):
        each[i] = bits[tokens[i]]
        total += max(each[i], 0)
    return total
