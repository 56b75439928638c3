"""The window's own scale: beside a city, an airport is one cluster, though its terminals are far apart to a walker."""

import numpy as np

from streamfold.grid.auto.density import Density
from streamfold.grid.auto.merge import CENTRE, MASS, VARIANCE, summarise

#: A speck holds at most this share of the window's clustered tuples.
_SMALL = 0.05
#: Specks are one if they are nearer than this, in radii of the cluster that a typical tuple is in.
_NEAR = 0.7


def join_specks(density: Density, clusters: np.ndarray, detail: float) -> np.ndarray:
    """`clusters` numbered from 0, with small ones joined that lie close together. Noise stays -1.

    A low `detail` widens both limits, so that it can join clusters which have nothing at all between them.
    """
    inside = clusters >= 0
    if not inside.any():
        return clusters
    names, members = np.unique(clusters, return_inverse=True)
    cores, members = summarise(density, members)[names >= 0], members[inside] - (names[0] < 0)
    sizes, centres, spreads = cores[:, MASS], cores[:, CENTRE:], cores[:, VARIANCE]
    limit = np.quantile(spreads, 0.5, weights=sizes, method="inverted_cdf") * (_NEAR / detail**2) ** 2

    # The largest speck takes in those near it, and so on down. Taken specks take none, so no chain can form.
    specks, into = (
        np.flatnonzero((sizes <= _SMALL / detail**2 * sizes.sum()) & (spreads < limit)),
        np.arange(len(sizes)),
    )
    specks = specks[np.argsort(-sizes[specks], kind="stable")]
    while len(specks):
        near = ((centres[specks] - centres[specks[0]]) ** 2).sum(axis=1) < limit
        into[specks[near]], specks = specks[0], specks[~near]
    joined = np.full(len(clusters), -1)
    joined[inside] = np.unique(into, return_inverse=True)[1][members]
    return joined
