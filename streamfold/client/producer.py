"""Sending tuples to a topic, from asyncio."""

from __future__ import annotations

import asyncio
import random
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from typing import Any, Literal, get_args

from aiokafka import errors

from streamfold.errors import BrokerError, InputError, SettingError
from streamfold.kafka import administration, clients, topics
from streamfold.kafka.connection import Connection, TopicSettings, connection_of
from streamfold.kafka.deliveries import Deliveries
from streamfold.tuples.messages.blocks import is_one_tuple, pack
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.own_records import plain_tuple, to_msgpack

Compression = Literal["none", "gzip", "snappy", "lz4", "zstd"]

_BLOCK_BYTES = 900_000
_BATCH_BYTES = 1 << 18
#: Single tuples wait this long for others to travel with, and a sender waits once so many are held.
_LINGER_SECONDS, _MOST_HELD = 0.02, 4096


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
        compression: Compression = "zstd",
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
        self._inside = False
        self._held: deque[tuple[int, bytes]] = deque()
        self._in_order = asyncio.Lock()

    @property
    def sent(self) -> int:
        """The tuples that Kafka is known to have."""
        return self._opened.tuples if self._opened else 0

    async def __aenter__(self) -> AsyncProducer:
        async with clients.admin(self._connection) as admin:
            await administration.create(
                admin, [topics.Topic(self.topic, self.partitions)], self._connection.replication
            )
            self.partitions = await administration.source_partitions(admin, self.topic)
            with suppress(errors.TopicAuthorizationFailedError):  # the right to write is enough
                configs = (await administration.configs_of(admin, [self.topic]))[self.topic]
                limit = int(configs.get("max.message.bytes", 2 * _BLOCK_BYTES))
                self.block_bytes = min(_BLOCK_BYTES, limit * 9 // 10)
        # Many short-lived producers should not all write to the first partition.
        self._turn = random.randrange(self.partitions)
        options = {"compression_type": self._compression, "max_batch_size": min(_BATCH_BYTES, self.block_bytes)}
        self._stack = AsyncExitStack()
        self._opened = Deliveries(await self._stack.enter_async_context(clients.producer(self._connection, **options)))
        self._lingering = asyncio.create_task(self._linger())
        self._stack.callback(self._leave)
        self._inside = True
        return self

    async def __aexit__(self, _: object, failure: BaseException | None, __: object) -> None:
        async with self._stack:
            if not isinstance(failure, BrokerError):
                await self.flush()

    async def send(self, data: Any, times: Any = None) -> None:
        """Queue an array, a sparse matrix, a data frame, records or a file; or one tuple, as a flat array or a dict.

        `times` has a time for each tuple. Without it or a time column, a tuple has the time at which it was sent.
        """
        if times is None and is_one_tuple(data):
            if self.hold(data):
                await self.send_held()
            return
        blocks = self.blocks(data, times)
        while block := await asyncio.to_thread(next, blocks, None):
            await self.send_block(*block)

    async def flush(self) -> None:
        """Wait until Kafka has all that was sent."""
        await self.send_held()
        with clients.explained(self._connection):
            await self._deliveries.finish()

    # The steps of `send`. A caller on another thread takes those that compute, and hands the others to the loop.

    def blocks(self, data: Any, times: Any = None) -> Iterator[tuple[bytes, int]]:
        return pack(data, InputSettings(), self.block_bytes, times=times)

    async def send_block(self, block: bytes, tuples: int) -> None:
        await self.send_held()
        with clients.explained(self._connection):
            await self._deliveries.send(self.topic, self._next_partition(), None, block, tuples=tuples)

    def hold(self, one: Any) -> bool:
        """Keep a tuple for a moment; true if `send_held` is due. It is no block, since workers decode many at once."""
        try:
            message = to_msgpack(plain_tuple(one))
        except (TypeError, OverflowError, ValueError, RecursionError) as error:
            raise InputError(f"Cannot send this tuple: {error}.") from None
        if len(message) > self.block_bytes:
            raise InputError(f"Cannot send this tuple: it does not fit a message of {self.block_bytes:,} bytes.")
        self._held.append((time.time_ns() // 1_000_000, message))
        return not self._inside or self._lingering.done() or len(self._held) >= _MOST_HELD

    async def send_held(self) -> None:
        deliveries = self._deliveries
        async with self._in_order:
            if self._lingering.done():
                self._lingering.result()
            with clients.explained(self._connection):
                while self._held:
                    await deliveries.send_batch(self.topic, self._next_partition(), self._held)

    async def _linger(self) -> None:
        """If this fails, the next `send` or `flush` raises its error."""
        while True:
            await asyncio.sleep(_LINGER_SECONDS)
            await self.send_held()

    def _leave(self) -> None:
        self._inside = False
        self._lingering.cancel()

    def _next_partition(self) -> int:
        self._turn = (self._turn + 1) % self.partitions
        return self._turn

    @property
    def _deliveries(self) -> Deliveries:
        if self._opened is None or not self._inside:
            raise SettingError("An AsyncProducer is connected only inside its `async with` block.")
        return self._opened
