"""Records `1.msgpack`. Run it with the Python of a checkout of commit 1515626, which wrote format 1."""

import sys

import msgspec
import numpy as np

from streamfold.grid.engine import Grid
from streamfold.grid.points import points_of
from streamfold.grid.settings import GridSettings
from streamfold.tuples import sources
from streamfold.tuples.settings import InputSettings

random = np.random.default_rng(0)
kinds = random.integers(2, size=1000)
X = (random.normal(size=(1000, 2)) + 20 * kinds[:, None]).round(2)
records = [
    {"x": x, "y": y, "kind": "ab"[kind], "time": 1_700_000_000 + i // 10}
    for i, ((x, y), kind) in enumerate(zip(X.tolist(), kinds, strict=True))
]
[batch] = sources.read(records, InputSettings(), None)
cases = {}
for mode, sizes in (("automatic", {}), ("fixed", {"cell_size": 3.0, "min_density": 3})):
    for kind, window in (("count", {"window": 400, "slide": 100}), ("time", {"window": "40s", "slide": "10s"})):
        settings = GridSettings(**sizes, **window)
        grid, points = Grid(settings, batch.profile, stream="s", run="r"), points_of(batch, settings)
        cells = grid.add(points[:650])[-1].cells
        cases[f"{mode}-{kind}"] = {
            "snapshot": grid.snapshot(),
            "cells": cells.to_bytes(),
            "labels": cells.label(batch).tolist(),
            "points": points[650:800].to_bytes(),
            "updates": [msgspec.json.encode(slide.update) for slide in grid.add(points[650:]) + grid.flush()],
        }
with open(sys.argv[1], "wb") as file:
    file.write(msgspec.msgpack.encode({"records": records, "cases": cases}))
