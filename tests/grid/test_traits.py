import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from streamfold import GridClusterer
from streamfold.grid.traits.batches import describe
from streamfold.tuples import sources
from streamfold.tuples.settings import InputSettings
from tests.grid.support import blobs, events


def traffic(count=3000):
    """A fifth of the connections are refused."""
    random = np.random.default_rng(0)
    refused = np.arange(count) % 5 == 0
    return refused, pd.DataFrame(
        {
            "latency": random.normal(1000, 5, count),
            "errors": np.where(refused, 0.9, 0.1) + random.normal(0, 0.02, count),
            "flag": np.where(refused, "REJ", random.choice(["SF", "SF", "SF", "S0"], count)),
        }
    )


def test_a_cluster_and_its_event_say_what_it_is_in_the_users_units():
    refused, frame = traffic()
    grid = GridClusterer(slide=3000)
    [update] = grid.update(frame)
    labels = grid.predict(frame)
    [cluster] = [each for each in update.clusters if each.id == np.median(labels[refused])]
    flag, errors = sorted(cluster.traits, key=lambda trait: trait.column != "flag")
    others = pytest.approx(refused[labels != cluster.id].mean(), abs=0.02)
    assert flag.to_dict() == {"column": "flag", "value": "REJ", "share": 1, "others": others}
    expected = frame.errors[labels == cluster.id].mean(), frame.errors[labels != cluster.id].mean()
    assert errors.column == "errors" and (errors.value, errors.others) == pytest.approx(expected, abs=0.02)
    assert "flag = REJ" in cluster.description and "errors high (0." in cluster.description
    [event] = [event for event in update.events if event.to == [cluster.id]]
    assert (event.description, event.traits) == (cluster.description, cluster.traits)


def test_traits_of_a_batch_equal_the_obvious_means_and_shares():
    refused, frame = traffic()
    [batch] = sources.read(frame, InputSettings(), None)
    labels = np.where(refused, 7, np.where(frame.flag == "S0", 2, -1))
    found = describe(batch, labels)
    assert found.keys() == {2, 7} and found[2].text.startswith("flag = S0")
    errors = next(trait for trait in found[7].traits if trait.column == "errors")
    expected = frame.errors[refused].mean(), frame.errors[~refused].mean()
    assert (errors.value, errors.others) == pytest.approx(expected, abs=0.001)
    weighted = describe(batch, labels, sizes={7: 10**9}, columns=["errors"])[2].traits
    assert [(trait.column, trait.others) for trait in weighted] == [("errors", pytest.approx(0.9, abs=0.01))]


@pytest.mark.parametrize(("width", "named"), [(100, False), (100, True), (400, False)])
def test_changed_columns_come_first_past_the_sketch(width, named):
    random = np.random.default_rng(width)
    X, changed = random.normal(size=(3000, width)) + random.normal(0, 5, width), random.choice(width, 4, replace=False)
    X[2500::2, changed] += [15, -15, 15, -15]
    X[2991, changed[0] - 1] += 90
    names = [f"c{i}" if named else str(i) for i in range(width)]
    grid = GridClusterer(slide=500)
    grid.update(pd.DataFrame(X[:2500], columns=names) if named else X[:2500])
    [update] = grid.update(pd.DataFrame(X[2500:], columns=names) if named else X[2500:])
    traits = min(update.clusters, key=lambda cluster: cluster.distinct).traits
    assert {trait.column for trait in traits[:4]} == {names[i] for i in changed}
    for trait in traits[:4]:
        assert trait.value == pytest.approx(X[2500::2, names.index(trait.column)].mean(), abs=0.6)
    assert (update.novel[0].offset, update.novel[0].traits[0].column) == (2991, names[changed[0] - 1])


def test_sparse_tuples_are_told_by_their_strongest_indices():
    random = np.random.default_rng(0)
    X = sp.random_array((2000, 50_000), density=4e-4, rng=0).tolil() * 0.2
    X[::2, [7, 30_000]], X[1::2, [8, 49_999]] = random.normal(3, 0.2, (2, 1000, 2))
    [update] = GridClusterer(slide=2000).update(X.tocsr())
    found = {frozenset(trait.column for trait in cluster.traits) for cluster in update.clusters}
    assert found == {frozenset(["7", "30000"]), frozenset(["8", "49999"])}


def test_a_cluster_between_two_others_and_one_alone_say_where_they_are():
    random = np.random.default_rng(0)
    [update] = GridClusterer(slide=3000).update(blobs(random, 3000, [[-20, 0], [0, 0], [20, 0]]))
    texts = [cluster.description for cluster in sorted(update.clusters, key=lambda cluster: cluster.centroid)]
    assert [text.split()[:3] for text in texts] == [["column", "0", side] for side in ("low", "about", "high")]
    [update] = GridClusterer(slide=500, cell_size=100, min_density=1).update(blobs(random, 500, [[50, 70]]))
    assert [(round(trait.value), trait.others) for trait in update.clusters[0].traits] == [(50, None), (70, None)]


def test_a_vanished_cluster_and_a_flood_are_described():
    random = np.random.default_rng(0)
    X = np.concatenate([blobs(random, 2000, [[0, 0], [30, 0]]), blobs(random, 3000, [[0, 0]]), [[0, 99]] * 500])
    told = {event.type: event.description for event in events(GridClusterer(2000, 500).update(X))}
    assert told["vanish"].startswith("column 0 high") and told["flood"].startswith("column 1 high (99.0 ")


def test_the_legend_keeps_only_values_that_are_still_in_the_window(monkeypatch):
    monkeypatch.setattr("streamfold.grid.host._SPARE_CODES", 10)
    grid, random = GridClusterer(200, 100, categories="kind", cell_size=1, min_density=5), np.random.default_rng(0)
    for turn in range(40):
        frame = pd.DataFrame({"x": random.random(150), "kind": [f"a\n{turn}", f"b{turn}"] * 75})
        for update in grid.update(frame):
            assert all(cluster.description.startswith(("kind = a ", "kind = b")) for cluster in update.clusters)
    assert len(grid._host._legend) < 30


def test_a_group_that_left_a_cluster_is_told_by_what_changed_though_other_clusters_share_it():
    random = np.random.default_rng(0)
    centers, labels = random.normal(0, 2, (4, 60)), np.arange(2000) % 4
    centers[3] = centers[0]
    centers[1:, :3] = centers[0, :3] + 8
    [batch] = sources.read(centers[labels] + random.normal(size=(2000, 60)), InputSettings(), None)
    assert {trait.column for trait in describe(batch, labels)[3].traits[:3]} == {"0", "1", "2"}


def test_fixed_mode_names_sparse_elements_and_the_numbers_after_them():
    records = [
        {"words": {"indices": [i % 2 * 50], "values": [3 + i / 1e4], "dim": 100}, "size": i % 2 * 10}
        for i in range(200)
    ]
    [update] = GridClusterer(slide=200, cell_size=1, min_density=3).update(records)
    told = {trait.column: round(trait.value) for trait in max(update.clusters, key=lambda c: c.centroid[-1]).traits}
    assert told == {"words[0]": 0, "words[50]": 3, "size": 10}


def test_a_mean_at_the_largest_float_is_a_number():
    frame = pd.DataFrame(blobs(np.random.default_rng(0), 1000, [[20, 20]]), columns=["a", "b"])
    frame.loc[::2, "a"], frame.loc[::2, "b"] = np.finfo(np.float64).max, frame.b[::2] - 20
    [update] = GridClusterer(slide=1000).update(frame)
    assert max(trait.value for cluster in update.clusters for trait in cluster.traits) == pytest.approx(frame.a.max())


@pytest.mark.parametrize("stray", [1e9, 9.97e36])
def test_a_few_vast_values_leave_the_clusters_means_as_they_are(stray):
    X = blobs(np.random.default_rng(0), 1000, [[52, 0], [72, 0]])
    X[:8, 0] = stray * np.arange(1, 9)
    [update] = GridClusterer(slide=1000, cell_size=5, min_density=5).update(X)
    means = [trait.value for cluster in update.clusters for trait in cluster.traits if trait.column == "0"]
    assert sorted(means) == pytest.approx([52, 72], abs=0.5)
