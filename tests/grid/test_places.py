import numpy as np
import pandas as pd
import pytest

from streamfold import GridClusterer
from streamfold.grid.cells import Cells
from tests.grid.support import blobs


def places(centers, start=-180, spread=0.05):
    """Round spots, with longitudes from `start` on."""
    north, east = blobs(np.random.default_rng(0), 3000, [[0, 0]], spread).T
    centers = np.array(centers)[np.arange(3000) % len(centers)]
    east = centers[:, 1] + east / np.cos(np.radians(centers[:, 0]))
    return pd.DataFrame({"lon": (east - start) % 360 + start, "lat": centers[:, 0] + north})


@pytest.mark.parametrize(("start", "cut"), [(-180, 180), (0, 0)])
def test_a_cluster_across_the_end_of_the_longitudes_is_one_and_is_told_in_degrees(start, cut):
    frame, grid = places([[65, cut + 0.05], [-30, 100]], start), GridClusterer(2000, 1000)
    south, north = sorted(grid.update(frame)[-1].clusters, key=lambda cluster: cluster.centroid[0])
    assert south.centroid == pytest.approx((-30, 100), abs=0.01)
    assert north.centroid == pytest.approx((65, start + 0.05), abs=0.02)
    (_, west), (_, east) = north.bounds
    assert start + 359 < west < start + 360 and start < east < start + 1
    assert [(trait.column, trait.value) for trait in north.traits] == [
        ("lat", pytest.approx(65, abs=0.02)),
        ("lon", pytest.approx(start + 0.05, abs=0.03)),
    ]
    assert north.description == f"near {north.traits[0].value}, {north.traits[1].value}"
    assert (Cells.from_bytes(grid.cells.to_bytes()).label(frame[::2]) == north.id).mean() > 0.9


def test_a_degree_of_longitude_shrinks_with_latitude():
    frame, grid = places([[80, 10], [0, 10]]), GridClusterer(slide=1000)
    frame.loc[[2010, 2011]] = [[15, 80], [12, 0]]
    update = grid.update(frame)[-1]
    assert [novel.offset for novel in update.novel[:2]] == [2011, 2010]
    assert update.novel[1].distance == pytest.approx(5 * np.cos(np.radians(80)), abs=0.2)
