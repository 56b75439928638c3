"""`streamfold erase --name`, carried out by real workers."""

import json
import signal

from streamfold.tables.fencing import changes
from tests.archive.traces import holders, layers
from tests.support import cli
from tests.worker.support import QUICK, block, tuples, until

USERS = ["ada", "bob", "erased-user-7", "eve"]


def test_erased_key_leaves_both_tiers_the_grid_and_the_disk_and_stays_away(application, tmp_path):
    history = tmp_path / "history"
    app = application(settings=QUICK | {"archive_url": history, "categories": "user", "session_timeout": "2s"})
    sent = [{"user": USERS[at % 4], "x": x, "y": y} for at, (x, y) in enumerate(tuples(2200)[:, :2].tolist())]
    app.send(json.dumps(record).encode() for record in sent)
    worker = app.start(["frequent snapshots"], cell_size=None, min_density=None)
    until(lambda: worker.metric("bucket_tuples") == 2000 and app.count() == 200 and app.arrived() == 2200, "both tiers")

    def traces():
        live = [
            value
            for topic in app.topics.names
            if topic.endswith("changelog")
            for _, value in changes(app.read(topic))[0]
        ]
        live += [record.value for topic in (app.topics.points, app.topics.profile) for record in app.read(topic)]
        return [data for data in live if any(USERS[2].encode() in layer for layer in layers(data))]

    assert traces() and holders(history, USERS[2])
    done = cli("erase", "--broker", app.connection.broker, "--name", app.name, "--where", f"user={USERS[2]}", "--yes")
    assert "550" in done.stdout and not holders(history, USERS[2])
    until(lambda: not traces(), "the grid to let go of the key")
    assert worker.end(signal.SIGTERM) == 0
    files = [file.read_bytes() for file in (tmp_path / "state").rglob("*") if file.is_file()]
    assert not any(USERS[2].encode() in layer for data in files for layer in layers(data))

    worker.wipe()
    app.start(cell_size=None, min_density=None)
    app.send([json.dumps(sent[0]).encode()])
    until(lambda: app.count() == 151 and app.arrived() == 2201, "a restored worker to go on")
    assert app.table().select(["user", "x", "y"]).to_pylist() == [*(r for r in sent if r["user"] != USERS[2]), sent[0]]


def test_upkeep_that_lags_behind_its_timer_goes_on_after_a_rebalance(application):
    app = application(settings=QUICK | {"compact_every": "50ms"})
    app.send([block(tuples(10))])
    worker = app.start(["slow rounds"])
    until(lambda: app.count() == 10 and len(worker.events("Round")) > 1, "the timer to wait for a round")
    app.shared_out([worker, other := app.start()])
    other.end()
    app.shared_out([worker])
    rounds = len(worker.events("Round"))
    until(lambda: len(worker.events("Round")) > rounds, "another round", 30)
    cli("erase", "--broker", app.connection.broker, "--name", app.name, "--where", "row<3", "--yes", "--wait", 60)
    assert app.count() == 7


def test_erase_waits_for_the_rest_of_a_message_that_a_section_has_cut(application):
    app = application(settings=QUICK | {"flush_after": "8s", "quiet_after": "1m"})
    app.send([block(tuples(3000))])
    app.start()
    until(app.count, "the first section")
    cli("erase", "--broker", app.connection.broker, "--name", app.name, "--where", "row>=10", "--yes")
    assert app.writer().position.offset == 1 and app.count() == 10
