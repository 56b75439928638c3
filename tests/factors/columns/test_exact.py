"""Every table comes back as it was."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfold.errors import ArchiveError
from streamfold.factors.columns.decoding import decode
from streamfold.factors.columns.encoding import encode
from tests.factors.columns.support import SHAPES, assert_same, table


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    size=st.sampled_from([0, 1, 2, 7, 47, 150, 600, 2500]),
    shapes=st.lists(st.sampled_from(SHAPES), min_size=1, max_size=9),
    repeats=st.booleans(),
    cut=st.floats(0, 1),
)
def test_any_table_comes_back_bit_for_bit_however_it_is_cut(seed, size, shapes, repeats, cut):
    whole, cut = table(seed, size, shapes, repeats), int(cut * size)
    data = encode(pa.concat_tables([whole[:cut], whole[cut:]]))
    assert_same(decode(data), whole)
    assert_same(decode(encode(whole[cut:])), whole[cut:])
    for name in whole.column_names:
        assert_same(decode(data, [name]), whole.select([name]))


def test_a_table_of_several_groups_of_columns_comes_back():
    wide = table(1, 300, SHAPES * 10)
    data = encode(wide)
    assert_same(decode(data), wide)
    assert_same(decode(data, ["c150", "c3"]), wide.select(["c150", "c3"]))


def test_multiples_that_lie_farther_apart_than_the_greatest_float_come_back():
    sizes = np.arange(100, 170) * 1.01e306
    vast = pa.table({"x": np.append(sizes, -sizes)})
    assert_same(decode(encode(vast)), vast)


def test_chunks_with_different_dictionaries_keep_their_values():
    small = pa.dictionary(pa.int8(), pa.string())
    for first, second in (["a", "b"], ["b", "c"]), (range(100), range(100, 200)):
        chunks = [pa.array(map(str, words)).dictionary_encode().cast(small) for words in (first, second)]
        wanted = pa.table({"word": pa.chunked_array(chunks)})
        found = decode(encode(wanted))
        assert found.schema == wanted.schema and found.to_pydict() == wanted.to_pydict()


def test_rare_types_and_odd_names_come_back():
    columns = [
        pa.array([bytes(16), None], pa.uuid()),
        pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
        pa.array([(1, 2, 3), None], pa.month_day_nano_interval()),
        pa.array([[[1.5], []], [None]], pa.large_list(pa.list_(pa.float32()))),
        pa.array([[], None], pa.list_(pa.int8(), 0)),
        pa.array([[1], [2, 3]], pa.list_(pa.field("element", pa.int8(), nullable=False))),
        pa.array([1, None], pa.decimal32(5, 2)),
        pa.array([1, None], pa.time32("ms")),
    ]
    wanted = pa.table(columns, ["", "a", "a", "名", "b\0", "c", "d", "e"])
    assert_same(decode(encode(wanted, known=["d", "e", "a"]), known=["d", "e", "a"]), wanted)
    assert decode(encode(wanted), []).shape == decode(encode(wanted.select([]))).shape == (2, 0)


def test_a_frames_periods_and_intervals_come_back():
    frame = pd.DataFrame({"month": pd.period_range("2024-01", periods=3, freq="M"), "span": pd.interval_range(0, 3)})
    wanted = pa.Table.from_pandas(frame)
    assert_same(decode(encode(wanted)), wanted)


@pytest.mark.parametrize("size", [5, 3000])
def test_damage_anywhere_is_reported(size):
    data = encode(table(2, size, ["all bits", "walk", "spikes", "all bits"]))
    for place in np.unique(np.r_[0:12, np.linspace(0, len(data) - 1, 60).astype(int)]):
        for damaged in data[:place], data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]:
            with pytest.raises(ArchiveError):
                decode(damaged)
