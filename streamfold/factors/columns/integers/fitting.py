"""Small regressions that outliers do not spoil: forward selection, with reweighted least squares at each step."""

import numpy as np

from streamfold.factors.columns.integers.estimates import residual_bits
from streamfold.factors.columns.integers.series import MOST_TERMS
from streamfold.kernels import kernel, summing_kernel


@kernel
def bit_count(mask: int) -> int:
    count = 0
    while mask:
        mask &= mask - 1
        count += 1
    return count


@summing_kernel
def _products(rows: np.ndarray, count: int, vector: np.ndarray, products: np.ndarray) -> None:
    for row in range(count):
        total = 0.0
        for i in range(len(vector)):
            total += rows[row, i] * vector[i]
        products[row] = total


@summing_kernel
def _reweigh(residuals: np.ndarray, present: np.ndarray, trust: np.ndarray) -> float:
    """Cauchy's weights, at the residuals' scale, which is returned."""
    scale, count = 0.0, 1e-9
    for i in range(len(trust)):
        scale += abs(residuals[i]) * present[i]
        count += present[i]
    scale = scale / count + 0.1
    for _ in range(2):
        total = 0.0
        for i in range(len(trust)):
            total += min(abs(residuals[i]), scale) * present[i]
        scale = 1.5 * total / count + 0.1
    for i in range(len(trust)):
        trust[i] = present[i] / (1 + (residuals[i] * (0.5 / scale)) ** 2)
    return scale


@kernel
def _solve(terms: np.ndarray, count: int, target: np.ndarray, trust: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The weights of the first `count` terms by weighted least squares. Sets `residuals`."""
    system, weights = np.empty((count + 1, count)), np.empty(count)
    for row in range(count + 1):
        for i in range(len(target)):
            residuals[i] = trust[i] * (terms[row, i] if row < count else target[i])
        _products(terms, min(row + 1, count), residuals, weights)
        for column in range(min(row + 1, count)):
            system[row, column] = weights[column]
    for column in range(count):  # Cholesky's method; the last row becomes the forward solution
        for row in range(column, count + 1):
            rest = system[row, column]
            for k in range(column):
                rest -= system[row, k] * system[column, k]
            system[row, column] = np.sqrt(max(rest, 1e-12)) if row == column else rest / system[column, column]
    for i in range(len(target)):
        residuals[i] = target[i]
    for row in range(count - 1, -1, -1):
        weight = system[count, row]
        for k in range(row + 1, count):
            weight -= system[k, row] * weights[k]
        weights[row] = weight = weight / system[row, row]
        for i in range(len(target)):
            residuals[i] -= weight * terms[row, i]
    return weights


@kernel
def fit(
    pool: np.ndarray,
    norms: np.ndarray,
    own: int,
    present: np.ndarray,
    chains: np.ndarray,
    chain: int,
    longest: int,
    price: float,
    term_price: float,
    chosen: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Predict row `own` of `pool` from rows before it. Returns the weights of the `chosen`, and the residuals' scale.

    The rows have mean 0, and `norms` are their sums of squares. `chains` are the series that each one needs, as
    masks. A series that is added to `chain` must save `price` bits, and the chain holds at most `longest`.
    """
    size, target = pool.shape[1], pool[own]
    terms, basis = np.empty((MOST_TERMS + 1, size)), np.empty((MOST_TERMS, own))
    residuals, trust, whole = np.empty(size), np.empty(size), np.empty(size, np.int64)
    left, products = np.empty(own), np.empty(own)
    for i in range(size):
        terms[0, i], residuals[i] = 1.0, target[i]
    for row in range(own):
        left[row] = norms[row]
    best, best_weights, best_scale, paid = np.inf, np.zeros(1), 0.0, 0.0
    for count in range(MOST_TERMS + 1):
        weights = _solve(terms, count + 1, target, trust if count else present, residuals)
        scale = _reweigh(residuals, present, trust)
        for _ in range(4):
            weights = _solve(terms, count + 1, target, trust, residuals)
            before, scale = scale, _reweigh(residuals, present, trust)
            if scale > 0.93 * before:
                break
        held = np.int64(0)
        for i in range(size):
            whole[np.uint64(held)] = np.int64(np.rint(min(max(residuals[i], -1e18), 1e18)))
            held += present[i] > 0
        bits = residual_bits(whole, held, np.int64(0)) + paid
        if not bits < best:
            break
        best, best_weights, best_scale = bits, weights, scale
        if count == MOST_TERMS or bits - paid < price:
            break
        spread = 1e-9
        for i in range(size):
            residuals[i] *= trust[i]
            spread += residuals[i] ** 2
        _products(pool, own, residuals, products)
        pick, most = -1, 0.0
        for row in range(own):
            if left[row] > 1e-13 * norms[row] and bit_count(chain | chains[row]) <= longest:
                explained = min(products[row] ** 2 / (left[row] * spread) * size / held, 0.999)
                gain = -held * np.log2(1 - explained) - price * bit_count(chains[row] & ~chain) - term_price
                if gain > most:
                    pick, most = row, gain
        if pick < 0:
            break
        paid += price * bit_count(chains[pick] & ~chain) + term_price
        chosen[count], chain, length = pick, chain | chains[pick], np.sqrt(left[pick])
        for i in range(size):
            terms[count + 1, i] = pool[pick, i]
        _products(pool, own, pool[pick], products)
        for row in range(own):
            for k in range(count):
                products[row] -= basis[k, row] * basis[k, pick]
            basis[count, row] = products[row] / length
            left[row] -= basis[count, row] ** 2
    return best_weights[1:], best_scale
