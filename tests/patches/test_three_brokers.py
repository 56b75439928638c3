"""Replication, and brokers that freeze or die."""

import asyncio
import json
import signal

import pytest
from aiokafka import TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from streamfold.errors import BrokerError
from streamfold.kafka import administration, topics
from streamfold.kafka.connection import Connection
from streamfold.kafka.patches.clients import KafkaConsumer
from tests.broker import Cluster
from tests.tools.support import administer, command, connect, create, running
from tests.worker.promise import Stream
from tests.worker.support import QUICK, Application, until


@pytest.fixture(scope="module")
def cluster(java, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


def test_workers_that_start_at_once_make_topics_with_three_replicas_and_two_in_sync(cluster, name):
    async def start_together():
        return await asyncio.gather(*(administration.ensure(connect(cluster), name, name) for _ in range(8)))

    create(cluster, name, 2)
    assert asyncio.run(start_together()) == [2] * 8
    names = topics.Topics(name).names
    described = administer(cluster, lambda admin: admin.describe_topics(names))
    assert {len(each["replicas"]) for topic in described for each in topic["partitions"]} == {3}
    configs = administer(cluster, lambda admin: administration.configs_of(admin, names))
    assert {each["min.insync.replicas"] for each in configs.values()} == {"2"}


@pytest.mark.parametrize(
    ("replicas", "configs", "complaint"),
    [
        (1, {}, "replication factor of 1"),
        (3, {}, "min.insync.replicas=1"),
        (3, {"min.insync.replicas": "2", "unclean.leader.election.enable": "true"}, "unclean"),
    ],
)
def test_an_unsafe_changelog_is_refused_unless_it_is_meant(cluster, name, replicas, configs, complaint):
    changelog = NewTopic(f"{name}-sections-changelog", 1, replicas, None, configs | {"cleanup.policy": "compact"})
    administer(cluster, lambda admin: admin.create_topics([changelog]))
    create(cluster, name)
    flags = ["--topic", name, "--name", name]
    assert complaint in command(cluster, "topics", *flags, status=1).stderr
    assert complaint in command(cluster, "topics", *flags, "--check", status=1).stderr
    command(cluster, "topics", *flags, "--check", "--replication", 1)


def test_committed_offsets_are_found_after_their_coordinator_has_moved(cluster, name):
    async def committed():
        where = TopicPartition(name, 0)
        async with KafkaConsumer(bootstrap_servers=cluster.address, group_id=name, enable_auto_commit=False) as group:
            group.assign([where])
            group.pause(where)
            await group.commit({where: 7})
            group._coordinator.coordinator_id = group._coordinator.coordinator_id % 3 + 1
            return await group.committed(where)

    create(cluster, name)
    assert asyncio.run(committed()) == 7


def test_work_and_a_following_pull_go_on_while_a_leader_is_frozen(cluster, name, tmp_path):
    with Application(cluster, name, tmp_path, 3, QUICK | {"session_timeout": "30s"}) as application:
        stream, worker = Stream(application), application.start().ready()
        stream.feed(3000)
        stream.settle()
        frozen = cluster.leader(application.topics.points)
        with running(
            "pull", "--broker", cluster.address, "--name", name, "--out", tmp_path / "copy", "--follow"
        ) as pull:
            frozen.process.send_signal(signal.SIGSTOP)
            try:
                stream.feed(3000)
                stream.settle(35)  # aiokafka alone would not even give up a request by then
                stream.check()
                assert worker.metric("kafka_failures_total") and pull.poll() is None
            finally:
                frozen.process.send_signal(signal.SIGCONT)
        stream.feed(1000)
        stream.settle()
        stream.check()
    until(cluster.in_sync, "the broker to catch up")


def test_a_worker_and_pull_start_while_a_leader_has_just_died(cluster, name, tmp_path):
    async def kill_and_ask_unpatched(leader):
        admin = AIOKafkaAdminClient(bootstrap_servers=cluster.address)
        await admin.start()
        try:
            leader.stop(kill=True)
            for _ in range(100):
                await admin.list_topics()
        finally:
            await admin.close()

    with Application(cluster, name, tmp_path, 3) as application:
        stream = Stream(application)
        stream.feed(3000)
        command(cluster, "topics", "--topic", application.source, "--name", name)
        dead = cluster.leader(application.topics.profile)
        with pytest.raises(errors.NodeNotReadyError):
            asyncio.run(kill_and_ask_unpatched(dead))
        application.start()
        pulled = command(cluster, "pull", "--name", name, "--out", tmp_path / "copy", "--wait", 120, "--json")
        assert json.loads(pulled.stdout)["tuples"] == stream.count
        stream.settle()
        stream.check()
    with pytest.raises(BrokerError, match="nothing is listening"):
        asyncio.run(administration.ensure(Connection(broker=dead.address), name, f"{name}-other"))
