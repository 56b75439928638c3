"""Sending tuples to Kafka and following the clusters, from a plain script or from asyncio. It needs no Faust.

    with Producer("flows", "localhost:9092") as producer:
        producer.send(array)

    with Subscriber("net", "localhost:9092") as subscriber:
        for update in subscriber:
            print(update.clusters, subscriber.label(array))

`AsyncProducer` and `AsyncSubscriber` are the same, with `async with`, `async for` and `await`.
"""

from streamfold.client.blocking import Producer, Subscriber
from streamfold.client.producer import AsyncProducer
from streamfold.client.subscriber import AsyncSubscriber
from streamfold.grid.publish.updates import Update
from streamfold.kafka.connection import Connection

__all__ = ["AsyncProducer", "AsyncSubscriber", "Connection", "Producer", "Subscriber", "Update"]
