"""How the two networks are fitted.

The boundary network learns from its own work. In each round it merges every set, and the labels say which of its
joins, and which of the boundaries that it left, were right. Each counts by what it does to the Rand index.
"""

import warnings
from typing import NamedTuple

import numba
import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from streamfold.grid.auto.communities import communities_of
from streamfold.grid.auto.draw import drawn_from, survey_of
from streamfold.grid.auto.evidence import BOUNDARY_TERMS, boundary_terms, window_terms
from streamfold.grid.auto.groups import GroupTable
from streamfold.grid.auto.merge import merge_communities, merged
from streamfold.grid.auto.network import Network
from streamfold.grid.auto.noise import noise_terms
from streamfold.grid.lanes import LANES

#: The examples that one set gives in one round.
JOINS, CELLS = 28, 120


class Case(NamedTuple):
    """What merging needs of a labelled set."""

    table: GroupTable
    window: np.ndarray
    #: The mass of each label in each group, noise first.
    labels: csr_array


def surveyed(X, labels):
    """A set's density, and the mass of each label in each cell."""
    X, labels = (drawn_from(rows, X.shape[1]) for rows in (X, labels))
    survey = survey_of(X, np.zeros(X.shape[1], bool), 1.0)
    masses = np.full(len(survey.rows), survey.density.mass / len(survey.rows))
    return survey.density, csr_array((masses, (survey.cells, labels[survey.rows] + 1)))


def case_of(density, labels):
    """Thousands are kept, so they are made small."""
    groups, labels = communities_of(density), labels.tocoo()
    summed = csr_array((labels.data, (groups[labels.row], labels.col)))
    return Case(_copy(GroupTable.of(density, groups), np.float32, np.int16), window_terms(density), summed)


def _copy(table, floats, wholes):
    return GroupTable(*(array.astype(floats if array.dtype.kind == "f" else wholes) for array in table))


def boundary_examples(case, network, random):
    """Terms, and the probability of a boundary. They are drawn by importance, so that all weigh the same."""
    table, labels = _copy(case.table, np.float64, np.int64), case.labels.toarray()
    merging = merged(table, case.window, np.full(len(labels), -1), random.normal(-0.3, 0.7), network)
    joins = merging.joins[merging.joins[:, 0] >= 0]
    apart, stakes = _judge(labels, np.concatenate([joins, merging.pairs]), len(joins))
    # A boundary that is far from being joined matters little, and the last joins matter most.
    stakes[len(joins) :] *= np.clip(np.exp(3 - merging.evidence), 0.15, 1)
    chosen = np.repeat(np.arange(len(stakes)), random.poisson(JOINS * stakes / max(stakes.sum(), 3)))
    terms = np.empty((len(chosen), BOUNDARY_TERMS), np.float32)
    for row, example in zip(terms, chosen, strict=True):
        if example < len(joins):
            row[:] = merging.terms[example]
        else:
            boundary_terms(table, example - len(joins), case.window, row)
    return terms, apart[chosen]


@numba.njit(cache=True)
def _judge(labels, pairs, joins):
    """For each pair, how surely it is two clusters, and how much that matters. The first `joins` are made in turn."""
    apart, stakes = np.empty(len(pairs)), np.empty(len(pairs))
    together = (labels.sum(axis=0) ** 2).sum()
    for i, (a, b) in enumerate(pairs):
        one, other = labels[a] ** 2, labels[b] ** 2  # Squaring lets a group's main label outweigh its strays.
        apart[i] = 1 - (one * other).sum() / np.sqrt((one**2).sum() * (other**2).sum())
        stakes[i] = (labels[a].sum() * labels[b].sum() / together) ** 0.45
        if i < joins:
            labels[a] += labels[b]
    return apart, stakes


def noise_examples(density, labels, boundary, random):
    """Terms, and the probability of noise."""
    groups, _ = merge_communities(density, np.full(labels.shape[0], -1), 1.0, boundary)
    masses = density.cells.masses
    weights = masses / np.sqrt(np.bincount(groups, masses))[groups]  # A false cluster matters, however small.
    chosen = random.choice(len(masses), CELLS, p=weights / weights.sum())
    return noise_terms(density, groups)[chosen], labels[:, [0]].toarray()[chosen, 0] / masses[chosen]


def first_layers():
    """Where fitting starts: a boundary is a valley of some depth."""
    first, second, last = np.zeros((LANES, BOUNDARY_TERMS + 1)), np.zeros((LANES, LANES + 1)), np.zeros((1, LANES + 1))
    first[0, [BOUNDARY_TERMS - 21, -1]], second[0, 0], last[0, [0, -1]] = (1, 4), 1, (5, -23)
    return first, second, last


class Learner:
    """A network that goes on learning as its examples change."""

    def __init__(self, units):
        self._model = MLPClassifier(units, alpha=0.01, batch_size=512, random_state=0, warm_start=True)
        self._centre = self._scale = None

    def learn(self, examples, rates):
        """Return the layers. `rates` has the learning rate for each few passes over the examples."""
        terms, probabilities = (np.concatenate(part) for part in zip(*examples, strict=True))
        if self._centre is None:
            self._centre, self._scale = terms.mean(axis=0), terms.std(axis=0) + 1e-3
        terms, random = (terms - self._centre) / self._scale, np.random.default_rng(0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            for rate in rates:
                self._model.set_params(learning_rate_init=rate, max_iter=2)
                self._model.fit(terms, random.random(len(terms)) < probabilities)
        matrices, biases = list(self._model.coefs_), list(self._model.intercepts_)
        matrices[0] = matrices[0] / self._scale[:, None]
        biases[0] = biases[0] - self._centre @ matrices[0]
        return [np.vstack(layer).T.astype(float).round(4).tolist() for layer in zip(matrices, biases, strict=True)]


def fit_boundary(cases):
    layers, learner, random, examples = first_layers(), Learner((2 * LANES, LANES)), np.random.default_rng(0), []
    # The first rounds are crude, so they take few sets and are soon forgotten.
    for step, rates in [
        *[(7, [3e-3, 1e-3])] * 3,
        (1, [3e-3, 2e-3]),
        (1, [2e-3, 1e-3]),
        (1, [2e-3, 1e-3, 5e-4, 2e-4, 5e-5]),
    ]:
        network = Network.of(layers)
        examples += [boundary_examples(case, network, random) for case in cases[::step]]
        examples = examples[-3 * len(cases) :]
        layers = learner.learn(examples, rates)
    return layers


def fit_noise(surveys, boundary):
    random, network = np.random.default_rng(0), Network.of(boundary)
    examples = [noise_examples(*survey, network, random) for survey in surveys]
    return Learner((LANES, LANES)).learn(examples, [3e-3, 2e-3, 2e-3, 1e-3, 3e-4, 1e-4])


def averaged(*networks):
    """The layers of one network whose log odds are the mean of theirs."""
    first, second, last = ([np.array(layer) for layer in layers] for layers in zip(*networks, strict=True))
    second = np.c_[block_diag(*(layer[:, :-1] for layer in second)), np.concatenate([layer[:, -1] for layer in second])]
    last = np.c_[*(layer[:, :-1] for layer in last), sum(layer[:, -1] for layer in last)] / len(networks)
    return [layer.round(5).tolist() for layer in (np.vstack(first), second, last)]
