"""Generated tables with known anomalies: ordinary tuples of many shapes, and anomalies alone or in groups."""

import numpy as np

FAMILIES = ("scattered", "local", "few columns", "tight group", "loose group", "several groups", "rare class", "tails")


def planted(family, seed, tuples=4000):
    """The tuples, shuffled, and which of them are anomalies."""
    random = np.random.default_rng([FAMILIES.index(family), seed])
    width, modes = int(random.choice([4, 8, 16, 40, 100])), int(random.choice([1, 2, 4, 8, 20]))
    centres = random.normal(0, random.uniform(0.5, 3), (modes, width))
    shapes = random.normal(size=(modes, width, width)) / np.arange(1, width + 1)[:, None] ** random.uniform(0, 1)
    shapes *= random.uniform(0.5, 1.5, (modes, 1, 1)) / np.sqrt(np.square(shapes).sum(axis=1).mean())
    shares, freedom = random.dirichlet(np.full(modes, 4.0)), random.choice([5, 10, 100])

    def ordinary(count, spread=1.0):
        mode, noise = random.choice(modes, count, p=shares), spread * random.standard_t(freedom, (count, width))
        return centres[mode] + np.einsum("ij,ijk->ik", noise, shapes[mode])

    X = ordinary(tuples)
    count = max(int(tuples * np.exp(random.uniform(np.log(0.003), np.log(0.2)))), 8)

    def group(size, spread):
        away = random.normal(size=width) * X.std(axis=0) * random.uniform(1, 2.5) * max(1, (12 / width) ** 0.5)
        return ordinary(1) + away + random.normal(0, spread, (size, width))

    if family == "scattered":
        odd = random.uniform(*np.quantile(X, [0.002, 0.998], axis=0), (count, width))
    elif family == "local":
        odd = ordinary(count, random.uniform(1.8, 3))
    elif family == "few columns":
        odd, columns = ordinary(count), random.choice(width, 1 + width // 8, replace=False)
        odd[:, columns] += random.uniform(3, 6) * X.std(axis=0)[columns]
    elif family == "rare class":
        centre = random.normal(0, 1.5, width) * X.std(axis=0) + X.mean(axis=0)
        odd = centre + random.normal(size=(count // 2, width)) @ random.permutation(shapes[0], axis=1)
    elif family == "tails":
        odd, sides = ordinary(count // 2), random.choice([-1, 0, 1], width) * X.std(axis=0)
        odd += sides * random.gamma(4, 0.5, (len(odd), 1))
    elif family == "several groups":
        odd = np.vstack([group(size, random.uniform(0, 0.5)) for size in random.multinomial(count, [0.6, 0.3, 0.1])])
    else:
        odd = group(count, 0.02 if family == "tight group" else 0.7)
    X, order = np.vstack([X, odd]), random.permutation(tuples + len(odd))
    skewed = random.random(width) < random.choice([0, 0.5])
    X[:, skewed] = np.exp(0.4 * X[:, skewed] / X[:, skewed].std(axis=0))
    return (X * 10 ** random.uniform(-2, 3, width))[order], order >= tuples
