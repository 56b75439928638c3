"""An archive's features: its numbers and vectors in the user's order, and then its categories, one-hot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from streamfold.archive.format.stored import StoredSection
from streamfold.archive.format.summary import Summary
from streamfold.archive.read.opening import profiles_of, summaries_of
from streamfold.factors.matrices import csr, dense
from streamfold.factors.section.share import places_of
from streamfold.tuples.batch import Matrix, SameKind, table_of
from streamfold.tuples.features import to_features
from streamfold.tuples.profile import Column, Profile, element_names

#: A category has at most this many features. Past that, its rarest values share the last one.
MOST_VALUES = 256


class Layout:
    """Sections differ in their columns and categories. All of them are read into this one layout."""

    def __init__(self, sections: Sequence[StoredSection]) -> None:
        self.profile = reduce(Profile.merged, profiles_of(sections) or [Profile(columns=())])
        self.sparse = self.profile.sparse
        self._sections = sections

    @cached_property
    def summary(self) -> Summary:
        """It takes every section's summary, which a query of a few sections does without."""
        return Summary.merged(self._summaries) if self._summaries else Summary(self.profile)

    @cached_property
    def _summaries(self) -> list[Summary]:
        return summaries_of(self._sections)

    @cached_property
    def dtype(self) -> np.dtype:
        return to_features(np.zeros((0, self.profile.width), self.profile.dtype), self.profile).dtype

    @cached_property
    def width(self) -> int:
        return int(self._starts[-1])

    @cached_property
    def _counts(self) -> dict[str, pa.Table]:
        """For each category, how often its commonest values occur, commonest first."""
        return {column.name: _counted(column, self._summaries) for column in self.profile.categories}

    @cached_property
    def _starts(self) -> np.ndarray:
        """Where each category's features start, and where the last one's end."""
        return self.profile.width + np.cumsum([0, *(min(len(each), MOST_VALUES) for each in self._counts.values())])

    @cached_property
    def columns(self) -> list[str]:
        return [name for column in self.profile.numeric for name in element_names(column, self.profile)] + self._values

    def name(self, feature: int) -> str:
        """One of `columns`, of which sparse data may have many millions."""
        for column in self.profile.numeric:
            if feature < (span := self.profile.spans[column.name]).stop:
                return element_names(column, self.profile, [feature - span.start])[0]
        return self._values[feature - self.profile.width]

    @cached_property
    def _values(self) -> list[str]:
        names = []
        for name, counts in self._counts.items():
            values = counts["value"][:MOST_VALUES].to_pylist()
            if len(counts) > MOST_VALUES:
                values[-1] = "(other)"
            names += [f"{name}={value}" for value in values]
        return names

    @cached_property
    def scales(self) -> np.ndarray:
        """What each feature is divided by in a distance: a number's deviation over the whole archive, or else 1."""
        if not self.summary.numbers:
            return np.broadcast_to(1.0, self.width)
        scales = np.ones(self.width)
        for name, statistics in self.summary.numbers.items():
            if statistics.greatest > statistics.least:
                scales[self.profile.spans[name]] = max(statistics.deviation, 1e-300)
        scales.flags.writeable = False
        return scales

    @cached_property
    def factors(self) -> np.ndarray:
        return 1 / self.scales if self.summary.numbers else self.scales

    @cached_property
    def typical(self) -> np.ndarray:
        """What mining takes a feature to be in a section that has no value for it: a number's mean, or else 0."""
        if not self.summary.numbers:
            return np.broadcast_to(0.0, self.width)
        typical = np.zeros(self.width)
        for name, statistics in self.summary.numbers.items():
            typical[self.profile.spans[name]] = statistics.mean
        return typical

    def absent(self, summary: Summary) -> np.ndarray:
        """The features of the numbers that have no value in a section."""
        return np.array([self.profile.spans[name].start for name in self.summary.numbers.keys() - summary.numbers], int)

    def places(self, profile: Profile, own: np.ndarray | None = None) -> np.ndarray:
        """Where some of a section's `own` features, or all that its `profile` has, lie among the archive's."""
        return places_of(profile, self.profile, own)

    def placed(self, matrix: SameKind, profile: Profile, absent: float = np.nan) -> SameKind:
        """A section's `matrix` at full width, dense or CSR as it was. Dense columns that came later are `absent`."""
        if matrix.shape[1] == self.width and profile.numeric == self.profile.numeric:
            return matrix
        later = [c for c in self.profile.numeric if absent and c.name not in profile.spans and not c.sparse]
        lacking = self.places(Profile(columns=tuple(later)))
        if sp.issparse(matrix):
            height = matrix.shape[0]
            wide = csr(matrix.data, self.places(profile, matrix.indices), np.diff(matrix.indptr), self.width)
            filler = np.full(height * len(lacking), absent, matrix.dtype)
            gaps = csr(filler, np.tile(lacking, height), np.full(height, len(lacking)), self.width)
            return cast(SameKind, wide + gaps)
        wide = np.zeros((len(matrix), self.width), matrix.dtype)
        places = self.places(profile)
        wide[:, slice(len(places)) if profile.numeric == self.profile.numeric else places] = matrix
        wide[:, lacking] = absent
        return cast(SameKind, wide)

    def codes(self, kept: Mapping[str, Any], length: int) -> np.ndarray:
        """Each tuple's feature for each category, or -1 where it is missing or there is none for its value."""
        codes = np.full((length, len(self._counts)), -1, np.int64)
        if not self._counts:
            return codes
        table = table_of(kept, Profile(columns=self.profile.categories), length)
        for place, (name, counts) in enumerate(self._counts.items()):
            named = pc.SetLookupOptions(counts["value"][:MOST_VALUES].combine_chunks())
            ranks = pc.call_function("index_in", [table[name]], named).fill_null(-1).to_numpy()
            if len(counts) > MOST_VALUES:
                ranks = np.where((ranks < 0) & table[name].is_valid().to_numpy(), MOST_VALUES - 1, ranks)
            codes[:, place] = np.where(ranks < 0, -1, self._starts[place] + ranks)
        return codes

    def one_hot(self, codes: np.ndarray) -> sp.csr_array:
        """`codes` as a CSR matrix of full width."""
        present = codes >= 0
        return csr(np.ones(present.sum(), self.dtype), codes[present], present.sum(axis=1), self.width)

    def spanning(self, masks: Mapping[str, np.ndarray], length: int) -> sp.csr_array:
        """A CSR matrix with 1 in all of a category's features, for the tuples in that category's mask."""
        rows = np.column_stack([np.zeros((length, 0)), *(masks[name] for name in self._counts)])
        columns = np.arange(self.profile.width, self.width)
        return sp.csr_array(rows) @ csr(np.ones(len(columns)), columns, np.diff(self._starts), self.width)

    def features(self, numeric: Matrix, profile: Profile, codes: np.ndarray) -> Matrix:
        """Whole features, from those of a section's numbers and vectors and from its categories' `codes`."""
        features = self.placed(sp.csr_array(numeric) if self.sparse else dense(numeric), profile)
        if self.sparse and codes.size:
            features = features + self.one_hot(codes)
        elif codes.size:
            rows, categories = np.nonzero(codes >= 0)
            features[rows, codes[rows, categories]] = 1
        return features.astype(self.dtype, copy=False)


def _counted(column: Column, summaries: Sequence[Summary]) -> pa.Table:
    """Values are counted in the category's widest type: whole numbers in one section may be text in a later one."""
    only = Profile(columns=(column,))
    tables = [pa.table({"value": pa.array([], column.arrow_type), "count": pa.array([], pa.int64())})]
    for summary in summaries:
        if pairs := summary.categories.get(column.name):
            values, counts = zip(*pairs, strict=True)
            own = pa.array(values, summary.profile.by_name[column.name].arrow_type)
            tables.append(pa.table({"value": table_of({column.name: own}, only, len(own))[0], "count": counts}))
    table = pa.concat_tables(tables)
    coded = table["value"].combine_chunks().dictionary_encode()
    totals = np.bincount(coded.indices.to_numpy(), table["count"].to_numpy(), len(coded.dictionary))
    counts = pa.table({"value": coded.dictionary, "count": totals})
    # Only the values that get a feature need an order, and one more shows that there are others.
    order = pc.SelectKOptions(MOST_VALUES + 1, [("count", "descending"), ("value", "ascending")])
    return counts.take(pc.call_function("select_k_unstable", [counts], order)) if len(counts) else counts
