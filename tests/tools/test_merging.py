import heapq

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from streamfold.app.replay.interleaving import merged
from streamfold.tuples.batch import Batch
from streamfold.tuples.profile import Column, Profile

PROFILE = Profile(columns=(Column(name="x", role="number"),))


def batches(times, partition, size):
    count = len(times)
    places = np.arange(count), np.zeros(count, np.int32)
    whole = Batch(PROFILE, np.zeros((count, 1)), pa.table({}), np.array(times, np.int64), *places, partition)
    return (whole[start : start + size] for start in range(0, count, size))


@given(
    st.lists(st.lists(st.integers(0, 12), max_size=30), min_size=1, max_size=4), st.integers(1, 9), st.integers(1, 9)
)
def test_each_slide_gets_the_tuples_of_a_one_by_one_merge_however_they_were_fetched(partitions, slide, size):
    tuples = [[(time, p, offset) for offset, time in enumerate(times)] for p, times in enumerate(partitions)]
    expected = [(p, offset) for _, p, offset in heapq.merge(*tuples)]
    stream = merged([batches(times, p, size) for p, times in enumerate(partitions)], slide)
    found = [(batch.partition, offset) for batch in stream for offset in batch.offsets.tolist()]
    assert len(found) == len(expected)
    for start in range(0, len(expected), slide):
        assert found[start : start + slide] == sorted(expected[start : start + slide])
