"""aiokafka's clients, opened so that whatever goes wrong with the cluster ends soon, and as one `BrokerError`."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn

from streamfold.errors import BrokerError
from streamfold.kafka.connection import Connection
from streamfold.kafka.patches.clients import PATIENCE_SECONDS as PATIENCE_SECONDS
from streamfold.kafka.patches.clients import KafkaAdmin, KafkaProducer, PassiveConsumer
from streamfold.kafka.patches.failover import CONNECT_SECONDS, find_cluster

_CLOSE_SECONDS = 5


def _hides_credentials(record: logging.LogRecord) -> bool:
    """At its debug level aiokafka logs each request in full, and SASL's carry the password."""
    arguments = record.args if isinstance(record.args, tuple) else ()
    return not any(type(argument).__name__.startswith("SaslAuthenticate") for argument in arguments)


logging.getLogger("aiokafka.conn").addFilter(_hides_credentials)
# Without a handler, Python would print each of aiokafka's retries beside our one message.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


async def check(connection: Connection) -> None:
    """Raise the reason why the cluster cannot be used, if there is one. aiokafka's own error never names it."""
    connect = partial(create_conn, client_id="streamfold", **connection.security())
    try:
        cluster = await find_cluster([(host, port) for host, port, _ in collect_hosts(connection.servers)], connect)
    except (OSError, errors.KafkaError) as error:
        raise BrokerError(f"Cannot use Kafka at {connection.broker}: {_cause(error, connection)}") from None
    advertised = [(host, port) for _, host, port, *_ in cluster.brokers]
    try:
        await find_cluster(advertised, connect)
    except (OSError, errors.KafkaError) as error:
        listed = ", ".join(f"{host}:{port}" for host, port in advertised)
        raise BrokerError(
            f"Kafka at {connection.broker} sends its clients on to {listed}, which cannot be used from here "
            f"({str(error) or 'no answer'}). Correct the broker's advertised.listeners."
        ) from None


@contextmanager
def explained(connection: Connection) -> Iterator[None]:
    """Turn aiokafka's errors into a `BrokerError`."""
    try:
        yield
    except errors.KafkaError as error:
        refused = "Authorization" in type(error).__name__
        remedy = " Grant this user the ACLs that the manual's page on deploying lists." if refused else ""
        raise BrokerError(f"Kafka at {connection.broker} failed a request: {error}.{remedy}") from error


@asynccontextmanager
async def admin(connection: Connection) -> AsyncIterator[KafkaAdmin]:
    client = KafkaAdmin(**connection.options())
    async with _started(connection, client.start, client.close):
        yield client


@asynccontextmanager
async def producer(connection: Connection, **options: Any) -> AsyncIterator[KafkaProducer]:
    client = KafkaProducer(**connection.options(), **options)
    async with _started(connection, client.start, client.stop):
        yield client


@asynccontextmanager
async def consumer(connection: Connection, **options: Any) -> AsyncIterator[PassiveConsumer]:
    """A consumer of committed data, in no group, to which the caller assigns partitions."""
    client = PassiveConsumer(
        **connection.options(),
        isolation_level="read_committed",
        enable_auto_commit=False,
        auto_offset_reset="none",
        fetch_max_wait_ms=100,
        **options,
    )
    async with _started(connection, client.start, client.stop):
        yield client


async def close(stopping: Awaitable[None]) -> None:
    """Give a client's `stop` a few seconds. A producer would wait for ever to deliver to a broker that is gone."""

    async def limited() -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping, _CLOSE_SECONDS)

    # Both `stop` and `wait_for` may swallow the caller's cancellation, after which a revoked task would run on.
    await asyncio.shield(limited())


@asynccontextmanager
async def _started(connection: Connection, start: Any, stop: Any) -> AsyncIterator[None]:
    with explained(connection):
        try:
            await check(connection)
            await start()
            # aiokafka's `stop` raises CancelledError if a task that `start` made has not had its first turn.
            await asyncio.sleep(0)
            yield
        finally:
            await close(stop())


def _cause(error: BaseException, connection: Connection) -> str:
    if isinstance(error, errors.KafkaConnectionError) and isinstance(error.__cause__, ssl.SSLError):
        error = error.__cause__
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}). Check ssl_cafile and the host's name."
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        return f"it does not offer {connection.sasl_mechanism}. Set sasl_mechanism to one that it does."
    if "Authentication" in type(error).__name__:
        return f"it refused the {connection.sasl_mechanism} password of {connection.sasl_username!r}."
    if isinstance(error, TimeoutError):
        return f"no answer in {CONNECT_SECONDS} s. Check the address, and that it speaks {connection.protocol}."
    if isinstance(error, ssl.SSLError | ConnectionResetError | errors.KafkaError):
        certificate = ", and whether it wants another ssl_certfile" if "SSL" in connection.protocol else ""
        return (
            f"it broke off the connection. Check that it speaks {connection.protocol} (security_protocol){certificate}."
        )
    if isinstance(error, ConnectionRefusedError) or "Connect call failed" in str(error):
        return "nothing is listening there. Start a broker (`make kafka` in a checkout), or correct --broker."
    return f"{error}. Check --broker."
