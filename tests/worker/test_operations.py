"""Starting, stopping, scaling and watching workers."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from aiokafka import TopicPartition
from aiokafka.admin import NewPartitions

from streamfold.archive.format.journal import is_checkpoint
from streamfold.kafka import administration
from streamfold.tables.changelog import opened
from tests.broker import free_ports
from tests.support import cli
from tests.worker.promise import Stream
from tests.worker.support import QUICK, block, last_words, tuples, until


def test_unreachable_broker_is_one_line_and_leaves_no_folder(tmp_path):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    done = cli("worker", "--broker", address, "--topic", "t", "--name", "n", status=1, cwd=tmp_path)
    assert len(done.stderr.splitlines()) == 1 and address in done.stderr
    assert not list(tmp_path.iterdir())


def test_faust_command_runs_the_same_application(application, tmp_path):
    app = application()
    app.send([block(tuples(3000))])
    flags = (argument[2:].split("=") for argument in app.arguments())
    variables = {"STREAMFOLD_" + name.replace("-", "_").upper(): value for name, value in flags}
    command = [sys.executable, "-m", "faust", "-A", "streamfold.app", "worker"]
    with subprocess.Popen(command, env=os.environ | variables, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        try:
            until(lambda: process.poll() is not None or app.count() == app.arrived() == 3000, "the tuples")
            assert process.poll() is None
            process.terminate()
            assert b'"message":"Assigned"' in process.communicate(timeout=60)[1]
            assert process.returncode == 0
        finally:
            process.kill()


def test_sigterm_stores_what_waits_and_a_restart_repeats_no_update(application):
    app = application(2, QUICK | {"flush_after": "1h", "quiet_after": "1h"})
    worker = app.start()
    app.send([(0, block(tuples(1500))), (1, block(tuples(1500, 1)))])
    until(lambda: app.arrived() == 3000, "the updates")
    assert app.count() == 0
    assert worker.end(signal.SIGTERM) == 0
    assert app.count() == 3000
    assert {event["level"] for event in worker.events() if event["logger"].startswith("streamfold")} == {"info"}
    app.send([block(tuples(1000, 2))])
    app.start()
    until(lambda: app.arrived() == 4000, "the next update")
    assert [each.seq for each in app.messages(app.topics.clusters)] == [0, 1, 2, 3]

    def committed():
        return app.admin(lambda admin: admin.list_consumer_group_offsets(app.name)).get(TopicPartition(app.source, 1))

    until(lambda: (found := committed()) and found.offset == 1, "the offset to be committed")


def test_workers_on_one_host_keep_apart_and_a_restart_takes_its_partitions_back(application):
    app = application(4, QUICK | {"web_port": None, "session_timeout": "30s"})
    stream, (first, second) = Stream(app), [app.start(), app.start()]
    app.shared_out([first, second])
    assert first.started["web"] != second.started["web"] and first.started["state"] != second.started["state"]
    assert first.started["web"].startswith("http://127.0.0.1:")
    assert [first.get(path)[0] for path in ("/table/", "/table/sections/", "/router/")] == [404] * 3
    stream.feed(4000)
    stream.settle()
    rebalances = second.metric("rebalances_total")
    first.end()
    again = app.start().ready()
    stream.feed(4000)
    stream.settle()
    stream.check()
    assert (again.assigned, again.started["state"]) == (first.assigned, first.started["state"])
    assert second.metric("rebalances_total") == rebalances
    until(lambda: again.metric("archived_tuples") + second.metric("archived_tuples") == stream.count, "the metrics")


def test_settings_that_do_not_fit_the_stream_are_refused_and_not_kept(application):
    app = application()
    app.send(json.dumps({"x": x, "y": y}).encode() for x, y in tuples(300)[:, :2].tolist())
    assert "no column 'nosuch'" in last_words(app.start(keep="nosuch"))
    assert "nosuch" in last_words(app.start(distinct_by="nosuch"))
    assert "cell_size" in last_words(app.start(cell_size="1,2,3"))
    worker = app.start()
    until(lambda: app.count() == 300, "the tuples")
    assert worker.end(signal.SIGTERM) == 0
    assert "no column 'nosuch'" in last_words(app.start(keep="nosuch"))
    assert "cell_size" in last_words(app.start(cell_size="1,2,3"))
    app.make_topic(f"{app.name}-other")
    assert "streamfold reset" in last_words(app.start(topic=f"{app.name}-other"))
    app.start(max_error=0.5, section_size=100).ready()


def test_unusable_profile_stops_a_worker_before_any_message_comes(application, tmp_path):
    assert "absent.toml" in last_words(application().start(profile=tmp_path / "absent.toml"))


def test_port_in_use_is_one_message(application):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "web_port" in last_words(application().start(web_port=taken.getsockname()[1]))


def test_group_that_cannot_be_joined_is_one_message_and_not_a_hang(application):
    assert "InvalidSessionTimeout" in last_words(application().start(session_timeout="100ms"))


def test_worker_that_can_no_longer_fetch_stops_and_says_so(application):
    worker = application().start(["broken fetcher"])
    worker.process.join(90)
    assert worker.process.exitcode == 1 and "data retrieval" in worker.log.read_text().partition("\nError: ")[2]


def test_sigterm_does_not_wait_for_a_rebalance_that_a_dead_worker_holds_up(application):
    app = application(settings=QUICK | {"session_timeout": "90s"})
    app.shared_out([worker := app.start(["impatient stop"]), dead := app.start()])
    dead.raise_signal(signal.SIGSTOP)
    app.start()
    until(lambda: "waiting for an assignment" in worker.get("/ready")[1], "the rebalance")
    assert worker.end(signal.SIGTERM) == 0 and "Traceback" not in worker.log.read_text()


def test_added_source_partitions_are_taken_up(application):
    app = application(settings=QUICK | {"session_timeout": "2s"})
    stream = Stream(app)
    app.start()
    stream.feed(1000)
    stream.settle()
    app.admin(lambda admin: admin.create_partitions({app.source: NewPartitions(3)}))
    app.partitions = 3
    app.shared_out(app.workers)
    stream.feed(3000)
    stream.settle()
    stream.check()


def test_state_from_before_a_reset_is_not_used(application):
    app = application()
    stream, before = Stream(app), app.start()
    stream.feed(3000)
    stream.settle()
    assert before.end(signal.SIGTERM) == 0
    app.admin(lambda admin: administration.delete(admin, app.topics.names))
    after = app.start().ready()
    stream.settle()
    stream.check()
    assert after.started["run"] != before.started["run"]
    assert [path.name for path in Path(after.started["state"]).glob("run-*")] == [f"run-{after.started['run']}"]


def test_small_sections_of_a_slow_stream_are_merged(application):
    app = application(settings=QUICK | {"flush_after": "50ms"})
    stream, worker = Stream(app), app.start().ready()
    until(lambda: stream.feed(400) or worker.metric("compactions_total") >= 2, "two compactions")
    stream.settle()
    stream.check()


def test_tuples_that_have_waited_are_factored_at_once_if_there_are_enough(application):
    app = application(2, QUICK | {"section_size": None, "compact_every": "1h"})
    app.send([(0, block(tuples(20_000))), (1, block(tuples(19_999, 1)))])
    app.start()
    until(lambda: app.count() == 39_999, "the tuples")
    outlines = [entry.extent.outline for number in (0, 1) for entry in app.writer(number).entries]
    assert [(each.tuples, each.provisional) for each in outlines] == [(20_000, False), (19_999, True)]


def test_retention_frees_the_changelog_and_the_grid_deletes_its_old_points(application):
    app = application()
    worker = app.start(["frequent snapshots"], retention=4000)
    app.send(block(tuples(2000, seed)) for seed in range(10))
    until(lambda: worker.metric("dropped_sections_total") == 8, "retention")
    assert app.archived()[0].tolist() == [8] * 2000 + [9] * 2000

    def unlisted():
        writer = app.writer()
        listed = {key for entry in writer.entries for blob in entry.blobs for key in blob.chunk_keys()}
        return set(writer.journal.store.records) - listed

    until(lambda: list(map(is_checkpoint, unlisted())) == [True], "only the checkpoint to remain")

    async def beginning():
        async with opened(app.connection, TopicPartition(app.topics.points, 0)) as points:
            return (await points.extent()).start

    until(lambda: asyncio.run(beginning()) > 0, "old points to be deleted")
