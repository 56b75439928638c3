"""A Faust application with the patched consumer and producer, and without Faust's table recovery and web server.

Faust's recovery stops every partition while one is restored, and goes on past a record that it failed to apply. Here
each task restores its own partition.
"""

from typing import Any

import faust
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from mode.utils.queues import ThrowableQueue

from streamfold.kafka.patches.faust_consumer import Consumer
from streamfold.kafka.patches.faust_producer import LeasingProducer


class Transport(driver.Transport):
    Consumer = Consumer
    Producer = LeasingProducer


class Tables(TableManager):
    """Leaves the changelogs out of the subscription, and lets the streams flow as soon as they are assigned."""

    async def on_start(self) -> None:
        for table in self.values():
            await table.maybe_start()
        self._tables_registered.set()

    async def on_rebalance(self, *_: Any, **__: Any) -> None:
        app: Any = self.app
        app.flow_control.resume()
        await app._fetcher.maybe_start()
        app.rebalancing = False


class Queue(ThrowableQueue[Any]):
    """A rebalance empties every queue. Faust's then cancels whoever waits to send, which ends a timer for good."""

    def clear(self) -> None:
        self._errors.clear()
        while not self.empty():
            self.get_nowait()


class PatchedApp(faust.App):
    class BootStrategy(faust.App.BootStrategy):
        enable_web = False

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(
            name,
            TableManager=Tables,
            key_serializer="raw",
            value_serializer="raw",
            stream_wait_empty=False,
            topic_disable_leader=True,
            topic_allow_declare=False,
            web_enabled=False,
            **options,
        )

    def lost_broker(self) -> None:
        """The cluster dropped a broker while a request waited on it. It may be called from any thread."""
        app: Any = self
        app.context.figures.kafka_failures += 1

    def FlowControlQueue(self, maxsize: int | None = None, *, clear_on_resume: bool = False) -> Queue:
        return Queue(maxsize=maxsize, flow_control=self.flow_control, clear_on_resume=clear_on_resume)

    def _new_transport(self) -> Transport:
        return Transport(self.conf.broker, self)

    _new_producer_transport = _new_transport
