"""Faust's consumer, where its own way would lose data or time.

- It makes an event of every record, at some 100 µs each. Here a partition's whole fetch is one event.
- It resumes at the committed offset, and can drop a fetch after a rebalance. Here a task's cursor says where to read.
- It limits a backlog by messages, not bytes; reads aborted transactions; and skips expired offsets in silence.
"""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import mode
import msgspec
import uvloop
from aiokafka import TopicPartition, errors
from aiokafka.consumer.fetcher import FetchError
from aiokafka.protocol.commit import OffsetCommitRequest
from faust.transport.drivers import aiokafka as driver
from faust.types import Message

from streamfold.kafka import clients
from streamfold.kafka.fetches import BACKLOG_BYTES, Cursor, Fetch
from streamfold.kafka.patches.clients import KafkaConsumer
from streamfold.kafka.pulses import Pulse
from streamfold.timers import seconds

#: The broker holds a fetch for so long unless it fills, so that a moderate stream still arrives in batches.
_LINGER_MS = 30
#: New partitions, and a topic that is made anew, are noticed within this time.
_METADATA_MS = 3000
_ENOUGH_BYTES = 512 << 10
#: Seconds after which a partition that is not being fetched is asked where it ends.
_ENDS_EVERY = 1.0
#: A pulse that takes longer than this to commit is not worth waiting for.
_BEAT_SECONDS = 3.0
#: What a record takes in memory besides its value.
_RECORD_BYTES = 150


class ConsumerThread(driver.AIOKafkaConsumerThread):
    """Runs aiokafka on a loop of its own, so that heartbeats go on whatever the agents are doing."""

    app: Any
    consumer: Any
    _waiter: asyncio.Future[None] | None = None

    def _create_worker_consumer(self, transport: Any) -> KafkaConsumer:
        session = round(1000 * seconds(self.app.config.worker.session_timeout))
        return KafkaConsumer(
            **self.app.config.connection.options(),
            on_lost_broker=self.app.lost_broker,
            group_id=self.app.conf.id,
            group_instance_id=self.app.folder.member,
            partition_assignment_strategy=[self.app.placement],
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            fetch_max_wait_ms=_LINGER_MS,
            fetch_min_bytes=_ENOUGH_BYTES,
            fetch_max_bytes=4 * BACKLOG_BYTES,
            max_partition_fetch_bytes=BACKLOG_BYTES // 2,
            session_timeout_ms=session,
            heartbeat_interval_ms=min(1000, session // 5),
            rebalance_timeout_ms=2 * session,
            request_timeout_ms=2 * session + 10_000,
            metadata_max_age_ms=_METADATA_MS,
        )

    @mode.Service.task
    async def _feed(self) -> None:
        try:
            with clients.explained(self.app.config.connection):
                await self._hand_over(self._consumer)
        except Exception as error:
            asyncio.run_coroutine_threadsafe(self.app.crash(error), self.parent_loop)

    @mode.Service.task
    async def _watch_ends(self) -> None:
        """A cursor with no room is not fetched for, and would go on showing the end that it last heard of."""
        while not self.should_stop:
            await asyncio.sleep(_ENDS_EVERY)
            cursors = [each for each in list(self.consumer.cursors.values()) if time.time() - each.heard > _ENDS_EVERY]
            with suppress(errors.KafkaError):
                ends = await self._ensure_consumer().end_offsets([each.where for each in cursors]) if cursors else {}
                for each in cursors:
                    each.end, each.heard = ends[each.where], time.time()

    async def _hand_over(self, client: Any) -> None:
        # Otherwise one task that has no room holds back the fetches of all the others.
        client._fetcher._prefetch_backoff = 0
        while not self.should_stop:
            # Faust never asks, and aiokafka stays out of the group until someone does.
            client._coordinator.check_errors()
            if client._fetcher.error_future.done():
                client._fetcher.error_future.result()
            for fetch in self._fetches(client):
                self.parent_loop.call_soon_threadsafe(self.consumer.fetches.put_nowait, fetch)
            with client._subscription.fetch_context():
                self._waiter = waiter = client._fetcher._create_fetch_waiter()
                alarm = self.thread_loop.call_later(0.2, self.wake)
                await waiter
                alarm.cancel()

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fetches(self, client: Any) -> list[Fetch]:
        if client._subscription.reassignment_in_progress or not client.assignment():
            return []
        if self.app.placement.lacks_partitions(client.partitions_for_topic):
            # aiokafka leaves this to the group's leader, which a static member forgets it is when it restarts.
            client._coordinator.request_rejoin()
        states = client._subscription.subscription.assignment
        cursors = [cursor for cursor in list(self.consumer.cursors.values()) if cursor.where in states.tps]
        fetches = (_fetch(client._fetcher, states.state_value(cursor.where), cursor) for cursor in cursors)
        return [fetch for fetch in fetches if fetch]

    async def beat(self, pulses: Mapping[TopicPartition, Pulse]) -> None:
        """`commit` would reset the membership if it met a rebalance, which is fatal to a join under way."""
        client: Any = self._ensure_consumer()
        group, by_topic = client._coordinator, defaultdict(list)
        with suppress(errors.KafkaError):
            for where, pulse in pulses.items():
                offset = self.consumer.stored.get(where) or await client.committed(where) or 0
                by_topic[where.topic].append((where.partition, offset, msgspec.json.encode(pulse).decode()))
            member = group.group_id, group.generation, group.member_id, OffsetCommitRequest.DEFAULT_RETENTION_TIME
            if not client._subscription.reassignment_in_progress:
                await group._send_req(OffsetCommitRequest(*member, list(by_topic.items())))

    async def on_thread_stop(self) -> None:
        client: Any = self._consumer
        if client is not None and self.app.placement.members == 1:
            # A static member keeps its place when it stops. With no others, that would only hold up the next one.
            client._coordinator._group_instance_id = None
        # aiokafka first waits for the end of a rebalance, which a dead member holds up until its session expires.
        await clients.close(super().on_thread_stop())


def _fetch(fetcher: Any, state: Any, cursor: Cursor) -> Fetch | None:
    """What aiokafka holds for the cursor, as far as it has room. Batches are decompressed only when reached."""
    start = cursor.fetched
    if not state.has_valid_position or state.position != start:
        fetcher.seek_to(cursor.where, start)
    if (heard := (state.timestamp or 0) / 1000) > cursor.heard:
        cursor.end, cursor.heard = state.lso, heard
    result, room = fetcher._records.get(cursor.where), cursor.room
    if result is None or room <= 0:
        return None
    if isinstance(result, FetchError):
        with suppress(errors.OffsetOutOfRangeError):
            result.check_raise()
        cursor.stopped = True
        return Fetch(cursor, [], start, start, missing=True)
    records, size = [], 0
    if result.check_assignment(cursor.where):
        # The compiled record has all that is needed; copying it into a ConsumerRecord costs more than parsing it.
        result._partition_records._consumer_record = lambda _, record: record
        for record in result._partition_records:
            records.append(record)
            size += len(record.value or b"") + _RECORD_BYTES
            if size >= room:
                break
        result._update_position()
    if size < room:
        del fetcher._records[cursor.where]
        fetcher._notify(fetcher._wait_consume_future)
    cursor.fetched, cursor.fetched_bytes = state.position, cursor.fetched_bytes + size
    return Fetch(cursor, records, start, cursor.fetched, size) if cursor.fetched > start else None


class Consumer(driver.Consumer):
    _thread: Any

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.cursors: dict[TopicPartition, Cursor] = {}
        self.stored: dict[TopicPartition, int] = {}
        self.fetches: asyncio.Queue[Fetch] = asyncio.Queue()
        super().__init__(*arguments, **options)

    def follow(self, where: TopicPartition, position: int) -> Cursor:
        """Read an assigned partition from `position`, in place of any earlier cursor."""
        self.cursors[where], self.stored[where] = Cursor(where, position, self._wake), position
        self._wake()
        return self.cursors[where]

    def report(self, where: TopicPartition, offset: int) -> None:
        """Have the next `beat` commit this offset, for tools that show a group's lag. Nothing depends on it."""
        self.stored[where] = offset

    async def beat(self, pulses: Mapping[TopicPartition, Pulse]) -> None:
        """Commit the reported offsets, each with its pulse."""
        if pulses:
            beating = asyncio.run_coroutine_threadsafe(self._thread.beat(pulses), self._thread.thread_loop)
            # `wait_for` would pass on the cancellation of a thread that is stopping.
            await asyncio.wait([asyncio.wrap_future(beating)], timeout=_BEAT_SECONDS)
            beating.cancel()

    def close(self) -> None:
        """At a rebalance during a stop, Faust would close the client from the wrong thread. The stop closes it."""

    def _wake(self) -> None:
        self._thread.thread_loop.call_soon_threadsafe(self._thread.wake)

    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, thread_loop=uvloop.new_event_loop(), beacon=self.beacon)

    async def _drain_messages(self, fetcher: Any) -> None:
        # Faust takes a stop during a rebalance for a crash, if it is told of it.
        with suppress(asyncio.CancelledError):
            await self._deliver()

    async def _deliver(self) -> None:
        while True:
            fetch = await self.fetches.get()
            topic, partition = fetch.cursor.where
            # The fetch rides in the message's value, which the topics' raw serializer leaves as it is.
            message: Any = Message(topic, partition, fetch.start, 0, 0, None, None, None, None)
            message.value, message.generation_id = fetch, self.app.consumer_generation_id
            await self.callback(message)

    async def verify_all_partitions_active(self) -> None:
        """Faust judges progress by its own events and commits. /live has the tasks' word."""
