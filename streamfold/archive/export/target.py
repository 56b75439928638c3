"""An archive to a file, which is never overwritten unasked and never left half written."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamfold.archive.export import formats
from streamfold.archive.export.whole_file import whole_file
from streamfold.archive.query.conditions import projected
from streamfold.archive.read import arrow
from streamfold.archive.read.parts import Parts
from streamfold.errors import SettingError
from streamfold.tuples.profile import Profile

_ALIASES = {"pq": "parquet", "svm": "svmlight", "libsvm": "svmlight"}
_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}


@dataclass(frozen=True)
class ExportTarget:
    """Where to write and how, checked before any work is done."""

    #: A path, or a binary file that is left open.
    place: Any
    format: str
    codec: str | None
    overwrite: bool

    @classmethod
    def of(
        cls, place: Any, format: str | None = None, *, overwrite: bool = False, tabular: bool = False
    ) -> ExportTarget:
        path = Path(place).expanduser() if isinstance(place, str | os.PathLike) else None
        codec = _CODECS.get(path.suffix.lower()) if path else None
        ending = (path.with_suffix("") if codec else path).suffix[1:] if path else ""
        known = ("parquet", "csv") if tabular else ("parquet", "csv", "npy", "svmlight")
        if (kind := _ALIASES.get(name := (format or ending).lower(), name)) not in known:
            fault = f"There is no format {format!r}" if format else f"The ending of {place} does not show a format"
            raise SettingError(f"{fault}. Use one of: {', '.join(known)}.")
        if path and not path.parent.is_dir():
            raise SettingError(f"There is no folder {path.parent}.")
        # Parquet compresses inside the file, where its readers look for that.
        target = cls(path or place, kind, None if kind == "parquet" else codec, overwrite)
        target._require_free()
        return target

    @property
    def tabular(self) -> bool:
        return self.format in ("parquet", "csv")

    def write(self, parts: Parts, label: str | None = None, columns: str | Sequence[str] | None = None) -> None:
        if self.format == "npy" and parts.layout.sparse:
            raise SettingError("These tuples are sparse, and npy would spell out every zero. Use svmlight or Parquet.")
        if self.format == "svmlight":
            with self._opened() as file:
                formats.write_svmlight(parts, file, label)
        elif label is not None:
            raise SettingError("Only svmlight has a label. Parquet and CSV hold every column.")
        elif self.format == "npy":
            with self._opened() as file:
                formats.write_npy(parts, file)
        else:
            self.write_tables(arrow.tables(parts, projected(arrow.schema(parts), columns)), parts.layout.profile)

    def write_beside(self, parts: Parts, results: Mapping[str, np.ndarray]) -> None:
        """Write `results`, which have a value for each tuple, beside what leads back to its event."""

        def tables() -> Iterator[pa.Table]:
            start = 0
            for table in arrow.tables(parts, arrow.schema(parts, numeric=False)):
                yield arrow.led_by(table, {name: values[start:][: len(table)] for name, values in results.items()})
                start += len(table)

        self.write_tables(tables(), parts.layout.profile)

    def write_tables(self, tables: Iterator[pa.Table], profile: Profile | None = None) -> None:
        """There must be at least one. The `profile` names the elements of its vectors."""
        tables = map(formats.with_durations, tables)
        with self._opened() as file:
            if self.format == "parquet":
                formats.write_parquet(tables, file)
            else:
                formats.write_csv(tables, profile or Profile(columns=()), file)

    def _require_free(self) -> None:
        path = self.place
        if isinstance(path, Path) and (path.is_dir() or (os.path.lexists(path) and not self.overwrite)):
            raise SettingError(f"{path} is there already. Choose another name, or --overwrite (overwrite=True) a file.")

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """A file takes its name only when it is whole."""
        path = self.place
        if not isinstance(path, Path) or (path.exists() and not path.is_file()):
            with path.open("wb") if isinstance(path, Path) else nullcontext(path) as stream:
                yield stream
                stream.flush()
            return
        with (
            whole_file(path, self._require_free) as file,
            pa.CompressedOutputStream(file, self.codec) if self.codec else nullcontext(file) as stream,
        ):
            yield stream
