"""What a section remembers of each column, so that whole numbers come back whole and nothing leaves its range."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from streamfold.factors.matrices import dense, entries, take_columns
from streamfold.factors.section.packing import Packed, shared
from streamfold.tuples.batch import Matrix
from streamfold.tuples.profile import Column, Profile


def number_columns(profile: Profile) -> np.ndarray:
    """Where the numbers, as opposed to the vectors, lie among the features."""
    return np.array([profile.spans[column.name].start for column in profile.numeric if column.role == "number"], int)


def owners(profile: Profile, features: np.ndarray) -> np.ndarray:
    """For each of `features`, the place of its number or vector among the profile's."""
    return np.searchsorted([span.stop for span in profile.spans.values()], features, side="right")


class Ranges(Packed, frozen=True):
    """An entry for each numeric column of the profile. A vector of floats has no limits."""

    least: np.ndarray
    greatest: np.ndarray
    whole: np.ndarray

    @classmethod
    def of(cls, values: Matrix, profile: Profile) -> Ranges:
        is_number = np.array([column.role == "number" for column in profile.numeric], bool)
        least, greatest = np.full(len(is_number), -np.inf), np.full(len(is_number), np.inf)
        whole = np.zeros(len(is_number), bool)
        numbers = dense(take_columns(values, number_columns(profile)))
        least[is_number] = np.fmin.reduce(numbers, axis=0, initial=np.inf)
        greatest[is_number] = np.fmax.reduce(numbers, axis=0, initial=-np.inf)
        whole[is_number] = ~(np.rint(numbers) - numbers != 0).any(axis=0, where=~np.isnan(numbers))
        for place, column in enumerate(profile.numeric):
            if column.role == "vector" and ("int" in column.type or column.type == "bool"):
                stored = entries(values[:, profile.spans[column.name]])
                least[place], greatest[place] = np.fmin.reduce(stored, initial=0), np.fmax.reduce(stored, initial=0)
                whole[place] = np.array_equal(np.rint(stored), stored, equal_nan=True)
        return cls(shared(least), shared(greatest), shared(whole))

    @classmethod
    def joined(cls, all_ranges: list[Ranges]) -> Ranges:
        return cls(
            np.min([ranges.least for ranges in all_ranges], axis=0),
            np.max([ranges.greatest for ranges in all_ranges], axis=0),
            np.all([ranges.whole for ranges in all_ranges], axis=0),
        )

    def alters(self, profile: Profile, dtype: np.dtype) -> bool:
        """Whether `restore` can change anything."""
        return bool(np.isfinite(self.least).any()) or any(_narrower(column, dtype) for column in profile.numeric)

    def restore(self, values: Matrix, profile: Profile) -> Matrix:
        """Round and clip `values` in place, to what their columns can hold."""
        if not self.alters(profile, values.dtype):
            return values
        stored, places = (values.data, values.indices) if sp.issparse(values) else (values, np.arange(profile.width))
        own = owners(profile, places)
        np.copyto(stored, np.rint(stored) + 0.0, where=self.whole[own])
        np.clip(stored, self.least[own], self.greatest[own], out=stored)
        types = [_narrower(column, values.dtype) for column in profile.numeric]
        for name in set(types) - {""}:
            with np.errstate(over="ignore"):
                np.copyto(stored, stored.astype(name), where=(np.array(types) == name)[own])
        return values


def _narrower(column: Column, dtype: np.dtype) -> str:
    """The column's type, if it is a float with fewer bits than `dtype`."""
    name = {"halffloat": "float16", "float": "float32"}.get(column.type, column.type)
    return name if name in ("float16", "float32") and name != dtype.name else ""
