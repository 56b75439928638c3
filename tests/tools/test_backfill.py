"""Ranges of a topic, and files, added to an archive that has others."""

import json

import pyarrow as pa
import pytest

import streamfold as sf
from streamfold.app.replay import backfill
from streamfold.archive.folder import Folder
from streamfold.archive.format.manifest import Position
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write import gaps
from streamfold.archive.write.tier import FILES_PARTITION, Recent, Tier
from streamfold.archive.write.writer import Writer
from streamfold.client import Producer
from streamfold.errors import BrokerError
from streamfold.factors.settings import FactorSettings
from streamfold.kafka import administration
from tests.app.test_ingest import run
from tests.tools.support import administer, create, lines, produce
from tests.tools.test_replay import START, fill, ids, replay


def append(broker, name, out, *flags, **options):
    return replay(broker, name, "--out", out, "--append", "--json", *flags, **options)


def test_ranges_are_added_once_in_any_order_and_repair_what_is_damaged(broker, name, tmp_path):
    fill(broker, name, 1800, 2)
    replay(broker, name, "--out", tmp_path, "--from-offset", 400, "--to-offset", 500)
    updates = (tmp_path / "clusters.jsonl").read_bytes()
    assert lines(append(broker, name, tmp_path, "--from-offset", 700))[0]["added"] == 400
    assert lines(append(broker, name, tmp_path, "--from", START + 100, "--to", START + 900))[0]["added"] == 700
    sf.open(tmp_path).compact()
    assert ids(tmp_path) == [*range(100, 1000), *range(1400, 1800)]
    assert lines(append(broker, name, tmp_path))[0]["added"] == 500
    max((tmp_path / "store" / "00001").iterdir(), key=lambda file: file.stat().st_size).unlink()
    assert lines(append(broker, name, tmp_path))[0]["added"] == 0
    assert sf.open(tmp_path).table()["id"].to_pylist() == [*range(0, 1800, 2), *range(1, 1800, 2)]
    assert (tmp_path / "clusters.jsonl").read_bytes() == updates
    fill(broker, f"{name}-other", 10, 2)
    assert "another topic" in append(broker, f"{name}-other", tmp_path, status=1).stderr


def test_the_rest_of_a_block_in_which_the_archive_begins_and_ends_is_added(broker, name, tmp_path):
    create(broker, name)
    table = pa.table(
        {"id": range(600), "time": pa.array(range(START, START + 600), pa.timestamp("s")), "x": [0.5] * 600}
    )
    with Producer(name, broker.address) as producer:
        producer.send(table)
    replay(broker, name, "--out", tmp_path, "--from", START + 100, "--to", START + 200)
    assert [lines(append(broker, name, tmp_path))[0]["added"] for _ in range(2)] == [500, 0]
    assert sf.open(tmp_path).table()["id"].to_pylist() == list(range(600))


@pytest.mark.parametrize("flags", [(), ("--time-column", "at")])
def test_a_replay_that_passed_over_a_tuple_out_of_order_is_not_added_to(broker, name, tmp_path, flags):
    create(broker, name)
    times = [START + (900 if i == 50 else i) for i in range(200)]
    values = (json.dumps({"id": i, "at": at, "x": i**0.5}).encode() for i, at in enumerate(times))
    produce(
        broker, name, ({"value": value, "timestamp_ms": at * 1000} for value, at in zip(values, times, strict=True))
    )
    replay(broker, name, "--out", tmp_path, "--to", START + 100, *flags)
    assert "lacks tuples of other times" in append(broker, name, tmp_path, *flags, status=1).stderr
    assert len(ids(tmp_path)) == 99


def damage(folder):
    max((folder / "store" / "00000").iterdir(), key=lambda file: file.stat().st_size).unlink()


def test_a_section_is_repaired_only_from_all_of_its_own_messages(broker, name, tmp_path, monkeypatch):
    fill(broker, name, 900, 1)
    replay(broker, name, "--out", tmp_path)
    damage(tmp_path)
    with monkeypatch.context() as compacted:
        compacted.setattr(backfill, "decode", lambda lot, *rest, decode=backfill.decode: decode(lot[::2], *rest))
        assert "900 tuples, and its offsets now give only 450" in append(broker, name, tmp_path, status=1).stderr
    administer(broker, lambda admin: administration.delete(admin, [name]))
    fill(broker, name, 900, 1)
    assert "made anew" in append(broker, name, tmp_path, status=1).stderr


def test_each_reject_is_saved_once_through_an_interruption_and_a_repair(broker, name, tmp_path, monkeypatch):
    def failing(lot, *rest, decode=backfill.decode):
        if lot[0].offset > 700:
            raise BrokerError("Kafka is away.")
        return decode(lot, *rest)

    def rejected():
        return [json.loads(line)["offset"] for line in (tmp_path / "rejected.jsonl").read_text().splitlines()]

    create(broker, name)
    rows = (json.dumps({"id": i, "x": i**0.5, "y": i**0.3}).encode() for i in range(1000))
    produce(broker, name, (b"{" if i % 200 == 150 else row for i, row in enumerate(rows)))
    replay(broker, name, "--out", tmp_path, "--to-offset", 100, "--section-size", 400)
    with monkeypatch.context() as context:
        context.setattr(backfill, "decode", failing)
        context.setattr(backfill, "_LOT_MESSAGES", 100)
        context.setattr("streamfold.app.replay.interleaving._LONGEST_TURN", 100)
        append(broker, name, tmp_path, status=1)
    assert len(ids(tmp_path)) == 500
    append(broker, name, tmp_path, status=3)
    assert rejected() == [150, 350, 550, 750, 950]
    damage(tmp_path)
    assert "Repaired 1" in append(broker, name, tmp_path).stderr
    assert (len(ids(tmp_path)), rejected()) == (995, [150, 350, 550, 750, 950])


def test_a_history_takes_what_came_before_while_workers_go_on(broker, name, tmp_path, bucket, monkeypatch):
    fill(broker, name, 1500, 1)
    replay(broker, name, "--out", tmp_path / "live", "--from-offset", 900, "--section-size", 300)
    settings, tier = FactorSettings(section_size=300), Tier(bucket, 0, name)
    live = Writer(Folder(tmp_path / "live").read(), 0)

    def move(count):
        recent = Recent(live.entries, live.stored(live.entries[:count]), Position(900), None, None)
        tier.round(recent, ArchiveSettings(), settings, 0)

    def overtaken(*arguments, seal=gaps.seal):
        move(2)
        return seal(*arguments)

    move(1)
    monkeypatch.setattr(gaps, "seal", overtaken)
    assert [lines(append(broker, name, bucket))[0]["added"] for _ in range(2)] == [900, 0]
    file = tmp_path / "old.jsonl"
    file.write_text("".join(json.dumps({"id": -i, "x": 0.5, "y": i / 7}) + "\n" for i in range(1, 51)))
    assert [run(bucket, file).added for _ in range(2)] == [50, 0]
    move(2)
    table = sf.open(bucket).table()
    assert table["id"].to_pylist() == [*range(1500), *range(-1, -51, -1)]
    assert set(table["partition"].to_pylist()) == {0, FILES_PARTITION}
    assert not Folder(bucket).place.get("clusters.jsonl")
