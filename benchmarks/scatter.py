"""The paper's scatter, measured on the raw data."""

import numpy as np
import scipy.sparse as sp

from streamfold.factors.matrices import dense, squared_norms


def raw_scatter(X, labels):
    """The sum of all tuples' squared distances from the mean of their cluster."""
    members = sp.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
    sums = dense(members @ X)
    return float(squared_norms(X).sum() - np.square(sums).sum(axis=1) @ (1 / members.sum(axis=1).clip(1)))
