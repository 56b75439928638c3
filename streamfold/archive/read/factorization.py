"""An archive as one factorisation: its sections' centroids side by side, and a unit one for each category value."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from streamfold.archive.read.parts import Parts
from streamfold.factors.matrices import csr, dense, take_columns
from streamfold.tuples.batch import Matrix, stack


def factors(parts: Parts) -> tuple[Matrix, sp.csr_array]:
    layout = parts.layout
    form = sp.csr_array if layout.sparse else dense
    centroids, loadings, codes = [], [], [np.zeros((0, len(layout.profile.categories)), int)]
    for part in parts:
        section = part.section()
        C, Z = section.factors()
        centroids.append(layout.placed(form(C), section.profile, absent=0.0))
        loadings.append(part.of(Z))
        codes.append(part.codes())
    categories = np.arange(layout.profile.width, layout.width)
    centroids.append(form(layout.one_hot(categories[:, None])))
    chosen = take_columns(layout.one_hot(np.concatenate(codes)), categories)
    Z = sp.hstack([_diagonal(loadings), chosen], format="csr")
    return stack(centroids).astype(layout.dtype, copy=False), Z.astype(layout.dtype, copy=False)


def residuals(parts: Parts) -> sp.csr_array:
    layout = parts.layout
    found = [sp.csr_array((0, layout.width), dtype=layout.dtype)]
    for part in parts:
        section = part.section()
        found.append(layout.placed(part.of(section.residuals()), section.profile))
    return stack(found).astype(layout.dtype, copy=False)


def _diagonal(blocks: list[sp.csr_array]) -> sp.csr_array:
    """As scipy's `block_diag`, which goes by way of COO and cannot take an empty list."""
    firsts = np.cumsum([0, *(block.shape[1] for block in blocks)])
    shifted = [
        csr(block.data, block.indices + first, np.diff(block.indptr), firsts[-1])
        for block, first in zip(blocks, firsts, strict=False)
    ]
    return stack([sp.csr_array((0, firsts[-1]), dtype=np.float32), *shifted])
