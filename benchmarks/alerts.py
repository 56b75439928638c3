"""Alerts and traits: attacks in KDD, steady streams, planted groups; and the cost of a grid for each group."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow.csv

from benchmarks import workloads
from benchmarks.measure import Row, timed
from streamfold import GridClusterer


def rows(quick):
    yield from attacks()
    yield from attacks(range(300, 900 if quick else 3300, 300))
    yield from steady(200 if quick else 1000)
    yield from planted(20 if quick else 100)
    yield from groups(100 if quick else 1000)


def alerts(updates):
    events = (event for update in updates for event in update.events)
    return [event for event in events if event.type == "appear" and not (event.startup or event.seen_before)]


def attacks(starts=(0,)):
    """An alert counts for the commonest label of its examples. The search for new groups was developed on this file.

    Which kinds are caught differs with where the slides fall, so the figures are means over some `starts`.
    """
    table = pyarrow.csv.read_csv(workloads.KDD_FILE, pyarrow.csv.ReadOptions(autogenerate_column_names=True))
    labels, figures = table.columns[-1].to_numpy(), []
    kinds = {kind for kind, count in Counter(labels).items() if count >= 200 > np.sum(labels[:10_000] == kind)}
    for start in starts:
        grid = GridClusterer(keep=table.column_names[-1])
        raised = Counter(
            Counter(labels[[start + example.offset for example in alert.examples]]).most_common(1)[0][0]
            for alert in alerts(grid.update(table[start:]) + grid.flush())
        )
        figures.append((len(kinds & set(raised)), raised["normal."]))
    caught, false_alarms = np.mean(figures, axis=0)
    data = "KDD in file order" + f", mean of {len(starts)} other starts" * (len(starts) > 1)
    yield Row(f"Kinds of attack that raise an alert, of {len(kinds)}", data, caught, "kinds", target=">= 8")
    yield Row("Alerts on normal traffic", data, false_alarms, "alerts", target="<= 8")


def steady(slides):
    random, count = np.random.default_rng(0), slides * 1000

    def blobs(width, spread):
        return random.uniform(0, 40, (5, width))[random.integers(5, size=count)] + spread((count, width))

    noisy = np.where(
        random.random((count, 1)) < 0.1, random.uniform(-10, 50, (count, 2)), blobs(2, random.standard_normal)
    )
    table = pd.DataFrame(blobs(4, lambda size: random.lognormal(size=size)), columns=list("abcd"))
    table = table.assign(kind=random.zipf(2, count).clip(max=60).astype(str), errors=random.poisson(0.01, count))
    streams = {"Blobs in noise": noisy, "Heavy tails, 20 columns": blobs(20, lambda size: random.standard_t(3, size))}
    for name, data in (streams | {"A table with rare values": table}).items():
        found = len(alerts(GridClusterer(20_000, 1000).update(data)))
        yield Row(f"Alerts in {slides:,} steady slides", name, found, "alerts", target="<= 0")


def planted(trials):
    """From 60 to 600 tuples of one of three clusters are moved by 8 deviations in 3 to 5 columns."""
    right = 0
    for seed in range(trials):
        random = np.random.default_rng(seed)
        centers, changed = random.normal(0, 2, (3, 100)), random.choice(100, random.integers(3, 6), replace=False)
        X = centers[random.integers(3, size=8000)] + random.normal(size=(8000, 100))
        rows = 6000 + random.choice(2000, random.integers(60, 600), replace=False)
        X[rows] = centers[0] + random.normal(size=(len(rows), 100))
        X[rows[:, None], changed] += 8 * random.choice([-1, 1], len(changed))
        found = alerts(GridClusterer(slide=2000).update(X))
        right += any({int(trait.column) for trait in each.traits[: len(changed)]} == set(changed) for each in found)
    job = "A planted group raises an alert whose first traits are the changed columns"
    yield Row(job, f"100 columns, {trials} trials", right / trials, "of trials", target=">= 0.95")


def groups(count):
    """The same tuples and settings, with and without groups. Each group gets five windows."""
    random, tuples = np.random.default_rng(0), count * 10_000
    frame = pd.DataFrame(
        random.normal(size=(tuples, 2)) + 12 * random.integers(2, size=(tuples, 1)), columns=["x", "y"]
    )
    tenants = frame.assign(tenant=random.integers(count, size=tuples))

    def cost(data, **settings):
        def feed():
            grid = GridClusterer(2000, 1000, **settings)
            for start in range(0, len(data), 50_000):
                grid.update(data[start : start + 50_000])

        return 1e6 * timed(feed, 1)[0] / len(data)

    for mode, settings in (("fixed", {"cell_size": 1, "min_density": 3}), ("automatic", {})):
        cost(tenants[:20_000].assign(tenant=0), group_by="tenant", **settings)  # compile
        ours, theirs = cost(tenants, group_by="tenant", **settings), cost(frame[:500_000], **settings)
        yield Row(f"{count:,} groups, {mode} mode", "Two blobs", ours, "µs a tuple", "one grid", theirs, "<= 2")
