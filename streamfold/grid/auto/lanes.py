"""The inner steps of searches and networks, on 32 points or units at once in vector registers.

Numba vectorises a distance along its coordinates, and must then add up the lanes for every point; and it sorts with
branches that cannot be predicted. With a point in each lane neither is needed. That takes a few lines of LLVM, which
compile for any processor.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamfold.kernels import kernel

#: The points in a block.
LANES = 32
_FLOATS, _WHOLES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
#: A *key* is the bits of a squared distance, with the point's number in place of the last ones. Keys sort by distance.
_NUMBER = 2**13 - 1
NO_KEY = int(np.array(np.inf).view(np.int64))


def blocks_of(points: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Blocks × coordinates × lanes, with each point in the lane that `places` counts to. Spare lanes are infinite."""
    blocks = np.full((places[-1] // LANES + 1, points.shape[1], LANES), np.inf, np.float32)
    blocks[places // LANES, :, places % LANES] = points
    return blocks


@kernel
def measure(query: np.ndarray, blocks: np.ndarray, block: int, squares: np.ndarray) -> None:
    """Put the squared distances from `query` to the points of a block in that row of `squares`. All are float32."""
    _measure(query.ctypes.data, blocks.ctypes.data, len(query), block, squares.ctypes.data)  # pyright: ignore


@kernel
def multiply(inputs: np.ndarray, blocks: np.ndarray, block: int, sums: np.ndarray) -> None:
    """Put the dot products of the first of `inputs` with the points of a block in that row of `sums`."""
    _multiply(inputs.ctypes.data, blocks.ctypes.data, blocks.shape[1], block, sums.ctypes.data)  # pyright: ignore


@kernel
def least_lane(squares: np.ndarray, block: int) -> int:
    """The first lane that has the least of a block's squared distances."""
    return _least_lane(squares.ctypes.data, block)  # pyright: ignore


@kernel
def key_of(square: float, number: int) -> int:
    return np.float64(square).view(np.int64) & ~_NUMBER | number  # pyright: ignore


@kernel
def square_of(key: int) -> float:
    return np.int64(key & ~_NUMBER).view(np.float64)  # pyright: ignore


@kernel
def keep_least(keys: np.ndarray, count: int) -> None:
    """The first row of `keys` is in order. Keep in it the least of itself and the first `count` of the second row."""
    _keep_least(keys.ctypes.data, count)  # pyright: ignore


@kernel
def hand_over(keys: np.ndarray, count: int, found: np.ndarray, squares: np.ndarray, q: int) -> None:
    """End the search for query `q`, and clear `keys` for the next."""
    keep_least(keys, count)
    for rank in range(found.shape[1]):
        found[q, rank], squares[q, rank] = keys[0, rank] & _NUMBER, square_of(keys[0, rank])
    for rank in range(LANES):
        keys[0, rank] = NO_KEY


def _splat(builder: Any, value: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _WHOLES(None))


def _at(builder: Any, address: Any, kind: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, kind.as_pointer()), [index])


def _call(builder: Any, name: str, result: Any, *values: Any, fastmath: tuple[str, ...] = ()) -> Any:
    form = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, form, name), values, fastmath=fastmath)


def _summed(factors: Callable[[Any, Any, Any], tuple[Any, Any]]) -> Any:
    """A sum over coordinates, of the product of the `factors` of the query's coordinate and the block's."""

    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        query, blocks, width, block, out = arguments
        sums, first = cgutils.alloca_once_value(builder, _FLOATS(None)), builder.mul(block, width)
        with cgutils.for_range(builder, width) as loop:
            own = _splat(builder, builder.load(_at(builder, query, ir.FloatType(), loop.index)), _FLOATS)
            theirs = builder.load(_at(builder, blocks, _FLOATS, builder.add(first, loop.index)), align=4)
            terms = *factors(builder, own, theirs), builder.load(sums)
            builder.store(_call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *terms), sums)
        builder.store(builder.load(sums), _at(builder, out, _FLOATS, block), align=4)

    return types.void(types.uintp, types.uintp, types.intp, types.intp, types.uintp), build


@intrinsic
def _measure(_: Any, query: Any, blocks: Any, width: Any, block: Any, out: Any) -> Any:
    return _summed(lambda builder, own, theirs: (builder.fsub(own, theirs),) * 2)


@intrinsic
def _multiply(_: Any, query: Any, blocks: Any, width: Any, block: Any, out: Any) -> Any:
    return _summed(lambda _, own, theirs: (own, theirs))


@intrinsic
def _least_lane(_: Any, squares: Any, block: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        # Floats that are not negative are in the order of their bits.
        bits = builder.load(_at(builder, arguments[0], _WHOLES, arguments[1]), align=4)
        least = _call(builder, f"llvm.vector.reduce.umin.v{LANES}i32", ir.IntType(32), bits)
        equal = builder.bitcast(builder.icmp_unsigned("==", bits, _splat(builder, least, _WHOLES)), ir.IntType(LANES))
        return builder.zext(builder.cttz(equal, ir.IntType(1)(0)), ir.IntType(64))

    return types.int64(types.uintp, types.intp), build


@intrinsic
def _keep_least(_: Any, keys: Any, count: Any) -> Any:
    """A bitonic sort of the new keys, and a bitonic merge. Keys are compared as floats, which is quicker."""

    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        def extreme(name: str, one: Any, other: Any) -> Any:
            return _call(builder, f"llvm.{name}num.v{LANES}f64", _DOUBLES, one, other, fastmath=("nnan", "nsz"))

        def exchanged(values: Any, step: int, run: int) -> Any:
            """Order each lane with the one `step` away. Runs of `run` lanes go up and down in turn."""
            others = builder.shuffle_vector(values, values, _WHOLES([lane ^ step for lane in range(LANES)]))
            picks = [lane + LANES * (bool(lane & step) != bool(lane & run)) for lane in range(LANES)]
            return builder.shuffle_vector(
                extreme("min", values, others), extreme("max", values, others), _WHOLES(picks)
            )

        kept, new = (_at(builder, arguments[0], _DOUBLES, ir.IntType(64)(row)) for row in (0, 1))
        count = _splat(builder, builder.trunc(arguments[1], ir.IntType(32)), _WHOLES)
        given = builder.icmp_signed("<", _WHOLES(list(range(LANES))), count)
        values, powers = builder.select(given, builder.load(new, align=8), _DOUBLES([np.inf] * LANES)), (16, 8, 4, 2, 1)
        for run in (2, 4, 8, 16, 32):
            for step in (step for step in powers if step < run):
                values = exchanged(values, step, run)
        values = builder.shuffle_vector(values, values, _WHOLES(list(range(LANES))[::-1]))
        values = extreme("min", values, builder.load(kept, align=8))
        for step in powers:
            values = exchanged(values, step, LANES)
        builder.store(values, kept, align=8)

    return types.void(types.uintp, types.intp), build
