"""Chains: all the series that must be decoded before one can be. They are kept short, for queries on few columns."""

import numpy as np

#: The most series in a chain. The first must save so many bits a tuple and this share of the series' own; the second
#: twice that, and so on.
LONGEST, PRICE, _SHARE = 4, 0.05, 0.035
#: A chain is a mask of places in a group. This one is too long for any use.
UNUSABLE = (1 << 62) - 1
_LENGTHS = np.where(np.arange(64) <= LONGEST, np.arange(64).cumsum(), np.inf)
#: About what it costs, in bits, to name another series in the stored bytes.
NAMING = 40


def charges(bits: float, tuples: int) -> np.ndarray:
    """By a chain's length, the bits that it must save a series whose `tuples` take so many `bits` without it."""
    return _LENGTHS * max(PRICE * tuples, _SHARE * bits)
