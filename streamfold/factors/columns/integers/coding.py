"""One series to bytes and back, given its predictor."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from streamfold.factors.columns.integers.bins import assign_bins
from streamfold.factors.columns.integers.entropy import read_tokens, write_tokens
from streamfold.factors.columns.integers.prediction import from_residuals
from streamfold.factors.columns.integers.series import ASIDE, NULL, TOKEN_BEFORE, Coded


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
        data = np.empty(10 * len(self.tokens) + 4 * counts.size + 8192, np.uint8)
        size = write_tokens(self.residuals, self.tokens, self.lows, self.widths, contexts, table_of, counts, data)
        return data[:size].tobytes()


def padded(data: bytes) -> np.ndarray:
    """With the room after it that kernels read into."""
    return np.frombuffer(data + bytes(16), np.uint8)


def from_bytes(
    coded: Coded, size: int, contexts: np.ndarray | None, earlier: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The values before the regression is added, their tokens, and whether there are holes."""
    data, bins = padded(coded.data), np.zeros(512, np.int64)
    shifted, levels = np.zeros(size + 1, np.uint8), pooled(size + 1, np.int64)
    if contexts is None:
        contexts = shifted if coded.context == TOKEN_BEFORE else np.zeros(size, np.uint8)
    tokens, lows, widths, levels[0] = shifted[1:], bins[:256], bins[256:], coded.start
    at, used = read_tokens(data, len(coded.data), contexts, tokens, lows, widths)
    from_residuals(data, at, used, tokens, lows, widths, earlier, coded.mode, levels)
    return levels[1:], tokens, bool(used & (1 << NULL | 1 << ASIDE))


def pooled(size: int, dtype: DTypeLike) -> np.ndarray:
    """An empty array from Arrow's pool, which reuses memory where numpy would take fresh pages from the system."""
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)


def cast(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    if values.dtype == dtype:
        return values
    result = pooled(len(values), dtype)
    result[:] = values
    return result
