"""Sending tuples to a topic, from asyncio."""

from __future__ import annotations

import asyncio
import random
from collections import deque
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from typing import Any, Literal, get_args

import msgspec
from aiokafka import AIOKafkaProducer, errors

from streamfold import kafka, topics
from streamfold.connection import Connection, TopicSettings, connection_of
from streamfold.errors import BrokerError, InputError, SettingError
from streamfold.tuples.blocks import is_one_tuple, pack
from streamfold.tuples.settings import InputSettings
from streamfold.wire import Headers

Compression = Literal["none", "gzip", "snappy", "lz4", "zstd"]

_BLOCK_BYTES = 900_000
_BATCH_BYTES = 1 << 16


class Deliveries:
    """Records on their way. An idempotent producer retries for ever, so the waiting is limited here."""

    def __init__(self, producer: AIOKafkaProducer) -> None:
        #: The tuples in the records that Kafka has acknowledged.
        self.tuples = 0
        self._producer = producer
        self._pending: deque[tuple[asyncio.Future[Any], int]] = deque()

    async def send(
        self, topic: str, partition: int, key: bytes | None, value: bytes, headers: Headers = (), tuples: int = 0
    ) -> None:
        """Waits only while the partition's buffer is full. Raises if an earlier record was refused."""
        self._count()
        future = await self._producer.send(topic, value, key, partition, headers=list(headers))
        # One failure is raised; asyncio would log each of the others.
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._pending.append((future, tuples))

    async def finish(self) -> None:
        while self._pending:
            done, _ = await asyncio.wait([self._pending[0][0]], timeout=kafka.PATIENCE_SECONDS)
            if not done:
                raise BrokerError(f"Kafka has acknowledged nothing for {kafka.PATIENCE_SECONDS} s. Is it down?")
            self._count()

    def _count(self) -> None:
        while self._pending and self._pending[0][0].done():
            future, tuples = self._pending.popleft()
            future.result()
            self.tuples += tuples


class AsyncProducer:
    """Sends tuples to `topic`, a block to each partition in turn. Use it in an `async with` block.

    A missing topic is created, with `partitions` or else the broker's default. Leaving the block waits until Kafka has
    everything. `connection` takes the keywords of `Connection`.
    """

    def __init__(
        self,
        topic: str,
        broker: str | Connection | None = None,
        *,
        partitions: int | None = None,
        compression: Compression = "lz4",
        **connection: Any,
    ) -> None:
        if compression not in get_args(Compression):
            raise SettingError(f"compression cannot be {compression!r}: use {', '.join(get_args(Compression))}.")
        if partitions is not None and partitions < 1:
            raise SettingError(f"partitions cannot be {partitions}: a topic has at least 1.")
        self.topic = TopicSettings(topic=topic).topic
        #: The topic's partitions, once the block is entered.
        self.partitions = partitions or -1
        #: The size of a block, which the topic may lower.
        self.block_bytes = _BLOCK_BYTES
        self._connection = connection_of(broker, connection)
        self._compression = None if compression == "none" else compression
        self._opened: Deliveries | None = None

    @property
    def sent(self) -> int:
        """The tuples that Kafka is known to have."""
        return self._opened.tuples if self._opened else 0

    async def __aenter__(self) -> AsyncProducer:
        async with kafka.admin(self._connection) as admin:
            await topics.create(admin, [topics.Topic(self.topic, self.partitions)])
            self.partitions = await topics.source_partitions(admin, self.topic)
            with suppress(errors.TopicAuthorizationFailedError):  # the right to write is enough
                limit = int((await topics.configs_of(admin, [self.topic]))[self.topic]["max.message.bytes"])
                self.block_bytes = min(_BLOCK_BYTES, limit * 9 // 10)
        # Many short-lived producers should not all write to the first partition.
        self._turn = random.randrange(self.partitions)
        options = {"compression_type": self._compression, "max_batch_size": min(_BATCH_BYTES, self.block_bytes)}
        self._stack = AsyncExitStack()
        self._opened = Deliveries(await self._stack.enter_async_context(kafka.producer(self._connection, **options)))
        return self

    async def __aexit__(self, _: object, failure: BaseException | None, __: object) -> None:
        async with self._stack:
            if not isinstance(failure, BrokerError):
                await self.flush()

    async def send(self, data: Any, times: Any = None) -> None:
        """Queue an array, a sparse matrix, a data frame, records or a file; or one tuple, as a flat array or a dict.

        `times` has a time for each tuple. Without it or a time column, a tuple has the time at which it was sent.
        """
        messages = self.messages(data, times)
        if is_one_tuple(data):
            await self.send_message(*next(messages))
            return
        while message := await asyncio.to_thread(next, messages, None):
            await self.send_message(*message)

    def messages(self, data: Any, times: Any = None) -> Iterator[tuple[bytes, int]]:
        """The messages that `send` makes of `data`, each with its number of tuples."""
        if times is not None or not is_one_tuple(data):
            return pack(data, InputSettings(), self.block_bytes, times=times)
        # A worker decodes many single tuples at once, but each block by itself.
        try:
            return iter([(msgspec.msgpack.encode(data, enc_hook=_plain), 1)])
        except (TypeError, OverflowError) as error:
            raise InputError(f"Cannot send this tuple: {error}.") from None

    async def send_message(self, message: bytes, tuples: int) -> None:
        deliveries = self._deliveries
        self._turn = (self._turn + 1) % self.partitions
        with kafka.explained(self._connection):
            await deliveries.send(self.topic, self._turn, None, message, tuples=tuples)

    async def flush(self) -> None:
        """Wait until Kafka has all that was sent."""
        with kafka.explained(self._connection):
            await self._deliveries.finish()

    @property
    def _deliveries(self) -> Deliveries:
        if self._opened is None:
            raise SettingError("A producer connects when its `with` block is entered. Use it in one.")
        return self._opened


def _plain(value: Any) -> Any:
    """numpy's arrays, numbers and times, and pandas' times."""
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if not hasattr(value, "tolist"):
        raise TypeError(f"{type(value).__name__} is not a number, a string, a time or an array")
    return value.astype(str).tolist() if value.dtype.kind == "M" else value.tolist()
