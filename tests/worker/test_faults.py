"""The promise under faults, and that its check fails without each safeguard."""

import signal
from contextlib import nullcontext

import pytest

from streamfold.errors import ArchiveError
from tests.worker.promise import Stream
from tests.worker.support import until


@pytest.mark.parametrize("patches", [(), ["no fencing"]], ids=["with fencing", "check fails without"])
def test_worker_that_wakes_in_a_compaction_deletes_no_section_of_its_successor(application, patches):
    app = application()
    stream, stale = Stream(app), app.start([*patches, "late revocation"], session_timeout="2s", flush_after="100ms")
    stale.ready()
    stale.arm("compaction checkpoint", signal.SIGSTOP)
    until(lambda: stream.feed(300) or not stale.armed, "a compaction")
    successor = app.start(patches, compact_every="1h", flush_after="100ms")
    app.shared_out([successor])
    for _ in range(2):
        stream.feed(300)
        stream.settle()
    written = len(app.read(app.topics.sections_changelog))
    stale.raise_signal(signal.SIGCONT)
    until(
        lambda: len(app.read(app.topics.sections_changelog)) > written and len(stale.events("Assigned")) > 1, "waking"
    )
    with pytest.raises(ArchiveError, match="damaged") if patches else nullcontext():
        stream.check()


@pytest.mark.parametrize("patches", [(), ["no marks"]], ids=["with marks", "check fails without"])
def test_points_sent_again_after_a_crash_count_once(application, patches):
    app = application()
    stream, worker = Stream(app), app.start(patches).ready()
    worker.arm("section", signal.SIGKILL)
    stream.feed(3000)
    until(lambda: not worker.process.is_alive(), "the crash")
    stream.feed(500)
    app.start(patches)
    stream.settle()
    with pytest.raises(AssertionError, match="the grid counted") if patches else nullcontext():
        stream.check()


def test_damaged_disk_is_restored_from_the_changelog(application, tmp_path):
    app = application()
    stream, worker = Stream(app), app.start()
    stream.feed(5000)
    stream.settle()
    assert worker.end(signal.SIGTERM) == 0
    files = list(tmp_path.rglob("*.sst"))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:-100])
    stream.feed(1000)
    app.start()
    stream.settle()
    stream.check()


def test_refused_write_is_reported_and_then_made_good(application):
    app = application()
    stream, worker = Stream(app), app.start().ready()
    app.configure(app.topics.sections_changelog, max_message_bytes=2000)
    until(lambda: stream.feed(2500) or worker.events("MessageSizeTooLarge"), "the refusal")
    assert worker.metric("kafka_failures_total")
    app.configure(app.topics.sections_changelog)
    stream.settle()
    stream.check()
    worker.ready()
