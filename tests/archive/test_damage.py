"""Whatever befalls a file or the writer, either all tuples are there or the loss is reported."""

import json
import shutil
from pathlib import Path

import pytest

import streamfold as sf
from streamfold.archive.folder import Folder
from streamfold.archive.format import manifest
from streamfold.archive.format.rocks import RocksStore
from streamfold.archive.verification import verify
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError, DamageError, InputError
from tests.app.test_ingest import run
from tests.app.test_run import write
from tests.support import cli

from .crashes import killed_at_each_step

SMALL = {"keep": "id", "section_size": 256, "window": 600, "slide": 600}
RELEASED = Path(__file__).parent / "formats" / "1.zip"


def flipped(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 4]) + data[len(data) // 2 + 1 :]


SPOILERS = {
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-20]),
    "flipped": lambda file: file.write_bytes(flipped(file.read_bytes())),
    "removed": Path.unlink,
}


def ids(folder, **options):
    with sf.open(folder, **options) as archive:
        return archive.table()["id"].to_pylist() if len(archive) else []


def findings(folder):
    verdict = verify(Folder(folder))
    return [*verdict.faults, *verdict.damaged]


def spoiled_in_turn(folder, spoil):
    whole = shutil.copytree(folder, folder.with_name("whole"))
    for name in sorted(file.relative_to(whole) for file in whole.rglob("*") if file.is_file() and file.stat().st_size):
        shutil.rmtree(folder)
        shutil.copytree(whole, folder)
        SPOILERS[spoil](folder / name)
        yield name


@pytest.fixture
def sources(tmp_path, monkeypatch):
    """Two files, in an archive whose list of sections has pages."""
    monkeypatch.setattr(manifest, "_PAGE_ITEMS", 3)
    monkeypatch.setattr("streamfold.archive.write.writer.plan", lambda *_, **__: [])
    files = write(tmp_path / "a.csv", 0, 700), write(tmp_path / "b.csv", 700, 1024)
    run(tmp_path / "out", *files, **SMALL)
    return files


@pytest.mark.parametrize("spoil", SPOILERS)
def test_each_file_in_turn_costs_at_most_one_section_which_its_source_repairs(tmp_path, sources, spoil):
    out, lost = tmp_path / "out", set()
    assert not findings(out)
    for name in spoiled_in_turn(out, spoil):
        verdict = verify(Folder(out))
        assert verdict.faults or len(verdict.damaged) == 1, name
        missing = {i for each in verdict.damaged for i in range(each.offsets[0], each.offsets[1] + 1)}
        assert ids(out, skip_damaged=True) == [i for i in range(1024) if i not in missing], name
        lost |= {(each.file, each.first, each.last) for section in verdict.damaged for each in section.sources}
        run(out, *sources)
        assert ids(out) == list(range(1024))
        assert len(name.parts) == 1 or not findings(out), name
    assert {("a.csv", 1, 256), ("a.csv", 513, 700), ("b.csv", 1, 68), ("b.csv", 69, 324)} < lost


def test_verify_names_the_source_and_appending_other_files_spreads_nothing(tmp_path, sources):
    out = tmp_path / "out"
    for file in sorted((out / "store" / "00000").glob("*-[012]-0"))[-3:]:
        file.unlink()
    run(out, write(tmp_path / "c.csv", 1024, 1030))
    done = cli("verify", out, status=1)
    assert "It came from b.csv, records 69 to 324." in done.stdout
    assert "256 tuples cannot be read" in done.stderr
    assert "now dropped" in cli("verify", out, "--drop-damaged", status=1).stderr
    assert json.loads(cli("verify", out, "--json").stdout)["tuples"] == 774


def test_an_archive_that_has_lost_its_root_is_not_taken_for_an_empty_one(tmp_path, sources):
    shutil.rmtree(tmp_path / "out" / "store" / "roots")
    chunks = set((tmp_path / "out" / "store").glob("0*/*"))
    for attempt in (lambda: sf.open(tmp_path / "out"), lambda: run(tmp_path / "out", *sources)):
        with pytest.raises(DamageError, match="lost both copies"):
            attempt()
    assert set((tmp_path / "out" / "store").glob("0*/*")) == chunks
    assert run(tmp_path / "out", sources[0], existing="overwrite").added == 700


def test_a_run_that_is_killed_at_any_step_resumes(tmp_path):
    out, file = tmp_path / "out", write(tmp_path / "a.csv", 0, 300)
    for step in killed_at_each_step(out, lambda: run(out, file, existing="refuse", **SMALL)):
        if Folder(out).exists:
            assert not findings(out), step
            assert (held := ids(out)) == list(range(len(held)))
        run(out, file, **SMALL)
        assert ids(out) == list(range(300))
        assert not findings(out)
        with Folder(out).read() as store:
            listed = len(Writer(store, 0).blobs())
        assert len(list((out / "store" / "00000").iterdir())) == listed


def test_a_migration_and_a_compaction_that_are_killed_at_any_step_lose_nothing(tmp_path):
    shutil.unpack_archive(RELEASED, tmp_path)
    out = tmp_path / "records"
    with sf.open(out) as archive:
        table = archive.table()
    for step in killed_at_each_step(out, lambda: sf.open(out).compact()):
        for _ in range(2):
            with sf.open(out) as archive:
                assert archive.table().equals(table), step
            Folder(out).write("append").close()
        assert not findings(out)
        assert {path.name for path in (out / "store").iterdir()} <= {"00000", "roots", "trash"}


@pytest.fixture
def rocks(tmp_path):
    """The earlier kind of folder after three runs, of which the last was killed: two tables and a log."""
    files = [write(tmp_path / f"{at}.csv", at, at + 300) for at in (0, 300, 600)]
    (store := tmp_path / "open" / "store").mkdir(parents=True)
    for file in files:
        run(tmp_path / "plain", file, **SMALL | {"section_size": 300})
        with Folder(tmp_path / "plain").read() as plain, RocksStore(store) as old:
            source, writer = Writer(plain, 0), Writer(old, 0)
            writer.position, writer.notes, writer.settings = source.position, source.notes, source.settings
            new = source.stored(source.entries[len(writer.entries) :])
            old.apply(writer.rewrite([*writer.entries, *map(writer.copy, new)]))
            if file is files[-1]:
                shutil.copytree(store, tmp_path / "out" / "store")
    return files


@pytest.mark.parametrize("spoil", SPOILERS)
def test_damage_to_a_rocksdb_is_reported_and_deletes_nothing(tmp_path, rocks, spoil, monkeypatch):
    out = tmp_path / "out"
    for name in spoiled_in_turn(out, spoil):
        if name.suffix == ".log" and spoil != "flipped":
            # Nothing tells this from a run that was killed sooner. It resumes.
            assert ids(out) == list(range(600))
        elif name.suffix in (".sst", ".log"):
            assert findings(out), name
            with pytest.raises(ArchiveError, match="damaged"):
                ids(out)
            # Only a table's index lies in its last bytes.
            assert len(ids(out, skip_damaged=True)) == (900 if spoil == "cut" else 600), name
        else:
            assert ids(out) == list(range(900)), name
        run(out, *rocks)
        assert ids(out) == list(range(900)), name


def test_a_repair_under_other_settings_neither_loses_nor_rounds_a_tuple(tmp_path):
    out, file = tmp_path / "out", tmp_path / "a.csv"
    file.write_text("s,x\n" + "".join(f"{'aé'[i % 50 == 49]},{i**0.5:.5f}\n" for i in range(300)), "latin-1")
    sf.fold(file, out, encoding="latin-1").close()
    first_section = list((out / "store" / "00000").iterdir())
    with sf.fold([{"s": "a", "x": 0.5}], out, append=True, max_error=0.1) as archive:
        before = archive.table()
    for damaged in first_section:
        damaged.write_bytes(b"")
    with pytest.raises(InputError, match=r"had 300 tuples.* only 294"):
        sf.fold(file, out, append=True)
    with sf.fold(file, out, append=True, encoding="latin-1") as archive:
        assert archive.table().equals(before)
