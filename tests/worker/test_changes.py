"""Streams and settings that change while the application keeps its history."""

import json
import signal
from itertools import groupby

import numpy as np

from tests.worker.promise import Stream
from tests.worker.support import QUICK, block, tuples, until

AUTOMATIC = QUICK | {"cell_size": None, "min_density": None}


def records(count, seed=0, **fields):
    rows = tuples(count, seed)[:, :3].astype(float).round(4).tolist()
    return [json.dumps({"x": x, "y": y, "z": z, **fields}).encode() for x, y, z in rows]


def runs(app):
    """The updates of each run, in the order of the runs. One that came back would be there twice."""
    return [list(updates) for _, updates in groupby(app.updates(), key=lambda update: update["run"])]


def test_test_messages_do_not_decide_what_real_traffic_is_clustered_on(application):
    app = application(2, AUTOMATIC)
    worker = app.start().ready()
    app.send([b'{"test": true, "msg": "hello", "n": 0}'] * 3)
    until(lambda: app.count() == app.arrived() == 3, "the test messages")
    app.send((number % 2, message) for number, message in enumerate(records(3000)))
    until(lambda: app.count() == 3003 and len(runs(app)) > 1 and runs(app)[-1][-1]["clusters"], "the real clusters")
    assert runs(app)[-1][-1]["columns"] == ["x", "y", "z"] and runs(app)[-1][0]["seq"] == 0
    app.send(records(5, 1, x="good"))
    until(lambda: app.count() == 3008, "the words")
    assert (worker.metric("not_numbers_total"), worker.metric("rejects_total")) == (5, 0)
    table = app.table()
    assert table["msg"].drop_null().to_pylist() == ["hello"] * 3 and table["x"].to_pylist().count("good") == 5


def test_restart_with_other_settings_starts_a_run_and_keeps_the_archive(application):
    app, sent = application(settings=AUTOMATIC), []
    for seed, settings in enumerate([{}, {"window": 3000, "slide": 500}, {"keep": "z"}, {}, {"drop": "secret"}]):
        worker = app.start(**settings).ready()
        app.send(messages := records(1000, seed, **{"secret": "s"} if "drop" in settings else {}))
        sent += [json.loads(message)["z"] for message in messages]
        until(lambda seed=seed: app.count() == app.arrived() == 1000 * (seed + 1), f"the tuples under {settings}")
        assert worker.end(signal.SIGTERM) == 0
    found = [(updates[-1]["columns"], [update["seq"] for update in updates]) for updates in runs(app)]
    assert [columns for columns, _ in found] == [list("xyz"), list("xyz"), list("xy"), list("xyz")]
    assert all(seqs == list(range(len(seqs))) for _, seqs in found) and len(found[1][1]) >= 2
    table = app.table()
    assert table["z"].to_pylist() == sent and "secret" not in table.column_names


def test_rolling_restart_changes_the_settings_once_and_only_when_all_workers_have_them(application):
    app = application(2, QUICK | {"session_timeout": "30s"})
    stream, workers = Stream(app), [app.start(), app.start()]
    app.shared_out(workers)

    def restart(slot, **settings):
        assert workers[slot].end(signal.SIGTERM) == 0
        workers[slot] = app.start(**settings).ready()
        stream.feed(1000)
        stream.settle()
        return len(runs(app))

    stream.feed(1000)
    stream.settle()
    assert restart(0, window=3000) == 1 and workers[0].events("New settings wait")
    assert restart(1, window=3000) == 2
    assert restart(0) == 2
    assert app.count() == app.arrived() == stream.count


def test_restart_with_a_looser_bound_loosens_no_stored_tuple(application):
    app = application(settings=QUICK | {"section_size": 400})
    sent = np.random.default_rng(0).normal(size=(1200, 32)).astype(np.float32)
    strict = app.start(max_error=0.05, compact_every="1h")
    app.send([block(sent[:300])])
    until(lambda: app.count() == 300, "the first tuples")
    assert strict.end(signal.SIGTERM) == 0
    loose = app.start(max_error=0.8)
    app.send([block(sent[300:])])
    until(lambda: app.count() == 1200 and loose.metric("compactions_total"), "compaction")
    errors = np.linalg.norm(app.archived()[2] - sent, axis=1) / np.sqrt(32)
    assert errors[:300].max() <= 0.05 * 1.1 < errors[300:].max()


def test_last_time_slide_of_a_quiet_stream_closes_and_the_stream_goes_on(application):
    app = application(2, QUICK | {"window": "10m", "slide": "1m"})
    app.start().ready()
    for stage in range(2):
        times = ((1_700_000_040 + 150 * stage + np.arange(150)) * 10**6).tolist()
        app.send((number, block(tuples(150, 2 * stage + number), times=times)) for number in range(2))
        until(lambda stage=stage: app.arrived() == 300 * (stage + 1), "the last slide")
    updates = app.updates()
    assert [each["seq"] for each in updates] == list(range(len(updates)))
    assert (updates[-1]["window"]["tuples"], sum(each["window"]["late"] for each in updates)) == (600, 0)


def test_exact_for_keeps_tuples_exact_for_so_long_and_then_rounds_them(application):
    app, sent = application(settings=QUICK | {"max_error": 0.1, "section_size": 500}), tuples(1000)
    young = app.start(exact_for="1h")
    app.send([block(sent)])
    until(lambda: app.count() == 1000, "the tuples")
    assert young.end(signal.SIGTERM) == 0 and np.array_equal(app.archived()[2], sent)
    exact_bytes = app.writer().totals[1]
    app.start(exact_for="1s")
    until(lambda: app.writer().totals[1] < exact_bytes / 2, "compaction to round them")
    errors = np.linalg.norm(app.archived()[2] - sent, axis=1)
    assert errors.max() > 0 and (errors <= app.archived()[3]).all() and app.archived()[3].max() <= 0.1 * 6
