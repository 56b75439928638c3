"""A generated stream for the demos: a fleet of machines whose groups appear, merge, split and vanish."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

TUPLES = 600_000
#: The settings that suit the stream, as flags would spell them.
SETTINGS = {"grid_columns": "x,y", "keep": "machine", "time_column": "time", "window": "40000", "slide": "5000"}

_BATCH = 5_000
_SENSORS = 32
_START = np.datetime64("2026-01-01T00:00:00", "ms")
_KINDS = np.array(["patrol", "courier", "courier", "survey", "tractor", "stray"])


def demo_stream(tuples: int = TUPLES, seed: int = 0) -> Iterator[pa.Table]:
    """Records of a time, a machine, its kind, its place and its sensors. The story stretches to fit `tuples`."""
    random = np.random.default_rng(seed)
    signatures = random.normal(0, 3, (len(_KINDS), _SENSORS))
    loads = random.normal(0, 1, (len(_KINDS), _SENSORS))
    for start in range(0, tuples, _BATCH):
        count = min(_BATCH, tuples - start)
        age = start / tuples
        shares = np.array([3, 1.5, 1.5, 2 * (age > 0.25), 1.5 * (age < 0.6), 0.4])
        group = random.choice(len(shares), count, p=shares / shares.sum())
        place = _places(group, age, random)
        sensors = signatures[group] + loads[group] * random.normal(size=(count, 1))
        sensors += random.normal(0, 0.05, sensors.shape)
        # Now and then a sensor misreads, which is for the search for outliers to find.
        faulty = np.flatnonzero(random.random(count) < 1e-5)
        sensors[faulty, random.integers(4, size=len(faulty))] += 60
        machine = group * 100 + random.integers(100, size=count)
        if 0.45 < age < 0.5:
            # A stuck machine floods the stream with one reading.
            stuck = random.random(count) < 0.7
            group[stuck], machine[stuck], place[stuck], sensors[stuck] = 5, 599, (92.0, 8.0), signatures[5]
        columns = {
            "time": _START + (start + np.arange(count)) * np.timedelta64(10, "ms"),
            "machine": machine,
            "kind": _KINDS[group],
            "x": place[:, 0].round(2),
            "y": place[:, 1].round(2),
        }
        yield pa.table(columns | {f"sensor_{i}": sensors[:, i].round(2) for i in range(_SENSORS)})


def _places(group: np.ndarray, age: float, random: np.random.Generator) -> np.ndarray:
    """A ring, two blobs that meet and part again, a late arc, a bar that leaves, and strays everywhere."""
    count = len(group)
    along, scatter = random.random(count), random.normal(size=(count, 2))
    apart = 14 * min(1.0, max(0.0, abs(age - 0.55) - 0.17) / 0.05)
    turn, bend = 2 * np.pi * along, np.pi * (1.05 + 0.9 * along)
    shapes = [
        np.c_[25 + 16 * np.cos(turn), 70 + 16 * np.sin(turn)] + 1.2 * scatter,
        np.array([72 - apart, 74]) + 2.8 * scatter,
        np.array([72 + apart, 74]) + 2.8 * scatter,
        np.c_[68 + 20 * np.cos(bend), 42 + 22 * np.sin(bend)] + 1.3 * scatter,
        np.c_[10 + 24 * along, 12 + 20 * along] + 1.4 * scatter,
        100 * random.random((count, 2)),
    ]
    return np.stack(shapes)[group, np.arange(count)]
