import asyncio
import json
import subprocess

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import NewPartitions

from streamfold.app.cli.commands import topics as commands
from streamfold.client.background import Background
from streamfold.errors import BrokerError, SettingError
from streamfold.kafka import administration, topics
from tests.tools.support import administer, application, command, connect, create, produce


def existing(broker, names):
    return administer(broker, lambda admin: administration.partition_counts(admin, names))


def test_topics_creates_what_check_found_missing(broker, name):
    create(broker, name, 3)
    flags = ["--topic", name, "--name", name]
    assert f"{name}-points is missing" in command(broker, "topics", *flags, "--check", status=1).stderr
    assert not existing(broker, topics.Topics(name).names)

    made = json.loads(command(broker, "topics", *flags, "--json").stdout)["created"]
    counts = existing(broker, made)
    assert counts == dict.fromkeys(topics.Topics(name).names, 1) | {f"{name}-sections-changelog": 3}
    asyncio.run(administration.ensure(connect(broker), name, name, may_create=False))


def test_only_topics_that_the_application_trims_itself_never_expire(broker, name):
    names = application(broker, name)
    configs = administer(broker, lambda admin: administration.configs_of(admin, names.names))
    endless = {
        topic for topic, its in configs.items() if its["cleanup.policy"] == "delete" and its["retention.ms"] == "-1"
    }
    assert endless == {names.profile, names.points}


@pytest.mark.parametrize(
    ("suffix", "configs", "complaint"),
    [
        ("sections-changelog", {"cleanup_policy": "delete"}, "cleanup.policy=delete"),
        ("cells-changelog", {"cleanup_policy": "compact,delete"}, "cleanup.policy=compact,delete"),
        ("points", {"retention_ms": 60_000}, "retention.ms=60000"),
        ("profile", {"retention_bytes": 1000}, "retention.bytes=1000"),
        ("clusters", {"max_message_bytes": 50_000}, "needs max.message.bytes"),
        ("sections-changelog", {"cleanup_policy": "compact", "delete_retention_ms": 0}, "needs delete.retention.ms"),
    ],
)
def test_a_topic_that_could_lose_data_is_refused(broker, name, suffix, configs, complaint):
    create(broker, name)
    create(broker, f"{name}-{suffix}", **configs)
    with pytest.raises(BrokerError, match=f"{name}-{suffix} .*{complaint}"):
        asyncio.run(administration.ensure(connect(broker), name, name))


def test_a_service_that_leaves_configs_out_is_not_faulted_for_them():
    for topic in topics.Topics("net").wanted(1):
        assert not list(topic.problems(topics.Existing(1, 3, {}), 3, None))


def test_the_changelog_follows_a_source_that_gains_partitions(broker, name):
    names = application(broker, name, 2)
    administer(broker, lambda admin: admin.create_partitions({name: NewPartitions(5)}))
    create(broker, name + "-settled")
    with pytest.raises(BrokerError, match="has 2 partitions and needs 5"):
        asyncio.run(administration.ensure(connect(broker), name, name, may_create=False))
    assert asyncio.run(administration.ensure(connect(broker), name, name)) == 5
    assert existing(broker, [names.sections_changelog]) == {names.sections_changelog: 5}


def test_the_source_is_never_taken_for_one_of_the_applications_topics(broker, name):
    with pytest.raises(SettingError, match="another name"):
        asyncio.run(administration.ensure(connect(broker), f"{name}-points", name))


def test_printed_commands_hold_every_config_and_change_nothing(broker, name):
    script = command(broker, "topics", "--topic", name, "--name", name, "--partitions", 6, "--print").stdout
    shell = subprocess.run(
        ["bash"], input='kafka-topics.sh() { echo "$@"; }\n' + script, capture_output=True, text=True
    )
    for call, topic in zip(shell.stdout.splitlines(), topics.Topics(name).wanted(6), strict=True):
        assert f"--topic {topic.name} --partitions {topic.partitions} " in call
        assert all(f"--config {key}={value}" in call for key, value in topic.configs.items())
        assert "--replication-factor 3 " in call and "--config min.insync.replicas=2" in call
    assert not existing(broker, [name, *topics.Topics(name).names])


def test_groups_get_the_partitions_that_their_workers_will_ask_for(broker, name, tmp_path):
    (settings := tmp_path / "net.toml").write_text('group_by = ["site"]')
    flags = "topics", "--topic", name, "--name", name, "--partitions", 6, "--print"
    for given, expected in ((), 1), (("--group-by", "site"), 6), (("--config", settings), 6):
        assert f"--topic {name}-points --partitions {expected} " in command(broker, *flags, *given).stdout


def commit_as(broker, group, topic):
    async def run():
        async with AIOKafkaConsumer(bootstrap_servers=broker.address, group_id=group) as consumer:
            consumer.assign([TopicPartition(topic, 0)])
            await consumer.commit({TopicPartition(topic, 0): 1})

    produce(broker, topic, [b"[1]"])
    asyncio.run(run())


def test_reset_deletes_the_application_only_when_told_and_never_the_source(broker, name):
    names = application(broker, name)
    commit_as(broker, name, name)
    listed = json.loads(command(broker, "reset", "--name", name, "--dry-run", "--json").stdout)
    assert listed == {"topics": names.names, "groups": [name], "deleted": False}
    assert "--yes" in command(broker, "reset", "--name", name, status=1, input="").stderr
    assert len(existing(broker, names.names)) == len(names.names)

    command(broker, "reset", "--name", name, "--yes")
    assert existing(broker, [name, *names.names]) == {name: 1}
    assert administer(broker, lambda admin: administration.group_members(admin, names.groups)) == {}


def test_reset_leaves_a_strangers_topic_and_group_of_the_same_name(broker, name):
    create(broker, f"{name}-points")
    commit_as(broker, name, f"{name}-points")
    assert "no application" in command(broker, "reset", "--name", name, "--yes").stdout
    assert existing(broker, [f"{name}-points"])
    assert administer(broker, lambda admin: administration.group_members(admin, [name])) == {name: 0}


def test_reset_is_refused_while_the_group_has_a_member(broker, name, monkeypatch):
    names = application(broker, name)
    monkeypatch.setattr(commands, "_LINGER_SECONDS", 0)

    async def member():
        return AIOKafkaConsumer(name, bootstrap_servers=broker.address, group_id=name)

    with Background() as background:
        background.enter(background.run(member()))
        assert "Stop its workers" in command(broker, "reset", "--name", name, "--yes", status=1).stderr
    assert len(existing(broker, names.names)) == len(names.names)
