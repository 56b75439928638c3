"""aiokafka's three clients, on connections that fail over, and with their own faults mended."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import chain
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.consumer.fetcher import Fetcher, PartitionRecords
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.producer.message_accumulator import MessageAccumulator
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

from streamfold.kafka.patches.failover import FailoverClient
from streamfold.kafka.patches.topic_ids import TopicIdsRequest, ids_in

#: Seconds that a broker may be away, as in a restart, before a job that should end by itself gives up.
PATIENCE_SECONDS = 45


class KafkaAdmin(AIOKafkaAdminClient):
    """aiokafka's own sends each request to a broker chosen at random, and raises if that one has just gone."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        FailoverClient.take_over(self._client, None)

    async def ask(self, request: Any, broker: int | None = None) -> Any:
        """For the requests that aiokafka has no method for."""
        return await self._send_request(request, broker)

    async def list_consumer_groups(self, broker_ids: Any = None) -> Any:
        """A coordinator that has just started, or has its first group, is loading for a moment."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(errors.GroupLoadInProgressError):
                return await super().list_consumer_groups(broker_ids)
            await asyncio.sleep(0.1)
        return await super().list_consumer_groups(broker_ids)

    async def _send_request(self, request: Any, node_id: int | None = None) -> Any:
        if node_id is not None:
            return await self._client.send(node_id, request)
        return await _retried(self._client, request, self._client.get_random_node)

    async def _send_to_controller(self, request: Any) -> Any:
        cluster: Any = self._client.cluster
        return await _retried(self._client, request, lambda: cluster.controller and cluster.controller.nodeId)


class KafkaConsumer(AIOKafkaConsumer):
    def __init__(self, *, on_lost_broker: Callable[[], None] | None = None, **options: Any) -> None:
        super().__init__(**options)
        FailoverClient.take_over(self._client, on_lost_broker)


class PassiveConsumer(KafkaConsumer):
    """It never asks about a topic by name, for which most brokers would make a deleted topic anew."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        client: Any = self._client
        client.add_topic = client.set_topics = lambda _: client.force_metadata_update()

    async def partition_count(self, topic: str) -> int:
        """As it is now; 0 if there is no such topic."""
        metadata = await _retried(self._client, topics_request([topic]), self._client.get_random_node)
        ((code, _, _, partitions, *_),) = metadata.topics
        if errors.for_code(code) is errors.TopicAuthorizationFailedError:
            raise errors.TopicAuthorizationFailedError(topic)
        return len(partitions)

    async def topic_ids(self, topics: Collection[str]) -> dict[str, str]:
        """Of those that exist; none from a broker that has no ids."""
        with suppress(NotImplementedError):
            return ids_in(await _retried(self._client, TopicIdsRequest(topics), self._client.get_random_node))
        return {}


class KafkaProducer(AIOKafkaProducer):
    """An idempotent producer: its retries neither double nor reorder records."""

    def __init__(self, *, on_lost_broker: Callable[[], None] | None = None, **options: Any) -> None:
        super().__init__(enable_idempotence=True, **options)
        FailoverClient.take_over(self.client, on_lost_broker)

    async def abandon(self) -> None:
        """Stop without waiting for the records, which `stop` would try to send for as long as the broker is away."""
        self._message_accumulator.fail_all(errors.ProducerClosed())
        unsent = self._message_accumulator._batches
        for batch in chain(*unsent.values()):
            batch._drain_waiter.exception()  # or asyncio would log it
        unsent.clear()
        with suppress(errors.KafkaError, TimeoutError):
            await asyncio.wait_for(self._sender.close(), 2)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.client.close(), 2)
        self._closed = True


def topics_request(names: Collection[str]) -> Any:
    """`describe_topics` would have a broker with auto.create.topics.enable create them, with the wrong configs."""
    return MetadataRequest(list(names), allow_auto_topic_creation=False)


async def _retried(client: Any, request: Any, choose_broker: Callable[[], int | None]) -> Any:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return await client.send(choose_broker(), request)
        except errors.KafkaError as error:
            if not error.retriable or time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.1)
        await client.force_metadata_update()


def _contains_abort_marker(self: Any, next_batch: Any) -> bool:
    """Kafka's cleaner may leave a control batch empty (KAFKA-7467), for which aiokafka raises."""
    record = next(next_batch, None)
    return record is not None and ControlRecord.parse(record.key) == ABORT_MARKER


def _increment_sequence_number(self: Any, tp: TopicPartition, increment: int) -> None:
    """After 2³¹ - 1 Kafka expects 0, and aiokafka would go negative."""
    self._sequence_numbers[tp] = (self._sequence_numbers[tp] + increment) % 2**31


def _reenqueue(self: Any, batch: Any) -> None:
    """A batch may be failed as it waits for its retry, for which aiokafka raises. So it stays pending to its end."""
    if not batch.future.done():
        self._batches[batch.tp].appendleft(batch)
        batch.reset_drain()


async def _close_fetcher(self: Any) -> None:
    """aiokafka's raises CancelledError for a fetch that has not had its first turn, or backs off from a dead broker."""
    # Its loop swallows a cancellation that comes as it takes up a new assignment.
    while tasks := [task for task in (self._fetch_task, *self._pending_tasks) if task.cancel()]:
        await asyncio.wait(tasks, timeout=0.1)
    self._pending_tasks.clear()
    with suppress(errors.KafkaError):  # its loop had failed, which is no reason to leave the connections open
        await ORIGINALS[Fetcher, "close"](self)


def _send_on_connection(self: Any, request: Any, expect_response: bool = True) -> Any:
    """aiokafka learns late that a connection has broken. Meanwhile uvloop raises RuntimeError, which none retries."""
    if self._writer and self._writer.is_closing():
        self.close(reason=CloseReason.CONNECTION_BROKEN)
    return ORIGINALS[AIOKafkaConnection, "send"](self, request, expect_response)


async def _send_to_coordinator(self: Any, request: Any) -> Any:
    """aiokafka takes "not the coordinator" for "no offset is committed", and would ask the same broker for ever."""
    answer = await ORIGINALS[GroupCoordinator, "_send_req"](self, request)
    if isinstance(request, OffsetFetchRequest):
        error = errors.for_code(getattr(answer, "error_code", 0))
        if error in (errors.NotCoordinatorForGroupError, errors.GroupCoordinatorNotAvailableError):
            self.coordinator_dead()
            raise error(self.group_id)
    return answer


#: aiokafka makes these objects deep inside, so their classes are mended in place.
_MENDED = {
    (PartitionRecords, "_contains_abort_marker"): _contains_abort_marker,
    (TransactionManager, "increment_sequence_number"): _increment_sequence_number,
    (MessageAccumulator, "reenqueue"): _reenqueue,
    (Fetcher, "close"): _close_fetcher,
    (AIOKafkaConnection, "send"): _send_on_connection,
    (GroupCoordinator, "_send_req"): _send_to_coordinator,
}
ORIGINALS = {where: getattr(*where) for where in _MENDED}
for (_owner, _name), _method in _MENDED.items():
    setattr(_owner, _name, _method)
