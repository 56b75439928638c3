"""Tables 4 to 7 and the memory sawtooth of Littau and Boley's paper, on the data at hand, beside its own figures.

The paper had ten times this much of KDD, another and far larger Reuters corpus, and MATLAB on an Athlon XP 2200+.
So compare the ratios and the shapes, not the values. Factoring and PDDP are the paper's: `coder="nearest"`,
`max_error=None`, three loadings and no refinement.
"""

import tempfile
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from rich.console import Console
from rich.table import Table
from threadpoolctl import threadpool_limits

import streamfold as sf
from benchmarks import workloads
from benchmarks.measure import timed
from benchmarks.scatter import raw_scatter
from streamfold.factors.pddp.splitting import pddp
from streamfold.mining.clustering.result import entropy

METHOD = {"coder": "nearest", "max_error": None, "loadings": 3}


@dataclass
class Experiment:
    name: str
    X: object
    classes: list
    section: int
    #: Sections in each column of the first table.
    lengths: tuple
    centroids: int
    clusters: int
    #: The size at which the second table holds the whole dictionary.
    capped: int
    #: The sections that it is given.
    added: int
    #: The paper's two tables, by number: its last full column, and each method's row.
    tables: tuple
    growth: list
    reduction: dict


def experiments():
    X, classes = workloads.kdd()
    yield Experiment(
        *("KDD", X, classes.tolist(), workloads.KDD_SECTION, (3, 6, 9, 12), 392, 36, 800, 12, (4, 6)),
        growth=[979_685, 3.288e-4, 3.275e-4, 0.120, 0.114, 282.44, 1108.56, 89.62, 956.2, 48.75],
        reduction={
            "standard": [3.322e-4, 0.114, 5988, 381.82, 220.3],
            "rebuild": [3.347e-4, 0.123, 507_959, 357.62, 220.3],
            "hybrid": [3.338e-4, 0.123, 166_661, 442, 315.8],
        },
    )
    X, topics = workloads.reuters()
    order = np.random.default_rng(0).permutation(X.shape[0])
    yield Experiment(
        *(
            "Reuters",
            X[order],
            [int(topic) or None for topic in topics[order]],
            1514,
            (3, 6, 9, 12),
            16,
            100,
            192,
            8,
            (5, 7),
        ),
        growth=[802_395, 0.7791, 0.7832, 2.843, 2.877, 3886, 28_446, 62_636, 753.1, 273.1],
        reduction={
            "standard": [0.7832, 2.877, 28_446, 62_636, 273.1],
            "rebuild": [0.7651, 2.744, 332_124, 32_536, 191.9],
            "factor": [0.7668, 2.738, 59_944, 45_702, 519.1],
            "hybrid": [0.7651, 2.736, 215_436, 33_134, 191.5],
        },
    )


def growth(case):
    """Tables 4 and 5: PDDP on the data and on its factors, as the stream grows."""
    columns = []
    for length in case.lengths:
        X, classes = case.X[: length * case.section], case.classes[: length * case.section]
        raw_time, tree = timed(lambda X=X: pddp(X, case.clusters, steps=48, accuracy=1e-4), 1)
        fold_time, archive = timed(lambda X=X: _fold(case, X, case.centroids), 1)
        size = archive.nbytes / 1e6
        cluster_time, found = timed(lambda archive=archive: archive.cluster(case.clusters, refine=False), 1)
        both, tuples = (tree.labels(), found.labels), X.shape[0]
        quality = [raw_scatter(X, labels) / tuples for labels in both] + [entropy(labels, classes) for labels in both]
        raw_size = (X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if sp.issparse(X) else X.nbytes) / 1e6
        columns.append([tuples, *quality, raw_time, fold_time, cluster_time, raw_size, size])
    names = [
        "tuples",
        "scatter, PDDP",
        "scatter, PMPDDP",
        "entropy, PDDP",
        "entropy, PMPDDP",
        "PDDP, s",
        "compute CZ, s",
    ]
    names += ["cluster CZ, s", "M, MB", "CZ, MB", "scatter, PMPDDP / PDDP", "time, PDDP / cluster CZ", "memory, M / CZ"]
    columns = [[*own, own[2] / own[1], own[5] / own[7], own[8] / own[9]] for own in (*columns, case.growth)]
    title = f"Table {case.tables[0]}: {case.name}, k_c {case.centroids}, k_z 3, {case.clusters} clusters"
    headings = ["", *(f"{length} sections" for length in case.lengths), "the paper"]
    return _table(title, headings, zip(names, *columns, strict=True))


def reduction(case):
    """Tables 6 and 7, and figures 3b and 4b: the dictionary is halved to make room for each new section."""
    X, lines, memory = case.X[: case.added * case.section], [], {}
    for method in ("standard", "rebuild", "factor", "hybrid"):
        with tempfile.TemporaryDirectory() as folder:
            seconds, memory[method] = timed(lambda method=method, folder=folder: _grow(case, X, method, folder), 1)
            with sf.open(folder) as archive:
                cluster_time, found = timed(lambda archive=archive: archive.cluster(case.clusters, refine=False), 1)
        quality = raw_scatter(X, found.labels) / X.shape[0], found.entropy(case.classes[: X.shape[0]])
        lines.append([method, *quality, seconds, cluster_time, memory[method][-1]])
        lines.append(["  the paper", *case.reduction.get(method, ["ran out of memory", "", "", "", ""])])
    title = f"Table {case.tables[1]}: {case.name}, the dictionary held at {case.capped} centroids"
    yield _table(title, ["method", "scatter", "entropy", "CZ, s", "clustering, s", "CZ, MB"], lines)
    top = max(max(sizes) for sizes in memory.values())
    bars = [
        [str(count), *(f"{size:5.2f} " + "█" * round(18 * size / top) for size in sizes)]
        for count, sizes in enumerate(zip(*memory.values(), strict=True), 1)
    ]
    caption = "In the paper, factor grows fastest, and hybrid is a sawtooth that falls back to rebuild."
    yield _table(f"{case.name}: MB held after each section", ["sections", *memory], bars, caption, "left")


def _fold(case, X, centroids, **where):
    return sf.fold(X, section_size=case.section, centroids=centroids, **METHOD, **where)


def _grow(case, X, method, folder):
    """Add a section at a time, and return the MB held after each."""
    sizes, half = [], case.capped // 2
    for start in range(0, X.shape[0], case.section):
        centroids = case.centroids if method == "standard" else half
        with _fold(case, X[start : start + case.section], centroids, out=folder, append=start > 0) as archive:
            sizes.append(archive.nbytes / 1e6)
            if method != "standard" and 0 < start < X.shape[0] - case.section:
                # The paper's hybrid goes by the count; streamfold's own waits until the loadings are too dense.
                step = ("factor" if len(sizes) % 4 else "rebuild") if method == "hybrid" else method
                archive.compact(step, centroids=half, max_centroids=half)
    return sizes


def _table(title, headings, lines, caption=None, justify="right"):
    table = Table(headings[0], title=title, caption=caption)
    for heading in headings[1:]:
        table.add_column(heading, justify=justify)
    for line in lines:
        table.add_row(
            *(cell if isinstance(cell, str) else f"{cell:,.0f}" if cell >= 1000 else f"{cell:.4g}" for cell in line)
        )
    return table


def main():
    console = Console(width=120)
    console.print(__doc__, highlight=False)
    for case in experiments():
        # Compile and load the kernels before anything is timed.
        _fold(case, case.X[:1000], 16).cluster(2)
        console.print(growth(case), *reduction(case))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
