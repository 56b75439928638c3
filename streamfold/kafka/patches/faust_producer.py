"""The worker's producer. Faust's own may double or reorder records, and only warns of one that Kafka refuses."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from faust.transport.drivers import aiokafka as driver

from streamfold.kafka.patches.clients import KafkaProducer
from streamfold.kafka.topics import REJECTED_BYTES


class LeasingProducer(driver.Producer):
    app: Any
    _producer: Any

    def __post_init__(self) -> None:
        self._renewing = asyncio.Lock()
        self._users: Counter[KafkaProducer] = Counter()

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[KafkaProducer]:
        """One client for as long as a task runs, so that none of its records overtakes one that was refused.

        After a refusal the client's sequence numbers for that partition are wrong for good. So once a task has failed,
        later leases get a new client, and the old one is closed when the last task that has it ends.
        """
        async with self._renewing:
            client = self._producer = self._producer or await self._start_client()
        self._users[client] += 1
        try:
            yield client
        except Exception:
            if client is self._producer:
                self._producer = None
            raise
        finally:
            self._users -= Counter([client])
            if client is not self._producer and client not in self._users:
                self.add_future(client.abandon())

    async def _start_client(self) -> KafkaProducer:
        client = self._new_producer()
        try:
            await client.start()
        except BaseException:
            self.add_future(client.abandon())
            raise
        return client

    def _new_producer(self, transactional_id: str | None = None) -> KafkaProducer:
        options = self.app.config.connection.options()
        return KafkaProducer(
            **options,
            on_lost_broker=self.app.lost_broker,
            max_batch_size=256 << 10,
            max_request_size=2 * REJECTED_BYTES,
        )

    async def on_start(self) -> None:
        """`lease` starts the client."""

    async def on_stop(self) -> None:
        if self._producer is not None:
            await self._producer.abandon()

    async def flush(self) -> None:
        """Faust flushes before a rebalance, which could take for ever. Tasks wait for the records that they need."""
