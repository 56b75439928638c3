"""Numbers in a string of bits, which is held in 64-bit words and filled from the lowest bit up."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from streamfold.kernels import kernel


@intrinsic
def _leading_zeros(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], context.get_constant(types.boolean, False))

    return types.int64(types.int64), generate


@kernel
def bit_length(value: int) -> int:
    """As `int.bit_length`, but 64 for a negative value."""
    return 64 - _leading_zeros(value)  # pyright: ignore[reportCallIssue]


@kernel
def put(words: np.ndarray, at: int, value: int, width: int) -> int:
    """Append a `value` that fits `width` bits, 63 at most. Returns the next place. The first word must start as 0."""
    word, offset = np.uint64(at >> 6), np.uint64(at & 63)
    words[word] |= np.uint64(value) << offset
    words[word + np.uint64(1)] = (np.uint64(value) >> np.uint64(1)) >> (np.uint64(63) - offset)
    return at + width


@kernel
def get(words: np.ndarray, at: int, width: int) -> np.int64:
    word, offset = np.uint64(at >> 6), np.uint64(at & 63)
    high = (words[word + np.uint64(1)] << np.uint64(1)) << (np.uint64(63) - offset)
    return np.int64((words[word] >> offset) | high) & ((1 << width) - 1)


@kernel
def put_number(words: np.ndarray, at: int, number: int) -> int:
    """Any integer: its length in unary (past 6, in binary), its sign, and its digits. Zero takes one bit."""
    magnitude = -number if number < 0 else number
    length = bit_length(magnitude)
    at = put(words, at, 1 << length, length + 1) if length < 7 else put(words, at, length - 7 << 7, np.int64(13))
    if length:
        at = put(words, at, np.int64(number < 0), np.int64(1))
        at = put(words, at, magnitude & ((1 << length - 1) - 1), length - 1)
    return at


@kernel
def get_number(words: np.ndarray, at: int) -> tuple[int, int]:
    """The number at `at`, and the next place."""
    start = get(words, at, np.int64(13))
    length = bit_length(start & -start) - 1 if start & 127 else 7 + (start >> 7)
    at += length + 1 if length < 7 else 13
    if not length:
        return 0, at
    magnitude = get(words, at + 1, length - 1) | 1 << length - 1
    return -magnitude if get(words, at, np.int64(1)) else magnitude, at + length
