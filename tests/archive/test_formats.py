"""Archives of each stored format, which every later version must open whole.

`python -m tests.archive.test_formats` writes those of the current format. Never write a released one again.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

import streamfold as sf
from streamfold.app.local.demo_stream import demo_stream
from streamfold.app.local.ingest import LocalInput, ingest
from streamfold.archive.folder import Folder
from streamfold.archive.format.journal import FORMAT
from streamfold.archive.format.store import MemoryStore
from streamfold.archive.history import read_updates
from streamfold.archive.read.parts import Parts
from streamfold.archive.write.resealing import without
from streamfold.archive.write.writer import Writer

from .support import groups

FORMATS = Path(__file__).parent / "formats"
STORED = sorted(int(file.stem) for file in FORMATS.glob("*.zip"))


def write(folder):
    """Each archive, and beside it the table that it gave when it was written."""
    records = next(demo_stream(700)).select(range(11))
    sizes = np.random.default_rng(0).lognormal(5, 3, 700).round()
    vectors = np.abs(groups(310, 24)) * np.geomspace(1, 1e4, 24, dtype=np.float32)
    vectors[::7, 3], vectors[::11, 5], vectors[:, 8] = -9999, np.nan, np.rint(vectors[:, 8])
    kinds = {
        "records": (records.append_column("bytes", pa.array(sizes, mask=sizes == 1)), {"keep": "machine"}),
        "vectors": (vectors, {}),
        "pure": (groups(300), {"max_error": None}),
        "sparse": (sp.random_array((300, 5000), density=0.001, format="csr", dtype=np.float32, rng=0), {}),
    }
    for kind, (data, settings) in kinds.items():
        with sf.fold(data, folder / kind, section_size=300, **settings) as archive:
            pq.write_table(archive.table(), folder / f"{kind}.parquet", compression="zstd")
    source = LocalInput(groups(600)[:, :2], "run")
    ingest(source, Folder(folder / "run"), "refuse", {"window": 400, "slide": 200})


def assert_equal(found, expected):
    """To rounding, since sums and sinh may differ in their last digit between machines."""
    if pa.types.is_struct(expected.type):
        for pair in zip(found.flatten(), expected.flatten(), strict=True):
            assert_equal(*pair)
    elif pa.types.is_nested(expected.type):
        assert found.value_lengths().to_pylist() == expected.value_lengths().to_pylist()
        assert_equal(found.flatten(), expected.flatten())
    elif pa.types.is_floating(expected.type):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    else:
        assert found.to_pylist() == expected.to_pylist()


@pytest.mark.parametrize("version", STORED)
@pytest.mark.parametrize("kind", ["records", "vectors", "pure", "sparse"])
def test_a_stored_archive_opens_whole(tmp_path, version, kind):
    shutil.unpack_archive(FORMATS / f"{version}.zip", tmp_path)
    found, expected = sf.open(tmp_path / kind).table(), pq.read_table(tmp_path / f"{kind}.parquet")
    assert found.column_names == expected.column_names
    for name in expected.column_names:
        assert_equal(found[name].combine_chunks(), expected[name].combine_chunks())


@pytest.mark.parametrize("version", STORED)
def test_stored_updates_still_lead_to_their_members(tmp_path, version):
    shutil.unpack_archive(FORMATS / f"{version}.zip", tmp_path)
    found = [(each.seq, cluster) for each in read_updates(Folder(tmp_path / "run")) for cluster in each.clusters]
    assert len(found) >= 3
    with sf.open(tmp_path / "run") as archive:
        assert [len(archive.members(cluster.id, seq)) for seq, cluster in found] == [each.tuples for _, each in found]


@pytest.mark.parametrize("settings", [{}, {"max_error": 0.1}])
def test_what_is_added_to_format_1_is_exact_unless_a_bound_is_given_and_the_old_tuples_never_change(tmp_path, settings):
    shutil.unpack_archive(FORMATS / "1.zip", tmp_path)
    old, new = sf.open(tmp_path / "records").table(), next(demo_stream(700)).select(range(11))
    with sf.fold(new, tmp_path / "records", append=True, **settings) as archive:
        sections = len(archive.sections)
        archive.compact()
        found = archive.table()
        assert len(archive.sections) < sections and np.isfinite(archive.cluster(3).centroids).all()
    assert found[: len(old)].equals(old)
    floats = [field.name for field in new.schema if pa.types.is_floating(field.type)]
    assert found[len(old) :].select(floats).equals(new.select(floats)) == (not settings)


@pytest.mark.parametrize("kind", ["records", "vectors", "pure", "sparse"])
def test_a_section_of_format_1_can_lose_tuples_and_keep_the_others_as_they_were(tmp_path, kind):
    shutil.unpack_archive(FORMATS / "1.zip", tmp_path)
    with sf.open(tmp_path / kind) as archive:
        for part in archive.parts:
            erased, store = np.arange(len(part)) % 9 == 0, MemoryStore()
            store.apply(Writer(store, 0).append(without(part.stored, erased)))
            left = sf.Archive(store).table()
            assert left.equals(archive.selected(Parts(part.source, [part])).table(~erased).cast(left.schema))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        shutil.make_archive(str(FORMATS / str(FORMAT)), "zip", scratch)
