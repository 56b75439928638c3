"""What format 1 stored of the grid opens, and the grid goes on from it."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
import zstandard

from streamfold.errors import InputError
from streamfold.grid import snapshot
from streamfold.grid.cells import Cells
from streamfold.grid.coordinates.points import Points
from streamfold.grid.host import GridHost
from streamfold.grid.publish.updates import Update
from streamfold.grid.settings import GridSettings
from streamfold.tuples import sources
from streamfold.tuples.settings import InputSettings

STORED = msgspec.msgpack.decode((Path(__file__).parent / "formats" / "1.msgpack").read_bytes())
CASES = pytest.mark.parametrize("case", STORED["cases"].values(), ids=STORED["cases"].keys())


def outline(update):
    window = update.window
    return update.run, update.seq, window.end, window.tuples, window.ranges, [each.id for each in update.clusters]


@CASES
def test_a_snapshot_goes_on_with_old_points_and_new_as_the_release_did(case):
    host = GridHost.restore(case["snapshot"])
    slides = list(host.add(Points.from_bytes(case["points"]), host.profile))
    host = GridHost.restore(host.snapshot())
    [batch] = sources.read(STORED["records"], InputSettings(), host.profile)
    slides += [*host.add_batch(batch[800:]), *host.flush()]
    expected = [msgspec.json.decode(each, type=Update) for each in case["updates"]]
    assert [outline(slide.update) for slide in slides] == list(map(outline, expected))
    assert not [event for slide in slides for event in slide.update.events]
    for cluster, old in zip(slides[-1].update.clusters, expected[-1].clusters, strict=True):
        assert cluster.centroid == pytest.approx(old.centroid, abs=0.1)
        assert [trait.share for trait in cluster.traits if trait.column == "kind"] == [1]


@CASES
def test_cells_label_as_they_did_and_are_drawn(case):
    cells = Cells.from_bytes(case["cells"])
    assert cells.label(STORED["records"]).tolist() == case["labels"]
    assert cells.density_map().counts.sum() > 350 and cells.group is None


def test_old_points_with_no_snapshot_get_the_slides_that_they_had():
    case = STORED["cases"]["fixed-count"]
    points = Points.from_bytes(case["points"])
    points = replace(points[np.arange(12_000) % len(points)], offsets=np.arange(12_000))
    host = GridHost(GridSettings(cell_size=3.0, min_density=3), stream="s", run="r")
    slides = host.add(points, GridHost.restore(case["snapshot"]).profile)
    assert [slide.update.window.arrived for slide in slides] == [10_000]


def test_a_record_of_a_later_version_asks_for_an_upgrade():
    head = msgspec.msgpack.encode([snapshot.VERSION + 1, {}])
    with pytest.raises(InputError, match="Upgrade"):
        GridHost.restore(zstandard.compress(len(head).to_bytes(4) + head))
