"""For a user's own Faust agent: NAME-clusters as a stream of `Update` records."""

from collections.abc import AsyncIterator
from typing import cast

import faust
import msgspec

from streamfold.grid.publish.updates import Update
from streamfold.kafka.topics import Topics
from streamfold.kafka.update_feed import Consumed, UpdateFeed

__all__ = ["Update", "clusters_topic", "updates"]


def clusters_topic(app: faust.App, name: str) -> faust.TopicT:
    """The topic on which the application `name` publishes its updates. Read it through `updates`."""
    return app.topic(Topics(name).clusters, key_serializer="raw", value_serializer="raw")


async def updates(stream: faust.Stream) -> AsyncIterator[Update]:
    """Each update of an agent's stream, in order. Repeats are dropped, and one that was sent in parts is joined."""
    feed = UpdateFeed()
    async for event in stream.events():
        for message, _ in feed.add([cast(Consumed, event.message)]):
            yield msgspec.json.decode(message.value, type=Update)
