"""The inner steps of searches and networks, on 32 points or units at once in vector registers.

Numba vectorises a distance along its coordinates, and must then add up the lanes for every point; and it sorts with
branches that cannot be predicted. With a point in each lane neither is needed. That takes a few lines of LLVM, which
compile for any processor.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamfold.kernels import Kernel, kernel

#: The points in a block.
LANES = 32
_FLOATS, _WHOLES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
#: A *key* is the bits of a squared distance, with the point's number in place of the last ones. Keys sort by distance.
_NUMBER = 2**13 - 1
NO_KEY = int(np.array(np.inf).view(np.int64))


def _step(definition: Callable[..., Any]) -> Kernel:
    """A step is defined by the code that it generates, and only kernels can call it."""
    return intrinsic(definition)


def blocks_of(points: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Blocks × coordinates × lanes, with each point in the lane that `places` counts to. Spare lanes are infinite."""
    shape = places.max(initial=-1) // LANES + 1, points.shape[1], LANES
    # A vector that lies across two lines of the cache takes twice as long to load.
    room = np.empty(math.prod(shape) + 16, np.float32)
    blocks = room[-room.ctypes.data % 64 // 4 :][: len(room) - 16].reshape(shape)
    blocks.fill(np.inf)
    _fill(blocks, points.astype(np.float32, "C", copy=False), places)
    return blocks


@kernel
def _fill(blocks: np.ndarray, points: np.ndarray, places: np.ndarray) -> None:
    for i in range(len(places)):
        block, lane = np.uint64(places[i] // LANES), np.uint64(places[i] % LANES)
        for j in range(np.uint64(points.shape[1])):
            blocks[block, j, lane] = points[i, j]


@kernel
def key_of(square: float, number: int) -> int:
    return np.float64(square).view(np.int64) & ~_NUMBER | number  # pyright: ignore


@kernel
def square_of(key: int) -> float:
    return np.int64(key & ~_NUMBER).view(np.float64)  # pyright: ignore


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


def _row(context: Any, builder: Any, kind: Any, array: Any, row: Any, element: Any) -> Any:
    """A pointer to a row of a C-ordered array. A slice would count references, at more than a step's cost."""
    parts = context.make_array(kind)(context, builder, array)
    offset = builder.mul(row, builder.extract_value(parts.strides, 0))
    return cgutils.pointer_add(builder, parts.data, offset, element.as_pointer())


def _call(builder: Any, name: str, result: Any, *values: Any, fastmath: tuple[str, ...] = ()) -> Any:
    form = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, form, name), values, fastmath=fastmath)


def _summed(kinds: tuple[Any, Any, Any], factors: Callable[[Any, Any, Any], tuple[Any, Any]]) -> Any:
    """A sum over coordinates, of the product of the `factors` of the query's coordinate and the block's."""

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        query, block, out = (
            _row(context, builder, kind, arguments[2 * place], arguments[2 * place + 1], element)
            for place, (kind, element) in enumerate(zip(kinds, (ir.FloatType(), _FLOATS, _FLOATS), strict=True))
        )
        width = builder.extract_value(context.make_array(kinds[1])(context, builder, arguments[2]).shape, 1)
        # Two sums in turn, so that neither waits for its last addition.
        even, odd = (cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(2))
        zero, one, two = map(width.type, range(3))

        def add(sums: Any, coordinate: Any) -> None:
            own = _splat(builder, builder.load(builder.gep(query, [coordinate])), _FLOATS)
            terms = *factors(builder, own, builder.load(builder.gep(block, [coordinate]), align=4)), builder.load(sums)
            builder.store(_call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *terms), sums)

        first = builder.and_(width, one)
        with builder.if_then(builder.icmp_unsigned("!=", first, zero)):
            add(odd, zero)
        with cgutils.for_range_slice(builder, first, width, two) as (coordinate, _):
            add(even, coordinate)
            add(odd, builder.add(coordinate, one))
        builder.store(builder.fadd(builder.load(even), builder.load(odd)), out, align=4)

    return types.void(kinds[0], types.intp, kinds[1], types.intp, kinds[2], types.intp), build


@_step
def measure(_: Any, queries: Any, q: Any, blocks: Any, block: Any, squares: Any, row: Any) -> Any:
    """Put the squared distances from query `q` to the points of a block in a row of `squares`. All are float32."""
    return _summed((queries, blocks, squares), lambda builder, own, theirs: (builder.fsub(own, theirs),) * 2)


@_step
def multiply(_: Any, inputs: Any, start: Any, blocks: Any, block: Any, sums: Any, at: Any) -> Any:
    """Put the dot products of `inputs` from `start` on, with the points of a block, in `sums` from `at` on."""
    return _summed((inputs, blocks, sums), lambda _, own, theirs: (own, theirs))


@_step
def least_lane(_: Any, squares: Any, row: Any) -> Any:
    """The first lane that has the least in a row of squared distances."""

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        # Floats that are not negative are in the order of their bits.
        bits = builder.load(_row(context, builder, squares, arguments[0], arguments[1], _WHOLES), align=4)
        least = _call(builder, f"llvm.vector.reduce.umin.v{LANES}i32", ir.IntType(32), bits)
        equal = builder.bitcast(builder.icmp_unsigned("==", bits, _splat(builder, least, _WHOLES)), ir.IntType(LANES))
        return builder.zext(builder.cttz(equal, ir.IntType(1)(1)), ir.IntType(64))

    return types.uint64(squares, types.intp), build


@_step
def lanes_within(_: Any, squares: Any, row: Any, limit: Any) -> Any:
    """How many in a row of squared distances are at most `limit`."""

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        values = builder.load(_row(context, builder, squares, arguments[0], arguments[1], _FLOATS), align=4)
        within = builder.fcmp_ordered("<=", values, _splat(builder, arguments[2], _FLOATS))
        return builder.zext(builder.ctpop(builder.bitcast(within, ir.IntType(LANES))), ir.IntType(64))

    return types.int64(squares, types.intp, types.float32), build


@kernel
def keep_least(keys: np.ndarray, count: int) -> None:
    """The first row of `keys` is in order. Keep in it the least of itself and the first `count` of the second row."""
    _keep_least(keys, count)


@_step
def _keep_least(_: Any, keys: Any, count: Any) -> Any:
    """A bitonic sort of the new keys, and a bitonic merge. Keys are compared as floats, which is quicker."""

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        def extreme(name: str, one: Any, other: Any) -> Any:
            return _call(builder, f"llvm.{name}num.v{LANES}f64", _DOUBLES, one, other, fastmath=("nnan", "nsz"))

        def exchanged(values: Any, step: int, run: int) -> Any:
            """Order each lane with the one `step` away. Runs of `run` lanes go up and down in turn."""
            others = builder.shuffle_vector(values, values, _WHOLES([lane ^ step for lane in range(LANES)]))
            picks = [lane + LANES * (bool(lane & step) != bool(lane & run)) for lane in range(LANES)]
            return builder.shuffle_vector(
                extreme("min", values, others), extreme("max", values, others), _WHOLES(picks)
            )

        kept, new = (_row(context, builder, keys, arguments[0], ir.IntType(64)(row), _DOUBLES) for row in (0, 1))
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

    return types.void(keys, types.intp), build
