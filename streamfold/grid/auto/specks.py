"""The window's own scale: beside a city, an airport is one cluster, though its terminals are far apart to a walker.

Such clusters have nothing at all between them, and so no boundary to weigh. A low `detail` joins more of them.
"""

import numpy as np

from streamfold.grid.auto.density import Density
from streamfold.grid.auto.groups import MASS, VARIANCE, GroupTable

#: At a `detail` of 1, these are the share of the clustered tuples that a small cluster holds at most, and the
#: distance within which small clusters are one, in radii of the cluster that a typical tuple is in.
_SMALL, _NEAR = 0.05, 0.7


def join_specks(density: Density, clusters: np.ndarray, detail: float) -> np.ndarray:
    """`clusters`, with small ones joined that lie close together. Noise stays -1."""
    if clusters.max() < 1:
        return clusters
    names, members = np.unique(clusters, return_inverse=True)
    table = GroupTable.of(density, members, shapes=False)
    (sizes, spreads), centres = table.columns[names >= 0][:, [MASS, VARIANCE]].T, table.centres[names >= 0]
    limit = np.quantile(spreads, 0.5, weights=sizes, method="inverted_cdf") * (_NEAR / detail**2) ** 2

    # The largest takes in those near it, and so on down. One that is taken takes none, so no chain can form.
    small, into = np.flatnonzero((sizes <= _SMALL / detail**2 * sizes.sum()) & (spreads < limit)), np.arange(len(sizes))
    small = small[np.argsort(-sizes[small], kind="stable")]
    while len(small):
        near = ((centres[small] - centres[small[0]]) ** 2).sum(axis=1) < limit
        into[small[near]], small = small[0], small[~near]
    return np.append(np.unique(into, return_inverse=True)[1], -1)[clusters]
