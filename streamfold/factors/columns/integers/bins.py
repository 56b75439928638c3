"""Bins for residuals: intervals whose sizes are powers of two, narrow where the density changes."""

import numpy as np

from streamfold.factors.columns.integers.bits import bit_length, minus
from streamfold.factors.columns.integers.series import FIRST_BIN
from streamfold.kernels import kernel

#: About what a bin costs in the stored tables, and what it costs to have more than one.
_BIN_BITS, _CODER_BITS = 12.0, 30.0


@kernel
def grade(value: int, digits: int) -> int:
    """Numbers the integers in order, keeping only `digits` binary digits after the first."""
    sign = value >> 63
    dropped = max(bit_length(value ^ sign) - digits - 1, 0)
    return ((dropped << digits) + ((value ^ sign) >> dropped)) ^ sign


@kernel
def middle(values: np.ndarray, count: int) -> int:
    """The median of up to 15 of the first `count` values."""
    step = (count + 14) // 15
    for i in range(0, count, step):
        below, equal = 0, 0
        for j in range(0, count, step):
            below += values[j] < values[i]
            equal += values[j] == values[i]
        if below <= (count - 1) // step // 2 < below + equal:
            return values[i]
    return 0


@kernel
def assign_bins(residuals: np.ndarray, tokens: np.ndarray, lows: np.ndarray, widths: np.ndarray) -> int:
    """Give each token that is 0 its residual's bin. Sets each bin's least value and bits, and counts the tokens.

    Intervals are halved, from the two that meet at the median down, wherever that saves more than a bin costs.
    """
    size, probes, count, i = len(residuals), np.empty(16, np.int64), np.int64(0), 0
    while i < size and count < 15:
        probes[count] = residuals[i]
        count += tokens[i] == 0
        i += 1 if tokens[i] else size // 15 + 1
    if not count:
        return FIRST_BIN
    centre, least, greatest, total = middle(probes, count), np.int64(0), np.int64(0), 0
    for i in range(size):
        value = minus(residuals[i], centre) & -np.int64(tokens[i] == 0)
        least, greatest, total = min(least, value), max(greatest, value), total + (tokens[i] == 0)
    digits = max(min(10, bit_length(total) - 3), 0)
    first, last = grade(least, digits), grade(greatest, digits)
    # Each token that is set already has a place of its own after the grades.
    graded, grades = np.empty(size, np.uint32), last - first + 1
    if grades - 1 == minus(greatest, least):
        for i in range(size):
            graded[i] = grades + tokens[i] if tokens[i] else residuals[i] - centre - first
    else:
        for i in range(size):
            mask = -np.int64(tokens[i] == 0)
            graded[i] = (grade(minus(residuals[i], centre), digits) - first - grades & mask) + grades + tokens[i]
    below = np.zeros(grades + FIRST_BIN + 1, np.int32)
    for i in range(size):
        below[graded[i] + np.uint32(1)] += 1
    for i in range(grades):
        below[i + 1] += below[i]

    # A node is its least value, its bits, its first and last grades, and its first child.
    fewest = max(total >> 8, 2)
    nodes = np.empty((min(total // fewest * 130, 4 * len(below)) + 260, 5), np.int64)
    bits = np.empty(len(nodes))
    nodes[0, 1], nodes[1, 1] = bit_length(~least) if least < 0 else 0, bit_length(greatest)
    nodes[0, 0], nodes[1, 0] = -1 << nodes[0, 1], 0
    node, count = 0, 2
    while node < count:
        low, width = nodes[node, 0], nodes[node, 1]
        start, end = grade(low, digits), grade(low | ~(-1 << width), digits)
        nodes[node, 2] = min(max(start - first, 0), grades)
        nodes[node, 3] = min(max(end + 1 - first, 0), grades)
        held = below[nodes[node, 3]] - below[nodes[node, 2]]
        bits[node] = held * (width + np.log2(total / held)) if held else 0.0
        nodes[node, 4] = 0
        if held >= fewest and start != end:
            nodes[node, 4] = count
            nodes[count, 0], nodes[count + 1, 0] = low, low + (1 << width - 1)
            nodes[count, 1] = nodes[count + 1, 1] = width - 1
            count += 2
        node += 1

    # `leaves` counts the bins under a node, and has a higher bit set if the node is split.
    best, leaves, price = np.empty(count), np.empty(count, np.int64), _BIN_BITS + min(total / 2000, 12.0)
    full = max(total / 16, 200.0)
    while True:
        for node in range(count - 1, -1, -1):
            held, child = below[nodes[node, 3]] - below[nodes[node, 2]], nodes[node, 4]
            best[node], leaves[node] = bits[node] + price * (held > 0), held > 0
            # A full bin is split even for no gain, since contexts may tell its halves apart.
            if child and (best[child] + best[child + 1] < best[node] or held > full):
                best[node], leaves[node] = best[child] + best[child + 1], leaves[child] + leaves[child + 1]
                leaves[node] += 1 << 32
        if (leaves[0] + leaves[1]) & 0xFFFFFFFF <= 256 - FIRST_BIN:
            break
        price, full = 1.5 * price, 1.5 * full

    token_of, token, width = np.empty(len(below), np.uint8), FIRST_BIN, bit_length(minus(greatest, least))
    # The bins are numbered from left to right. One bin for all needs no coder, and may be cheapest.
    stack, depth = np.empty(132, np.int64), 2
    stack[0], stack[1] = 1, 0
    if total == size and width < 64 and total * width <= best[0] + best[1] + _CODER_BITS:
        nodes[1, 0], nodes[1, 1], nodes[1, 2], nodes[1, 3], leaves[1], depth = least, width, 0, grades, 1, 1
    while depth:
        depth -= 1
        node = stack[depth]
        if leaves[node] >> 32:
            stack[depth], stack[depth + 1] = nodes[node, 4] + 1, nodes[node, 4]
            depth += 2
        elif leaves[node]:
            lows[token], widths[token] = nodes[node, 0] + centre, nodes[node, 1]
            for i in range(nodes[node, 2], nodes[node, 3]):
                token_of[np.uint64(i)] = token
            token += 1
    for i in range(FIRST_BIN):
        token_of[grades + i] = i
    for i in range(size):
        tokens[i] = token_of[graded[i]]
    return token
