"""Every command over each kind of secured listener, on one broker that also enforces the manual's ACLs."""

import asyncio
import logging
import subprocess

import numpy as np
import pytest
import trustme
from aiokafka.protocol.admin import CreateAclsRequest
from cryptography.hazmat.primitives import serialization

import streamfold as sf
from streamfold.client import Subscriber
from streamfold.errors import BrokerError, SettingError
from streamfold.kafka import administration, clients, topics
from streamfold.kafka.connection import Connection
from streamfold.kafka.reading import open_log
from streamfold.settings import build
from tests.broker import Broker
from tests.tools.support import EAGER, GRID, blobs, command, lines, running

PASSWORD = "s3cret-Pa55word"
LISTENERS = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL", "CLEAR": "SASL_PLAINTEXT"}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("keys"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
    for owner, encryption in [
        ("127.0.0.1", serialization.NoEncryption()),
        ("client", serialization.BestAvailableEncryption(PASSWORD.encode())),
    ]:
        issued = authority.issue_cert(owner)
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        key = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
        (folder / f"{owner}.key").write_bytes(key)
        (folder / f"{owner}.crt").write_bytes(issued.cert_chain_pems[0].bytes())
        (folder / f"{owner}.pem").write_bytes(key + issued.cert_chain_pems[0].bytes())
    (folder / "password").write_text(PASSWORD + "\n")
    return folder


@pytest.fixture(scope="module")
def secured(java, keys, tmp_path_factory):
    plain = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_app="{PASSWORD}";'
    scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keys / "127.0.0.1.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": keys / "ca.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.sasl.plain.sasl.jaas.config": plain,
        "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.clear.sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "listener.name.clear.scram-sha-256.sasl.jaas.config": scram,
        # Kafka's default, under which a careless question about a topic creates it with the wrong configs.
        "auto.create.topics.enable": "true",
        "log.retention.ms": 604_800_000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:client",
        "ssl.principal.mapping.rules": "RULE:^.*$/client/",
    }
    folder = tmp_path_factory.mktemp("secured")
    with Broker(folder, properties=properties, listeners=LISTENERS, users={"app": PASSWORD}) as broker:
        yield broker


def settings_for(kind, secured, keys):
    trusting, user = {"ssl_cafile": keys / "ca.pem"}, {"sasl_username": "app"}
    certificate = {"ssl_certfile": keys / "client.crt", "ssl_keyfile": keys / "client.key", "ssl_password": PASSWORD}
    listener, settings = {
        "tls": ("TLS", trusting),
        "mutual": ("MUTUAL", trusting | certificate),
        "plain": ("SASL", trusting | user | {"sasl_password": PASSWORD}),
        "scram": (
            "SASL",
            trusting | user | {"sasl_mechanism": "SCRAM-SHA-512", "sasl_password_file": keys / "password"},
        ),
        "clear": ("CLEAR", user | {"sasl_mechanism": "SCRAM-SHA-256", "sasl_password": PASSWORD}),
    }[kind]
    chosen = {"security_protocol": "SASL_PLAINTEXT"} if kind == "clear" else {}
    return {name: str(value) for name, value in settings.items()} | chosen | {"broker": secured.addresses[listener]}


def grant(broker, name):
    """The ACLs of docs/deploying.md for the user `app`: a source in-NAME, and an application NAME."""
    topic, group, literal, prefixed, allow = 2, 3, 3, 4, 3
    read, write, create, delete, alter, describe_configs = 3, 4, 5, 6, 7, 10
    rights = [(topic, f"in-{name}", literal, operation) for operation in (read, write, create)]
    rights += [(topic, f"{name}-", prefixed, each) for each in (read, write, create, delete, alter, describe_configs)]
    rights += [(group, each, literal, operation) for each in (name, f"{name}-pace") for operation in (read, delete)]

    async def run():
        async with clients.admin(Connection(broker=broker.address)) as admin:
            for kind, resource, pattern, operation in rights:
                response = await admin._send_request(
                    CreateAclsRequest(kind, resource, pattern, "User:app", "*", operation, allow)
                )
                assert response.creation_responses[0][0] == 0

    asyncio.run(run())


@pytest.mark.parametrize(
    ("kind", "codec"), [("tls", "gzip"), ("mutual", "snappy"), ("plain", "lz4"), ("scram", "zstd")]
)
def test_every_command_works_and_no_secret_is_logged(secured, keys, name, tmp_path, monkeypatch, kind, codec):
    settings = settings_for(kind, secured, keys)
    for setting, value in settings.items():
        monkeypatch.setenv(f"STREAMFOLD_{setting.upper()}", value)
    address, source, application = settings["broker"], ["--topic", f"in-{name}"], ["--name", name]
    grant(secured, name)
    np.save(tmp_path / "x.npy", X := blobs(2000))

    command(address, "send", tmp_path / "x.npy", *source, "--compression", codec)
    assert "vector" in command(address, "inspect", *source).stdout
    command(address, "topics", *source, *application)
    worker = [*source, *application, *GRID, *EAGER, "--state-dir", tmp_path / "state", "--log-level", "debug"]
    with (
        (tmp_path / "log").open("w") as log,
        running("worker", *worker, stdout=log, stderr=subprocess.STDOUT) as process,
    ):
        command(address, "pull", *application, "--out", tmp_path / "copy", "--wait", 120)
        [shown] = lines(command(address, "watch", *application, "--count", 1))
        with Subscriber(name) as subscriber:
            assert min(subscriber.label(X[:2].round() + 0.1)) >= 0
        process.terminate()
        assert process.wait(60) == 0
    command(address, "replay", *source, "--out", tmp_path / "again", *GRID)
    assert len(shown["clusters"]) == 2
    for out in ("copy", "again"):
        with sf.open(tmp_path / out) as archive:
            assert np.array_equal(archive.reconstruct(), X)
    assert PASSWORD not in (tmp_path / "log").read_text()
    assert lines(command(address, "reset", *application, "--yes", "--json"))[0]["groups"] == [name]


@pytest.mark.parametrize(
    ("kind", "changes", "complaint"),
    [
        ("plain", {"sasl_password": "wrong-" + PASSWORD}, "refused the PLAIN password of 'app'"),
        ("clear", {"sasl_password": "wrong-" + PASSWORD}, "refused the SCRAM-SHA-256 password"),
        ("plain", {"sasl_mechanism": "SCRAM-SHA-256"}, "does not offer SCRAM-SHA-256"),
        ("tls", {"ssl_cafile": "other-ca.pem"}, "certificate is not trusted"),
        ("tls", {"ssl_cafile": None}, "speaks PLAINTEXT"),
        ("mutual", {"ssl_certfile": None, "ssl_keyfile": None}, "ssl_certfile"),
        ("plain", {"sasl_username": None, "sasl_password": None}, "speaks SSL"),
        ("clear", {"security_protocol": None}, "speaks SASL_SSL"),
    ],
)
def test_wrong_credentials_are_one_error_that_names_the_cause(
    secured, keys, monkeypatch, caplog, kind, changes, complaint
):
    monkeypatch.chdir(keys)
    caplog.set_level(logging.DEBUG)
    with pytest.raises(BrokerError, match=complaint) as failure:
        asyncio.run(clients.check(build(Connection, settings_for(kind, secured, keys) | changes)))
    assert PASSWORD not in str(failure.value) + caplog.text


def test_a_reader_of_a_deleted_topic_says_so_and_never_creates_it_again(secured, name):
    async def run():
        connection = Connection(broker=secured.address)
        async with clients.admin(connection) as admin:
            await administration.create(admin, [topics.Topic(name, 1)])
            async with open_log(connection, name) as log:
                await log.extents()
                await administration.delete(admin, [name])
                with pytest.raises(BrokerError, match="has been deleted"):
                    await log.extents()
                # As when the topic goes in the middle of a request, which aiokafka then repeats.
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(log.offsets_at(0), 2)
            return await administration.partition_counts(admin, [name])

    assert asyncio.run(run()) == {}


def test_a_missing_acl_is_one_message_with_the_remedy(secured, keys, name):
    settings = settings_for("clear", secured, keys)
    variables = {f"STREAMFOLD_{setting.upper()}": value for setting, value in settings.items()}
    assert "ACLs" in command(settings["broker"], "watch", "--name", name, env=variables, status=1).stderr


def test_a_password_is_encrypted_by_default_and_never_shown(keys):
    connection = Connection(sasl_username="app", sasl_password=PASSWORD, ssl_password=PASSWORD)
    assert connection.options()["security_protocol"] == "SASL_SSL"
    assert PASSWORD not in f"{connection} {connection!r} {list(connection.__rich_repr__())}"
    with pytest.raises(SettingError) as failure:
        Connection(broker=f"kafka://app:{PASSWORD}@host:9092")
    assert PASSWORD not in str(failure.value)
    with pytest.raises(SettingError, match="encrypted key"):
        Connection(ssl_certfile=str(keys / "client.pem")).options()


@pytest.mark.parametrize(
    "settings",
    [
        {"sasl_username": "app"},
        {"sasl_password": "x"},
        {"security_protocol": "PLAINTEXT", "ssl_cafile": "ca.pem"},
        {"security_protocol": "SSL", "sasl_username": "app", "sasl_password": "x"},
        {"ssl_keyfile": "client.key"},
        {"broker": "host:99999"},
    ],
)
def test_security_settings_that_would_be_ignored_are_refused(settings):
    with pytest.raises(SettingError):
        build(Connection, settings)
