"""How a column is made from its series of integers. The order of the fields is the stored format."""

from __future__ import annotations

import msgspec

from streamfold.factors.columns.integers.series import StoredSeries

#: In place of a number of decimals: the integers are the floats' bits, in the order of their values.
FLOAT_BITS = -1


class _Form(msgspec.Struct, array_like=True):
    pass


class NumberForm(_Form, tag=0):
    """Numbers, times or booleans. The series give integers, and a float is integer / 10**decimals."""

    decimals: int = 0
    #: integer = value × stride + remainder. With None, the next series holds the remainders.
    stride: int = 1
    remainder: int | None = 0
    #: Whether doubles were narrowed to singles first.
    single: bool = False
    #: Whether the last series is added to the floats' bits.
    nudged: bool = False
    #: If given, the first series holds ranks among these values.
    distinct: Nested | None = None
    #: The numbers of the tuples that are marked ASIDE.
    aside: Nested | None = None
    #: Unless it is 0, a float is integer × unit.
    unit: float = 0.0
    #: How many running sums turn the first series into the values.
    differences: int = 0


class TextForm(_Form, tag=1):
    """Strings or bytes. The series holds codes, and the distinct values are joined in `data`."""

    data: bytes
    #: The length of each, or how many there are if all are as long.
    lengths: Nested | int
    compressed: bool = False
    #: Whether `data` has all first bytes, then all second bytes, and so on.
    transposed: bool = False


class NullForm(_Form, tag=2):
    """No value at all, and no series."""


class DictionaryForm(_Form, tag=3):
    """An Arrow dictionary: its indices and its values."""

    indices: NumberForm
    dictionary: Nested


class ElementsForm(_Form, tag=4):
    """Lists of one length. A series marks the missing lists, and each element is a column."""

    elements: list[Form]


class ListForm(_Form, tag=5):
    """A series of lengths, and all values in one column."""

    values: Nested
    #: Whether `values` has all first elements, then all second ones, and so on.
    transposed: bool = False


class OpaqueForm(_Form, tag=6):
    """Any other type: an Arrow IPC stream in a zstd frame, and no series."""

    data: bytes


Form = NumberForm | TextForm | NullForm | DictionaryForm | ElementsForm | ListForm | OpaqueForm


class Nested(_Form):
    """A column within a column, with a length of its own."""

    size: int
    form: Form
    series: list[StoredSeries]
