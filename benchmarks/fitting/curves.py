"""Families of thin clusters: curves, rings, spirals and shells. Each gives points and labels."""

import numpy as np
from scipy.spatial import KDTree

from benchmarks.fitting.blobs import between, cloud, directions, labelled, rotation

#: A path is its places at these times.
TIMES = np.linspace(0, 1, 600)


def polar(radii, turns):
    return np.stack([radii * np.cos(2 * np.pi * turns), radii * np.sin(2 * np.pi * turns)], axis=1)


def wander(random, width=2):
    """A path about 1 across: a line, an arc, a ring, a wave, a zigzag or a smooth scrawl."""
    match random.integers(6):
        case 0:
            path = np.c_[TIMES, 0 * TIMES]
        case 1:
            path = polar(0.5, TIMES * random.uniform(0.3, 0.85))
        case 2:
            path = polar(0.5, TIMES) * [1, random.uniform(0.6, 1)]
        case 3:
            path = np.c_[TIMES, random.uniform(0.05, 0.25) * np.sin(TIMES * random.uniform(4, 16))]
        case 4:
            corners = random.integers(3, 7)
            heights = random.uniform(0.15, 0.6) * (np.arange(corners) % 2)
            path = np.c_[TIMES, np.interp(TIMES, np.linspace(0, 1, corners), heights)]
        case _:
            waves = np.arange(1, 4)
            path = np.cos(np.pi * TIMES[:, None] * waves) @ (random.normal(0, 0.35, (3, width)) / waves[:, None])
    path = np.pad(path, ((0, 0), (0, width - path.shape[1])))
    return (path - path.mean(axis=0)) @ rotation(random, width)


def _paths(random):
    count = random.choice([2, 2, 2, 3, 3, 4, 5])
    match random.integers(8):
        case 0:
            return [polar(radius, TIMES) for radius in np.cumsum(random.uniform(0.7, 1.3, count))]
        case 1:
            radii, turns = (
                between(random, 0.03, 0.5) + TIMES ** random.uniform(0.7, 1.3),
                random.uniform(0.5, 6 / count),
            )
            return [polar(radii, arm / count + turns * TIMES) for arm in range(count)]
        case 2:
            arc = polar(1, TIMES / 2) if random.random() < 0.6 else np.c_[2 * TIMES - 1, 1 - (2 * TIMES - 1) ** 2]
            return [arc, [random.uniform(0.8, 1.2), random.uniform(0, 0.55)] - arc]
        case 3:
            wave, gap = random.uniform(0, 0.2) * np.sin(TIMES * random.uniform(3, 14)), between(random, 0.04, 0.3)
            fan = 1 + random.choice([0, 1, 4]) * TIMES**2
            return [np.c_[TIMES, wave + gap * fan * (i - count / 2)] for i in range(count)]
    width, paths = random.choice([2, 2, 2, 3]), []
    for _ in range(40):
        path = wander(random, width) * between(random, 0.4, 1.5) + random.normal(0, 0.35, width)
        if len(paths) <= count and (not paths or _gap(path, paths) > 0.09):
            paths.append(path)
    return paths


def _gap(path, others):
    return KDTree(np.concatenate(others)[::6]).query(path[::6])[0].min()


def _along(random, path, count, even, unevenness):
    """Points on a path, and their times. Their density varies smoothly, by up to `unevenness`."""
    wave = np.sin(TIMES * random.uniform(2, 9) + random.uniform(0, 7))
    mass = np.cumsum(unevenness ** (wave / 2))
    times = np.interp(
        np.linspace(0, 1, count) if even else random.random(count), (mass - mass[0]) / np.ptp(mass), TIMES
    )
    return np.stack([np.interp(times, TIMES, column) for column in path.T], axis=1), times


def curves(random, scale, paths=None):
    """Curves that are as thick as their gaps allow, or far thinner, sometimes with blobs between them."""
    paths = paths or _paths(random)
    gap = min((_gap(path, paths[:i]) for i, path in enumerate(paths) if i), default=0.3)
    thickness = gap / (between(random, 4.2, 12) if random.random() < 0.55 else between(random, 12, 3000))
    even, unevenness, flare = random.random() < 0.4, random.choice([1, 1, 1, 2, 4, 10]), random.choice([1, 1, 1, 3, 10])
    usual, kind, parts = between(random, 60, 2500), random.choice(["normal", "normal", "box"]), []
    for path in paths:
        length = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
        fewest = length / gap * (2.5 if even else 9) * unevenness**0.5 * (1 + 8 * thickness / gap)
        count = int(min(max(usual * between(random, 0.6, 1.6), fewest), 3000) * scale)
        points, times = _along(random, path, count, even, unevenness)
        parts.append(points + thickness * cloud(random, kind, *points.shape) * flare ** -times[:, None])
    places = np.concatenate(paths)
    for _ in range(random.choice([0, 0, 1, 3])):
        tried = random.uniform(places.min(axis=0), places.max(axis=0), (6, places.shape[1]))
        room = KDTree(places).query(tried)[0] - 2 * thickness
        if room.max() > gap / 2:
            blob = cloud(random, "normal", int(usual * between(random, 0.3, 1.2) * scale), places.shape[1])
            parts.append(tried[room.argmax()] + blob * room.max() / between(random, 3, 10))
            places = np.vstack([places, parts[-1][:100]])
    return labelled(parts)


def wide_curves(random, scale):
    """One curve or several, with noise in many further dimensions."""
    lone = [wander(random) * 3] if random.random() < 0.5 else None
    X, labels = curves(random, scale, lone)
    width = random.choice([2, 3, 5, 8, 12, 32, 64])
    blur = X.std() * (between(random, 0.003, 0.25) if lone else between(random, 0.003, 0.05)) / width**0.25
    X = np.pad(X, ((0, 0), (0, max(0, width - X.shape[1]))))
    X += random.normal(0, blur, X.shape)
    return X @ rotation(random, X.shape[1]) if random.random() < 0.6 else X, labels


def sheets(random, scale):
    """Nested shells, perhaps round a core; or curves drawn out into sheets."""
    if random.random() < 0.4:
        X, labels = curves(random, 4 * scale)
        return np.c_[X, random.random(len(X)) * X.std() * between(random, 0.2, 1.5)], labels
    width, size, blur = random.choice([2, 3, 3]), between(random, 150, 1500) * scale, between(random, 0.01, 0.15)
    parts = [cloud(random, "normal", int(size * between(random, 0.2, 1)), width) * between(random, 0.02, 0.25)]
    for radius in range(1, random.integers(2, 4)):
        count = int(size * radius)
        parts.append(directions(random, count, width) * random.normal(radius + 0.2, blur, (count, 1)))
    return labelled(parts)
