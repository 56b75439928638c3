"""The bytes of a file or a pipe: unpacked, and cut into chunks of whole lines."""

import codecs
import io
import lzma
import os
import re
import select
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import compress
from typing import NamedTuple

import pyarrow as pa

from streamfold.tuples.limits import CHUNK_BYTES, MAX_RECORD_BYTES

#: A binary file with `peek` and `read1`, which a member of a zip has too.
Stream = io.BufferedReader | io.BufferedRandom

LINE_END = re.compile(rb"\r\n?|\n")

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
_CODECS |= {b"BZh%d1AY" % level: "bz2" for level in range(1, 10)}
#: A pipe is waited for so many times, each for at most so many seconds, before its chunk goes as it is.
_WAITS, _WAIT = 250, 0.002


class Chunk(NamedTuple):
    data: bytes
    #: The source is a pipe with nothing more for now.
    paused: bool = False


def unpacked(stream: Stream) -> Stream:
    """The stream's content. Compression is told by the first bytes, since standard input has no name."""
    head = stream.peek(8)[:8]
    if head.startswith(b"\xfd7zXZ"):
        return _Unseekable(lzma.open(stream))
    codec = next((name for magic, name in _CODECS.items() if head.startswith(magic)), None)
    return _Unseekable(pa.CompressedInputStream(stream, codec)) if codec else stream


@contextmanager
def seekable(stream: Stream) -> Iterator[Stream]:
    """For formats that are read from their end. A pipe is first copied to a temporary file."""
    if stream.seekable():
        yield stream
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


def pieces(stream: Stream, encoding: str) -> Iterator[Chunk]:
    """The text as UTF-8, with no byte order mark."""
    decoder = None if codecs.lookup(encoding).name.startswith("utf-8") else codecs.getincrementaldecoder(encoding)()
    pipe, first = _is_pipe(stream), True
    while (piece := _from_pipe(stream) if pipe else Chunk(stream.read(CHUNK_BYTES))).data:
        data = decoder.decode(piece.data).encode() if decoder else piece.data
        yield Chunk(data.removeprefix(codecs.BOM_UTF8) if first else data, piece.paused)
        first = False


def numbered_lines(text: Iterable[Chunk]) -> Iterator[tuple[list[tuple[int, bytes]], bool]]:
    """For each piece, its lines that are not blank, with their numbers; and whether the source has paused."""
    first = 1
    for piece in whole_lines(text):
        lines = with_lf(piece.data).split(b"\n")
        yield list(compress(enumerate(lines, first), map(bytes.strip, lines))), piece.paused
        first += len(lines) - 1


def with_lf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def after_lines(data: bytes, count: int) -> bytes:
    return LINE_END.split(data, count)[-1] if count else data


def whole_lines(text: Iterable[Chunk]) -> Iterator[Chunk]:
    """Pieces that end with a line. Of an endless line, only the start is held."""
    rest = b""
    for data, paused in text:
        if rest.endswith(b"\r"):
            rest, data = rest[:-1], b"\r" + data
        if len(rest) > MAX_RECORD_BYTES:
            data = data[found.start() :] if (found := LINE_END.search(data)) else b""
        end = data.rfind(b"\n") + 1
        # Where lines end with LF, a last CR waits for its own.
        end = data.rfind(b"\r", end, -1 if end else None) + 1 or end
        if not end:
            rest += data
            continue
        lines, rest = b"".join((rest, memoryview(data)[:end])), data[end:]
        yield Chunk(lines, paused)
    if rest:
        yield Chunk(rest + b"\n")


class _Unseekable(io.BufferedReader):
    def seekable(self) -> bool:
        return False

    def fileno(self) -> int:
        raise io.UnsupportedOperation


def _is_pipe(stream: Stream) -> bool:
    try:
        return os.name == "posix" and not stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except OSError:
        return False


def _from_pipe(stream: Stream) -> Chunk:
    parts = [stream.read1(CHUNK_BYTES)]
    size, waits = len(parts[0]), 0
    while parts[-1] and size < CHUNK_BYTES:
        if not select.select([stream], [], [], 0)[0]:
            if (waits := waits + 1) > _WAITS:
                return Chunk(b"".join(parts), paused=size < CHUNK_BYTES // 8)
            if not select.select([stream], [], [], _WAIT)[0]:
                continue
        parts.append(stream.read1(CHUNK_BYTES))
        size += len(parts[-1])
    return Chunk(b"".join(parts))
