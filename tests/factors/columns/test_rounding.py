"""Rounding on request."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfold.factors.columns.encoding import encode
from streamfold.factors.columns.rounding import choose_steps, rounded
from tests.factors.columns.support import SHAPES, assert_same, table


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    size=st.sampled_from([0, 1, 5, 300]),
    shapes=st.lists(st.sampled_from(SHAPES), min_size=1, max_size=8),
    precision=st.sampled_from([None, 1e-9, 0.005, 0.05, 0.3, 250, 1e12]),
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning:tests.factors.columns.test_rounding")
def test_rounding_keeps_zeros_order_types_and_its_bound(seed, size, shapes, precision):
    exact = table(seed, size, shapes)
    floats = [field.name for field in exact.schema if pa.types.is_floating(field.type)]
    steps = choose_steps(exact, 0.1, dict.fromkeys(floats, precision) if precision else None)
    moved = rounded(exact, steps)
    assert set(steps) <= set(floats) and moved.schema == exact.schema
    assert_same(moved.drop_columns(list(steps)), exact.drop_columns(list(steps)))
    for name, step in steps.items():
        assert moved[name].is_null().equals(exact[name].is_null()) and f"{step:e}"[:8] in (
            "1.000000",
            "2.000000",
            "5.000000",
        )
        before, after = exact[name].to_numpy(), moved[name].to_numpy()
        finite = np.isfinite(before)
        np.testing.assert_array_equal(before[~finite], after[~finite])
        before, after = before[finite], after[finite]
        errors = np.abs(after.astype(float) - before)
        assert (errors <= step / 2 * (1 + 1e-12) + np.spacing(np.abs(after))).all() and errors.max() <= (
            precision or np.inf
        )
        assert not after[before == 0].any()
        assert np.array_equal(np.sort(after), after[np.argsort(before)])


@pytest.mark.parametrize(
    ("groups", "apart", "keyed"), [(3, 500, False), (12, 3, False), (3, 0.5, True), (700, 0.01, True)]
)
def test_the_step_follows_the_variation_within_groups(groups, apart, keyed):
    random = np.random.default_rng(0)
    group = random.integers(groups, size=20_000)
    values = 20 + apart * group + random.normal(0, 0.15, len(group))
    columns = {"pressure": values} | ({"machine": group.astype(str)} if keyed else {})
    assert choose_steps(pa.table(columns), 0.1) == {"pressure": 0.02}


def test_a_steady_machine_is_not_rounded_like_its_noisy_neighbours():
    random = np.random.default_rng(0)
    machine = random.integers(10, size=5000)
    values = 100 + random.normal(0, np.where(machine == 7, 0.15, 30))
    assert choose_steps(pa.table({"load": values, "machine": machine}), 0.1) == {"load": 0.02}


def test_markers_outliers_and_zeros_do_not_coarsen_the_step():
    values = np.random.default_rng(0).normal(50, 1.5, 5000)
    values[::30], values[1::3], values[5] = -9999, 0, 1e30
    assert choose_steps(pa.table({"load": values}), 0.1) == {"load": 0.2}


def test_whole_numbers_and_decimals_are_rounded_only_to_a_precision():
    prices = pa.array([Decimal("1.26"), None, Decimal("-7.01"), Decimal("90.99")] * 9, pa.decimal128(6, 2))
    exact = pa.table({"price": prices, "count": [14, 2**62 + 6, None, -26] * 9, "whole": np.arange(36.0) * 1001})
    assert choose_steps(exact, 0.5) == {} == choose_steps(exact, 0.5, {"price": 0.001, "count": 0.4, "whole": 0})
    steps = choose_steps(exact, 0.5, {"price": 0.05, "count": 5})
    assert steps == {"price": 0.1, "count": 10}
    found = rounded(exact, steps)[:4]
    assert found["price"].to_pylist() == [Decimal("1.3"), None, Decimal(-7), Decimal(91)]
    assert found["count"].to_pylist() == [10, 2**62 + 6, None, -30]


def test_rounded_noise_takes_no_more_than_its_entropy():
    exact = pa.table({"x": np.random.default_rng(0).normal(0, 1.2, 20_000)})
    steps = choose_steps(exact, 0.1)
    assert 8 * len(encode(rounded(exact, steps))) / 20_000 < np.log2(1.2 * 4.133 / steps["x"]) + 0.1
