"""An archive in a real S3 server."""

import json
from datetime import timedelta

import numpy as np
import pytest

import streamfold as sf
from streamfold.archive.folder import CLUSTERS, Folder
from streamfold.archive.format import growing, trash
from streamfold.archive.format.place import Place
from streamfold.archive.history import read_updates
from streamfold.archive.verification import verify
from streamfold.archive.write.writer import Writer
from streamfold.errors import ArchiveError, DamageError, SettingError
from tests.app.test_ingest import run
from tests.app.test_run import ids, write
from tests.s3 import ACCESS_KEY
from tests.support import cli

from .crashes import killed_in_turn
from .support import groups

X = groups(1200)


def test_fold_append_compact_and_overwrite_while_a_reader_keeps_its_view(bucket, s3, monkeypatch):
    reader = sf.fold(X[:600], bucket, section_size=100)
    with pytest.raises(ArchiveError, match="holds an archive already"):
        sf.fold(X, bucket)
    archive = sf.fold(X[600:], bucket, append=True)
    archive.compact()
    assert len(archive.sections) < 12
    assert np.array_equal(archive.reconstruct(), X)
    sf.fold(X[:5], bucket, overwrite=True)
    assert np.array_equal(reader.reconstruct(), X[:600])

    monkeypatch.setattr(trash, "GRACE", timedelta(seconds=-1))
    assert len(sf.fold(X[:5], bucket, append=True)) == 10
    assert len(s3.objects(bucket).list().collect()) <= 2 * 3 + 2
    with pytest.raises(ArchiveError, match="has changed") as raised:
        archive.table()
    assert not isinstance(raised.value, DamageError)


@pytest.mark.parametrize("ahead", [1, 3])
def test_a_writer_that_another_has_overtaken_is_refused(bucket, ahead):
    sf.fold(X[:100], bucket)
    with Folder(bucket).write("append") as store:
        stale = Writer(store, 0)
        for _ in range(ahead):
            sf.fold(X[:100], bucket, append=True)
        with pytest.raises(ArchiveError, match="Another process has changed"):
            store.apply(stale.rewrite([]))
    assert len(sf.open(bucket).table()) == 100 + 100 * ahead


def test_updates_cells_and_rejects_lie_beside_it_in_parts(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(growing, "PART_BYTES", 3000)
    first, second = write(tmp_path / "a.csv", 0, 900), write(tmp_path / "b.csv", 900, 1500)
    second.write_text(second.read_text().replace("\n950,", "\nbad,,,\n950,"))
    for file in (first, second):
        run(bucket, file, keep="id", window=600, slide=300)
    folder = Folder(bucket)
    updates = list(read_updates(folder))
    assert [update.seq for update in updates] == [0, 1, 2, 0, 1]
    assert ids(bucket) == list(range(1500))
    assert len(sf.open(bucket).members(updates[-1].clusters[0].id)) == updates[-1].clusters[0].tuples
    assert json.loads(folder.place.get("rejected.jsonl"))["original"] == "bad,,,"
    assert not verify(folder).faults
    folder.place.delete(["clusters.jsonl.000001"])
    assert "clusters.jsonl is not as it was written" in verify(folder).faults[0]


def test_a_file_in_parts_is_old_or_new_wherever_its_replacement_is_killed(bucket, monkeypatch):
    monkeypatch.setattr(growing, "PART_BYTES", 10)
    old, new, folder, seen = bytes(range(55)), bytes(range(100, 124)), Folder(bucket), set()

    def replace(data):
        with folder.write("append") as store:
            growing.GrowingFile(store, CLUSTERS).replace([data])
            store.apply()

    def read():
        with growing.opened(folder.place, CLUSTERS) as file:
            return file.read()

    sf.fold(X[:10], bucket)
    for step in killed_in_turn(lambda: replace(old), lambda: replace(new)):
        seen.add(left := read())
        with folder.write("append") as store:
            growing.GrowingFile(store, CLUSTERS).close(keep_empty=True)
        assert b"".join(map(folder.place.get, sorted(folder.files_beside()))) == left == read(), step
    assert seen == {old, new}


def test_a_cold_open_costs_two_requests_and_a_cut_object_is_damage(bucket, monkeypatch):
    sf.fold(X, bucket, section_size=300)
    with monkeypatch.context() as patch:
        asked, failures = [], Place._failures
        patch.setattr(Place, "_failures", lambda place, action: asked.append(action) or failures(place, action))
        assert len(sf.open(bucket)) == 1200
    assert asked == ["list", "read"]
    place = Folder(bucket).place
    name = max(listed := place.listing("store/00000"), key=lambda name: listed[name].size)
    place.replace(name, place.get(name)[:9])
    with pytest.raises(DamageError):
        sf.open(bucket).table()
    assert len(sf.open(bucket, skip_damaged=True).table()) == 900


def test_a_refusal_names_its_cause_and_no_credential(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    done = cli("info", bucket, status=1)
    assert "SignatureDoesNotMatch" in done.stderr
    assert not any(word in done.stderr for word in ("a-wrong-secret", ACCESS_KEY, "Traceback"))


@pytest.mark.parametrize(
    "url", ["s3://me:hunter2@bucket/x", "s3://bucket/x?secret=hunter2", "ftp://hunter2/x", "s3://"]
)
def test_a_url_that_cannot_be_meant_is_refused_and_not_shown(url):
    with pytest.raises(SettingError) as raised:
        Folder(url)
    assert "hunter2" not in str(raised.value)
