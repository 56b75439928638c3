"""One series to bytes and back, given its predictor."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamfold.factors.columns.integers.bins import assign_bins
from streamfold.factors.columns.integers.entropy import read_tokens, write_tokens
from streamfold.factors.columns.integers.prediction import from_residuals
from streamfold.factors.columns.integers.series import Coded

NO_BYTES = np.zeros(0, np.uint8)


@dataclass
class Binned:
    residuals: np.ndarray
    tokens: np.ndarray
    lows: np.ndarray
    widths: np.ndarray
    #: One more than the greatest token.
    count: int

    @staticmethod
    def of(residuals: np.ndarray, tokens: np.ndarray) -> "Binned":
        """`tokens` is 0 where a residual is to be stored, and is filled in."""
        lows, widths = np.zeros((2, 256), np.int64)
        return Binned(residuals, tokens, lows, widths, assign_bins(residuals, tokens, lows, widths))

    def to_bytes(self, contexts: np.ndarray, table_of: np.ndarray, counts: np.ndarray) -> bytes:
        words = np.empty(len(self.tokens) * 5 // 4 + counts.size + 1024, np.uint64)
        parts = self.residuals, self.tokens, self.lows, self.widths, contexts, table_of, counts
        return words.view(np.uint8)[: write_tokens(*parts, words, words.view(np.uint16))].tobytes()


def from_bytes(
    coded: Coded, size: int, contexts: np.ndarray, earlier: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The values before the regression is added, their tokens, and whether there are holes."""
    words = np.empty(len(coded.data) // 8 + 2, np.uint64)
    words.data.cast("B")[: len(coded.data)] = coded.data
    halves = words.view(np.uint16)[: len(coded.data) // 2]
    tokens, values, (lows, widths) = np.empty(size, np.uint8), pooled(size, np.int64), np.zeros((2, 256), np.int64)
    at = read_tokens(words, halves, coded.context, contexts, earlier, tokens, lows, widths)
    return values, tokens, from_residuals(words, at, tokens, lows, widths, earlier, coded.mode, coded.start, values)


def pooled(size: int, dtype: type | np.dtype) -> np.ndarray:
    """An empty array from Arrow's pool, which reuses memory where numpy would take fresh pages from the system."""
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)
