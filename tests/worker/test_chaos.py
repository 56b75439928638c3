"""The short form of `make chaos`."""

from tests.broker import Cluster
from tests.worker.chaos import PARTITIONS, SETTINGS, Chaos
from tests.worker.support import Application


def test_short_chaos_loses_or_doubles_nothing(java, s3, bucket, name, tmp_path):
    kinds = ["kill", "freeze", "outage", "wipe", "refusal", "leader_kill", "erase", "settings", "kill"]
    with (
        Cluster(tmp_path / "kafka") as cluster,
        Application(cluster, name, tmp_path, PARTITIONS, SETTINGS | {"archive_url": bucket}) as application,
    ):
        chaos = Chaos(cluster, s3, application, seed=1)
        assert len(list(chaos.run(kinds, 120_000))) == len(kinds)
    assert chaos.stream.count >= 120_000
