import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfold.archive.format.summary import Summary
from streamfold.grid.clusterer.arrays import batch_of
from streamfold.tuples.profile import Column, Profile

PROFILE = Profile(columns=(Column(name="a", role="number"), Column(name="b", role="number")))
VALUES = st.floats(-1e150, 1e150, allow_subnormal=False) | st.floats(101_275, 101_375) | st.just(np.nan)


@given(st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=30))
def test_a_number_has_the_statistics_of_the_values_that_are_not_missing(rows):
    found = Summary.of(batch_of(np.array(rows), PROFILE)).numbers
    for name, column in zip("ab", zip(*rows, strict=True), strict=True):
        if not (values := [value for value in column if value == value]):
            assert name not in found
            continue
        own, rounding = found[name], 1e-14 * max(map(abs, values)) + 1e-300
        assert (own.count, own.least, own.greatest) == (len(values), min(values), max(values))
        assert own.mean == pytest.approx(statistics.fmean(values), rel=0, abs=rounding)
        assert own.deviation == pytest.approx(statistics.pstdev(values), rel=0, abs=rounding)


def test_the_largest_values_and_constants_keep_their_deviations():
    found = Summary.of(batch_of(np.array([[1.7e308, 0.1], [-1.7e308, 0.1]] * 3), PROFILE)).numbers
    assert found["a"].deviation == pytest.approx(1.7e308)
    assert (found["b"].mean, found["b"].deviation) == (pytest.approx(0.1), 0)
