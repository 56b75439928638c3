"""The two small neural networks that weigh evidence. `python -m benchmarks.fitting` writes their weights."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamfold.grid.lanes import LANES, blocks_of, multiply
from streamfold.kernels import summing_kernel

WEIGHTS = Path(__file__).with_name("weights.json")


class Network(NamedTuple):
    """Two hidden layers of rectified units, each a whole number of blocks, and one output."""

    first: np.ndarray
    second: np.ndarray
    last: np.ndarray
    #: Of each layer's units in turn.
    biases: np.ndarray

    @classmethod
    def of(cls, layers: Sequence[ArrayLike]) -> "Network":
        """Each layer has a row for each unit: its weights, and then its bias."""
        first, second, last = rows = [np.array(layer, np.float32) for layer in layers]
        first, second = (blocks_of(layer[:, :-1], np.arange(len(layer))) for layer in (first, second))
        return cls(first, second, last[0, :-1], np.concatenate([layer[:, -1] for layer in rows]))

    def scratch(self) -> np.ndarray:
        return np.empty(len(self.biases), np.float32)

    def log_odds(self, terms: np.ndarray) -> np.ndarray:
        """For each row of terms."""
        odds = np.empty(len(terms))
        _weigh_rows(self, terms, self.scratch(), odds)
        return odds


class Weights(NamedTuple):
    #: That two groups are different clusters, and that a cell is noise.
    boundary: Network
    noise: Network


@cache
def fitted() -> Weights:
    saved = json.loads(WEIGHTS.read_text())
    return Weights(*(Network.of(saved[name]) for name in Weights._fields))


@summing_kernel
def _layer(inputs: np.ndarray, blocks: np.ndarray, biases: np.ndarray, units: np.ndarray, first: int) -> None:
    """Its units are those from the `first` on."""
    for block in range(len(blocks)):
        multiply(inputs, 0, blocks, block, units, first + block * LANES)
    for unit in range(np.uint64(first), np.uint64(first + len(blocks) * LANES)):
        units[unit] = max(units[unit] + biases[unit], np.float32(0))


@summing_kernel
def weigh(network: Network, terms: np.ndarray, scratch: np.ndarray) -> float:
    """The log odds for one row of float32 terms."""
    second, odds = len(network.first) * LANES, network.biases[-1]
    _layer(terms, network.first, network.biases, scratch, np.int64(0))
    _layer(scratch, network.second, network.biases, scratch, second)
    for unit in range(np.uint64(len(network.last))):
        odds += scratch[np.uint64(second) + unit] * network.last[unit]
    return odds


@summing_kernel
def _weigh_rows(network: Network, terms: np.ndarray, scratch: np.ndarray, odds: np.ndarray) -> None:
    for row in range(len(terms)):
        odds[row] = weigh(network, terms[row], scratch)
