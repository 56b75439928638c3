"""Residuals: what Z·C leaves of a row, rounded as coarsely as the row's tolerance allows."""

import numpy as np

from streamfold.factors.matrices import entries, row_starts, with_entries
from streamfold.factors.section.packing import LADDER
from streamfold.kernels import summing_kernel
from streamfold.tuples.batch import Matrix

#: Less than this many steps rounds to zero. Zeros are the cheapest values to store, so they get more than their half.
_DEAD_ZONE = 0.62


def top_step(tolerances: np.ndarray) -> float:
    """The largest step worth trying."""
    return 4 * float(tolerances.max())


def quantise(misses: Matrix, tolerances: np.ndarray, top: float) -> tuple[Matrix, np.ndarray]:
    """Each row as whole multiples of a step on the ladder from `top`, and the rung of that step."""
    values = np.ascontiguousarray(entries(misses), np.float32)
    multiples, rungs = np.empty(len(values), np.int32), np.empty(misses.shape[0], np.uint8)
    _round_rows(values, row_starts(misses), tolerances**2, (top * LADDER).astype(np.float32), multiples, rungs)
    return with_entries(misses, multiples), rungs


def cost(multiples: Matrix) -> float:
    """About how many bits `multiples` take once they are entropy-coded."""
    values = entries(multiples)
    counts = np.unique(values[values != 0], return_counts=True)[1]
    cells = multiples.shape[0] * multiples.shape[1]
    counts = np.append(counts, max(cells - counts.sum(), 1))
    return float(counts @ np.log2(max(cells, 1) / counts))


@summing_kernel
def _round_rows(
    values: np.ndarray, starts: np.ndarray, goals: np.ndarray, steps: np.ndarray, out: np.ndarray, rungs: np.ndarray
) -> None:
    """Bisect for the largest step that keeps each row's squared error within its goal."""
    dead, limit, zero = np.float32(_DEAD_ZONE), np.float32(2**30), np.float32(0)
    for row in range(len(rungs)):
        these, result = values[starts[row] : starts[row + 1]], out[starts[row] : starts[row + 1]]
        coarse, fine = -1, len(steps) - 2
        while fine - coarse > 1:
            rung = (coarse + fine) // 2
            inverse, error = np.float32(1) / steps[rung], zero
            for place in range(len(these)):
                exact = these[place] * inverse
                miss = exact - (np.rint(exact) if abs(exact) > dead else zero)
                error += miss * miss
            coarse, fine = (
                (coarse, rung) if error * steps[rung] * np.float64(steps[rung]) <= goals[row] else (rung, fine)
            )
        inverse, rungs[row] = np.float32(1) / steps[fine], fine
        for place in range(len(these)):
            exact = these[place] * inverse
            result[place] = np.int32(np.rint(exact) if dead < abs(exact) < limit else zero)
