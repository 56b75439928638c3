"""History in a bucket, on a real S3 server."""

import signal
from contextlib import suppress

import numpy as np

import streamfold as sf
from streamfold.tables.live_records import named_by
from tests.support import cli
from tests.worker.support import QUICK, block, tuples, until

SETTINGS = QUICK | {"max_error": 0, "slide": 5000, "session_timeout": "20s"}


def feed(app, seeds):
    sent = [tuples(2000, seed) for seed in seeds]
    app.send(map(block, sent))
    return sent


def test_sections_move_to_the_bucket_wait_while_it_is_away_and_outlive_a_reset(application, s3, bucket):
    app = application(settings=SETTINGS | {"archive_url": bucket})
    worker = app.start(environment=s3.environment)
    sent = feed(app, range(2))
    until(lambda: worker.metric("bucket_tuples") == 4000 and app.count() == 0, "the move")
    assert np.array_equal(sf.open(bucket).reconstruct(), np.concatenate(sent))
    s3.process.send_signal(signal.SIGSTOP)
    try:
        sent += feed(app, range(2, 5))
        until(lambda: app.count() == 6000 and app.arrived() == 10_000, "tuples to flow without the bucket")
        assert worker.get("/ready")[0] == 200 and worker.end(signal.SIGTERM) == 0
    finally:
        s3.process.send_signal(signal.SIGCONT)
    assert len(app.table()) == 10_000
    worker.wipe()
    worker = app.start(environment=s3.environment, archive_url=None, session_timeout="2s")
    until(lambda: worker.metric("bucket_tuples") == 10_000 and app.count() == 0, "the rest to move")
    assert worker.end(signal.SIGTERM) == 0
    assert "bucket" in cli("reset", "--broker", app.connection.broker, "--name", app.name, "--yes").stdout
    assert np.array_equal(sf.open(bucket).reconstruct(), np.concatenate(sent))


def test_what_a_worker_keeps_and_restores_does_not_grow_with_the_history(application, tmp_path):
    app = application(settings=SETTINGS | {"archive_url": tmp_path / "history"})
    worker, sizes = app.start(), []

    def whole_log():
        """None in the middle of a commit."""
        log = app.read(app.topics.sections_changelog)
        return log if log[-1].value is None and log[-1].headers else None

    def disk_is_small():
        with suppress(FileNotFoundError):  # RocksDB is deleting files
            return sum(file.stat().st_size for file in tmp_path.glob("state/**/sections/0/*.sst")) < 20_000

    for seeds in (range(5), range(5, 50)):
        feed(app, seeds)
        until(lambda seeds=seeds: worker.metric("bucket_tuples") == 2000 * seeds.stop and not app.count(), "the move")
        log = until(whole_log, "a commit's last tombstone")
        sizes.append(sum(len(each.value or b"") for each in log if each.offset >= named_by(log[-1])))
    assert max(sizes) < 2000
    until(disk_is_small, "the disk")
    assert worker.end(signal.SIGTERM) == 0
    worker.wipe()
    app.start()
    feed(app, [50])
    until(lambda: len(sf.open(tmp_path / "history")) == 102_000, "a restored worker to go on")
