import json
import os
import resource
import signal
import subprocess
import time

import numpy as np
import pyarrow.csv
import pytest

import streamfold as sf
from streamfold.archive.folder import Folder
from streamfold.archive.write.archiver import Archived
from streamfold.errors import ArchiveError
from tests.support import STREAMFOLD, cli, public_data

SMALL = ["--keep", "id", "--section-size", 2000, "--window", 4000, "--slide", 1000]


def rows(start, stop):
    random = np.random.default_rng(start)
    values = random.normal(size=(stop - start, 6)) + 20 * random.integers(3, size=(stop - start, 1))
    return "".join(f"{i},{','.join(f'{x:.4f}' for x in row)}\n" for i, row in enumerate(values, start))


def write(path, start, stop):
    path.write_text("id,a,b,c,d,e,f\n" + rows(start, stop))
    return path


def ids(folder):
    with sf.open(folder) as archive:
        return archive.table()["id"].to_pylist()


def updates(folder):
    return [json.loads(line) | {"run": None} for line in (folder / "clusters.jsonl").read_text().splitlines()]


def wait_for_tuples(folder, process, least=1):
    while process.poll() is None:
        try:
            with sf.open(folder) as archive:
                if len(archive) >= least:
                    return
        except ArchiveError:
            pass
        time.sleep(0.005)
    pytest.fail("the run ended before it could be interrupted")


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    """A file that takes a while, and the folder of a run of it that nothing interrupted."""
    folder = tmp_path_factory.mktemp("long")
    file = write(folder / "long.csv", 0, 150_000)
    cli("run", file, "--out", folder / "out", *SMALL)
    return file, folder / "out"


def assert_same(folder, reference):
    assert sf.open(folder).table() == sf.open(reference).table()
    assert updates(folder) == updates(reference)


def test_kdd_is_archived_whole_with_its_categories_and_clustered(tmp_path):
    file = public_data("kdd99/kddcup.data_10_percent.gz")
    result = json.loads(cli("run", file, "--keep", 41, "--slide", 10_000, "--out", tmp_path, "--json").stdout)
    assert result["tuples"] == result["added"] == 494_021
    assert [column["name"] for column in result["columns"] if column["role"] == "category"] == ["1", "2", "3"]
    assert [update["seq"] for update in updates(tmp_path)] == list(range(50))
    raw = pyarrow.csv.read_csv(file, pyarrow.csv.ReadOptions(autogenerate_column_names=True, block_size=1 << 27))
    table = sf.open(tmp_path).table()
    for column in result["columns"]:
        assert np.array_equal(table[column["name"]].to_numpy(), raw[int(column["name"])].to_numpy())


def test_the_summary_gives_tuples_bytes_error_and_clusters(long_run):
    text, sections = cli("info", long_run[1]).stdout, len(sf.open(long_run[1]).sections)
    exact = "error     none", "Stored exactly: id, a, b, c, d, e, f"
    for part in (f"150,000 in {sections} sections", "bytes a tuple", "3 in the last of 150 updates", *exact):
        assert part in text


def test_commands_say_what_they_wrote_and_why_they_did_nothing(tmp_path):
    out, file = tmp_path / "out", tmp_path / "answer.csv"
    cli("run", write(tmp_path / "a.csv", 0, 50), "--out", out)
    for command in ("sql", out, "select 1"), ("cluster", out, "-k", 2), ("components", out):
        assert f"Wrote {file}" in cli(*command, "--out", file, "--overwrite").stderr
    assert 'write it as "offset"' in cli("sql", out, "select offset from archive", status=1).stderr
    assert "Nothing was rounded" in cli("compact", out, "--exact-for", "30d", "--max-error", 0.1).stderr


def test_an_archive_is_replaced_only_when_asked_and_only_by_readable_input(tmp_path):
    first, second, out = write(tmp_path / "a.csv", 0, 50), write(tmp_path / "b.csv", 50, 70), tmp_path / "out"
    cli("run", first, "--out", out, *SMALL)
    assert "--overwrite" in cli("run", second, "--out", out, status=1).stderr
    assert "absent.csv" in cli("run", tmp_path / "absent.csv", "--out", out, "--overwrite", status=1).stderr
    cli("run", second, "--out", out, "--overwrite", "--keep", "absent", status=1)
    cli("run", second, "--out", out, "--overwrite", "--cell-size", "1,2", "--min-density", 3, status=1)
    assert ids(out) == list(range(50))
    cli("run", second, "--out", out, "--overwrite", *SMALL)
    assert ids(out) == list(range(50, 70))
    assert len(updates(out)) == 1


def test_appending_takes_only_what_is_new(tmp_path):
    first, second, out = write(tmp_path / "a.csv", 0, 500), write(tmp_path / "b.csv", 500, 900), tmp_path / "out"
    cli("run", first, "--out", out, "--max-error", 0.01, *SMALL)
    assert "Skipping" in cli("run", first, second, "--out", out, "--append").stderr
    with second.open("a") as log:
        log.write(rows(900, 1000))
    result = json.loads(cli("run", first, second, "--out", out, "--append", "--json").stdout)
    assert (result["added"], result["max_error"]) == (100, 0.01)
    assert ids(out) == sf.open(out).table()["offset"].to_pylist() == list(range(1000))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_an_interrupted_run_is_readable_and_resumes_to_the_same_result(tmp_path, long_run, number):
    file, reference = long_run
    command = [*STREAMFOLD, "run", file, "--out", tmp_path, *map(str, SMALL)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        wait_for_tuples(tmp_path, process)
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    stored = ids(tmp_path)
    assert stored == list(range(len(stored))) and len(stored) < 150_000
    cli("run", file, "--out", tmp_path, *SMALL)
    assert_same(tmp_path, reference)


def test_a_full_disk_ends_with_a_message_and_resumes(tmp_path, long_run):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    file, reference = long_run
    assert "too large" in cli("run", file, "--out", tmp_path, *SMALL, status=1, preexec_fn=limit_file_size).stderr
    assert 0 < len(ids(tmp_path)) < 150_000
    cli("run", file, "--out", tmp_path, *SMALL)
    assert_same(tmp_path, reference)


def test_a_second_writer_is_refused(tmp_path):
    file = write(tmp_path / "a.csv", 0, 50)
    with Folder(tmp_path / "out").write():
        assert "Another process" in cli("run", file, "--out", tmp_path / "out", "--append", status=1).stderr


def test_a_bad_row_is_saved_with_its_line_and_cause_and_the_status_says_so(tmp_path):
    file = tmp_path / "a.csv"
    file.write_text("id,a,b,c,d,e,f\n" + rows(0, 300) + "300,1,2,4,5,6\n" + rows(301, 400))
    assert "Rejected 1 record" in cli("run", file, "--out", tmp_path / "out", *SMALL, status=3).stderr
    reject = json.loads((tmp_path / "out" / "rejected.jsonl").read_text())
    assert (reject["line"], reject["original"].strip()) == (302, "300,1,2,4,5,6")
    assert "6 cells" in reject["cause"]
    assert ids(tmp_path / "out") == [i for i in range(400) if i != 300]


def test_a_pipe_that_is_stopped_keeps_all_that_it_sent(tmp_path):
    command = [*STREAMFOLD, "run", "-", "--out", tmp_path, *map(str, SMALL)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdin.write("id,a,b,c,d,e,f\n" + rows(0, 2500))
        process.stdin.flush()
        wait_for_tuples(tmp_path, process)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert ids(tmp_path) == list(range(2500))


def test_a_file_out_of_time_order_gives_the_windows_of_a_sorted_one(tmp_path):
    lines = [f"{1_700_000_000 + i},{line.partition(',')[2]}\n" for i, line in enumerate(rows(0, 3000).splitlines())]
    windows = []
    for name, order in (("sorted", lines), ("blocks", lines[0::3] + lines[1::3] + lines[2::3])):
        (tmp_path / name).write_text("t,a,b,c,d,e,f\n" + "".join(order))
        flags = ["--time-column", "t", "--window", "10m", "--slide", "5m", "--cell-size", 10, "--min-density", 2]
        cli("run", tmp_path / name, "--out", tmp_path / f"{name}.out", *flags)
        found = updates(tmp_path / f"{name}.out")
        windows.append([(update["window"]["end"], [c["tuples"] for c in update["clusters"]]) for update in found])
    assert len(windows[0]) >= 10
    assert windows[0] == windows[1]


def test_compact_merges_small_sections_and_says_what_it_saved(tmp_path):
    sf.fold(write(tmp_path / "a.csv", 0, 3000), tmp_path / "out", keep="id", section_size=50)
    result = json.loads(cli("compact", tmp_path / "out", "--json").stdout)
    assert (result["sections_before"], result["sections"]) == (60, 1)
    at_once = sf.fold(tmp_path / "a.csv", keep="id").sections[0].bytes
    assert result["bytes"] < 1.05 * at_once < result["bytes_before"]
    assert ids(tmp_path / "out") == list(range(3000))


def test_flags_win_over_the_environment_which_wins_over_the_file(tmp_path):
    (tmp_path / "settings.toml").write_text('keep = ["id"]\nmax_error = 0.3\nsection_size = 100\nslide = 7\n')
    environment = os.environ | {"STREAMFOLD_MAX_ERROR": "0.2", "STREAMFOLD_SECTION_SIZE": "200"}
    flags = ["--config", tmp_path / "settings.toml", "--section-size", 300, "--json"]
    done = cli("run", write(tmp_path / "a.csv", 0, 600), "--out", tmp_path / "out", *flags, env=environment)
    result = json.loads(done.stdout)
    with Folder(tmp_path / "out").read() as store:
        assert (result["max_error"], Archived(store).settings["section_size"], result["updates"]) == (0.2, 300, 86)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--max-error", "-1"], "max_error"), (["--coder", "best"], "coder"), (["--config", "absent.toml"], "absent")],
)
def test_a_wrong_setting_ends_with_one_message_and_writes_nothing(tmp_path, flags, cause):
    done = cli("run", write(tmp_path / "a.csv", 0, 5), "--out", tmp_path / "out", *flags, status=1)
    assert cause in done.stderr and done.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()
