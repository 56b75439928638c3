"""A grid for each group, spread over partitions and workers."""

import json
import signal
from collections import defaultdict

import numpy as np

from streamfold.client import Subscriber
from tests.worker.support import QUICK, tuples, until

TENANTS = [f"t{number}" for number in range(9)]


def feed(app, start, count):
    """Each tenant's tuples go to both partitions, ten a second."""
    rows = tuples(count, start)[:, :2].astype(float).tolist()
    app.send(
        (at % 2, json.dumps({"tenant": TENANTS[at % 9], "at": 1_700_000_000_000 + 100 * at, "x": x, "y": y}).encode())
        for at, (x, y) in enumerate(rows, start)
    )


def by_group(app):
    """Each group's updates, after checking their keys, their order, their repeats and their cells."""
    groups, cells = defaultdict(list), {each._replace(value=0) for each in app.messages(app.topics.cells)}
    for message in app.messages(app.topics.clusters):
        update = json.loads(message.value)
        assert json.loads(message.key) == update["group"] and message._replace(value=0) in cells
        if message.seq == len(own := groups[update["group"]["tenant"]]):
            own.append(update)
        assert own[message.seq] == update
    assert {record.key for record in app.read(app.topics.clusters)} == {b'{"tenant":"%s"}' % t.encode() for t in groups}
    return groups


def test_groups_are_spread_over_workers_and_each_tuple_counts_once_through_a_crash(application):
    app = application(2, QUICK | {"group_by": "tenant", "window": 500, "slide": 100, "time_column": "at"})
    workers = [app.start(["frequent snapshots"]) for _ in range(2)]
    app.shared_out(workers, grids=4)
    feed(app, 0, 4500)
    until(lambda: app.arrived() == 4500, "the first updates")
    assert all(worker.metric("live_groups") for worker in workers)
    workers[0].arm("update", signal.SIGKILL)
    feed(app, 4500, 4545)
    until(lambda: app.count() == app.arrived() == 9045, "the rest, with the slides that only time closes")
    assert not workers[0].process.is_alive()
    counted = {name: sum(each["window"]["arrived"] for each in own) for name, own in by_group(app).items()}
    assert counted == dict.fromkeys(TENANTS, 1005)
    with Subscriber(app.name, app.connection.broker, start="earliest", follow=False, group="tenant=t3") as subscriber:
        assert [update.to_dict() for update in subscriber] == by_group(app)["t3"]
        assert subscriber.cells().group == {"tenant": "t3"}


def test_groups_can_be_taken_up_later_and_given_up_again_under_a_time_window(application):
    app = application(2, QUICK | {"window": "1m", "slide": "30s", "time_column": "at", "quiet_after": "2s"})
    for stage, group_by in enumerate([None, "tenant", None]):
        feed(app, 1800 * stage, 1800)
        worker = app.start(group_by=group_by)
        until(lambda stage=stage: app.arrived() == 1800 * (stage + 1), f"the updates with group_by={group_by}")
        if stage == 2:
            until(lambda worker=worker: worker.metric("live_groups") <= 1, "the groups to be freed")
        assert worker.end(signal.SIGTERM) == 0
    grouped = [update for update in app.updates() if update.get("group")]
    assert len({update["run"] for update in app.updates()}) == 3
    assert np.ptp(np.unique([each["group"]["tenant"] for each in grouped], return_counts=True)[1]) == 0
    assert sum(each["window"]["arrived"] for each in grouped) == 1800
