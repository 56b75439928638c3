"""Chains: all the series that must be decoded before one can be. They are kept short, for queries on few columns."""

import numpy as np

#: The most series in a chain. The first must save so many bits a tuple and this share of the series' own; the second
#: twice that, and so on.
LONGEST, PRICE, _SHARE = 4, 0.05, 0.035
#: Fewer tuples than this are quick to read in any case, so their chains are cheaper.
_SLOW = 36_000
#: A chain is a mask of places in a group. This one is too long for any use.
UNUSABLE = (1 << 62) - 1
_LENGTHS = np.where(np.arange(64) <= LONGEST, np.arange(64).cumsum(), np.inf)
#: About what it costs, in bits, to name another series in the stored bytes.
NAMING = 40


def charges(bits: float, size: int) -> np.ndarray:
    """By a chain's length, the bits a tuple that it must save a series of `size` tuples, which take `bits` each."""
    return _LENGTHS * max(PRICE, _SHARE * bits) * min((size / _SLOW) ** 2 + 0.2, 1)
