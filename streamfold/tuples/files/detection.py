"""Records from files and standard input. The format is told by the content."""

import lzma
import os
import re
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import PurePath
from typing import cast

import pyarrow as pa

from streamfold.errors import InputError, StreamfoldError
from streamfold.tuples.files.array_files import from_npy, from_npz
from streamfold.tuples.files.delimited import from_delimited
from streamfold.tuples.files.json_files import DOCUMENT, from_document, from_lines, is_lines
from streamfold.tuples.files.rows import NOT_TEXT
from streamfold.tuples.files.streams import Chunk, Stream, pieces, seekable, unpacked, whole_lines, with_lf
from streamfold.tuples.files.svmlight import from_svmlight, is_svmlight, uses_zero
from streamfold.tuples.limits import CHUNK_CELLS
from streamfold.tuples.records import Records
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.frames import from_arrow
from streamfold.tuples.values.nesting import Fields
from streamfold.tuples.values.types import is_large

#: What the libraries raise on damaged files.
_DAMAGE = (OSError, EOFError, ValueError, KeyError, TypeError, OverflowError, NotImplementedError, SyntaxError)
_DAMAGE += (pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError, tokenize.TokenError)
#: Hidden files, folders and documents. Neither ./a.csv nor licenses.csv is one.
_CLUTTER = re.compile(
    r"(?i)(^|/)(__MACOSX/|\.(?!\.?/))|/$|\.(names|md|pdf)$"
    r"|(^|/)(readme|licen[cs]e)(?!.*(/|\.([ct]sv|(nd|geo)?jsonl?|parquet|arrow|feather|npy|svm)\b))"
)


class Files:
    """Several files as one stream."""

    def __init__(self, paths: Sequence[str], settings: InputSettings, fields: Fields) -> None:
        self.paths, self.settings, self.fields = paths, settings, fields
        self._first_index = settings.first_index
        check_paths(paths)

    def records(self, on_progress: Callable[[int], None] | None) -> Iterator[Records]:
        before = 0
        for origin, path in enumerate(self.paths):
            name, consumed = "standard input" if path == "-" else path, 0
            with _explained(name), _opened(path) as stream:
                size = os.path.getsize(path) if stream.seekable() and path != "-" else 0
                for part in self._content(stream, name):
                    if on_progress and size and not stream.closed:
                        on_progress(before + (consumed := max(consumed, stream.tell())))
                    if self._first_index is None:
                        self._first_index = part.hints.first_index
                    yield replace(part, origin=origin)
            before += size
            if on_progress:
                on_progress(before)

    def _content(self, stream: Stream, name: str, zipped: bool = False) -> Iterator[Records]:
        stream = unpacked(stream)
        magic = stream.peek(8)[:8]
        if magic.startswith((b"PK\x03\x04", b"PK\x05\x06")) and not zipped:
            yield from self._zip(stream, name)
            return
        if magic.startswith(b"\x93NUMPY"):
            parts = from_npy(stream)
        elif magic.startswith((b"PAR1", b"ARROW1")):
            parts = _columnar(stream, magic.startswith(b"PAR1"))
        else:
            parts = self._text(stream, name)
        yield from (replace(part, file=name) for part in parts)

    def _zip(self, stream: Stream, name: str) -> Iterator[Records]:
        with seekable(stream) as file, zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if not _CLUTTER.search(member.filename)]
            if any(member.filename == "[Content_Types].xml" or member.filename == "mimetype" for member in members):
                raise InputError("it is a spreadsheet or a document. Save the table as CSV.")
            if any(member.flag_bits & 1 for member in members):
                raise InputError("it is protected by a password. Unpack it first.")
            if members and all(member.filename.endswith(".npy") for member in members):
                yield from (replace(part, file=name) for part in from_npz(archive, file))
                return
            for member in members:
                yield from self._content(cast(Stream, archive.open(member)), f"{name}/{member.filename}", zipped=True)

    def _text(self, stream: Stream, name: str) -> Iterator[Records]:
        text = pieces(stream, self.settings.encoding)
        head = Chunk(b"")
        while not head.data.strip() or (head.paused and b"\n" not in head.data.strip() and head.data.strip() in b"[{"):
            if (more := next(text, None)) is None:
                break
            head = Chunk(head.data + more.data, more.paused)
        if not head.data.strip():
            return iter(())
        text, start = chain([head], text), head.data[: 1 << 18]
        suffixes = set(PurePath(name.lower()).suffixes[-2:])
        table = bool(suffixes & {".csv", ".tsv"} or self.settings.delimiter)
        if not table and DOCUMENT.match(start):
            return from_document(text, self.fields)
        if suffixes & {".json", ".jsonl", ".ndjson"} or (not table and is_lines(start)):
            return from_lines(text, self.fields)
        if suffixes & {".svm", ".svmlight", ".libsvm"} or (not table and is_svmlight(start)):
            return from_svmlight(text, self._found_first_index())
        return from_delimited(whole_lines(text), self.settings)

    def _found_first_index(self) -> int | None:
        """One index 0 anywhere shifts every column, so files are searched first. A pipe is judged by its start."""
        plain = all(os.path.isfile(path) and not zipfile.is_zipfile(path) for path in self.paths)
        if self._first_index is None and plain:
            self._first_index = int(not any(map(self._uses_zero, self.paths)))
        return self._first_index

    def _uses_zero(self, path: str) -> bool:
        with _opened(path) as stream:
            text = whole_lines(pieces(unpacked(stream), self.settings.encoding))
            return any(uses_zero(with_lf(piece.data)) for piece in text)


def check_paths(paths: Sequence[str]) -> None:
    for path in paths:
        if os.path.isdir(path):
            raise InputError(f"{path} is a folder. Name the files in it, as in {os.path.join(path, '*.csv')}.")
        if path != "-" and not os.path.exists(path):
            raise InputError(f"Cannot read {path}: there is no such file.")


def _opened(path: str) -> Stream:
    """Standard input gets a buffer of its own: Python cannot exit while a thread waits on that of sys.stdin."""
    return open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-")


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        cause = NOT_TEXT if getattr(error, "encoding", "") == "utf-8" else f"it is not in the given encoding ({error})"
        raise InputError(f"Cannot read {name}: {cause}.") from None
    except _DAMAGE as error:
        cause = str(error) if isinstance(error, StreamfoldError) else getattr(error, "strerror", None)
        raise InputError(f"Cannot read {name}: {cause or f'it is damaged or cut short ({error}).'}") from None


def _columnar(stream: Stream, parquet: bool) -> Iterator[Records]:
    with seekable(stream) as file:
        if parquet:
            import pyarrow.parquet

            options = {"buffer_size": 1 << 18, "pre_buffer": False, "coerce_int96_timestamp_unit": _int96_unit(file)}
            source = pyarrow.parquet.ParquetFile(file, **options)
            group = source.metadata.row_group(0) if source.num_row_groups else None
            values = sum(group.column(at).num_values for at in range(group.num_columns)) if group else 0
            rows = CHUNK_CELLS * group.num_rows // values if group and values else 1
            batches = source.iter_batches(min(max(rows, 1), 1 << 18), use_threads=False)
        else:
            source = pa.ipc.open_file(file)
            batches = map(source.get_batch, range(source.num_record_batches))
        for batch in batches:
            batch.validate(full=True)
            yield from from_arrow([batch])


def _int96_unit(file: Stream) -> str:
    """Spark's and Impala's times are in nanoseconds, which Arrow lets wrap around for dates such as 9999-12-31."""
    import pyarrow.parquet

    source = pyarrow.parquet.ParquetFile(file, coerce_int96_timestamp_unit="us")
    leaves = map(source.schema.column, range(len(source.schema)))
    names = [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]
    parts = from_arrow(source.iter_batches(columns=names, use_threads=False) if names else ())
    arrays = (cells for part in parts for cells in part.columns.values() if isinstance(cells, pa.Array))
    return "us" if any(map(is_large, arrays)) else "ns"
