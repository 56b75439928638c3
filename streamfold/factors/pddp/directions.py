"""A leaf's principal direction, by Lanczos steps. They need only products with its rows, so Z·C + R is never formed.

`parts` are Z, C and R. A leaf's `members` are its rows; `atoms` and `columns` are the only centroids and columns that
they use, so the work on a small leaf of sparse data is small too.
"""

from typing import Any

import numpy as np

from streamfold.factors.pddp.products import Rows, accumulate, project
from streamfold.kernels import kernel


@kernel
def moments(members: np.ndarray, weights: np.ndarray, values: np.ndarray) -> tuple[Any, Any]:
    """The members' weight, and the weighted sum of their `values`."""
    weight, energy = 0.0, 0.0
    for row in members:
        weight += weights[row]
        energy += weights[row] * values[row]
    return weight, energy


@kernel
def combine(
    parts: tuple[Rows, Rows, Rows],
    members: np.ndarray,
    atoms: np.ndarray,
    columns: np.ndarray,
    factors: np.ndarray,
    loads: np.ndarray,
    vector: np.ndarray,
) -> None:
    """vector = the sum of factors[i] × (Z·C + R)[i] over the members."""
    for column in columns:
        vector[column] = 0.0
    for atom in atoms:
        loads[atom] = 0.0
    if len(atoms):
        accumulate(parts[0], members, factors, loads)
        accumulate(parts[1], atoms, loads, vector)
    accumulate(parts[2], members, factors, vector)


@kernel
def find_sides(
    parts: tuple[Rows, Rows, Rows],
    members: np.ndarray,
    atoms: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    weight: float,
    accuracy: float,
    vector: np.ndarray,
    loads: np.ndarray,
    sides: np.ndarray,
    basis: np.ndarray,
    tridiagonal: np.ndarray,
) -> None:
    """Leave in `sides` each member's weighted distance from the hyperplane. Each turn of the loop is a Lanczos step."""
    alphas, betas, mix = tridiagonal[0], tridiagonal[1], tridiagonal[2]
    size, last = len(columns), False
    for place in range(len(members)):
        sides[members[place]] = (place + 1) ** 2 * 0.6180339887498949 % 1.0
    for step in range(-1, len(alphas) + 1):
        if step >= 0:
            project(parts[2], members, vector, sides, 0.0)
            if len(atoms):
                project(parts[1], atoms, vector, loads, 0.0)
                project(parts[0], members, loads, sides, 1.0)
        mean, alpha, beta = moments(members, weights, sides)[1] / weight, 0.0, 0.0
        for row in members:
            alpha += weights[row] * (sides[row] - mean) ** 2
            sides[row] = weights[row] * (sides[row] - mean)
        if last:
            return
        if step + 1 < len(alphas):
            combine(parts, members, atoms, columns, sides, loads, vector)
            for place in range(size):
                column = columns[place]
                if step >= 0:
                    vector[column] -= alpha * basis[step * size + place]
                if step >= 1:
                    vector[column] -= betas[step - 1] * basis[(step - 1) * size + place]
                beta += vector[column] ** 2
            beta = beta**0.5
        if step >= 0:
            alphas[step], betas[step] = alpha, beta
            last = not _leading_eigenvector(alphas[: step + 1], betas, mix) > accuracy
        for place in range(size):
            if last:
                value = 0.0
                for earlier in range(step + 1):
                    value += mix[earlier] * basis[earlier * size + place]
                vector[columns[place]] = value
            else:
                vector[columns[place]] = basis[(step + 1) * size + place] = vector[columns[place]] / beta


@kernel
def _leading_eigenvector(alphas: np.ndarray, betas: np.ndarray, mix: np.ndarray) -> float:
    """Put that of the Lanczos matrix in `mix`, by bisection on its eigenvalue; return its relative residual."""
    low, high = 0.0, 0.0
    for place in range(len(alphas)):
        low, high = max(low, alphas[place]), high + alphas[place]
    for _ in range(50 if len(alphas) > 1 else 0):
        middle = (low + high) / 2
        pivot = middle - alphas[0]
        for place in range(1, len(alphas)):
            if pivot > 0:
                pivot = middle - alphas[place] - betas[place - 1] ** 2 / pivot
        low, high = (low, middle) if pivot > 0 else (middle, high)
    mix[len(alphas) - 1], norm, pivot = 1.0, 1.0, high - alphas[len(alphas) - 1]
    for place in range(len(alphas) - 2, -1, -1):
        mix[place] = mix[place + 1] * pivot / betas[place]
        norm += mix[place] ** 2
        pivot = high - alphas[place] - betas[place] ** 2 / pivot
    return betas[len(alphas) - 1] / (high * norm**0.5)
