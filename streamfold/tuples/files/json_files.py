"""JSON Lines, and JSON documents: one long array, or values that each span several lines."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from streamfold.errors import InputError
from streamfold.tuples.files.streams import Chunk, numbered_lines
from streamfold.tuples.limits import MAX_RECORD_BYTES
from streamfold.tuples.records import Records
from streamfold.tuples.values.nesting import Fields
from streamfold.tuples.values.objects import STEP, decode_json, from_json

#: How a document starts, unlike a line that is a whole record.
DOCUMENT = re.compile(rb"\s*(\[\s*[\[{\]]|[\[{] *[\r\n])")

#: The texts of records, each with its line number.
Numbered = list[tuple[int, bytes]]

_NEXT_VALUE = re.compile(r"[^\s,]")


def is_lines(head: bytes) -> bool:
    """By majority, since the first line may be a damaged one."""
    lines = [line for line in head.splitlines()[:20] if line.strip()]
    return 2 * sum(bool(re.match(rb'\s*(\{|\[\s*[-\d"ntfN])', line)) for line in lines) >= len(lines)


def from_lines(text: Iterator[Chunk], fields: Fields) -> Iterator[Records]:
    return _records(numbered_lines(text), fields)


def from_document(text: Iterator[Chunk], fields: Fields) -> Iterator[Records]:
    return _records(_values(text), fields)


def _values(text: Iterator[Chunk]) -> Iterator[tuple[Numbered, bool]]:
    """The json module finds where each record ends, so the document is never held whole."""
    decoder, scan = codecs.getincrementaldecoder("utf-8")(), json.JSONDecoder().raw_decode
    rest, line, listed, inside = "", 1, None, False
    for piece in chain(text, [None]):
        rest += decoder.decode(piece.data if piece else b"", final=piece is None)
        numbered, done, problem = [], 0, None
        while found := _NEXT_VALUE.search(rest, done):
            start = found.start()
            listed = rest[start] == "[" if listed is None else listed
            if listed and rest[start] == "[]"[inside]:
                end, inside = start + 1, not inside
            else:
                try:
                    end = scan(rest, start)[1]
                except (ValueError, RecursionError) as error:
                    problem = error
                    break
                if end == len(rest) and piece is not None and rest[-1] not in "}]":
                    break
                numbered.append((line + rest.count("\n", done, start), rest[start:end].encode()))
            line, done = line + rest.count("\n", done, end), end
        yield numbered, bool(piece and piece.paused)
        if problem and (piece is None or len(rest) - done > MAX_RECORD_BYTES):
            at = line + rest.count("\n", done, getattr(problem, "pos", done))
            cause = getattr(problem, "msg", "it is nested too deep")
            raise InputError(
                f"line {at} is not valid JSON, or is in a record over {MAX_RECORD_BYTES >> 20} MiB: {cause}."
            )
        rest = rest[done:]
    if inside:
        raise InputError("it ends before its array does. The file may have been cut short.")


def _records(pieces: Iterator[tuple[Numbered, bool]], fields: Fields) -> Iterator[Records]:
    first: Numbered = []
    for numbered, paused in pieces:
        first, done = (first + numbered[:2])[:2], 0
        for start in range(0, len(numbered), STEP):
            for part in from_json([text for _, text in numbered[start : start + STEP]], fields):
                lines, done = numbered[done : done + part.length], done + part.length
                yield replace(part, source=lines.__getitem__, paused=paused and done == len(numbered))
    if len(first) == 1 and isinstance(only := decode_json(first[0][1]), dict):
        _refuse_table(only)


def _refuse_table(only: dict[str, Any]) -> None:
    """A file whose one object holds a whole table must not pass for one tuple."""
    for name, value in only.items():
        if type(value) is list and len(value) > 1 and all(type(item) in (dict, list) for item in value):
            raise InputError(
                f"it is one object, with its records under {name[:40]!r}. Take them out, as in "
                "jq -c '.NAME[]' FILE | streamfold run -"
            )
    rows = [list(value) if type(value) is dict else [] for value in only.values()]
    if rows and len(rows[0]) > 1 and rows.count(rows[0]) == len(rows) and all(map(str.isdigit, rows[0])):
        raise InputError("it is one object of columns. Save it a record a line: to_json(orient='records', lines=True).")
