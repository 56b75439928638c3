"""Topics that are made anew, or copied with other offsets as MirrorMaker copies them."""

import signal

import numpy as np
import pytest

from streamfold.agents.source.places import SHIFT
from streamfold.archive.format.journal import is_checkpoint
from streamfold.client import Subscriber
from streamfold.grid.publish.updates import Example
from streamfold.kafka import administration
from tests.support import cli
from tests.worker.support import QUICK, last_words, tuples, until


def singles(values):
    return [str(row).encode() for row in values.astype(float).tolist()]


def copy_anew(app, topic, keep=lambda records: records):
    """Leave a topic as a copy on another cluster would be: its live records, at other offsets."""
    records = app.read(topic)
    if topic.endswith("changelog"):
        last = {record.key: record for record in records}
        records = [record for record in records if last[record.key] is record and record.value is not None]
    app.admin(lambda admin: administration.delete(admin, [topic]))
    app.make_topic(topic, 1, {each.name: each.configs for each in app.topics.wanted(1)}.get(topic))
    app.put(topic, keep(records))


@pytest.mark.parametrize("while_", ["running", "frozen", "stopped"])
def test_source_that_is_made_anew_is_read_from_its_beginning_under_new_positions(application, while_):
    app, sent = application(), tuples(800)
    worker = app.start(
        session_timeout="20s", slide=100, quiet_after="500ms" if while_ == "stopped" else "8s", flush_after="8s"
    )
    app.send(singles(sent[:300]))
    # A worker that lives must also store the tuples that were only in its memory.
    until(lambda: app.arrived() == 300 and (while_ != "stopped" or app.count() == 300), "the first tuples")
    worker.raise_signal({"running": signal.SIGCONT, "frozen": signal.SIGSTOP, "stopped": signal.SIGKILL}[while_])
    app.admin(lambda admin: administration.delete(admin, [app.source]))
    app.make_topic(app.source)
    app.send(singles(sent[300:]))
    worker.raise_signal(signal.SIGCONT)
    worker = app.start(session_timeout="20s", slide=100) if while_ == "stopped" else worker
    until(lambda: app.count() == app.arrived() == 800, "all tuples")
    offsets, _, values, *_ = app.archived()
    assert offsets.tolist() == [*range(300), *range(SHIFT, SHIFT + 500)] and np.array_equal(values, sent)
    assert worker.events("is not the topic that was read before")
    if while_ == "stopped":
        with Subscriber(app.name, app.connection.broker) as subscriber:
            assert subscriber.record(Example(0, SHIFT + 7, 0)) == sent[307].tolist()
            assert subscriber.record(Example(0, 7, 0)) is None
        cli("pull", "--broker", app.connection.broker, "--name", app.name, "--out", app.folder / "out", "--wait", "30")


@pytest.mark.parametrize("copied", ["as the manual says", "every topic"])
def test_moved_application_has_its_whole_archive_and_reads_no_message_twice(application, copied):
    app, sent = application(settings=QUICK | {"max_error": 0}), tuples(3000)
    worker = app.start(["frequent snapshots"])
    app.send(singles(sent[:2500]))
    until(lambda: app.count() == app.arrived() == 2500, "the first tuples")
    assert worker.end(signal.SIGTERM) == 0
    app.send(singles(sent[2500:]))
    copy_anew(app, app.source, lambda records: records[100:])
    names = app.topics.names if copied == "every topic" else [app.topics.profile, app.topics.sections_changelog]
    for topic in names:
        copy_anew(app, topic)
    if others := sorted(set(app.topics.names) - set(names)):
        app.admin(lambda admin: administration.delete(admin, others))
        worker.wipe()
        cli("topics", "--broker", app.connection.broker, "--name", app.name, "--topic", app.source)
    assert len(app.table()) == 2500
    moved = app.start().ready()
    until(lambda: app.count() == 3000, "the rest")
    assert np.array_equal(app.archived()[2], sent)
    until(lambda: (updates := app.updates()) and updates[-1]["run"] != worker.started["run"], "a new run")
    assert moved.events("after the copy of the last stored message")


def test_worker_stops_and_deletes_nothing_if_the_changelog_lacks_its_checkpoint(application, tmp_path):
    app = application()
    worker = app.start()
    app.send(singles(tuples(2500)))
    until(lambda: app.count() == 2500, "the tuples")
    assert worker.end(signal.SIGTERM) == 0
    changelog = app.topics.sections_changelog
    copy_anew(app, changelog, lambda records: [each for each in records if not is_checkpoint(each.key)])
    before = len(app.read(changelog))
    assert "Nothing is deleted" in last_words(app.start())
    assert any(tmp_path.glob("state/*/*/run-*/sections/0/*"))
    worker.wipe()
    assert "no checkpoint after commit 0" in last_words(app.start())
    assert len(app.read(changelog)) == before
