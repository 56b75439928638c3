"""Some of a profile's features, side by side: those that a section approximates, or those that it stores exactly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import overload

import numpy as np
import scipy.sparse as sp
from msgspec.structs import replace

from streamfold.factors.matrices import csr, dense, place_columns, take_columns
from streamfold.tuples.batch import Matrix, side_by_side
from streamfold.tuples.profile import Profile


def places_of(profile: Profile, within: Profile, own: np.ndarray | None = None) -> np.ndarray:
    """Where some of a profile's `own` features, or all, lie among those of a profile that has all of its columns."""
    own, spans = np.arange(profile.width) if own is None else own, profile.spans
    shifts = np.array([within.spans[name].start - span.start for name, span in spans.items()], np.int64)
    return own + shifts[np.searchsorted([span.stop for span in spans.values()], own, "right")]


@dataclass(frozen=True, eq=False)
class Share:
    whole: Profile
    #: For each number or vector that it has a share in, the elements, which rise; None for all.
    elements: Mapping[str, np.ndarray | None]

    def __bool__(self) -> bool:
        return bool(self.elements)

    @cached_property
    def profile(self) -> Profile:
        """The layout of its own matrices."""
        pairs = ((column, self.elements[column.name]) for column in self.whole.numeric if column.name in self.elements)
        columns = tuple(column if own is None else replace(column, width=len(own)) for column, own in pairs)
        return Profile(columns=columns, missing=self.whole.missing)

    @property
    def is_whole(self) -> bool:
        return self.profile.width == self.whole.width

    def rest(self) -> Share:
        others: dict[str, np.ndarray | None] = {}
        for column in self.whole.numeric:
            if column.name not in self.elements:
                others[column.name] = None
            elif (own := self.elements[column.name]) is not None:
                others[column.name] = np.setdiff1d(np.arange(column.width), own)
        return Share(self.whole, others)

    def places(self, own: np.ndarray | None = None) -> np.ndarray:
        """Where some of its `own` features, or all, lie among the whole profile's."""
        own = np.arange(self.profile.width) if own is None else own.astype(np.int64)
        places = places_of(self.profile, self.whole, own)
        for name, elements in self.elements.items():
            if elements is not None:
                span = self.profile.spans[name]
                inside = (span.start <= own) & (own < span.stop)
                places[inside] = self.whole.spans[name].start + elements[own[inside] - span.start].astype(np.int64)
        return places

    def taken(self, values: Matrix) -> Matrix:
        """Its part of the whole profile's `values`."""
        if self.is_whole:
            return values
        if not self.profile.sparse:
            return dense(take_columns(values, self.places())).astype(self.profile.dtype, copy=False)
        spans = ((name, values[:, self.whole.spans[name]], own) for name, own in self.elements.items())
        parts = {name: span if own is None else span[:, own] for name, span, own in spans}
        return side_by_side(parts, self.profile, values.shape[0])

    @overload
    def placed(self, matrix: sp.csr_array) -> sp.csr_array: ...
    @overload
    def placed(self, matrix: Matrix) -> Matrix: ...
    def placed(self, matrix: Matrix) -> Matrix:
        """One of its own matrices at the whole width, with zeros elsewhere: CSR if it or the whole profile is."""
        if not (self.whole.sparse or sp.issparse(matrix)):
            return matrix if self.is_whole else place_columns(matrix, self.places(), self.whole.width)
        matrix = sp.csr_array(matrix)
        if self.is_whole:
            return matrix
        return csr(matrix.data, self.places(matrix.indices), np.diff(matrix.indptr), self.whole.width)
