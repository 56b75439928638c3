import numpy as np
import pandas as pd
import pytest

from streamfold import GridClusterer
from streamfold.grid.cells import Cells
from streamfold.grid.publish.sample import ABSENT


def sampled(data, **settings):
    grid = GridClusterer(window=len(data), slide=len(data), **settings)
    (update,) = grid.update(data)
    return update, Cells.from_bytes(grid.cells.to_bytes())


def test_each_cluster_is_drawn_at_its_own_values_in_any_column_however_small_it_is():
    random, small = np.random.default_rng(0), np.arange(20_000) % 25 == 0
    frame = pd.DataFrame({name: random.normal(20 * small, 1) for name in "abcd"})
    frame["bytes"] = np.exp(random.normal(3 + 9 * small, 1.5))
    frame["kind"] = np.where(small, "rare", "usual")
    update, cells = sampled(frame)
    sample, (rare, usual) = cells.sample(), sorted(update.clusters, key=lambda cluster: cluster.distinct)
    columns = {column.name: (column, steps) for column, steps in zip(sample.columns, sample.steps, strict=True)}
    assert (sample.ids == rare.id).sum() > 100 and len(sample.ids) < 900
    for cluster, kind, mean in (rare, "rare", 20), (usual, "usual", 0):
        own = sample.ids == cluster.id
        column, steps = columns["c"]
        assert (column.low + column.step * steps[own]).mean() == pytest.approx(mean, abs=0.3)
        column, steps = columns["kind"]
        assert {column.levels[step] for step in steps[own]} == {kind}
    column, steps = columns["bytes"]
    values = column.knee * np.sinh(column.low + column.step * steps[(sample.ids == rare.id) & (steps != ABSENT)])
    assert np.log(values).mean() == pytest.approx(12, abs=0.5)


def test_two_numbers_beside_a_category_are_drawn_as_themselves():
    random, right = np.random.default_rng(0), np.arange(4000) % 2
    frame = pd.DataFrame({"x": random.normal(10 * right), "y": random.normal(10 * right), "kind": right.astype(str)})
    _, cells = sampled(frame, categories=["kind"])
    assert cells.density_map().axes == ("x", "y")
    assert [column.name for column in cells.sample().columns] == ["x", "y", "kind"]


def test_two_plain_columns_need_no_sample_and_a_sketch_has_components():
    random = np.random.default_rng(0)
    assert sampled(random.normal(size=(2000, 2)))[1].sample() is None
    sample = sampled(random.normal(size=(2000, 200)))[1].sample()
    assert [column.derived for column in sample.columns] == [True, True]
