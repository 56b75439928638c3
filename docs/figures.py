"""Draws the figures of how-it-works.md, from what streamfold makes of generated data: `python docs/figures.py`."""

from collections.abc import Iterable
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

import streamfold as sf
from streamfold.app.local.demo_stream import demo_stream

COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
INK, GREY = "#1b2129", "#b9bfc8"
STYLE = {"font.size": 9, "axes.titlesize": 9.5, "axes.titlelocation": "left", "legend.frameon": False}
STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "figure.constrained_layout.use": True}


def factors() -> Figure:
    """Each tuple is a curve of 48 numbers: one of four shapes at some height, with a little of another."""
    random, x = np.random.default_rng(0), np.linspace(0, 1, 48)
    shapes = np.exp(-(((x - np.array([[0.15], [0.4], [0.62], [0.85]])) / 0.09) ** 2))
    first, second = shapes[random.integers(4, size=(2, 5000))]
    tuples = random.uniform(0.7, 1.3, (5000, 1)) * first + random.uniform(0, 0.5, (5000, 1)) * second
    tuples += random.normal(0, 0.008, tuples.shape)
    odd = 1
    tuples[odd, 44:47] += 0.8
    archive = sf.fold(tuples, centroids=24, loadings=3)
    centroids, loadings = archive.factors()
    product, residuals = loadings @ centroids, archive.residuals().toarray()
    # The tuple with no residual that leans most on a second centroid.
    usual = np.argmax(np.sort(loadings.toarray()[:, 1:])[:, -2] * ~residuals.any(axis=1))

    figure, (section, dictionary, coded, corrected) = plt.subplots(1, 4, figsize=(10, 2.4), sharey=True)
    section.set_title("A section: 60 of its tuples")
    section.plot(tuples[2:62].T, color=GREY, linewidth=0.6)
    dictionary.set_title(f"Its {len(centroids) - 1} centroids")
    # Row 0 is the section's centre, from which the centroids are measured.
    dictionary.plot((centroids[1:] + centroids[0]).T, color=GREY, linewidth=0.8)
    for colour, number in zip(COLOURS[1:], np.setdiff1d(loadings[[usual]].indices, [0]), strict=False):
        label = f"× {loadings[usual, number]:.2f}"
        dictionary.plot(centroids[number] + centroids[0], color=colour, linewidth=1.8, label=label)
    dictionary.legend(ncols=3, handlelength=0.8, columnspacing=0.8, handletextpad=0.3, loc="upper center")
    coded.set_title("A tuple from those loadings")
    corrected.set_title("An odd tuple needs a residual")
    for axes, row in ((coded, usual), (corrected, odd)):
        axes.plot(tuples[row], ".", color=INK, markersize=3.5, label="tuple", zorder=3)
        axes.plot(product[row], color=COLOURS[0], label="Z·C")
    corrected.vlines(range(48), product[odd], product[odd] + residuals[odd], color=COLOURS[5], label="residual")
    corrected.legend(ncols=3, handlelength=0.8, columnspacing=0.8, handletextpad=0.3, loc="upper center")
    section.set_ylim(top=2.3)
    for axes in figure.axes:
        axes.set_xlabel("feature")
    return figure


def cells() -> Figure:
    size, density = 4.0, 6
    places = _places(demo_stream(15_000))[5000:8000]
    grid = sf.GridClusterer(window=len(places), cell_size=size, min_density=density)
    grid.fit_predict(places)
    edges = np.arange(0, 100 + size, size)
    counts = np.histogram2d(*np.unique(places, axis=0).T, [edges, edges])[0].T
    centres = np.stack(np.meshgrid(edges[:-1], edges[:-1]), axis=-1) + size / 2
    ids = grid.predict(centres.reshape(-1, 2)).reshape(counts.shape)

    figure, (window, counted, joined) = plt.subplots(1, 3, figsize=(8.4, 3))
    window.set_title("The window's tuples")
    window.scatter(*places.T, s=2, color=INK, linewidths=0)
    counted.set_title("Distinct tuples in each cell")
    counted.pcolormesh(edges, edges, np.sqrt(counts), cmap="Greys", edgecolors="#e1e4e9", linewidth=0.1)
    joined.set_title(f"Cells with {density} or more, joined")
    palette = np.array([to_rgba(colour) for colour in [*COLOURS, GREY]])
    fills = palette[np.where(ids < 0, -1, ids % len(COLOURS))]
    fills[(ids < 0), 3] = 0.4 * (counts[ids < 0] > 0)
    joined.pcolormesh(edges, edges, fills, edgecolors="white", linewidth=0.1)
    for axes in figure.axes:
        axes.set(aspect=1, xlim=(0, 100), ylim=(0, 100), xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color=GREY)
    return figure


def slides() -> Figure:
    updates = sf.GridClusterer(window=40_000, slide=5000).update(_places(demo_stream()))
    sizes = [{cluster.id: cluster.distinct for cluster in update.clusters} for update in updates]
    bands = [[each.get(number, 0) for each in sizes] for number in sorted(set().union(*sizes))]
    seqs = [update.seq for update in updates]

    figure, axes = plt.subplots(figsize=(8.4, 2.7))
    axes.stackplot(seqs, bands, colors=COLOURS)
    axes.plot(seqs, [update.window.tuples for update in updates], color=INK, linewidth=1, label="with copies and noise")
    axes.legend(loc="upper left")
    for update in updates:
        for event in (event for event in update.events if not event.startup):
            axes.axvline(update.seq, color=INK, linewidth=0.6, linestyle=":")
            axes.text(update.seq, 1.02, event.type, ha="center", transform=axes.get_xaxis_transform())
    axes.set(xlabel="slide", ylabel="distinct tuples, by cluster", xlim=(0, seqs[-1]))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    return figure


def _places(tables: Iterable[pa.Table]) -> np.ndarray:
    return np.concatenate([np.c_[table["x"].to_numpy(), table["y"].to_numpy()] for table in tables])


if __name__ == "__main__":
    plt.switch_backend("agg")
    with plt.rc_context(STYLE):
        for draw in (factors, cells, slides):
            draw().savefig(Path(__file__).with_name("images") / f"{draw.__name__}.png", dpi=110)
