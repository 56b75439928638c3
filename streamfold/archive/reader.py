"""`Archive`: what `sf.fold` and `sf.open` return."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from streamfold.archive import arrow, factors
from streamfold.archive.folder import Folder
from streamfold.archive.parts import Part, Parts, Source
from streamfold.archive.sections import SectionInfo
from streamfold.archive.store import Store
from streamfold.tuples.batch import Matrix
from streamfold.tuples.profile import Profile


class Archive:
    def __init__(self, store: Store, folder: Folder | None = None, *, skip_damaged: bool = False) -> None:
        self.folder = folder
        self._store = store
        source = Source(store, skip_damaged)
        self._parts = Parts(source, [Part(source, stored) for stored in source.sections])

    def __len__(self) -> int:
        return self._parts.tuples

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self._parts.layout.width

    @property
    def columns(self) -> list[str]:
        return list(self._parts.layout.columns)

    @property
    def profile(self) -> Profile:
        return self._parts.layout.profile

    @property
    def nbytes(self) -> int:
        return sum(part.section().nbytes + len(part) * len(self.profile.categories) for part in self._parts)

    @property
    def errors(self) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(part.of(part.section().errors) for part in self._parts)])

    @property
    def sections(self) -> list[SectionInfo]:
        return list(map(SectionInfo.of, self._parts, self._parts.starts.tolist()))

    def reconstruct(self, rows: Any = None) -> Matrix:
        return self._parts.features(rows)

    def table(self, rows: Any = None) -> pa.Table:
        return arrow.table(self._parts, arrow.schema(self._parts), rows)

    def factors(self) -> tuple[Matrix, Matrix]:
        return factors.factors(self._parts)

    def residuals(self) -> Matrix:
        return factors.residuals(self._parts)

    def close(self) -> None:
        self._parts.source.closed = True
        getattr(self._store, "close", lambda: None)()

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
