"""Records on their way to Kafka. An idempotent producer retries for ever, so the waiting is limited here."""

import asyncio
from collections import deque

from aiokafka import AIOKafkaProducer
from aiokafka.structs import RecordMetadata

from streamfold.errors import BrokerError
from streamfold.kafka import clients
from streamfold.kafka.wire import Headers


class Deliveries:
    """Sending waits only while the partition's buffer is full, and raises if an earlier record was refused."""

    def __init__(self, producer: AIOKafkaProducer) -> None:
        #: The tuples in the records that Kafka has acknowledged.
        self.tuples = 0
        self._producer = producer
        self._pending: deque[tuple[asyncio.Future[RecordMetadata], int]] = deque()

    async def send(
        self, topic: str, partition: int, key: bytes | None, value: bytes | None, headers: Headers = (), tuples: int = 0
    ) -> asyncio.Future[RecordMetadata]:
        """The result says where the record has landed, once `finish` has returned."""
        receipt = await self._producer.send(topic, value, key, partition, headers=list(headers))
        self._expect(receipt, tuples)
        return receipt

    async def send_batch(self, topic: str, partition: int, waiting: deque[tuple[int, bytes]]) -> None:
        """Take as many timestamps and single tuples from `waiting` as fit a batch, which is far quicker than `send`."""
        batch, count = self._producer.create_batch(), 0
        while count < len(waiting) and batch.append(timestamp=waiting[count][0], key=None, value=waiting[count][1]):
            count += 1
        batch.close()
        receipt = await self._producer.send_batch(batch, topic, partition=partition)
        # Only now, since that wait may be cancelled.
        for _ in range(count):
            waiting.popleft()
        self._expect(receipt, count)

    async def finish(self) -> None:
        """Wait until Kafka has acknowledged every record. Raises if it refused any."""
        while self._pending:
            done, _ = await asyncio.wait([self._pending[0][0]], timeout=clients.PATIENCE_SECONDS)
            if not done:
                raise BrokerError(f"Kafka has acknowledged nothing for {clients.PATIENCE_SECONDS} s. Is it down?")
            self._count()

    def _expect(self, future: asyncio.Future[RecordMetadata], tuples: int) -> None:
        # One failure is raised; asyncio would log each of the others.
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._pending.append((future, tuples))
        self._count()

    def _count(self) -> None:
        """A refusal stays first in line, so that a later `finish` cannot report success."""
        while self._pending and self._pending[0][0].done():
            self._pending[0][0].result()
            self.tuples += self._pending.popleft()[1]
