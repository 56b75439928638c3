"""Numbers in a string of bits, filled from the lowest bit of each byte up. Its array needs 8 bytes to spare."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from streamfold.kernels import kernel

#: The most bits that `put` and `get` move in one step.
STEP = 56
#: 2**64 over the golden ratio: multiplying by it mixes a number's bits into the highest ones.
MIXER = -0x61C8864680B583EB


@intrinsic
def _bit_length(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        zeros = builder.ctlz(arguments[0], context.get_constant(types.boolean, False))
        return builder.sub(context.get_constant(types.int64, 64), zeros)

    return types.int64(types.int64), generate


def _word(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), context.get_value_type(types.int64).as_pointer())


@intrinsic
def _load(_: Any, data: Any, place: Any) -> Any:
    return types.int64(data, types.int64), lambda *call: call[1].load(_word(*call), align=1)


@intrinsic
def _store(_: Any, data: Any, place: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _word(context, builder, signature, arguments), align=1)

    return types.void(data, types.int64, types.int64), generate


#: For kernels only. As `int.bit_length`, but 64 for a negative value.
bit_length: Any = _bit_length
#: For kernels only. The eight bytes at any place of an array of bytes, as a little-endian int64.
load: Any = _load
store: Any = _store


@kernel
def plus(one: int, other: int) -> np.int64:
    """A sum that wraps. Numba lets the compiler assume that a signed one never does, which matters where the result
    is then compared or shifted."""
    return np.int64(np.uint64(one) + np.uint64(other))


@kernel
def minus(one: int, other: int) -> np.int64:
    return np.int64(np.uint64(one) - np.uint64(other))


@kernel
def put(data: np.ndarray, at: int, value: int, width: int) -> int:
    """Append the lowest `width` bits of `value`, 63 at most. Returns the next place."""
    for done in range(0, width, STEP):
        part = value >> done & (1 << min(width - done, STEP)) - 1
        store(data, at + done >> 3, data[at + done >> 3] & (1 << (at & 7)) - 1 | part << (at & 7))
    return at + width


@kernel
def get(data: np.ndarray, at: int, width: int) -> int:
    value = load(data, at >> 3) >> (at & 7)
    if width > STEP:
        value = value & (1 << STEP) - 1 | load(data, at + STEP >> 3) >> (at & 7) << STEP
    return value & (1 << width) - 1


@kernel
def put_number(data: np.ndarray, at: int, number: int) -> int:
    """Any integer: its length in unary (from 7 on, in binary), its sign, and its digits. Zero takes one bit."""
    magnitude = minus(np.int64(0), number) if number < 0 else number
    length = bit_length(magnitude)
    start, width = (1 << length, length + 1) if length < 7 else (length - 7 << 7, 13)
    at = put(data, at, start | (number < 0) << width, width + (length > 0))
    return put(data, at, magnitude, max(length - 1, 0))


@kernel
def get_number(data: np.ndarray, at: int) -> tuple[int, int]:
    """The number at `at`, and the next place."""
    start = load(data, at >> 3) >> (at & 7)
    length = bit_length(start & -start) - 1 if start & 127 else 7 + (start >> 7 & 63)
    width = length + 1 if length < 7 else 13
    if not length:
        return 0, at + 1
    magnitude = get(data, at + width + 1, length - 1) | 1 << length - 1
    return -magnitude if start >> width & 1 else magnitude, at + width + length
