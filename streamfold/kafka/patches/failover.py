"""aiokafka's connections, kept from waiting on a broker that has frozen or died.

A frozen broker still accepts connections. aiokafka then waits 40 s for each request to it, its metadata requests among
them, and opens no other connection meanwhile. Shorter timeouts would fail slow links. So here a slow request only
prompts a look at the metadata, from whichever broker answers, and is given up once the cluster has dropped its broker.
"""

import asyncio
import logging
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.conn import CloseReason, create_conn
from aiokafka.protocol.metadata import MetadataRequest

log = logging.getLogger("streamfold.kafka")

Answer = TypeVar("Answer")
Address = tuple[str, int]

#: Seconds that a broker has to accept a connection and the credentials.
CONNECT_SECONDS = 8
#: Seconds that a broker is waited for before another is asked too.
_SLOW_SECONDS = 1.0
#: Metadata has connections of its own, since a broker answers each connection's requests in order.
_METADATA = -1
_FAILURES = (OSError, errors.KafkaError)
#: The brokers last seen behind each list of addresses, so that a running process outlives those that it was given.
_seen: dict[tuple[Address, ...], list[Address]] = {}


async def first_answer(questions: Iterable[Callable[[], Awaitable[Answer]]], patience: float = 0) -> Answer:
    """Ask each in turn, the next when one fails or has had `patience` seconds. If all fail, raises as the first did."""
    waiting, asked, deadline = list(questions), [], time.monotonic() + CONNECT_SECONDS
    try:
        while time.monotonic() < deadline:
            if waiting:
                asked.append(asyncio.ensure_future(waiting.pop(0)()))
            elif all(each.done() for each in asked):
                return asked[0].result()
            seconds = patience if waiting else deadline - time.monotonic()
            await asyncio.wait(
                [each for each in asked if not each.done()], timeout=seconds, return_when="FIRST_COMPLETED"
            )
            for each in asked:
                if each.done() and not isinstance(each.exception(), _FAILURES):
                    return each.result()
        raise TimeoutError
    finally:
        for each in asked:
            each.cancel()
        await asyncio.gather(*asked, return_exceptions=True)


async def find_cluster(given: list[Address], connect: Callable[..., Any]) -> Any:
    """The cluster's metadata, without its topics. `connect` is `create_conn` with the credentials."""

    async def ask(host: str, port: int) -> Any:
        link = await connect(host, port)
        try:
            while not (metadata := await link.send(MetadataRequest([]))).brokers:
                await asyncio.sleep(0.1)  # the cluster is starting
            return metadata
        finally:
            link.close()

    addresses = dict.fromkeys([*given, *_seen.get(tuple(given), ())])
    metadata = await first_answer((partial(ask, *address) for address in addresses), _SLOW_SECONDS / 4)
    _seen[tuple(given)] = [(host, port) for _, host, port, *_ in metadata.brokers]
    return metadata


class FailoverClient(AIOKafkaClient):
    #: Called for each broker that was dropped by the cluster while a request waited on it.
    on_lost_broker: Callable[[], None]
    _locks: dict[Any, asyncio.Lock]
    #: The broker that gave the latest metadata. Asking the same one again gives a view that never goes back.
    _trusted: Any

    @classmethod
    def take_over(cls, client: Any, on_lost_broker: Callable[[], None] | None) -> None:
        """aiokafka's classes make their own client, and have no argument for another."""
        client.__class__, client._locks, client._trusted = cls, defaultdict(asyncio.Lock), None
        client.on_lost_broker = on_lost_broker or (lambda: None)

    async def bootstrap(self) -> None:
        try:
            self.cluster.update_metadata(await find_cluster([each[:2] for each in self.hosts], self._connect))
        except _FAILURES as error:
            raise errors.KafkaConnectionError(f"Unable to bootstrap from {self.hosts}") from error
        await self._metadata_update(self.cluster, self._topics, only_brokers=True)
        self._sync_task = self._sync_task or asyncio.create_task(self._md_synchronizer())

    def get_random_node(self) -> Any:
        return self._trusted if self.cluster.broker_metadata(self._trusted) else super().get_random_node()

    async def send(self, node_id: Any, request: Any, *, group: Any = ConnectionGroup.DEFAULT) -> Any:
        def look() -> None:
            nonlocal alarm
            self.force_metadata_update()
            alarm = self._loop.call_later(_SLOW_SECONDS, look)

        alarm = self._loop.call_later(_SLOW_SECONDS, look)
        try:
            return await super().send(node_id, request, group=group)
        finally:
            alarm.cancel()

    async def _metadata_update(self, cluster_metadata: Any, topics: Any, only_brokers: bool = False) -> bool:
        request = MetadataRequest([] if only_brokers else list(topics or ()) or None)

        async def ask(node: int) -> tuple[int, Any]:
            if (link := await self._link(node, _METADATA)) is None:
                raise errors.NodeNotReadyError(node)
            return node, await link.send(request)

        nodes = [broker.nodeId for broker in self.cluster.brokers()]
        nodes.sort(key=lambda node: (node != self._trusted, random.random()))
        try:
            self._trusted, metadata = await first_answer((partial(ask, node) for node in nodes), _SLOW_SECONDS)
        except _FAILURES:
            # A connection may be losing all traffic, which TCP takes a quarter of an hour to notice.
            self._abort([key for key in self._conns if key[1] == _METADATA])
            cluster_metadata.failed_update(None)
            await asyncio.sleep(self._retry_backoff)
            return False
        if metadata.brokers:
            cluster_metadata.update_metadata(metadata)
            self._give_up_on_dropped_brokers()
        return bool(metadata.brokers)

    def _give_up_on_dropped_brokers(self) -> None:
        dropped = [key for key in self._conns if not self.cluster.broker_metadata(key[0])]
        for node in {node for node, group in dropped if group != _METADATA and self._conns[node, group]._requests}:
            log.warning("Kafka has dropped broker %d, so its requests go to the others", node)
            self.on_lost_broker()
        self._abort(dropped)

    def _abort(self, keys: list[Any]) -> None:
        for link in (self._conns[key] for key in keys):
            if link._writer:
                link._writer.transport.abort()  # `close` alone would wait to send what is buffered
            link.close(reason=CloseReason.SHUTDOWN)

    async def _get_conn(self, node_id: Any, *, group: Any = ConnectionGroup.DEFAULT, no_hint: bool = False) -> Any:
        if (link := await self._link(node_id, group)) is None:
            self.force_metadata_update()
        return link

    async def _link(self, node: int, group: Any) -> Any:
        async with self._locks[node, group]:
            if (link := self._conns.get((node, group))) is not None and link.connected():
                return link
            if (broker := self.cluster.broker_metadata(node)) is None:
                return None
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    link = await self._connect(broker.host, broker.port, on_close=self._on_connection_closed)
            except _FAILURES as error:
                log.debug("Cannot connect to broker %d: %r", node, error)
                return None
            self._conns[node, group] = link
            return link

    def _connect(self, host: str, port: int, **options: Any) -> Any:
        names = "client_id", "request_timeout_ms", "ssl_context", "security_protocol", "sasl_mechanism"
        options |= {name: getattr(self, f"_{name}") for name in (*names, "sasl_plain_username", "sasl_plain_password")}
        return create_conn(host, port, max_idle_ms=self._connections_max_idle_ms, **options)
