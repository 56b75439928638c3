"""Real Apache Kafka brokers on loopback, from Maven Central's jars. `python -m tests.broker --port N` runs one."""

import argparse
import asyncio
import base64
import fcntl
import hashlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aiokafka.protocol.metadata import MetadataRequest

from streamfold.kafka import clients
from streamfold.kafka.connection import Connection

ROOT = Path(__file__).resolve().parents[1]
POM = ROOT / "tests" / "kafka" / "pom.xml"

# A short life on a small machine: no optimising compiler, one collector thread, no second check of Kafka's classes.
_JVM = ["-Xms128m", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
_JVM += ["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"]
_JVM += ["-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
_JVM += ["-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"]
_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.retention.ms": -1,
    "log.index.size.max.bytes": 1 << 18,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.cleaner.backoff.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
    "num.network.threads": 1,
    "num.io.threads": 2,
    "background.threads": 2,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
}


def missing():
    """What must be installed before a broker can run, as a sentence; None if nothing."""
    remedy = "Install a Java 17 or later and Maven (Debian: apt-get install default-jre-headless maven)."
    if not shutil.which("java"):
        return f"Kafka needs Java, which is not on the PATH. {remedy}"
    version = re.search(r'version "(\d+)', subprocess.run(["java", "-version"], capture_output=True, text=True).stderr)
    if not version or int(version[1]) < 17:
        return f"Kafka needs a newer Java than the one on the PATH. {remedy}"
    if not _jars().exists() and not shutil.which("mvn"):
        return f"Kafka's jars are fetched with Maven, which is not on the PATH. {remedy}"
    return None


def free_ports(count):
    """Ports that stay this process's own while their server starts or restarts.

    They lie below those that the system hands to outgoing connections, and other tests pass over them.
    """
    ports = []
    while len(ports) < count:
        port = 20_000 + int.from_bytes(os.urandom(2)) % 12_000
        if _is_free(port) and _reserved(port):
            ports.append(port)
    return ports


class Broker:
    """Use it in a `with` block. `listeners` adds others by name and protocol; `users` are SCRAM's, with passwords."""

    def __init__(self, folder, port=None, properties=None, listeners=None, users=None, cluster=None):
        self.folder = Path(folder)
        self.log = self.folder / "broker.log"
        self.process = None
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"} | (listeners or {})
        ports = dict(zip(protocols, free_ports(len(protocols)), strict=True)) | ({"PLAINTEXT": port} if port else {})
        #: HOST:PORT of each listener.
        self.addresses = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
        self.address = self.addresses["PLAINTEXT"]
        self._users, self._cluster = users or {}, cluster or _new_id()
        self._config = self.folder / "server.properties"
        chosen = _PROPERTIES | {
            "log.dirs": self.folder / "data",
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "listeners": ",".join(f"{name}://{address}" for name, address in self.addresses.items()),
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in protocols.items()),
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        self._config.write_text("")
        self.configure(chosen | (properties or {}))

    def configure(self, properties):
        """For the next start. Of two values for a key, Java takes the later."""
        with self._config.open("a") as config:
            config.writelines(f"{key}={value}\n" for key, value in properties.items())

    def start(self):
        """Returns once the broker serves clients. After a stop it has the same ports and data."""
        if not (self.folder / "data").exists():
            self._format()
        with self.log.open("wb") as log:
            command = _java("kafka.Kafka", self._config)
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        deadline = time.monotonic() + 180
        while b"Kafka Server started" not in self.log.read_bytes():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop(kill=True)
                raise RuntimeError(f"Kafka did not start:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.05)

    def stop(self, *, kill=False):
        """A controlled shutdown, or with `kill` a crash."""
        if self.process:
            self.process.send_signal(signal.SIGKILL if kill else signal.SIGTERM)
            self.process.wait()
            self.process = None

    def restart(self, *, kill=False):
        self.stop(kill=kill)
        self.start()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop(kill=True)
            raise
        return self

    def __exit__(self, *_):
        self.stop(kill=True)
        shutil.rmtree(self.folder / "data", ignore_errors=True)

    def _format(self):
        users = [
            f"--add-scram={mechanism}=[name={name},password={password}]"
            for name, password in self._users.items()
            for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512")
        ]
        _run(
            _java(
                "kafka.tools.StorageTool", "format", f"--cluster-id={self._cluster}", "--config", self._config, *users
            )
        )


class Cluster:
    """Three brokers, each also a controller, whose default replication is 1. Use it in a `with` block."""

    def __init__(self, folder):
        name = _new_id()
        self.brokers = {node: Broker(Path(folder) / f"node-{node}", cluster=name) for node in (1, 2, 3)}
        self.address = ",".join(broker.address for broker in self.brokers.values())
        voters = ",".join(f"{node}@{broker.addresses['CONTROLLER']}" for node, broker in self.brokers.items())
        replicated = {"offsets.topic.replication.factor": 3, "transaction.state.log.replication.factor": 3}
        for node, broker in self.brokers.items():
            broker.configure({"node.id": node, "controller.quorum.voters": voters, **replicated})

    def leader(self, topic, partition=0):
        """None while the partition has none."""
        return self.brokers.get(self._partitions([topic])[partition][2])

    def in_sync(self):
        return all(len(in_sync) == len(replicas) for _, _, _, replicas, in_sync, *_ in self._partitions(None))

    def _partitions(self, topics):
        async def ask():
            async with clients.admin(Connection(broker=self.address)) as admin:
                return await admin.ask(MetadataRequest(topics, allow_auto_topic_creation=False))

        return [each for topic in asyncio.run(ask()).topics for each in sorted(topic[3], key=lambda each: each[1])]

    def __enter__(self):
        try:
            with ThreadPoolExecutor(3) as threads:
                list(threads.map(Broker.start, self.brokers.values()))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for broker in self.brokers.values():
            broker.__exit__()


def _new_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


def _java(*arguments):
    return ["java", *_JVM, "-cp", f"{_fetched()}/*", *map(str, arguments)]


def _jars():
    return ROOT / ".kafka" / hashlib.sha256(POM.read_bytes()).hexdigest()[:12]


def _fetched():
    """The folder of jars. It appears whole or not at all, and one process at a time fetches it."""
    jars = _jars()
    jars.parent.mkdir(exist_ok=True)
    with (jars.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            partial = jars.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            _run(["mvn", "-q", "-B", "-f", str(POM), "dependency:copy-dependencies", f"-DoutputDirectory={partial}"])
            partial.rename(jars)
    return jars


def _run(command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-3000:]}")


def _is_free(port):
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def _reserved(port):
    """Holds the UDP port of the same number until the process ends. No two can, and the servers use only TCP."""
    token = socket.socket(type=socket.SOCK_DGRAM)
    try:
        token.bind(("127.0.0.1", port))
    except OSError:
        token.close()
        return False
    token.detach()
    return True


def main():
    parser = argparse.ArgumentParser(description="Run Apache Kafka on loopback until Ctrl-C. Its data is not kept.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    if problem := missing():
        sys.exit(problem)
    if not _is_free(port):
        sys.exit(f"Port {port} is in use. Choose another: make kafka PORT={free_ports(1)[0]}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="kafka-") as folder, Broker(folder, port) as broker:
            print(f"Kafka is ready at {broker.address}. Ctrl-C stops it and deletes its data.", flush=True)
            broker.process.wait()
            sys.exit(f"Kafka has stopped:\n{broker.log.read_text()[-3000:]}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
