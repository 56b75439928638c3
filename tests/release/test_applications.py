"""Today's worker goes on from the topics that each release left behind."""

import json

import numpy as np
import pytest

import streamfold as sf
from tests.release.recording import APPLICATIONS, CENTRES, FORMATS, PARTITIONS, load, messages
from tests.support import cli
from tests.worker.support import Application, until


def ids_by_place(update):
    """Each blob's cluster: the largest one whose centre is nearer to it than to the others."""
    x, y = (update["columns"].index(name) for name in "xy")
    clusters = sorted(update["clusters"], key=lambda cluster: cluster["distinct"])
    places = np.array([[cluster["centroid"][x], cluster["centroid"][y]] for cluster in clusters])
    blobs = np.linalg.norm(places[:, None] - CENTRES, axis=2).argmin(axis=1)
    return {int(blob): cluster["id"] for blob, cluster in zip(blobs, clusters, strict=True)}


@pytest.mark.parametrize("name", APPLICATIONS)
def test_a_worker_goes_on_from_format_1_with_every_tuple_and_the_same_run_and_ids(broker, name, tmp_path):
    topics = load(broker.address, FORMATS / "1" / f"{name}.msgpack.xz")
    assert topics[f"{name}-points"].partitions[0].start > 0, "the grid must need its snapshot"
    sent = [json.loads(value) for each in topics[f"{name}-source"].partitions for _, value, _ in each.records]
    later = list(messages(len(sent), len(sent) + 2600))
    sent = sorted([*sent, *(json.loads(value) for _, value in later)], key=lambda record: record["id"])

    with Application(broker, name, tmp_path, PARTITIONS, APPLICATIONS[name] | {"web_port": 0}) as application:
        before = application.updates()
        application.start()
        application.send(later)
        until(lambda: application.count() == len(sent), "every tuple to be stored")
        until(lambda: application.arrived() >= len(sent) - 1000, "the later slides")
        updates = application.updates()

    assert updates[: len(before)] == before and len(updates) > len(before) + 2
    assert [update["seq"] for update in updates] == list(range(len(updates)))
    assert {update["run"] for update in updates} == {before[0]["run"]}
    assert not any(update["window"]["duplicates"] for update in updates)
    assert len(ids_by_place(before[-1])) == 3
    assert all(ids_by_place(update) == ids_by_place(before[-1]) for update in updates[len(before) :])

    cli("pull", "--broker", broker.address, "--name", name, "--out", tmp_path / "copy")
    table = sf.open(tmp_path / "copy").table().sort_by("id")
    for column in ("id", "kind"):
        assert table[column].to_pylist() == [record[column] for record in sent]
    # The release stored these to within a bound.
    for column in ("x", "y", "load", "heat", "speed"):
        assert np.allclose(table[column], [record[column] for record in sent], atol=5)
