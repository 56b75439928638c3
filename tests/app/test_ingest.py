"""Whatever befalls the files between runs, each of their rows is archived once."""

import gzip

import pytest
from pyarrow.csv import read_csv

import streamfold as sf
from streamfold.app.local import prefetch
from streamfold.app.local.ingest import LocalInput, ingest
from streamfold.archive.folder import Folder
from streamfold.archive.write.archiver import Archived
from streamfold.archive.write.writer import Writer
from streamfold.errors import InputError, SettingError, StreamfoldError
from tests.app.test_run import ids, rows, write


def run(out, *paths, existing="append", **given):
    return ingest(LocalInput.of_files(list(map(str, paths))), Folder(out), existing, given)


def test_files_that_were_read_together_and_then_grew_add_only_their_new_rows(tmp_path):
    out = tmp_path / "out"
    paths = [write(tmp_path / name, start, stop) for name, start, stop in (("a", 0, 200), ("b", 0, 0), ("c", 200, 210))]
    run(out, *paths)
    for path, start in zip([paths[2], paths[1], paths[0]], (210, 220, 230), strict=True):
        with path.open("a") as log:
            log.write(rows(start, start + 10))
        assert run(out, *paths).added == 10
    assert run(out, *reversed(paths)).added == 0
    assert ids(out) == sf.open(out).table()["offset"].to_pylist() == list(range(240))


def test_repairing_a_later_file_does_not_double_the_earlier_one(tmp_path):
    out, first, second = tmp_path / "out", write(tmp_path / "a.csv", 0, 21_000), tmp_path / "b.gz"
    packed = gzip.compress(write(tmp_path / "b.csv", 21_000, 21_500).read_bytes())
    second.write_bytes(packed[:-500])
    with pytest.raises(InputError, match="cut short"):
        run(out, first, second)
    assert len(ids(out)) == 21_000
    second.write_bytes(packed)
    run(out, first, second)
    assert ids(out) == list(range(21_500))


@pytest.mark.parametrize(("given", "error"), [({"window": "10m"}, InputError), ({"retention": "1d"}, SettingError)])
def test_a_setting_that_needs_times_fails_before_the_archive_is_replaced(tmp_path, given, error):
    out, file = tmp_path / "out", write(tmp_path / "a.csv", 0, 50)
    run(out, file)
    with pytest.raises(error, match="--time-column"):
        run(out, file, existing="overwrite", **given)
    assert ids(out) == list(range(50))


@pytest.mark.parametrize(
    "wrong",
    [{"keep": "nosuch"}, {"distinct_by": "nosuch"}, {"window": "10m"}, {"retention": "1d"}, {"encoding": "utf-32"}],
)
def test_a_wrong_setting_of_an_append_does_not_carry_over_to_the_next(tmp_path, wrong):
    out, second = tmp_path / "out", write(tmp_path / "b.csv", 50, 70)
    run(out, write(tmp_path / "a.csv", 0, 50))
    with pytest.raises(StreamfoldError):
        run(out, second, **wrong)
    assert ids(out) == list(range(50))
    assert run(out, second).added == 20
    assert ids(out) == list(range(70))


def test_a_newer_role_wins_over_the_one_that_an_earlier_run_gave(tmp_path):
    out = tmp_path / "out"
    steps = [({"keep": "c"}, "abdef"), ({"columns": "a,b,c"}, "abc"), ({"keep": "b"}, "ac"), ({}, "ac")]
    for step, (given, features) in enumerate(steps):
        run(out, write(tmp_path / f"{step}.csv", 20 * step, 20 * step + 20), **given)
        assert sf.open(out).columns == list(features)
    sf.fold(write(tmp_path / "folded.csv", 80, 100), out, append=True, columns=["a", "b"])
    run(out, write(tmp_path / "last.csv", 100, 120))
    assert sf.open(out).columns == ["a", "b"]


def test_input_with_only_bad_records_is_not_held_without_end(tmp_path, monkeypatch):
    monkeypatch.setattr(prefetch, "_MOST_AHEAD", 10)
    (tmp_path / "a.jsonl").write_text("{oops\n" * 50)
    with pytest.raises(InputError, match=r"first 10 records.*line 1"):
        run(tmp_path / "out", tmp_path / "a.jsonl")


@pytest.mark.parametrize("same_command", [True, False])
def test_an_append_of_grown_files_that_is_interrupted_goes_on_without_a_gap(tmp_path, same_command):
    def interrupt(slide):
        if slide.update.seq == 3:
            raise KeyboardInterrupt

    out, paths = (
        tmp_path / "out",
        [write(tmp_path / name, at, at + 50) for name, at in zip("abc", (0, 50, 100), strict=True)],
    )
    run(out, *paths, section_size=100, slide=100)
    for path, start in zip(paths[1:], (150, 400), strict=True):
        with path.open("a") as log:
            log.write(rows(start, start + 250))
    paths.append(write(tmp_path / "d", 650, 900))
    with pytest.raises(KeyboardInterrupt):
        ingest(LocalInput.of_files(list(map(str, paths))), Folder(out), "append", {}, interrupt)
    assert 150 < len(ids(out)) < 900
    for some in [paths] if same_command else [paths[:3], paths]:
        run(out, *some)
    assert ids(out) == sf.open(out).table()["offset"].to_pylist() == list(range(900))


def test_compaction_merges_no_more_than_the_retention_of_the_run_allows(tmp_path):
    run(tmp_path / "out", write(tmp_path / "a.csv", 0, 4000), section_size=100, retention=4000)
    with sf.open(tmp_path / "out") as archive:
        archive.compact()
        assert len(archive) == 4000
        assert max(len(section.rows) for section in archive.sections) <= 1000


def test_an_append_that_failed_does_not_loosen_the_bound_of_the_next(tmp_path):
    out, second = tmp_path / "out", write(tmp_path / "b.csv", 50, 70)
    run(out, write(tmp_path / "a.csv", 0, 50), max_error=0.01)
    with pytest.raises(StreamfoldError):
        run(out, second, max_error=0.5, keep="nosuch")
    with Folder(out).read() as store:
        assert Archived(store).settings["max_error"] == 0.01


def test_an_append_under_a_looser_bound_leaves_earlier_tuples_exact(tmp_path):
    out = tmp_path / "out"
    run(out, write(tmp_path / "a", 0, 100), max_error=0)
    before = sf.open(out).table()
    run(out, write(tmp_path / "b", 100, 1000), max_error=0.5)
    archive = sf.open(out)
    archive.compact()
    assert archive.table(slice(100)).equals(before)
    assert ids(out) == list(range(1000))


@pytest.mark.parametrize("followed", [False, True])
@pytest.mark.parametrize("cut", [0, 1, 3, 20])
def test_a_file_that_was_read_in_the_middle_of_a_line_ends_up_whole(tmp_path, cut, followed):
    out, path = tmp_path / "out", write(tmp_path / "a", 0, 100)
    others = [write(tmp_path / "b", 1000, 1010)] * followed
    text = path.read_text() + rows(100, 150)
    for end in (text.index("\n100,") + 1 - cut, text.index("\n100,") + 2 - cut, len(text) - 1, len(text)):
        path.write_text(text[:end])
        run(out, path, *others)
    found = sf.open(out).table().select(list("abcdef")).to_pylist()
    expected = [row for each in (path, *others) for row in read_csv(each).select(list("abcdef")).to_pylist()]
    assert sorted(found, key=str) == sorted(expected, key=str)


@pytest.mark.parametrize("from_python", [True, False])
def test_a_file_whose_bad_row_was_mended_is_refused_with_the_remedy(tmp_path, from_python):
    out, path = tmp_path / "out", write(tmp_path / "a.csv", 0, 100)
    whole = path.read_text()
    path.write_text(whole.replace("\n50,", "\n50,,,"))
    assert run(out, path).rejected == 1
    # As a spreadsheet saves it.
    (mended := tmp_path / "mended.csv").write_text(whole.replace("0,", "0 ,").replace("\n", "\r\n"))
    with pytest.raises(InputError, match=r"mended copy of a\.csv.*only the mended records"):
        sf.fold(mended, out, append=True) if from_python else run(out, mended)
    lines = whole.splitlines(keepends=True)
    mended.write_text(lines[0] + lines[51])
    run(out, mended, write(path, 100, 200))
    assert sorted(ids(out)) == list(range(200))


def test_a_mended_file_is_also_refused_by_a_ledger_of_format_1(tmp_path):
    out, path = tmp_path / "out", write(tmp_path / "a.csv", 0, 100)
    path.write_text(path.read_text().replace("\n50,", "\n50,,,"))
    run(out, path)
    with Folder(out).write("append") as store:
        writer = Writer(store, 0)
        del writer.notes["ledger"][0]["names"], writer.notes["ledger"][0]["samples"]
        store.apply(writer.commit())
    with pytest.raises(InputError, match="mended copy"):
        run(out, write(path, 0, 100))
    assert run(out, write(path, 100, 300)).added == 200


def test_fold_and_run_know_each_others_files(tmp_path):
    out, first, second = tmp_path / "out", write(tmp_path / "a", 0, 50), write(tmp_path / "b", 50, 70)
    sf.fold(first, out).close()
    assert run(out, first, second).added == 20
    assert len(sf.fold([second, first], out, append=True)) == 70


@pytest.mark.parametrize("from_python", [True, False])
def test_appended_tuples_with_no_time_take_the_archives_last(tmp_path, from_python):
    out, first, second = tmp_path / "out", tmp_path / "a.csv", tmp_path / "b.csv"
    first.write_text("ts,x\n" + "".join(f"2024-05-01T00:00:0{at},{at % 4}.5\n" for at in range(9)))
    second.write_text("ts,x\n,1.5\n,2.5\n")
    run(out, first)
    sf.fold(second, out, append=True).close() if from_python else run(out, second)
    with sf.open(out) as archive:
        assert len(archive.between("2024-05-01T00:00:08", None)) == 3


def test_columns_that_change_no_role_still_decide_for_a_new_column(tmp_path):
    first, second, out = tmp_path / "a.csv", tmp_path / "b.csv", tmp_path / "out"
    first.write_text("x,y\n" + "".join(f"{i % 7}.5,{i % 5}.5\n" for i in range(50)))
    second.write_text("x,y,w\n" + "".join(f"{i % 7}.5,{i % 5}.5,{i % 9}.5\n" for i in range(50)))
    run(out, first)
    run(out, second, columns="x,y")
    assert [column.role for column in sf.open(out).profile.columns] == ["number", "number", "kept"]
