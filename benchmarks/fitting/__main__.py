"""Fits the weights of automatic mode, and scores them on sets that they were not fitted to."""

import json

import click
import numpy as np

from benchmarks.fitting import scoring, training
from benchmarks.fitting.families import generate
from streamfold.grid.auto.network import WEIGHTS

#: Seeds from here on are never fitted to.
VALIDATION = 1_000_000


@click.group()
def main():
    """Automatic mode's weights. Set OMP_NUM_THREADS=1 for the same result at every run."""


@main.command()
@click.option("--sets", default=7000, help="Generated sets to fit to.")
def fit(sets):
    """Write streamfold/grid/auto/weights.json. It is the mean of two fits, which errs less than either."""
    fits = [_fitted(range(first, first + sets + sets // 3), sets) for first in (0, VALIDATION // 2)]
    write({name: training.averaged(*(each[name] for each in fits)) for name in fits[0]})


def _fitted(seeds, sets):
    boundary = training.fit_boundary([training.case_of(*survey) for survey in _surveys(seeds[:sets])])
    return {"boundary": boundary, "noise": training.fit_noise(_surveys(seeds[sets:]), boundary)}


def _surveys(seeds):
    return (training.surveyed(*generate(seed)[1:]) for seed in seeds)


def write(networks):
    """A line for each unit."""
    WEIGHTS.write_text(json.dumps(networks, separators=(",", ":")).replace("],", "],\n") + "\n")


@main.command()
@click.option("--sets", default=500, help="Generated sets to score.")
@click.option("--ablate", is_flag=True, help="Also leave out each step in turn.")
def score(sets, ablate):
    """Print the mean ARI of each family, and the mean error in the count of clusters."""
    generated = [generate(VALIDATION + seed) for seed in range(sets)]
    families = np.array([name for name, _, _ in generated])
    for name, ablation in list(scoring.ABLATIONS.items())[: None if ablate else 1]:
        with ablation():
            agreements, errors = scoring.scores(generated).T
        click.echo(f"{name}: ARI {agreements.mean():.4f}, count off by {errors.mean():.2f}")
        click.echo("  " + ", ".join(f"{one} {agreements[families == one].mean():.3f}" for one in np.unique(families)))


if __name__ == "__main__":
    main()
