import json
import shutil
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import streamfold as sf
from streamfold.app.local.erasing import erase_from
from streamfold.app.local.ingest import LocalInput, ingest
from streamfold.archive.erasure.record import Erasure
from streamfold.archive.erasure.traces import is_erased_reject
from streamfold.archive.folder import Folder
from streamfold.archive.history import read_cells, read_updates
from streamfold.archive.verification import verify
from streamfold.errors import DamageError, SettingError
from tests.app.test_ingest import run
from tests.support import cli

from .crashes import killed_at_each_step
from .test_damage import RELEASED
from .traces import holders

KEY = "zoe quist"
SMALL = {"section_size": 300, "window": 600, "slide": 300}


def visits(path, start=0, stop=900):
    """Each user has a cluster of their own, so updates name them."""
    users, random = ["ann", "bob", KEY], np.random.default_rng(start)
    lines = [f"{i},{users[i % 3]},{i % 3 * 20 + random.normal():.3f},{random.normal():.3f}" for i in range(start, stop)]
    lines[5:5] = [f"1,{KEY},2,3,too,many", "1,ann,2,3,too,many"]
    path.write_text("\n".join(["id,user,x,y", *lines, ""]))
    return path


def erase(where, *conditions):
    return erase_from(Folder(where), conditions, for_good=True)


def table(where):
    with sf.open(where) as archive:
        return archive.table()


def without_key(whole):
    return whole.filter(pc.field("user") != KEY)


@pytest.mark.parametrize(("place", "more"), [("disk", {}), ("bucket", {}), ("disk", {"group_by": "user"})])
def test_no_stored_byte_holds_the_key_and_all_else_is_unchanged(tmp_path, request, place, more):
    out = tmp_path / "out" if place == "disk" else request.getfixturevalue("bucket")
    file = visits(tmp_path / "a.csv")
    run(out, file, keep="id", **SMALL, **more)
    reader = sf.open(out)
    sf.open(out).compact()
    before, folder = reader.table(), Folder(out)
    assert {"clusters.jsonl", "rejected.jsonl"} < set(holders(out, KEY))
    updates = [update for update in read_updates(folder) if update.group != {"user": KEY}]

    counted = erase_from(folder, [f"user={KEY}"], for_good=False)
    assert (counted.tuples, counted.rejects, len(table(out))) == (300, 1, 900)
    assert erase(out, f"user={KEY}").tuples == 300
    run(out, file)
    sf.fold(file, out, append=True).close()

    assert holders(out, KEY) == []
    assert table(out).equals(without_key(before))
    assert verify(folder).faults == []
    assert [each.seq for each in read_updates(folder)] == [seq for _, seq, _ in read_cells(folder)]
    assert [each.window for each in read_updates(folder)] == [each.window for each in updates]
    assert b"ann" in folder.place.get("rejected.jsonl")


def test_the_command_counts_first_and_a_key_that_returns_later_is_kept(tmp_path):
    out = tmp_path / "out"
    run(out, visits(tmp_path / "a.csv"), keep="id", **SMALL)
    (out / "report.html").write_text(KEY)
    assert "Found 300 tuples" in cli("erase", out, "--where", f"user={KEY}").stdout
    done = json.loads(cli("erase", out, "--where", f"user={KEY}", "--yes", "--json").stdout)
    assert (done["tuples"], done["erased"], holders(out, KEY)) == (300, True, [])
    run(out, visits(tmp_path / "b.csv", 900, 930))
    assert table(out).filter(pc.field("user") == KEY)["id"].to_pylist() == list(range(902, 930, 3))


def test_neither_resuming_nor_repairing_brings_the_tuples_back(tmp_path):
    def interrupt(slide):
        if slide.update.seq == 2:
            raise KeyboardInterrupt

    out, file = tmp_path / "out", visits(tmp_path / "a.csv", 0, 60_000)
    with pytest.raises(KeyboardInterrupt):
        given = {"keep": "id", "section_size": 10_000, "window": 10_000, "slide": 10_000}
        ingest(LocalInput.of_files([str(file)]), Folder(out), "refuse", given, interrupt)
    erase(out, f"user={KEY}")
    run(out, file, existing="refuse")
    for damaged in sorted((out / "store" / "00000").iterdir())[::4]:
        damaged.write_bytes(b"")
    with pytest.raises(DamageError, match="Repair that first"):
        erase(out, "user=ann")
    run(out, file)
    assert holders(out, KEY) == []
    assert table(out)["id"].to_pylist() == [i for i in range(60_000) if i % 3 != 2]
    assert [update.seq for update in read_updates(Folder(out))] == [0, 1, 2, 3]


def test_an_erase_that_is_killed_at_any_step_harms_nothing_and_can_be_repeated(tmp_path):
    out = tmp_path / "out"
    run(out, visits(tmp_path / "a.csv", 0, 300), keep="id", **SMALL)
    left = without_key(table(out))
    for step in killed_at_each_step(out, lambda: erase(out, f"user={KEY}")):
        assert without_key(table(out)).equals(left), step
        assert verify(Folder(out)).faults == []
        erase(out, f"user={KEY}")
        assert holders(out, KEY) == [], step


def test_a_frames_declared_categories_lose_the_key_in_every_section(tmp_path):
    users = pa.array([KEY] * 10 + ["ann", "bob"] * 445).dictionary_encode()
    sf.fold(pa.table({"user": users, "x": np.arange(900.0)}), tmp_path, section_size=300).close()
    assert erase(tmp_path, f"user={KEY}").tuples == 10
    assert holders(tmp_path, KEY) == []
    assert table(tmp_path)["user"].to_pylist() == ["ann", "bob"] * 445


@pytest.mark.parametrize(
    "conditions",
    [["n=007"], ["n=7", "n=9"], ["n!=7"], ["n="], ["x=1.50"], ["x>=3", "s=a"], ["s='a'"], ["when<2024-01-03"],
     ["when=2024-01-02"], ["flag=true"], ["offset=3"], ["n=1.5"]],
)  # fmt: skip
def test_a_condition_means_what_it_means_to_filter(tmp_path, conditions):
    days = np.arange("2024-01-01", "2024-01-07", dtype="datetime64[D]").astype("datetime64[us]")
    columns = {"n": [7, 8, 9, None, 7, 70], "x": [1.5, 2, 3, 4, None, 1.5], "s": list("abaabc"), "when": days}
    with sf.fold(pa.table(columns | {"flag": [True, False] * 3}), tmp_path) as archive:
        gone = archive.filter(*conditions).table()["offset"].to_pylist()
    assert erase(tmp_path, *conditions).tuples == len(gone)
    assert table(tmp_path)["offset"].to_pylist() == [offset for offset in range(6) if offset not in gone]


def test_a_wrong_condition_erases_nothing_and_format_1_can_be_erased_from(tmp_path):
    shutil.unpack_archive(RELEASED, tmp_path)
    before = table(out := tmp_path / "records")
    with pytest.raises(SettingError, match="no column"):
        erase(out, "machines=x")
    key = before["machine"][0].as_py()
    erase(out, f"machine={key}")
    assert table(out).equals(before.filter(pc.field("machine") != key))
    assert not list((out / "store").glob("*.sst"))


@pytest.mark.parametrize(("last", "kept"), [("ann", 2), (KEY, 1)])
def test_a_reject_that_was_saved_with_no_last_newline_is_judged_like_the_others(tmp_path, last, kept):
    out = tmp_path / "out"
    run(out, visits(tmp_path / "a.csv", 0, 300), keep="id", **SMALL)
    with (out / "rejected.jsonl").open("a") as rejected:
        rejected.write(f'{{"original": "2,{last},4"}}')
    assert erase(out, f"user={KEY}").rejects == 3 - kept
    assert len((out / "rejected.jsonl").read_text().splitlines()) == kept and holders(out, KEY) == []


def erased_by(where, *conditions):
    before = table(where)["x"].to_pylist()
    erase(where, *conditions)
    return sorted(set(before) - set(table(where)["x"].to_pylist()))


@pytest.mark.parametrize(
    ("first", "later", "condition", "gone"),
    [
        (pa.array([7, 10]), pa.array([Decimal("7.00"), Decimal("2.12")]), "c=7.0", [0, 2]),
        (pa.array([Decimal("1.5"), Decimal("2.0")]), pa.array([Decimal("2.000"), Decimal("2.125")]), "c!=2", [0, 3]),
        (pa.array([0, 60], "timestamp[s]"), pa.array([0, 5], "timestamp[us]"), "c=1970-01-01T00:01", [1]),
        (pa.array([1.5, np.nan]), pa.array([None, 2.5]), "c!=1.5", [1, 3]),
        (pa.array([10, 90]), pa.array(["7", "x"]), "c>8", [1, 3]),
        (pa.array(np.float16([0.1, 0.2])), pa.array(np.float16([0.1, 0.2])), "c>0.15", [1, 3]),
    ],
)
def test_a_condition_is_read_in_the_type_that_a_column_has_come_to_have(tmp_path, first, later, condition, gone):
    for start, cells in ((0, first), (2, later)):
        sf.fold(pa.table({"x": [start, start + 1], "c": cells}), tmp_path, append=True, keep=["c"]).close()
    with sf.open(tmp_path) as archive:
        assert archive.filter(condition).table()["x"].to_pylist() == gone
    assert erased_by(tmp_path, condition) == gone


def test_a_late_column_is_not_taken_for_the_added_one_of_its_name(tmp_path):
    sf.fold(pa.table({"x": [0, 1]}), tmp_path).close()
    sf.fold(pa.table({"x": [2, 3], "row": [0, 5], "offset": [7, 7]}), tmp_path, append=True).close()
    with pytest.raises(SettingError, match="no column 'time'"):
        erase(tmp_path, "time=")
    assert erased_by(tmp_path, "row=0") == [2]
    assert erased_by(tmp_path, "_offset=1") == [1]


def test_an_erasure_holds_after_its_column_has_widened(tmp_path):
    out, file = tmp_path / "out", tmp_path / "a.jsonl"
    file.write_text("".join(f'{{"x": {x}, "c": {c}}}\n' for x, c in enumerate([7, 10, 90])))
    sf.fold(file, out, keep=["c"]).close()
    assert erased_by(out, "c>8") == [1, 2]
    first_section = list((out / "store" / "00000").iterdir())
    sf.fold([{"x": 3, "c": "word"}], out, append=True).close()
    for damaged in first_section:
        damaged.write_bytes(b"")
    sf.fold(file, out, append=True).close()
    assert table(out)["x"].to_pylist() == [0, 3]

    erasure = Erasure.of(["c>8"], pa.schema({"c": pa.int64()}), {0: 9})
    for cells in (pa.array(["10", "7", "word", None]), pa.array([8.5, 7, 7.5, None])):
        assert erasure.matches({"c": cells}.get, {}.get).tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    ("key", "record"),
    [("José 😀", json.dumps({"user": "José 😀"})[:-1]), ('O"Neil/x', r'{"user": "O\"Neil\/x'), ('a"b', '1,"a""b",,')],
)
def test_a_key_is_found_in_a_reject_that_escapes_it(key, record):
    erasure = Erasure.of([f"user={key}"], pa.schema({"user": pa.string()}), {0: 9})
    assert is_erased_reject(json.dumps({"original": record}).encode(), [erasure])
    assert not is_erased_reject(json.dumps({"original": r'{"user": "\ud83d \u00e9'}).encode(), [erasure])
