"""Families of convex clusters: blobs, small tables, event records and embeddings. Each gives points and labels."""

import numpy as np
from scipy.signal import lfilter


def between(random, low, high, size=None):
    """Uniform in the logarithm."""
    return np.exp(random.uniform(np.log(low), np.log(high), size))


def rotation(random, width):
    return np.linalg.qr(random.normal(size=(width, width)))[0]


def directions(random, count, width):
    points = random.normal(size=(count, width))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def labelled(parts):
    return np.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def sizes_of(random, tuples, count, imbalance):
    shares = between(random, 1, imbalance, count)
    return np.maximum(tuples * shares / shares.sum(), 12).astype(int)


def cloud(random, kind, count, width):
    """Points with a deviation of about 1 in each column."""
    normal = random.normal(size=(count, width))
    match kind:
        case "heavy":
            return 0.85 * normal / np.sqrt(random.chisquare(6, (count, 1)) / 6)
        case "peaked":
            return normal * np.sqrt(random.gamma(2, 0.5, (count, 1)))
        case "haloed":
            return normal * np.where(
                random.random((count, 1)) < random.uniform(0.2, 0.6), between(random, 0.2, 0.6), 1.2
            )
        case "ball":
            return directions(random, count, width) * random.random((count, 1)) ** (1 / width) * np.sqrt(width + 2)
        case "box":
            return random.uniform(-1.73, 1.73, (count, width))
        case "skewed":
            shape = between(random, 1, 6)
            return (random.gamma(shape, size=(count, width)) - shape) / np.sqrt(shape)
    return normal


def centres_of(random, shapes, least, slack, span=None):
    """Centres, each two at least `least` times the sum of their deviations apart along the line that joins them.

    A blob is `cloud @ shape + centre`. The centres vary in the first `span` columns.
    """
    width = shapes.shape[-1]
    centres = np.zeros((1, width))
    for count, shape in enumerate(shapes[1:], 1):
        stretch, fitting = 1.0, []
        while not len(fitting):
            hosts, lines = random.integers(count, size=8), np.zeros((8, width))
            lines[:, :span] = directions(random, 8, span or width)
            room = np.linalg.norm(shapes[hosts] @ lines[:, :, None], axis=(1, 2)) + np.linalg.norm(
                shape @ lines.T, axis=0
            )
            tried = centres[hosts] + lines * (room * least * stretch * between(random, 1.001, slack, 8))[:, None]
            lines = (tried[:, None] - centres).transpose(1, 2, 0)
            room = np.linalg.norm(shapes[:count] @ lines, axis=1) + np.linalg.norm(shape @ lines, axis=1)
            fitting, stretch = tried[((lines**2).sum(axis=1) >= least * room).all(axis=0)], stretch * 1.1
        centres = np.vstack([centres, fitting[np.argmin((fitting[:3] ** 2).sum(axis=1))]])
    return centres


def blobs(random, scale, widths=(1, *[2] * 12, 3, 3, 3, 4), separations=(1.9, 6)):
    width, count = random.choice(widths), int(between(random, 2, 50 if max(widths) < 5 else 16))
    count = min(count, 6) if width == 1 else count
    tuples = int(min(count * between(random, 20, 1500), 7000) * scale)
    sizes = sizes_of(random, tuples, count, random.choice([1, 1, 3, 8, 30]))
    stretch, spread = random.choice([1, 1, 1.6, 2.5, 6]), random.choice([1, 1, 1.5, 3, 6])
    shapes = np.stack([between(random, 1, stretch, (width, 1)) * rotation(random, width) for _ in sizes])
    shapes = (shapes[:1] if random.random() < 0.2 else shapes) * between(random, 1, spread, (count, 1, 1))
    kind = random.choice([*["normal"] * 7, "heavy", "peaked", "haloed", "haloed", "skewed", "ball", "box"])
    least = between(random, *separations) + 0.5 * (kind in ("ball", "box"))
    centres = centres_of(random, shapes, least, random.choice([1.1, 1.5, 3]))
    parts = zip(sizes, shapes, centres, strict=True)
    return labelled([cloud(random, kind, size, width) @ shape + centre for size, shape, centre in parts])


def overlapping_blobs(random, scale):
    return blobs(random, scale, (2, 2, 2, 2, 3, 4), (1.35, 2.1))


def wide_blobs(random, scale):
    return blobs(random, scale, (5, 6, 8, 10, 12, 16, 24, 32, 64), (1.8, 10))


def many_blobs(random, scale):
    """Up to hundreds, near the nodes of a lattice."""
    width, count, step = random.choice([2, 2, 2, 3]), int(between(random, 9, 900)), between(random, 4.5, 14)
    nodes = np.stack(np.unravel_index(np.arange(count), [int(count ** (1 / width)) + 1] * width), axis=1)
    centres = step * nodes + random.uniform(-1, 1, nodes.shape) * (step - 4.5) * random.uniform(0, 0.4)
    size = max(25, int(min(between(random, 25, 300), 15_000 / count) * scale))
    return labelled([random.normal(centre, 1, (size, width)) for centre in centres])


def walks(random, scale):
    """Readings that wander round a few set points, as a sensor's do. Each cluster is lumpy."""
    width, parts = random.choice([2, 2, 2, 3, 4, 8]), []
    for size in sizes_of(random, between(random, 800, 8000) * scale, random.integers(2, 7), 3):
        memory = np.exp(-between(random, 1, 40) / size)
        walk = lfilter([1], [1, -memory], random.normal(size=(size, width)), axis=0)
        walk = (walk - walk.mean(axis=0)) / walk.std(axis=0).mean()
        parts.append(walk + random.normal(0, between(random, 0.01, 0.15), walk.shape))
    shapes = np.stack([np.linalg.cholesky(np.cov(part.T)).T for part in parts])
    return labelled([*map(np.add, parts, centres_of(random, shapes, between(random, 2.6, 5), 1.5))])


def linked_blobs(random, scale):
    """Blobs with chains between them. Each half of a chain belongs to the blob at its end."""
    X, labels = blobs(random, scale, (2, 2, 2, 3), (3, 6))
    parts = [X[labels == label] for label in range(labels.max() + 1)]
    centres = np.stack([part.mean(axis=0) for part in parts])
    for a in random.permutation(len(parts))[: random.integers(1, len(parts) + 1)]:
        b = np.argsort(np.linalg.norm(centres - centres[a], axis=1))[1]
        along = random.random((int(min(len(parts[a]), len(parts[b])) * between(random, 0.03, 0.25)) + 2, 1))
        chain = centres[a] + along * (centres[b] - centres[a])
        chain += random.normal(0, between(random, 0.03, 0.4), chain.shape)
        X, labels = np.vstack([X, chain]), np.append(labels, np.where(along < 0.5, a, b))
    return X, labels


def streaks(random, scale):
    """Long blobs that lie side by side, meet or cross."""
    count, length, parallel = random.integers(2, 10), between(random, 4, 25), random.random() < 0.4
    parts, gap = [], between(random, 4, 10)
    for i, size in enumerate(sizes_of(random, count * between(random, 80, 700) * scale, count, 2)):
        points = cloud(random, random.choice(["normal", "normal", "box"]), size, 2) * [length, 1]
        if parallel:
            parts.append(np.add(points, [random.normal(0, length / 2), i * gap]))
        else:
            parts.append(points @ rotation(random, 2) + random.uniform(0, 2.5 * length * count**0.5, 2))
    return labelled(parts)


def lone_blob(random, scale):
    width = random.choice([1, 2, 2, 2, 3, 4, 6, 8, 12, 16, 32, 64])
    kind = random.choice([*["normal"] * 5, "heavy", "peaked", "haloed", "skewed"])
    points = cloud(random, kind, int(between(random, 100, 5000) * scale), width)
    return labelled([points * between(random, 1, random.choice([1, 1, 3, 8]), width)])


def noise(random, scale):
    width = random.choice([1, 2, 2, 2, 3, 4, 6, 8, 12, 16, 32])
    points = random.random((int(between(random, 60, 5000) * scale), width))
    return points * between(random, 1, random.choice([1, 2]), width), np.full(len(points), -1)


def tables(random, scale):
    """Classes in correlated columns, some of them skewed, rounded, mostly zero or binary, and then standardised."""
    width, count = int(between(random, 4, 35)), random.choice([1, 2, 2, 2, 3, 3, 3, 4, 5, 6, 7, 8])
    sizes = sizes_of(random, between(random, 100 + 15 * count, 2200) * scale, count, random.choice([1, 2, 4, 12]))
    spectrum = np.arange(1, width + 1)[:, None] ** -random.uniform(0.2, 1.1)
    turn, own = rotation(random, width), random.uniform(0, 0.7) / width**0.5
    shapes = np.stack([spectrum * (turn + own * random.normal(size=turn.shape)) for _ in sizes])
    shapes *= between(random, 1, random.choice([1.2, 2, 3]), (count, 1, 1))
    centres = centres_of(random, shapes, between(random, 1.3, 2.8), 1.7, min(width, random.integers(2, 8)))
    kind = random.choice(["normal", "normal", "heavy", "peaked", "skewed"])
    parts = zip(sizes, shapes, centres, strict=True)
    X, labels = labelled([cloud(random, kind, size, width) @ shape + centre for size, shape, centre in parts])
    X = _standardised(X @ rotation(random, width))
    skewed, rounded, clipped = random.random((3, width)) < random.choice([0, 0.1, 0.3, 0.8], (3, 1)) * [[1], [1], [0.3]]
    X[:, skewed] = _standardised(np.exp(np.minimum(X[:, skewed], 5) * random.uniform(0.2, 1, skewed.sum())))
    X[:, rounded] = np.rint(X[:, rounded] * between(random, 1.5, 10, rounded.sum()))
    X[:, clipped] = np.maximum(X[:, clipped], random.uniform(-1, 1, clipped.sum()))
    for column in random.integers(width, size=random.choice([0, 0, 0, 1, 2])):
        X[:, column] = X[:, column] > np.quantile(X[:, column], random.uniform(0.85, 0.99))
    return _standardised(X), labels


def records(random, scale):
    """Kinds of event: each varies in a few columns of its own, as counts, skewed amounts or ramps."""
    width, count, parts = int(between(random, 8, 64)), random.integers(2, 12), []
    for size in sizes_of(random, between(random, 600, 5000) * scale, count, 40):
        free = random.integers(1, 7)
        values = cloud(random, random.choice(["skewed", "box", "normal"]), size, free)
        counted = (random.random(free) < 0.4) & (np.arange(free) > 0)
        values[:, counted] = np.rint(values[:, counted] * (steps := between(random, 1, 20))) / steps
        mixing = np.eye(width)[random.permutation(width)[:free]] * between(random, 0.05, 1, (free, 1))
        rare = (random.random((size, width)) < random.choice([0, 0.02, 0.1]) / width) * random.exponential(size=width)
        parts.append(values @ mixing + rare + random.normal(0, 3, width) * (random.random(width) < 5 / width))
    return labelled(parts)


def embeddings(random, scale):
    """Topics as curved sheets of several dimensions that overlap, with factors that all share, and noise."""
    width, count = random.choice([24, 48, 64, 64, 64]), int(between(random, 4, 30))
    sizes = sizes_of(random, between(random, 1000, 6000) * scale, count, random.choice([1, 3, 30, 100]))
    free, apart, blur = random.integers(3, 20), between(random, 0.35, 1.1), between(random, 0.2, 1.1)
    themes, shared = directions(random, count // 3 + 1, width), directions(random, 6, width) * random.uniform(0, 0.4)
    parts = []
    for size in sizes:
        latent = random.normal(size=(size, free)) * np.arange(1, free + 1) ** -0.4
        bent = np.sin(latent @ random.normal(0, between(random, 0.3, 0.8), (free, 24)) + random.uniform(0, 7, 24))
        sheet = (bent - bent.mean(axis=0)) @ random.normal(size=(24, width))
        sheet *= between(random, 0.65, 1.2) / np.sqrt((sheet**2).sum(axis=1).mean())
        centre = apart * (0.8 * directions(random, 1, width) + 0.6 * random.choice(themes))
        scatter = random.normal(0, blur / width**0.5, (size, width)) * between(random, 0.7, 1.4, (size, 1))
        parts.append(centre + sheet + random.normal(size=(size, 6)) @ shared + scatter)
    X, labels = labelled(parts)
    return X / np.linalg.norm(X, axis=1, keepdims=True) if random.random() < 0.5 else X, labels


def _standardised(X):
    return (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-9)
