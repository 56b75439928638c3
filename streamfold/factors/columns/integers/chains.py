"""Chains: all the series that must be decoded before one can be. They are kept short, for queries on few columns."""

import numpy as np

#: The most series in a chain, and the bits a tuple that each of them must save.
LONGEST, PRICE = 4, 0.05
#: A chain is a mask of places in a group. This one is too long for any use.
UNUSABLE = (1 << 62) - 1
#: The charge in bits a tuple, by a chain's length.
CHARGES = np.where(np.arange(64) <= LONGEST, PRICE * np.arange(64), np.inf)
#: About what it costs, in bits, to name another series in the stored bytes.
NAMING = 40
