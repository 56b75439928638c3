"""The CSV that an export writes: text stays text in a spreadsheet, and is read back as it was."""

import re

import pyarrow as pa

from streamfold.tuples.values.raw import pc

#: Its header has every name in quotes. That of a whole table ends with the tuples' positions.
QUOTED_HEADER = re.compile(rb'("[^"\n]*")+(,("[^"\n]*")+)*\n')
WHOLE_HEADER = re.compile(rb'".*","_*partition","_*offset","_*row"\n')
QUOTED = re.compile(rb'(?:"[^"]*")+')

#: What a spreadsheet would run: text that starts as a formula does, and is not simply a number. Apostrophes may stand
#: before it, so that the one which is added can be told from the text's own.
_FORMULA = r"'*(\s*[-=+@＝＋－＠]|[\t\r])"
_NUMBER = r"^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def defused(text: pa.Array) -> pa.Array:
    """With an apostrophe before each formula, which spreadsheets take to mean text."""
    risky = _is_formula(text)
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text) if pc.any(risky).as_py() else text


def restored(text: pa.Array) -> pa.Array:
    """The inverse of `defused`."""
    if not pc.any(marked := pc.starts_with(text, "'")).as_py():
        return text
    bare = pc.utf8_slice_codeunits(text, 1)
    return pc.if_else(pc.and_(marked, _is_formula(bare)), bare, text)


def quoted_cells(rows: bytes) -> list[list[bool]]:
    """For each cell of each whole row, whether it stands in quotes, as only text does."""
    return [[cell == b'"' for cell in line.split(b",")] for line in QUOTED.sub(b'"', rows).splitlines()]


def _is_formula(text: pa.Array) -> pa.Array:
    return pc.and_not(pc.match_substring_regex(text, f"^{_FORMULA}"), pc.match_substring_regex(text, _NUMBER))
