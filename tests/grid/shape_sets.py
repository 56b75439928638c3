"""Generated shape sets, after the usual benchmarks of density clustering. The label -1 is noise.

The weights of automatic mode are not fitted to them, but they gate its tests, so their scores are no forecast.
"""

import numpy as np

TURN = 2 * np.pi


def generate(name, seed=0, times=1):
    """The points and labels of one set, in random order, with `times` its usual number of points."""
    draw = Draw(seed, times)
    parts = SHAPES[name](draw)
    X = np.concatenate(parts)
    labels = np.repeat([-1 if part is draw.clutter else i for i, part in enumerate(parts)], [len(p) for p in parts])
    order = draw.random.permutation(len(X))
    return X[order], labels[order]


def blobs(centres, tuples, seed=0, deviation=1.0):
    """Gaussian blobs in random order, and the blob of each tuple."""
    random, centres = np.random.default_rng(seed), np.asarray(centres, float)
    truth = random.integers(len(centres), size=tuples)
    return centres[truth] + random.normal(0, deviation, (tuples, centres.shape[1])), truth


class Draw:
    """The parts that sets are made of."""

    def __init__(self, seed, times):
        self.random, self.times, self.clutter = np.random.default_rng(seed), times, None

    def blob(self, n, centre, deviation=1.0):
        return self.random.normal(centre, deviation, (n * self.times, len(centre)))

    def box(self, n, low, high):
        return self.random.uniform(low, high, (n * self.times, len(low)))

    def noise(self, n, low, high):
        self.clutter = self.box(n, low, high)
        return self.clutter

    def ball(self, n, centre, radius, hole=0.0):
        directions = self.blob(n, np.zeros(len(centre)))
        lengths = self.box(n, [hole ** len(centre)], [1]) ** (1 / len(centre))
        return centre + np.multiply(radius, directions * lengths / np.linalg.norm(directions, axis=1, keepdims=True))

    def curve(self, n, path, width, even=False):
        t = np.linspace(0, 1, n * self.times) if even else self.random.random(n * self.times)
        points = np.stack(path(t), axis=1)
        return points + self.random.normal(0, width, points.shape)

    def arc(self, n, centre, radius, width, start=0.0, end=1.0, even=False):
        return centre + self.curve(n, lambda t: _polar(radius, start + t * (end - start)), width, even)

    def spiral(self, n, phase, turns, inner, outer, width, even=False):
        return self.curve(n, lambda t: _polar(inner + t * (outer - inner), phase + t * turns), width, even)

    def centres(self, count, side, apart, dimensions=2):
        chosen = []
        while len(chosen) < count:
            centre = self.random.uniform(0, side, dimensions)
            if not chosen or np.linalg.norm(np.array(chosen) - centre, axis=1).min() >= apart:
                chosen.append(centre)
        return chosen


def _polar(radius, turns):
    return radius * np.cos(TURN * turns), radius * np.sin(TURN * turns)


def _moons(d, n, width):
    return [d.arc(n, [0, 0], 1, width, 0, 0.5, True), d.arc(n, [1, 0.5], 1, width, 0.5, 1, True)]


SHAPES = {
    "moons": lambda d: _moons(d, 500, 0.07),
    "small moons": lambda d: _moons(d, 100, 0.05),
    "circles": lambda d: [d.arc(750, [0, 0], radius, 0.05, even=True) for radius in (0.5, 1)],
    "unequal blobs": lambda d: [d.blob(500, [-9, -5.5]), d.blob(500, [-4.5, 0], 2.5), d.blob(500, [2, 0.5], 0.5)],
    "sheared blobs": lambda d: [d.blob(500, c) @ [[0.6, -0.6], [-0.4, 0.8]] for c in ([-9, -5.5], [-4.5, 0], [2, 0.5])],
    "two rings of blobs": lambda d: [
        d.blob(40, _polar(radius, i / 7), 0.3) for radius, count in ((0, 1), (1.9, 7), (6, 7)) for i in range(count)
    ],
    "fifteen blobs": lambda d: [d.blob(330, c, d.random.uniform(0.7, 1.3, 2)) for c in d.centres(15, 30, 5.5)],
    "touching blobs": lambda d: [d.blob(150, c) for c in d.centres(20, 27, 4.4)],
    "unbalanced": lambda d: [d.blob(2000, [0, y]) for y in (0, 9, 18)] + [d.blob(100, [40, y], 2.5) for y in (0, 18)],
    "three spirals": lambda d: [d.spiral(104, i / 3, 1.1, 3, 15, 0.03, True) for i in range(3)],
    "thin rings": lambda d: [d.arc(n, [0, 0], radius, 0.02) for n, radius in ((100, 1), (200, 2), (300, 3))],
    "smile": lambda d: [
        *(d.ball(250, [x, 0.3], 0.08) for x in (-0.35, 0.35)),
        d.arc(250, [0, 0], 0.55, 0.015, 0.58, 0.92),
        d.arc(250, [0, 0], 1, 0.015),
    ],
    "boxes": lambda d: [d.box(200, [0, 0], [4, 1]), d.box(100, [0.5, 1.8], [1.3, 5.5]), d.blob(100, [3, 3], 0.35)],
    "big and small discs": lambda d: [
        d.ball(1800, [0, 0], 1),
        *(d.ball(400, [1.6, y], 0.25) for y in (-0.35, 0.35)),
        *(d.ball(700, [x, 1.5], [0.6, 0.22]) for x in (-0.7, 0.7)),
        d.noise(200, [-1.5, -1.2], [2.1, 2]),
    ],
    "blobs in noise": lambda d: [*(d.blob(600, c) for c in d.centres(5, 30, 9)), d.noise(600, [-6, -6], [36, 36])],
    "moons in noise": lambda d: [*_moons(d, 2000, 0.06), d.noise(800, [-1.5, -1], [2.5, 1.5])],
    "squares in thick noise": lambda d: [
        *(d.box(150, [x, y], [x + 1, y + 1]) for x in (2, 6) for y in (2, 6)),
        d.noise(300, [0, 0], [9, 9]),
    ],
    "four touching balls": lambda d: [d.ball(100, c, 1.3) for c in ([1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1])],
    "tiny blobs": lambda d: [d.blob(20, c) for c in d.centres(3, 20, 10)],
    "blobs on a line": lambda d: [d.blob(500, [x], s) for x, s in ((0, 1), (7, 0.5), (20, 2))],
    "blobs in 5-d": lambda d: [d.blob(300, c, d.random.uniform(0.5, 1.5)) for c in d.centres(6, 12, 8, 5)],
    "blobs in 10-d noise": lambda d: [
        *(d.blob(500, c) for c in d.centres(5, 20, 10, 10)),
        d.noise(300, [-3] * 10, [23] * 10),
    ],
    "two long spirals": lambda d: [d.spiral(1500, i / 2, 2, 1, 9, 0.15) for i in range(2)],
    "spirals in noise": lambda d: [
        *(d.spiral(2000, i / 2, 1.25, 1.5, 8, 0.2) for i in range(2)),
        d.noise(500, [-9, -9], [9, 9]),
    ],
    "300 blobs": lambda d: [d.blob(40, [10 * (i % 20), 10 * (i // 20)]) for i in range(300)],
    "thick moons": lambda d: _moons(d, 1000, 0.1),
    "target": lambda d: [d.ball(400, [0, 0], 0.5), d.ball(370, [0, 0], 1.8, 0.8)],
    "blob in an arc": lambda d: [
        d.arc(110, [0, 0], 13, 0.6, -0.15, 0.65),
        *(d.blob(95, [x, 0], 1.8) for x in (-5, 5)),
    ],
    "four bars": lambda d: [d.box(130, [0, y], [10, y + 0.1]) for y in (0, 1.5, 3, 4.5)],
    "dartboard": lambda d: [d.arc(250, [0, 0], radius, 0, even=True) for radius in (1, 2, 3, 4)],
    "long ellipses": lambda d: [d.blob(500, [0, y], [5, 0.4]) for y in (0, 3, 6)],
    "fifty blobs": lambda d: [d.blob(150, c) for c in d.centres(50, 50, 4.8)],
    "sizes ten to one": lambda d: [d.blob(n, c) for n, c in ((770, [0, 0]), (77, [7, 0]), (77, [0, 7]), (77, [7, 7]))],
    "three densities": lambda d: [d.ball(1000, [0, 0], 1), d.ball(1000, [5, 0], 3), d.ball(1000, [2, 12], 7)],
    "ring and bars in noise": lambda d: [
        d.ball(2500, [3, 3], 2.5, 0.7),
        d.ball(600, [3, 3], 0.9),
        *(d.box(1200, [x, 0.5], [x + 0.9, 5.5]) for x in (6.2, 7.6)),
        d.noise(500, [0, 0], [9, 6]),
    ],
    "seven balls": lambda d: (
        [d.ball(32, [0, 0, 0], 0.2)] + [d.ball(30, c, 0.9) for c in 3 * np.r_[np.eye(3), -np.eye(3)]]
    ),
    "nested spheres": lambda d: [d.ball(1000, [0, 0, 0], radius, 0.92) for radius in (1, 2)],
    "blobs in 3-d noise": lambda d: [
        *(d.blob(400, c) for c in d.centres(8, 25, 8, 3)),
        d.noise(500, [-4] * 3, [29] * 3),
    ],
    "swiss roll and ball": lambda d: [
        np.c_[d.spiral(2500, 0, 1.5, 4, 13, 0.1), d.box(2500, [0], [12])],
        d.ball(400, [25, 0, 6], 4),
    ],
    "waves in noise": lambda d: [
        *(d.curve(1200, lambda t, y=y: (20 * t, y + 1.5 * np.sin(12 * t)), 0.2) for y in (0, 3.5, 7)),
        d.noise(350, [-1, -3], [21, 10]),
    ],
    "blobs in 12-d": lambda d: [d.blob(200, c, d.random.uniform(0.5, 1.5)) for c in d.centres(12, 12, 10, 12)],
}
