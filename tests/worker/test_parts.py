"""The worker's parts that need no broker."""

import asyncio
import json
import logging
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import msgspec
import numpy as np
import pytest
from aiokafka.errors import GroupCoordinatorNotAvailableError
from hypothesis import given
from hypothesis import strategies as st

from streamfold.agents.points import records
from streamfold.agents.points.follower import Follower
from streamfold.agents.points.records import PointBlock, Quiet
from streamfold.agents.runtime.figures import Figures, PartitionFigures
from streamfold.agents.runtime.settings import WorkerSettings
from streamfold.agents.runtime.tasks import Tasks
from streamfold.agents.source.shelf import Turn
from streamfold.app.worker import health, log_lines, metrics
from streamfold.app.worker.application import App
from streamfold.app.worker.placement import place
from streamfold.archive.format.manifest import Position
from streamfold.errors import ArchiveError, BrokerError, SettingError
from streamfold.grid.coordinates.points import Points
from streamfold.grid.settings import GridSettings
from streamfold.kafka.topics import MESSAGE_BYTES
from streamfold.settings import build
from streamfold.tables.fencing import changes, landing_at, standing
from streamfold.tables.terms import Proposal, Shared, Terms
from streamfold.tuples.profile import Column, Profile
from streamfold.tuples.settings import InputSettings
from tests.support import ROOT

holdings = st.dictionaries(
    st.sampled_from("abcde"), st.dictionaries(st.integers(-1, 12), st.integers(1, 9)), min_size=1
)


@given(st.integers(1, 12), st.integers(1, 5), holdings)
def test_placement_is_even_and_complete_and_then_stays(partitions, grids, held):
    placed = place(partitions, grids, held)
    assert sorted(number for share in placed.values() for number in share) == list(range(-grids, partitions))
    for kind in (range(partitions), range(-grids, 0)):
        assert np.ptp([len(set(share) & set(kind)) for share in placed.values()]) <= 1
    assert np.ptp([len(share) for share in placed.values()]) <= 1
    again = place(partitions, grids, {member: dict.fromkeys(share, 10) for member, share in placed.items()})
    assert {member: set(share) for member, share in again.items()} == {m: set(share) for m, share in placed.items()}


def test_partition_returns_to_the_worker_that_has_most_of_it():
    assert place(2, 1, {"a": {0: 5, 1: 9}, "b": {0: 1, 1: 90}}) == {"a": [0, -1], "b": [1]}


def test_checkpoint_that_landed_elsewhere_is_void():
    def record(offset, key, value, headers=()):
        return SimpleNamespace(offset=offset, key=key, value=value, headers=headers)

    log = [
        record(0, b"00000/b/1/a/0/0", b"chunk"),
        record(1, b"00000/c/1/a", b"landed", landing_at(1)),
        record(2, b"00000/c/1/b", b"stale", landing_at(1)),
        record(3, b"00000/b/1/a/0/0", None),
    ]
    assert changes(log) == ([(b"00000/c/1/a", b"landed")], [b"00000/b/1/a/0/0"])


@pytest.mark.parametrize(("lock", "expected"), [(Turn, [1, 2]), (asyncio.Lock, [1, 2, 3])])
def test_no_commit_is_begun_on_one_that_failed(lock, expected):
    async def commit(turn, number):
        async with turn:
            begun.append(number)
            await asyncio.sleep(0)
            if number == 2:
                raise TimeoutError

    async def task():
        turn = lock()
        async with asyncio.TaskGroup() as group:
            for number in (1, 2, 3):
                group.create_task(commit(turn, number))

    begun = []
    with pytest.raises(ExceptionGroup):
        asyncio.run(task())
    assert begun == expected


def test_worker_stops_if_it_cannot_delete_a_damaged_copy():
    app, failure = AsyncMock(), OSError("Read-only file system")
    task = Mock(replica=Mock(fresh=False, wipe=AsyncMock(side_effect=failure)))
    assert not asyncio.run(Tasks(Mock(app=app))._can_reload(task, ArchiveError("damaged")))
    app.crash.assert_awaited_once_with(failure)


@pytest.mark.parametrize(
    ("read", "found", "failure", "stores"),
    [
        ("a", "a", None, False),
        ("a", "", None, True),
        ("a", "b", None, True),
        ("", "", None, True),
        ("a", "a", BrokerError("away"), True),
    ],
)
def test_a_rebalance_stores_the_waiting_tuples_unless_they_can_be_read_again(read, found, failure, stores):
    async def refresh():
        if failure:
            raise failure
        agreement.source_id = found

    agreement = Mock(source_id=read, refresh=refresh)
    tasks = Mock(running=lambda _: [Mock(source=Mock(topic_id=read))], store_waiting=AsyncMock())
    app = Mock(tasks=tasks, context=Mock(agreement=agreement), config=Mock(worker=WorkerSettings()))
    app._can_read_again = partial(App._can_read_again, app)
    asyncio.run(App._revoked(app))
    assert tasks.store_waiting.called == stores and tasks.revoke.called


def test_in_a_copy_the_checkpoint_that_counted_stands_highest():
    def checkpoint(offset, number, writer, landing):
        key = b"00000/c/%010x/%s" % (number, writer)
        return SimpleNamespace(offset=offset, key=key, value=b"", headers=landing_at(landing))

    counted = checkpoint(5, 7, b"a", 40)
    rivals = [checkpoint(3, 7, b"b", 38), checkpoint(6, 7, b"c", 40), checkpoint(9, 6, b"d", 50)]
    assert max([*rivals, counted], key=standing) is counted


def test_settings_are_replaced_only_by_a_worker_that_knew_the_latest_terms():
    first = terms(GridSettings(window=100))
    wider, dropping = (
        Shared(InputSettings(), GridSettings(window=200)),
        Shared(InputSettings(drop=("a",)), first.settings.grid),
    )
    second = first.after(Proposal("wider", wider.written(), first.profile, replaces=1))
    assert (second.version, second.run, second.settings) == (1, "wider", wider)
    assert second.after(Proposal("stale", first.settings.written(), first.profile, replaces=1)) is second
    assert second.after(Proposal("growth", first.settings.written(), first.profile)) is second
    same_run = first.after(Proposal("unused", dropping.written(), first.profile, replaces=1))
    assert (same_run.version, same_run.run, same_run.settings) == (1, "r", dropping)


@pytest.mark.parametrize(("revision", "counted"), [(0, 30), (1, 20)])
def test_new_run_takes_stragglers_of_the_old_one_only_if_their_points_are_of_its_kind(revision, counted):
    settings = GridSettings(window=100, cell_size=1.0, min_density=2)
    versions = [terms(settings), terms(msgspec.structs.replace(settings, window=50), 1, "next", revision)]
    blocks = [msgspec.structs.replace(block_of(10 * at, 10 * at + 10), version=at % 2) for at in range(4)]
    follower, seen = Follower("s", versions), []
    for entry in [*blocks, Quiet(1)]:
        follower = Follower("s", versions, follower.snapshot())
        seen += [
            (each.update.run, each.update.seq, each.update.window.arrived) for each in follower.apply(entry, versions)
        ]
    assert seen == [("r", 0, 10), ("next", 0, counted)]


def points(count, width=2):
    coordinates = np.random.default_rng(0).normal(size=(count, width))
    offsets, rows = np.divmod(np.arange(count), 7)
    return Points(coordinates, np.arange(count, dtype=np.uint64), None, offsets, rows.astype(np.int32))


def terms(settings, version=0, run="r", revision=0):
    profile = Profile(columns=(Column(name="vector", role="vector", width=2),), revision=revision)
    return Terms(version, run, Shared(InputSettings(), settings), profile, 1)


def published(entries, snapshot_at=None):
    settings = GridSettings(window=100, slide=30, cell_size=1.0, min_density=2)
    versions = [terms(settings)]
    follower, updates = Follower("s", versions), []
    for number, entry in enumerate(entries):
        if number == snapshot_at:
            follower = Follower("s", versions, follower.snapshot())
        slides = follower.apply(records.decode(records.encode(entry)), versions)
        updates += [msgspec.json.encode(slide.update) for slide in slides]
    return updates


def block_of(start, end):
    return PointBlock(
        0, Position(*divmod(start, 7)), Position(*divmod(end, 7)), points(200)[start:end].to_bytes(), 0, 1
    )


@given(st.lists(st.tuples(st.integers(0, 199), st.integers(1, 90)), max_size=12), st.integers(0, 12))
def test_overlaps_holes_and_snapshots_change_no_update(attempts, snapshot_at):
    entries = [block_of(start, min(start + length, 200)) for start, length in attempts] + [block_of(0, 200)]
    assert published(entries, snapshot_at) == published([block_of(0, 200)])


def test_late_request_to_close_a_slide_does_not_close_the_next():
    updates = published([block_of(0, 10), Quiet(0), block_of(10, 20), Quiet(0), block_of(20, 25), Quiet(1)])
    assert [json.loads(update)["window"]["arrived"] for update in updates] == [10, 15]


def test_slides_wait_for_an_idle_partition_that_is_known_to_have_messages():
    settings = GridSettings(window="10s", slide="10s", cell_size=1.0, min_density=2)
    versions = [terms(settings)]

    def sent(partition):
        own = replace(points(70), times=np.arange(70) * 10**6, partition=partition)
        return PointBlock(partition, Position(0), Position(10), own.to_bytes(), 0, 3)

    idle = [records.Idle(partition, Position(0)) for partition in range(3)]
    follower = Follower("s", versions)
    entries = [*idle, records.Awake({0: 10, 1: 10, 2: 0}), sent(0), sent(1)]
    slides = [slide for entry in entries for slide in follower.apply(entry, versions)]
    assert [(each.update.window.tuples, each.update.window.late) for each in slides] == [(20, 0)] * 6


def test_blocks_fit_a_message_and_leave_no_hole():
    whole, sent = PointBlock(0, Position(0), Position(9999), None, 0, 1), points(5000, width=64)
    blocks = list(records.blocks(sent, whole))
    assert len(blocks) > 1 and max(len(records.encode(each)) for each in blocks) < MESSAGE_BYTES
    assert [whole.start, *(each.end for each in blocks)] == [*(each.start for each in blocks), whole.end]
    assert np.array_equal(np.concatenate([Points.from_bytes(each.points).rows for each in blocks]), sent.rows)


def test_restoring_worker_is_live_but_not_ready_and_a_stalled_one_is_neither():
    figures = Figures(unassigned_since=None, partitions={3: PartitionFigures()})
    assert (health.not_live(figures, 300), health.not_ready(figures, 300)) == ([], ["partition 3: restoring"])
    figures.partitions[3].trouble = None
    assert not health.not_ready(figures, 300)
    figures.partitions[3].progressed = time.monotonic() - 1000
    assert "partition 3: no progress" in health.not_live(figures, 300)[0]
    assert health.not_ready(figures, 300)


def test_manual_lists_exactly_the_metrics_that_are_served():
    assert metrics.manual() in (ROOT / "docs" / "operations.md").read_text()


@pytest.mark.parametrize("as_json", [True, False])
def test_text_from_a_message_cannot_forge_a_log_line(as_json):
    record = logging.LogRecord("streamfold.worker", logging.WARNING, "", 0, "Rejected: %s", ("a\nb\x1b[2J",), None)
    record.partition = 2
    line = log_lines.Lines(as_json).format(record)
    assert line.isprintable()
    assert json.loads(line)["partition"] == 2 if as_json else line.endswith("partition=2")


def test_missing_group_coordinator_is_logged_only_if_it_lasts():
    repeats, error = log_lines.Repeats(log_failure=False), GroupCoordinatorNotAvailableError()

    def logged(second):
        record = logging.LogRecord("aiokafka", logging.ERROR, "", 0, "Request failed: %s", (error,), None)
        record.created = 1_700_000_000 + second
        return repeats.filter(record)

    assert list(filter(logged, range(25))) == [10, 20]


@pytest.mark.parametrize("wrong", [{"flush_after": "soon"}, {"quiet_after": "0s"}, {"web_port": 70000}, {"threads": 0}])
def test_wrong_setting_is_refused_by_name(wrong):
    with pytest.raises(SettingError, match=next(iter(wrong))):
        build(WorkerSettings, wrong)
