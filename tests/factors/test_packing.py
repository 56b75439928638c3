import numpy as np
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from streamfold.factors.matrices import dense
from streamfold.factors.section.copies import Copies
from streamfold.factors.section.packing import Magnitudes, Quanta
from tests.factors.support import stored

quick = settings(max_examples=60, deadline=None, derandomize=True)
shapes = array_shapes(min_dims=2, max_dims=2, max_side=60)
decimals = st.builds(lambda whole, places: whole / 10**places, st.integers(-(10**9), 10**9), st.integers(0, 6))


@quick
@given(arrays(np.float64, shapes, elements=decimals | st.floats(allow_infinity=False)), st.booleans())
def test_provisional_tuples_come_back_exactly(X, sparse):
    section = stored(sp.csr_array(X) if sparse else X, provisional=True)
    assert section.tolerance == 0
    assert np.array_equal(dense(section.values()), X, equal_nan=True)


@quick
@given(st.integers(0, 2**32), st.sampled_from([2, 255, 256, 257, 70_000]), st.sampled_from([np.float32, np.float64]))
def test_counters_and_repeats_come_back_exactly_whichever_filter_they_take(seed, size, dtype):
    random = np.random.default_rng(seed)
    rising = np.arange(1000) % size * 7.0
    for column in rising, -np.cumsum(rising), np.round(random.integers(size, size=1000) / 100, 2):
        X = np.column_stack([column, column + 1]).astype(dtype)
        assert np.array_equal(stored(X).values(), X)


@quick
@given(arrays(np.int32, shapes, elements=st.integers(-3, 3) | st.integers(-(2**31), 2**31 - 1)), st.booleans())
def test_quanta_hold_any_integers(multiples, sparse):
    steps = Magnitudes.above(np.arange(len(multiples)) + 1.0)
    quanta = Quanta.of(sp.csr_array(multiples) if sparse else multiples, steps)
    rows = np.arange(len(multiples))[::-2]
    assert np.array_equal(dense(quanta.matrix(sparse, rows)), (multiples * steps.take()[:, None])[rows])


@quick
@given(arrays(np.float64, 50, elements=st.floats(0, 1e300)))
def test_magnitudes_round_up_and_not_by_much(values):
    rounded = Magnitudes.above(values).take()
    assert (values <= rounded).all()
    assert (rounded <= np.maximum(1.07 * values, values.max() / 2**15) + 1e-320).all()


def test_sparse_tuples_with_the_same_values_in_other_columns_are_not_copies():
    X = sp.csr_array(np.tile(np.eye(9), (5, 1)))
    copies, rows = Copies.of(X)
    assert copies.counts().tolist() == [5] * 9
    assert (rows[copies.rows_of()] != X).nnz == 0
