"""The script that fits the weights of automatic mode."""

import numpy as np

from benchmarks.fitting import scoring, training
from benchmarks.fitting.families import generate
from streamfold.grid.auto import draw
from streamfold.grid.auto.network import Network, Weights


def test_a_short_fit_does_not_fail_to_learn(monkeypatch):
    surveys = [training.surveyed(*generate(seed)[1:]) for seed in range(0, 270, 4)]
    boundary = training.fit_boundary([training.case_of(*survey) for survey in surveys])
    weights = Weights(
        Network.of(training.averaged(boundary, boundary)), Network.of(training.fit_noise(surveys, boundary))
    )
    monkeypatch.setattr(draw, "fitted", lambda: weights)
    assert scoring.scores(map(generate, range(1000, 1100, 5)))[:, 0].mean() > 0.6


def test_the_weights_do_not_fail_on_sets_that_they_were_not_fitted_to():
    assert np.mean(scoring.scores(map(generate, range(2_000_000, 2_000_100)))[:, 0]) > 0.87
