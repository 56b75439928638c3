"""How much a column varies within its groups: the tuples of one key, or the values of one level."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from streamfold.factors.columns.integers.sampling import sample_rows

_SAMPLE, _MOST_KEYS, _MOST_GROUPS = 2048, 8, 64
#: The variation is that of the steadiest groups that hold this share of the tuples.
_STEADIEST = 0.05
#: A gap between sorted values parts two levels if it is so many times the usual gap around it.
_WIDE_GAP = 40


class Groupings:
    """The ways in which a table's own columns group its tuples."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def variation(self, values: np.ndarray) -> float:
        """The least standard deviation within groups, by any key or by levels. Zeros, which stay, are left out."""
        values = values.astype(np.float64)
        present = np.flatnonzero(values)
        ordered = np.sort(values.take(present.take(sample_rows(len(present))[:_SAMPLE])))
        with np.errstate(all="ignore"):
            found = [_within(ordered, _levels(ordered))]
            for rows, groups in self._keys:
                sample = values.take(rows)
                found.append(_within(sample[sample != 0], groups[sample != 0]))
        return min((deviation for deviation in found if 0 < deviation < np.inf), default=0.0)

    @cached_property
    def _keys(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each key, a sample of the tuples of some of its groups, and the group of each."""
        words, numbers = [], []
        for column in self._table.columns:
            kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
            if kind in (pa.string(), pa.large_string(), pa.binary(), pa.bool_()) or pa.types.is_integer(kind):
                (numbers if pa.types.is_integer(kind) else words).append((column, kind))
        keys = []
        for column, kind in words + numbers:
            encoded = column.cast(kind).combine_chunks().dictionary_encode("encode")
            if 1 < (count := len(encoded.dictionary)) <= len(encoded) // 4:
                codes, stride = encoded.indices.to_numpy(), -(-count // _MOST_GROUPS)
                rows = np.flatnonzero(codes % stride == 0)
                rows = rows.take(sample_rows(len(rows))[: 2 * _SAMPLE])
                keys.append((rows, codes.take(rows) // stride))
                if len(keys) == _MOST_KEYS:
                    break
        return keys


def _levels(ordered: np.ndarray) -> np.ndarray:
    """The level of each sorted value."""
    gaps = np.diff(ordered)
    steps = np.flatnonzero(gaps)
    starts = np.zeros(len(ordered), np.int64)
    if len(steps):
        gaps = gaps[steps]
        widest, span = np.argsort(-gaps, kind="stable")[:_MOST_GROUPS], min(len(gaps), 65)
        around = np.clip(widest - span // 2, 0, len(gaps) - span)[:, None] + np.arange(span)
        usual = np.sort(gaps[around], axis=1)[:, (span - 1) // 2]
        starts[steps[widest[gaps[widest] > _WIDE_GAP * usual]] + 1] = 1
    return np.cumsum(starts)


def _within(values: np.ndarray, groups: np.ndarray) -> float:
    """0 if no group of four or more varies."""
    if not len(values):
        return 0.0
    counts = np.bincount(groups)
    one_of = np.zeros(len(counts))
    one_of[groups] = values
    apart = values - one_of[groups]  # exactly 0 in a constant group, as a distance from the mean may not be
    squares = np.bincount(groups, apart**2) - np.bincount(groups, apart) ** 2 / counts
    varied = (counts >= 4) & (squares > 0)
    if not varied.any():
        return 0.0
    deviations, counts = np.sqrt(squares[varied] / (counts[varied] - 1)), counts[varied]
    order = np.argsort(deviations)
    return float(deviations[order][np.searchsorted(np.cumsum(counts[order]), _STEADIEST * counts.sum())])
