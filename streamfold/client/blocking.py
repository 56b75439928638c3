"""The client for plain scripts: each class runs its asyncio twin on a background thread."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager, ExitStack
from typing import TYPE_CHECKING, Any, Self

from streamfold.client.background import Background
from streamfold.client.producer import AsyncProducer, Compression
from streamfold.client.subscriber import AsyncSubscriber, Start
from streamfold.errors import SettingError
from streamfold.grid.publish.updates import Example, Update, WantedGroup
from streamfold.kafka.connection import Connection
from streamfold.tuples.messages.blocks import is_one_tuple

if TYPE_CHECKING:
    import numpy as np

    from streamfold.grid.cells import Cells


class _Blocking:
    """Runs an asyncio client in the background for as long as a `with` block lasts."""

    def __init__(self, client: AbstractAsyncContextManager[Any]) -> None:
        self._context = client
        self._running: Background | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            background = stack.enter_context(Background())
            background.enter(self._context)
            self._running, self._stack = background, stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._running = None
        self._stack.__exit__(*failure)

    @property
    def _background(self) -> Background:
        if self._running is None:
            name = type(self).__name__
            raise SettingError(f"A {name} is connected only inside its block: `with {name}(...) as {name.lower()}:`.")
        return self._running


class Producer(_Blocking):
    """Sends tuples to `topic`, as `AsyncProducer` does. Leaving the `with` block waits until Kafka has everything."""

    def __init__(
        self,
        topic: str,
        broker: str | Connection | None = None,
        *,
        partitions: int | None = None,
        compression: Compression = "zstd",
        **connection: Any,
    ) -> None:
        self._client = AsyncProducer(topic, broker, partitions=partitions, compression=compression, **connection)
        super().__init__(self._client)

    @property
    def sent(self) -> int:
        """The tuples that Kafka is known to have."""
        return self._client.sent

    def send(self, data: Any, times: Any = None) -> None:
        """Queue an array, a sparse matrix, a data frame, records or a file; or one tuple, as a flat array or a dict."""
        background, client = self._background, self._client
        if times is not None or not is_one_tuple(data):
            for block in client.blocks(data, times):
                background.run(client.send_block(*block))
        elif client.hold(data):
            background.run(client.send_held())

    def flush(self) -> None:
        """Wait until Kafka has all that was sent."""
        self._background.run(self._client.flush())


class Subscriber(_Blocking):
    """Yields each `Update` of the application `name` once, in order, as `AsyncSubscriber` does."""

    def __init__(
        self,
        name: str,
        broker: str | Connection | None = None,
        *,
        start: Start = "newest",
        follow: bool = True,
        group: WantedGroup = None,
        **connection: Any,
    ) -> None:
        self._client = AsyncSubscriber(name, broker, start=start, follow=follow, group=group, **connection)
        super().__init__(self._client)

    def __iter__(self) -> Subscriber:
        return self

    def __next__(self) -> Update:
        if (update := self.poll(float("inf"))) is None:
            raise StopIteration
        return update

    def poll(self, timeout: float = 0) -> Update | None:
        """The next update, or None if there is none within `timeout` seconds."""
        return self._background.run(self._client.poll(timeout))

    def cells(self) -> Cells:
        """The cells of the update that was yielded last. If there is none yet, this takes the first."""
        return self._background.run(self._client.cells())

    def label(self, data: Any) -> np.ndarray:
        """For each of your own tuples, the id of its cluster in the update that was yielded last, or -1 for noise."""
        return self.cells().label(data)

    def record(self, example: Example, **reading: Any) -> Any:
        """An example's tuple, as plain values; None if it has expired from the source. Avro needs `schema_registry`."""
        return self._background.run(self._client.record(example, **reading))
