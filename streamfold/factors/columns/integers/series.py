"""A series of integers, in memory and as it is stored."""

from dataclasses import dataclass

import msgspec
import numpy as np

from streamfold.kernels import kernel

# Each value is stored as a token. The first four need no more; the others name a bin, and bits say where in it.
#: Holes: a missing value, and one that its column keeps aside.
NULL, ASIDE = 1, 2
#: A category that has not been seen before: the next code.
NEW = 3
#: The same value as in the tuple that it is compared with.
SAME = 4
FIRST_BIN = 5

# Modes: how a value follows from its token and bits.
PLAIN, COUNTER, COPY, RUNS, MATCH, DIFFERENCE = range(6)
#: The modes from DIFFERENCE up add a drift to the earlier value: sixteenths of its own drift and of its own change.
#: In order: none, three moving averages, and three slopes.
DRIFTS = np.array([(0, 0), (5, -5), (10, -10), (14, -14), (0, 16), (4, 6), (12, 4)])

#: Of a regression.
MOST_TERMS = 4

# Contexts: what chooses the table of frequencies for a token.
NO_CONTEXT, TOKEN_BEFORE, OTHER_TOKEN, OTHER_VALUE = range(4)

#: The number of the series that says which distinct tuple each tuple is, where repeats are stored once.
REPEATS = -1


@dataclass
class Series:
    #: int64. A hole repeats the value before it, or the first value if there is none.
    values: np.ndarray
    #: uint8, NULL or ASIDE at each hole; None if there are no holes.
    marks: np.ndarray | None = None
    #: Whether the values are codes, numbered from 0 in the order in which they first appear.
    category: bool = False


class Coded(msgspec.Struct, array_like=True):
    """A stored series. The order of the fields is the stored format. Other series are named by their numbers."""

    data: bytes = b""
    mode: int = PLAIN
    #: What the first value is compared with.
    start: int = 0
    context: int = NO_CONTEXT
    #: The series that is copied, or that gives the context.
    source: int = 0
    #: Whether it holds only the first of each repeated tuple.
    once: bool = False
    #: A value is compared with that of the last tuple that agrees in these series; with none, of the tuple before.
    key: tuple[int, ...] = ()
    #: (bias + Σ weight × term) >> shift is subtracted first.
    terms: tuple[int, ...] = ()
    weights: tuple[int, ...] = ()
    shift: int = 0
    bias: int = 0
    #: Unless it is 0, a value is compared with that of so many tuples before, and there is no key.
    lag: int = 0

    @property
    def needs(self) -> set[int]:
        sources = [self.source] if self.mode == COPY or self.context >= OTHER_TOKEN else []
        return {*self.key, *self.terms, *sources, *[REPEATS] * self.once}


#: A constant series is stored as its value.
StoredSeries = Coded | int


@kernel
def fill_holes(values: np.ndarray, marks: np.ndarray) -> None:
    last = 0
    for i in range(len(values)):
        if marks[i] != NULL and marks[i] != ASIDE:
            last = values[i]
            break
    for i in range(len(values)):
        value = values[i]
        last = last if (marks[i] == NULL) | (marks[i] == ASIDE) else value
        values[i] = last
