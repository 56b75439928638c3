"""Scores on generated sets, and what each step of a drawing adds to them."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
from sklearn.metrics import adjusted_rand_score

from streamfold.grid.auto import draw


def agreement(truth, labels):
    """The adjusted Rand index, with noise as one class. It is 0 wherever the truth is one class, so there it is the
    share of pairs that are rightly in one cluster, or of tuples that are rightly noise.
    """
    if truth.max() < 0:
        return float(np.mean(labels < 0))
    if truth.max() == truth.min():
        return float(np.bincount(labels + 1)[1:].max(initial=0) / len(labels)) ** 2
    return adjusted_rand_score(truth, labels)


def labels_of(X):
    some = draw.drawn_from(X, X.shape[1])
    survey = draw.survey_of(some, np.zeros(X.shape[1], bool), 1.0)
    return draw.draw_map(survey, np.full(len(some), -1), 1.0).map.label(X)


#: Ways to leave one step out.
ABLATIONS = {
    "all steps": nullcontext,
    "rounded values not spread": lambda: patch.object(draw, "lattice_steps", lambda ranked: np.zeros(ranked.shape[1])),
    "strays left in their cells": lambda: patch.object(draw, "_typical", lambda nearest, *_: np.arange(len(nearest))),
    "no topics": lambda: patch.object(draw, "with_topics", lambda _, groups, *__: groups),
    "no noise": lambda: patch.object(draw, "without_noise", lambda _, groups, *__: (groups, groups < 0)),
}


def scores(sets):
    """For each set, the agreement, and by how many the count of clusters is wrong."""
    found = [(truth, labels_of(X)) for _, X, truth in sets]
    return np.array([(agreement(truth, labels), abs(labels.max() - truth.max())) for truth, labels in found])
