"""The Faust tables `sections` and `cells`."""

import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import faust
from aiokafka import TopicPartition

from streamfold.errors import ArchiveError
from streamfold.kafka.connection import Connection

from .replica import Replica

#: A partition that has moved to another worker stays on this disk for so long, in case it comes back.
_KEPT_SECONDS = 600


class JournalTable(faust.Table):
    """A table that changes by whole commits, changelog first, through the `Replica` of a partition.

    Faust's `table[key] = value` writes the disk at once and the changelog some time later, so a crash parts them.
    """

    def __init__(self, app: faust.App, name: str, changelog: str, connection: Connection, help: str) -> None:
        super().__init__(app, name=name, changelog_topic=app.topic(changelog), help=help, beacon=app.tables.beacon)
        self.replicas: dict[int, Replica] = {}
        self._connection = connection
        self._folder = Path()
        self._last_held: dict[int, float] = {}

    async def open(self, folder: Path) -> None:
        """Find the partitions that an earlier process left in `folder`."""
        self._folder = folder / self.name
        for path in self._folder.glob("[0-9]*"):
            replica = self.replica(int(path.name))
            try:
                await replica.open()
            except ArchiveError:
                await replica.wipe()

    def replica(self, partition: int) -> Replica:
        if partition not in self.replicas:
            changelog = TopicPartition(self.changelog_topic_name, partition)
            self.replicas[partition] = Replica(self._folder / str(partition), changelog, self._connection)
        self._last_held[partition] = time.monotonic()
        return self.replicas[partition]

    async def tidy(self, held: Collection[int]) -> None:
        """Delete the local copies of partitions that have long been another worker's."""
        self._last_held |= dict.fromkeys(held, time.monotonic())
        for partition, replica in list(self.replicas.items()):
            if replica.offset and time.monotonic() - self._last_held[partition] > _KEPT_SECONDS:
                await replica.wipe()

    async def on_start(self) -> None:
        """Faust would declare the changelog, and open a store of its own."""

    async def on_stop(self) -> None:
        for replica in self.replicas.values():
            await replica.close()

    def _new_store(self) -> Any:
        raise TypeError(f"The table {self.name} is read and written through `replica(partition)`.")
