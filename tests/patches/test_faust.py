"""What Faust does without the patches. tests/worker shows that a worker does none of it."""

import asyncio
import json
import subprocess
import sys

import faust
import pytest

from streamfold.kafka.patches.faust_app import PatchedApp
from tests.worker.support import Application

PLAIN_APP = """
import asyncio, json, os, sys, faust

address, name, topic = sys.argv[1:]

async def main():
    quick = {"stream_recovery_delay": 0}
    app = faust.App(name, broker=f"kafka://{address}", web_enabled=False, topic_partitions=1, **quick)
    table, events = app.Table("seen"), []

    @app.agent(app.topic(topic, value_serializer="raw"))
    async def agent(stream):
        async for value in stream:
            events.append(value.decode())

    await app.start()
    while "last" not in events:
        await asyncio.sleep(0.1)
    print(json.dumps({
        "events": events,
        "assigned": [where.topic for where in app.consumer.assignment()],
        "idempotent": app.producer._producer._txn_manager is not None,
        "web": app.conf.web_bind,
    }), file=sys.__stdout__, flush=True)
    os._exit(0)

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def plain(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    application = Application(broker, "plain-faust", folder)
    application.send([b"one", b"two"])
    application.send_in_transaction([b"aborted"], 0, commit=False)
    application.send([b"last"])
    command = [sys.executable, "-c", PLAIN_APP, broker.address, application.name, application.source]
    return json.loads(subprocess.check_output(command, cwd=folder, timeout=120))


def test_its_consumer_makes_an_event_of_each_record_and_reads_aborted_ones(plain):
    assert plain["events"][:4] == ["one", "two", "aborted", "last"]


def test_its_tables_are_restored_by_the_consumer_that_the_source_waits_on(plain):
    assert "plain-faust-seen-changelog" in plain["assigned"]


def test_its_producer_may_double_records(plain):
    assert not plain["idempotent"]


def test_its_web_server_would_listen_everywhere(plain):
    assert plain["web"] == "0.0.0.0"


@pytest.mark.parametrize(("kind", "cancelled"), [(faust.App, True), (PatchedApp, False)])
def test_its_rebalance_cancels_whoever_waits_to_send(kind, cancelled):
    async def rebalance():
        app = kind("queues", loop=asyncio.get_running_loop())
        app.flow_control.resume()
        queue = app.FlowControlQueue(1, clear_on_resume=True)
        await queue.put("first")
        sending = asyncio.create_task(queue.put("second"))
        await asyncio.sleep(0)
        app.flow_control.clear()
        await asyncio.wait([sending])
        return sending.cancelled(), queue.qsize()

    assert asyncio.run(rebalance()) == (cancelled, 0 if cancelled else 1)
