"""Families of flat clusters with sharp edges, of any outline, packed closely. Each gives points and labels."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from benchmarks.fitting.blobs import between, rotation
from benchmarks.fitting.curves import wander

SIDE = 96
PIXELS = np.stack(np.mgrid[:SIDE, :SIDE], axis=-1) + 0.5


def _outline(random, least):
    """The pixels of an ellipse, a box, a diamond or a stroke, with a half-width of at least `least`."""
    centre = random.uniform(0.12, 0.88, 2) * SIDE
    if random.random() < 0.45:
        path = np.rint(wander(random) * random.uniform(0.3, 0.9) * SIDE + centre).astype(int).clip(0, SIDE - 1)
        blank = np.ones((SIDE, SIDE), bool)
        blank[*path.T] = False
        return ndimage.distance_transform_edt(blank) < least * random.uniform(1, 2.2)
    offsets = (PIXELS - centre) @ (rotation(random, 2) if random.random() < 0.5 else np.eye(2))
    radii = np.maximum(between(random, 6, 28) * np.array([1, between(random, 0.3, 1)]), 1.3 * least)
    return np.linalg.norm(offsets / radii, random.choice([1, 2, 2, np.inf]), axis=-1) < 1


def _painted(random, count, gap, least):
    """An image of up to `count` connected patches, `gap` pixels apart and with no thin necks. Blank pixels are -1."""
    image, free = np.full((SIDE, SIDE), -1), np.ones((SIDE, SIDE), bool)
    for _ in range(2 * count):
        pieces, found = ndimage.label(
            ndimage.binary_erosion(_outline(random, least) & free, iterations=int(0.7 * least))
        )
        if found and image.max() + 1 < count:
            distances = ndimage.distance_transform_edt(pieces != np.bincount(pieces.ravel())[1:].argmax() + 1)
            if (patch := distances <= int(0.7 * least)).sum() > 12 * least**2:
                image[patch] = image.max() + 1
                free &= distances > int(0.7 * least) + gap
    return image


def _scattered(random, mask, spacing, jitter):
    """Points in the pixels of `mask`: at random or, with a `jitter`, near the nodes of a lattice."""
    if jitter is None:
        places = np.argwhere(mask)
        count = int(len(places) / spacing**2)
        return places[random.integers(max(len(places), 1), size=count)] + random.random((count, 2))
    nodes = np.stack(np.meshgrid(*[np.arange(0, SIDE, spacing)] * 2), axis=-1).reshape(-1, 2)
    nodes += random.normal(0, jitter * spacing, nodes.shape)
    nodes = nodes[((nodes >= 0) & (nodes < SIDE)).all(axis=1)]
    return nodes[mask[*nodes.astype(int).T]]


def patches(random, scale, spacings=(0.7, 3), evenly=0.5):
    """Patches of equal or unequal density, sometimes with soft edges, a slope of density, or necks between them."""
    spacing, contrast = between(random, *spacings), random.choice([1, 1, 1.4, 2.5])
    jitter = random.uniform(0.02, 0.35) if random.random() < evenly else None
    gap = max(2, spacing * (between(random, 0.8, 4) if jitter else between(random, 2, 5.5)))
    image = np.full((1, 1), -1)
    while image.max() < 1:
        image = _painted(random, int(between(random, 2, 12)), gap, max(2.2, 1.25 * spacing))
    count, parts, soft = image.max() + 1, [], random.choice([0, 0.08, 0.2]) * gap
    for label in range(count):
        points = _scattered(random, image == label, spacing / between(random, 1, contrast) / scale**0.5, jitter)
        if not jitter and random.random() < 0.15:
            height = points @ random.normal(size=2)
            points = points[random.random(len(points)) < 0.25 + 0.75 * (height - height.min()) / np.ptp(height)]
        parts.append(points + random.normal(0, soft * (not jitter), points.shape))
    for a in random.permutation(count)[: random.choice([0, 1, 1, 3])]:
        distances, nearest = ndimage.distance_transform_edt(image != a, return_indices=True)
        end = np.unravel_index(np.where((image >= 0) & (image != a), distances, np.inf).argmin(), image.shape)
        along = np.arange(0, 1, spacing / scale / distances[end] / random.uniform(0.8, 2.2))[:, None]
        neck = (
            nearest[:, *end] * (1 - along) + np.add(end, 0.5) * along + random.normal(0, spacing / 4, (len(along), 2))
        )
        for label, half in zip((a, image[end]), np.array_split(neck, 2), strict=True):
            parts[label] = np.vstack([parts[label], half])
    return np.concatenate(parts), np.repeat(np.arange(count), [len(part) for part in parts])


def cluttered_patches(random, scale):
    """Dense patches in uniform noise, and sometimes crossed by streaks of noise."""
    X, labels = patches(random, scale, (0.5, 1.1), 0)
    clutter = [random.uniform(X.min(axis=0) - 5, X.max(axis=0) + 5, (int(len(X) * between(random, 0.03, 0.3)), 2))]
    for _ in range(random.choice([0, 1, 2, 4])):
        path = wander(random) * SIDE + random.uniform(0.3, 0.7, 2) * SIDE
        streak = path[random.integers(len(path), size=int(len(X) * between(random, 0.008, 0.045)))]
        clutter.append(streak + random.normal(0, between(random, 0.3, 1), streak.shape))
    return with_clutter(X, labels, np.concatenate(clutter))


def nested_patches(random, scale):
    """Dense patches that touch a much thinner one, or lie inside it."""
    spacing, jitter = between(random, 2, 5), random.uniform(0.1, 0.35) if random.random() < 0.5 else None
    radii = random.uniform(18, 40, 2)
    thin = np.linalg.norm((PIXELS - SIDE / 2) / radii, random.choice([2, np.inf]), axis=-1) < 1
    image, parts = np.full((1, 1), -1), []
    while image.max() < 0:
        image = _painted(random, random.integers(1, 4), 4 * spacing, 4)
    for label in range(image.max() + 1):
        parts.append(_scattered(random, image == label, spacing / between(random, 2.3, 4) / scale**0.5, jitter))
    pieces = ndimage.label(thin & (image < 0))[0]
    for piece in np.flatnonzero(np.bincount(pieces.ravel())[1:] > 30 * spacing**2):
        parts.append(_scattered(random, pieces == piece + 1, spacing / scale**0.5, jitter))
    return np.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def with_clutter(X, labels, clutter):
    """Add noise. What falls among a cluster's own points cannot be told from them, and takes their label."""
    tree = KDTree(X)
    distances, nearest = tree.query(clutter)
    inside = distances < tree.query(X[nearest], [5])[0][:, 0] * (0.7 if X.shape[1] < 4 else 1)
    return np.vstack([X, clutter]), np.append(labels, np.where(inside, labels[nearest], -1))
