"""Every value that is sent is read back from the archive, whatever came before it and however it was cut."""

import json
from decimal import Decimal
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import settings as effort
from hypothesis import strategies as st

import streamfold as sf
from streamfold.tuples.batch import columns_of
from tests.tuples.helpers import written
from tests.tuples.test_changing_streams import followed
from tests.tuples.test_types import TYPED

WORDS = st.sampled_from(["good", "", "NA", "007", "1.10", "7", " 4 ", "2,5", "true", "[1,2]", "é\n", "2024-01-31"])
NUMBERS = st.integers(-3, 3) | st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False) | st.just(0.5)
SINGLES = st.one_of(NUMBERS, NUMBERS, WORDS, st.booleans())
VALUES = st.one_of(SINGLES, SINGLES, st.lists(SINGLES, max_size=3), st.lists(NUMBERS, min_size=2, max_size=2))
FIELDS = st.dictionaries(st.sampled_from(["x", "id", "status", "time"]), VALUES, max_size=3)
RECORDS = st.builds(lambda own, inner: own | {"m": inner, "n": 1.5}, FIELDS, FIELDS | VALUES)


def leaves(record, prefix=""):
    for key, value in record.items():
        yield from leaves(value, f"{key}.") if type(value) is dict else [(prefix + key, value)]


def is_same(found, sent):
    """A column that has widened to text spells its other values."""
    if type(sent) is str:
        return found == sent or (sent == "2024-01-31" and str(found).startswith(sent))
    if type(found) is str:
        return is_same(json.loads(found.replace("inf", "Infinity")), sent)
    if type(sent) is list:
        return type(found) is list and len(found) == len(sent) and all(map(is_same, found, sent))
    return isinstance(found, int | float | Decimal) and found == sent


def assert_holds(table, records):
    assert len(table) == len(records)
    for row, record in zip(table.to_pylist(), records, strict=True):
        for name, sent in leaves(record):
            places = (f"{name}._other", f"{name}.{len(sent) if type(sent) is list else 0}", name)
            assert any(is_same(row[place], sent) for place in places if place in row), (name, row)


@effort(max_examples=25)
@given(st.lists(RECORDS, min_size=1, max_size=7), st.sets(st.integers(1, 6)), st.sampled_from([2, 100]), st.booleans())
def test_records_that_are_added_to_an_archive(tmp_path_factory, records, cuts, section_size, compact):
    folder = tmp_path_factory.mktemp("archive")
    for start, end in pairwise([0, *sorted(cut for cut in cuts if cut < len(records)), len(records)]):
        sf.fold(records[start:end], folder, append=start > 0, section_size=section_size).close()
    with sf.open(folder) as archive:
        if compact:
            archive.compact()
        assert_holds(archive.table(), records)
        assert np.isfinite(archive.outlier_scores()).all()


@effort(max_examples=50)
@given(st.lists(RECORDS, min_size=2, max_size=8), st.integers(1, 7), st.integers(1, 9), st.booleans())
def test_messages_that_a_worker_reads(records, first, step, binary):
    records = records + records[-2:] * 12
    values = [msgspec.msgpack.encode(each) for each in records] if binary else records
    batch, _ = followed(values[:first], values[first:], step * 3)
    vectors = {c.name: batch.values[:, batch.profile.spans[c.name]].tolist() for c in batch.profile.vectors}
    assert_holds(pa.table(columns_of(batch.table) | vectors), records)


@pytest.mark.parametrize("section_size", [1, 100])
def test_every_type(section_size):
    assert sf.fold(TYPED, section_size=section_size).table(columns=TYPED.column_names).equals(TYPED)


def test_a_short_array_with_an_infinity():
    array = np.array([[1.5, -np.inf], [2, 3]])
    assert sf.fold(array).table()["vector"].to_pylist() == array.tolist()


def test_an_archive_takes_other_roles_when_more_is_added(tmp_path):
    rows = [f"{at * 7 % 13}.5,{at * 5 % 11},{'ab'[at % 2]}\n" for at in range(300)]
    first, second = (
        written(tmp_path, "x,y,kind\n" + "".join(rows[part]), f"{part.stop}.csv")
        for part in (slice(200), slice(200, 300))
    )
    sf.fold(first, tmp_path / "out", keep="x").close()
    with sf.fold(second, tmp_path / "out", append=True, keep="kind") as archive:
        expected = [[at * 7 % 13 + 0.5, at * 5 % 11] for at in range(300)]
        assert (archive.columns, archive.reconstruct().tolist()) == (["x", "y"], expected)
