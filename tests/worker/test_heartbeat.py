import time
from types import SimpleNamespace

import pytest

from streamfold.agents.runtime.figures import PartitionFigures
from streamfold.agents.runtime.heartbeat import Heartbeat


def test_the_rate_has_what_was_read_before_the_first_beat():
    figures = PartitionFigures(assigned=time.monotonic() - 100)
    figures.read(5000)
    context = SimpleNamespace(
        figures=SimpleNamespace(partitions={0: figures}, grids={}),
        config=SimpleNamespace(topic="in"),
        agreement=SimpleNamespace(terms=None),
    )
    (pulse,) = Heartbeat(context).pulses().values()
    assert pulse.rate == pytest.approx(50, rel=0.05)
