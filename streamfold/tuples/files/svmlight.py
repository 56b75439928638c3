"""svmlight files, `label qid:7 index:value ... # comment`, cut up by Arrow's kernels."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from streamfold.tuples.files.streams import Chunk, numbered_lines
from streamfold.tuples.limits import MAX_RECORD_BYTES, MAX_SPARSE_WIDTH
from streamfold.tuples.profile import VECTOR
from streamfold.tuples.records import Hints, Records
from streamfold.tuples.values.narrowing import any_match
from streamfold.tuples.values.numbers import cast, to_floats
from streamfold.tuples.values.raw import RawColumn, pc, to_mask
from streamfold.tuples.values.vectors import Faults, canonical

_LINE = re.compile(rb"\s*([^\s:]+\s+)?(qid:\d+\s+)?(\d+:[-+.,\deE]+\s*)+(#.*)?")
_ZERO_INDEX = re.compile(rb"0:(?<![^ \t\n]0:)")


def is_svmlight(head: bytes) -> bool:
    """A time of day looks like a pair, so the lines must show more than one pair after a date."""
    lines = [line for line in head.splitlines()[:20] if line.strip() and not line.startswith(b"#") and b":" in line]
    starts = [b" ".join(line.split()[:12]) for line in lines]
    paired = [line for line in starts if _LINE.fullmatch(line) and not re.match(rb"\S*\d[-/]\d|\d+:\d\d,", line)]
    return 2 * len(paired) > len(lines)


def uses_zero(lines: bytes) -> bool:
    return bool(_ZERO_INDEX.search(re.sub(rb"#.*", b"", lines)))


def from_svmlight(text: Iterator[Chunk], first_index: int | None) -> Iterator[Records]:
    """If every row of the first chunk has every index, the tuples are dense."""
    dense_width = None
    for numbered, paused in numbered_lines(text):
        numbered = [(number, line) for number, line in numbered if not line.lstrip().startswith(b"#")]
        if not (lines := [line for _, line in numbered]):
            continue
        first_index = int(not uses_zero(b"\n".join(lines))) if first_index is None else first_index
        columns, full, faults = _parsed(lines, first_index)
        if sp.issparse(vectors := columns[VECTOR]):
            dense_width = vectors.shape[1] * full if dense_width is None else dense_width
            columns[VECTOR] = vectors.toarray() if full and vectors.shape[1] == dense_width else vectors
        labels = tuple(name for name in columns if name != VECTOR)
        # Several labels of one tuple stand side by side with commas.
        strings = ("label",) if "label" in labels and any_match(columns["label"], ",") else ()
        hints = Hints(first_index=1 if first_index else 0, labels=labels, text=True, strings=strings)
        yield Records(len(lines), columns, faults, hints, source=numbered.__getitem__, paused=paused)


def _parsed(lines: list[bytes], first_index: int) -> tuple[dict[str, RawColumn], bool, Faults]:
    length = len(lines)
    parts = [line.partition(b"#") for line in lines]
    bodies = pa.array([body.strip().decode("ascii", "replace") for body, _, _ in parts])
    split = pc.ascii_split_whitespace(bodies)
    tokens, owners = split.flatten(), pc.list_parent_indices(split).to_numpy()
    is_label = np.diff(owners, prepend=-1).astype(bool) & ~to_mask(pc.match_substring(tokens, ":"))
    is_query = to_mask(pc.starts_with(tokens, "qid:"))
    columns = {"label": _by_row(pc.utf8_ltrim(tokens.filter(is_label), "+"), owners[is_label], length)}
    columns["qid"] = _by_row(pc.utf8_slice_codeunits(tokens.filter(is_query), 4), owners[is_query], length)
    columns["comment"] = pa.array(
        [note.strip().decode(errors="backslashreplace") or None for *_, note in parts], "string"
    )
    pairs, owners = tokens.filter(~(is_label | is_query)), owners[~(is_label | is_query)]
    indices, values = _pairs(pairs)
    indices = indices - first_index
    bad = (indices < 0) | (indices >= MAX_SPARSE_WIDTH) | np.isinf(values)
    cause = f"is not INDEX:NUMBER with an index from {first_index} (see --first-index) to {MAX_SPARSE_WIDTH:,}"
    faults = {int(owners[at]): f"{pairs[at].as_py()[:40]!r} {cause}" for at in np.flatnonzero(bad)[::-1].tolist()}
    faults |= {row: "its line is too long" for row, line in enumerate(lines) if len(line) > MAX_RECORD_BYTES}
    if faults:
        good = ~np.isin(owners, list(faults))
        indices, values, owners = indices[good], values[good], owners[good]
    starts = np.searchsorted(owners, np.arange(length + 1)).astype(np.int32)
    width = int(indices.max(initial=0)) + 1
    matrix = canonical(sp.csr_array((values, indices.astype(np.int32), starts), (length, width)))
    columns = {name: array for name, array in columns.items() if array.null_count < length}
    return {VECTOR: matrix} | columns, len(values) == (length - len(faults)) * width, faults


def _pairs(pairs: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Indices and values. A bad index is negative, and a bad value infinite."""
    halves = pc.split_pattern(pairs, ":", max_splits=1)
    if len(halves.flatten()) != 2 * len(pairs) or (indices := cast(pc.list_element(halves, 0), pa.int64())) is None:
        return _pairs(pc.if_else(pc.match_substring_regex(pairs, r"^\d{1,18}:"), pairs, "-1:0"))
    values = pc.list_element(halves, 1)
    return indices.to_numpy(), to_floats(pc.if_else(pc.equal(values, ""), "inf", values))


def _by_row(values: pa.Array, owners: np.ndarray, length: int) -> pa.Array:
    places = np.full(length, -1)
    places[owners] = np.arange(len(owners))
    return values.take(pa.array(places, mask=places < 0))
