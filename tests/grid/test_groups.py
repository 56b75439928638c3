import numpy as np
import pandas as pd
import pytest

from streamfold import GridClusterer
from streamfold.errors import SettingError
from streamfold.grid.cells import Cells
from streamfold.grid.coordinates.placing import points_of
from streamfold.grid.coordinates.points import Points
from streamfold.grid.host import GridHost
from streamfold.grid.publish.updates import in_group
from streamfold.grid.settings import GridSettings
from streamfold.tuples import sources
from streamfold.tuples.settings import InputSettings
from tests.grid.support import blobs, wire

FIXED = {"cell_size": 1.0, "min_density": 3}
WINDOWS = pytest.mark.parametrize(
    "window", [{"window": 600, "slide": 200}, {"window": "30s", "slide": "10s"}], ids=["count", "time"]
)


def tenants(count=6000, groups=5):
    """Each tenant has two blobs of its own. A tuple comes every 20 ms."""
    random = np.random.default_rng(0)
    tenant = random.integers(groups, size=count)
    X = blobs(random, count, [[0, 0], [12, 12]]) + 3 * tenant[:, None]
    when = np.datetime64("2024-05-01") + np.arange(count) * np.timedelta64(20, "ms")
    return pd.DataFrame({"tenant": [f"t{each}" for each in tenant], "x": X[:, 0], "y": X[:, 1], "when": when})


def outcome(updates):
    return [
        (
            (update.seq, update.window.end, update.window.tuples),
            [(cluster.id, cluster.tuples) for cluster in update.clusters],
            [(event.type, event.to, event.startup) for event in update.events],
        )
        for update in updates
    ]


def batch_of(frame):
    [batch] = sources.read(frame, InputSettings(), None)
    return batch


def host_of(**settings):
    return GridHost(GridSettings(group_by=("tenant",), **FIXED, **settings), stream="s", run="r")


@WINDOWS
@pytest.mark.parametrize("mode", [{}, FIXED], ids=["automatic", "fixed"])
def test_each_group_gets_the_clusters_that_it_would_get_alone(window, mode):
    frame, grid = tenants(), GridClusterer(group_by="tenant", **window, **mode)
    updates, labels = grid.update(frame) + grid.flush(), grid.predict(frame)
    for name, own in frame.groupby("tenant"):
        alone, own = GridClusterer(**window, **mode), own.drop(columns="tenant")
        expected = alone.update(own) + alone.flush()
        assert outcome(update for update in updates if update["group"] == {"tenant": name}) == outcome(expected)
        np.testing.assert_array_equal(labels[own.index], alone.predict(own))
    assert updates[-1].columns == ["x", "y"] and len(updates[-1].clusters) >= 2


@WINDOWS
def test_neither_batch_cuts_nor_a_restore_change_a_byte(window):
    frame = tenants().assign(kind=["a", "b", "c"] * 2000)
    batch = batch_of(frame[(frame.tenant != "t0") | (frame.index < 700) | (frame.index > 5000)])
    host = host_of(**window, group_idle=1000)
    whole, host, again = [*host.add_batch(batch), *host.finish()], host_of(**window, group_idle=1000), []
    for start in range(0, len(batch), 371):
        host = GridHost.restore(host.snapshot())
        again += host.add(
            Points.from_bytes(points_of(batch[start : start + 371], host.settings).to_bytes()), batch.profile
        )
    assert wire([*again, *host.finish()]) == wire(whole)


@WINDOWS
def test_hosts_that_share_the_groups_publish_what_one_would(window):
    batch, one = batch_of(tenants(groups=9)), host_of(**window)
    hosts, shared = [host_of(**window) for _ in range(3)], []
    for start in range(0, len(batch), 500):
        shares = points_of(batch[start : start + 500], one.settings).split(3, one.settings.timed)
        shared += [slide for host, share in zip(hosts, shares, strict=True) for slide in host.add(share, batch.profile)]
    shared += [slide for host in hosts for slide in host.finish()]
    alone = [*one.add_batch(batch), *one.finish()]
    found, expected = (sorted((s.update for s in each), key=lambda u: (u.key, u.seq)) for each in (shared, alone))
    assert outcome(found) == outcome(expected) and all(host.slides for host in hosts)


@WINDOWS
def test_an_idle_group_is_freed_and_comes_back_with_its_seq_and_new_ids(window):
    frame, host = tenants(12_000, 2), host_of(**window, group_idle=2000)
    batch = batch_of(frame[(frame.tenant == "t0") | (frame.index < 1100) | (frame.index > 10_000)])
    before = list(host.add_batch(batch[:5000]))
    assert host.live_groups == len(host.densities()) == 1
    after = [*host.add_batch(batch[5000:]), *host.finish()]
    before, after = ([s.update for s in each if in_group(s.update.group, "t1")] for each in (before, after))
    assert [update.seq for update in before + after] == list(range(len(before + after)))
    assert sum(update.window.arrived for update in before) == (frame.tenant[:1100] == "t1").sum()
    assert min(c.id for u in after for c in u.clusters) > max(c.id for u in before for c in u.clusters)


@WINDOWS
def test_groups_past_the_limit_are_counted_and_the_others_go_on(window):
    frame, grid = tenants(), GridClusterer(group_by="tenant", max_groups=3, **window, **FIXED)
    with pytest.warns(UserWarning, match="max_groups"):
        updates = grid.update(frame) + grid.flush()
    live = {update.group["tenant"] for update in updates}
    assert len(live) == 3 and sum(update.window.arrived for update in updates) == frame.tenant.isin(live).sum()
    assert sum(update.window.overflow for update in updates) > 1000


def test_a_slow_groups_slide_closes_while_another_is_busy():
    frame, host = tenants(groups=2), host_of(window=600, slide=200)
    batch, told = batch_of(frame[(frame.tenant == "t0") | (frame.index < 20)]), []
    for start in range(0, 1500, 500):
        list(host.add_batch(batch[start : start + 500]))
        told.append([slide.update.group for slide in host.tick()])
    assert told == [[], [{"tenant": "t1"}], []]


def test_a_groups_cells_label_only_its_tuples():
    frame, grid = tenants(), GridClusterer(group_by="tenant", **FIXED)
    labels = grid.fit_predict(frame)
    cells = Cells.from_bytes(grid.cells.to_bytes())
    own = frame.tenant == cells.group["tenant"]
    np.testing.assert_array_equal(cells.label(frame), np.where(own, labels, -1))
    np.testing.assert_array_equal(cells.label(frame[own][["x", "y"]]), labels[own])


def test_groups_may_be_of_several_columns_numbers_or_missing():
    frame = tenants(600).assign(site=pd.array([7, None] * 300, "Int64"))
    grid = GridClusterer(group_by=["tenant", "site"], **FIXED)
    groups = [update.group for update in grid.update(frame) + grid.flush()]
    assert len(groups) == 10 and {"tenant": "t1", "site": 7} in groups and {"tenant": "t1", "site": None} in groups
    for wanted, count in [("t1,7", 1), ("site=7", 5), ({"site": "7", "tenant": "t1"}, 1), ("t1", 0), (None, 10)]:
        assert sum(in_group(group, wanted) for group in groups) == count


def test_grouping_by_an_unknown_column_says_so():
    with pytest.raises(SettingError, match="tennant"):
        GridClusterer(group_by="tennant").update(tenants(10))


def test_a_host_for_one_group_passes_over_the_others():
    batch, every = batch_of(tenants()), host_of(window=600, slide=200)
    one = GridHost(every.settings, stream="s", run="r", group="tenant=t2")
    assert wire(one.add_batch(batch)) == wire(s for s in every.add_batch(batch) if in_group(s.update.group, "t2"))


@pytest.mark.parametrize("later", ["A", 1.5])
def test_a_group_keeps_its_key_through_a_restore_when_its_column_widens(later):
    frame, host = tenants(400), host_of(window=600, slide=100)
    first = batch_of(frame.assign(tenant=7))
    [second] = sources.read(frame.assign(tenant=[7, later] * 200), InputSettings(), first.profile)
    slides = [*host.add_batch(first), *host.add_batch(second[:2])]
    slides += GridHost.restore(host.snapshot()).add_batch(second[2:])
    assert {slide.update.key for slide in slides} == {'{"tenant":7}', f'{{"tenant":"{later}"}}'}


def test_a_limit_that_is_lowered_below_the_live_groups_admits_no_more():
    batch, host = batch_of(tenants(200).assign(tenant=np.arange(200) // 10)), host_of()
    list(host.add_batch(batch[:50]))
    host = GridHost.restore(host.snapshot(), host_of(max_groups=3).settings)
    list(host.add_batch(batch[50:]))
    assert (host.live_groups, host.overflow) == (5, 150)


@pytest.mark.parametrize(("before", "after"), [(80, 800), (8000, 800)])
def test_groups_are_idle_by_the_limit_that_a_restore_gives(before, after):
    batch = batch_of(tenants().assign(tenant=["slow" if row == 3990 else "busy" for row in range(6000)]))
    host = host_of(group_idle=before)
    list(host.add_batch(batch[:4000]))
    host = GridHost.restore(host.snapshot(), host_of(group_idle=after).settings)
    list(host.add_batch(batch[4000:4700]))
    assert host.live_groups == 2
    list(host.add_batch(batch[4700:]))
    assert host.live_groups == 1


def test_a_group_that_comes_after_fit_has_the_usual_slides():
    grid = GridClusterer(group_by="tenant", **FIXED).fit(tenants(100))
    assert len(grid.update(tenants(2000).assign(tenant="new"))) == 2
