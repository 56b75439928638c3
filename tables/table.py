"""What the Faust tables `sections` and `cells` share: they change by whole commits, and are read as mappings."""

import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import faust
from aiokafka import TopicPartition

from streamfold.errors import ArchiveError
from streamfold.kafka.connection import Connection

from .replica import Replica

#: A partition that has moved to another worker stays on this disk for so long, in case it comes back.
_KEPT_SECONDS = 600


Key = TypeVar("Key")
Value = TypeVar("Value")


class JournalTable(faust.Table[Key, Value]):
    """A read-only mapping of the partitions that this worker has. A partition's `Replica` commits its changes.

    Faust's `table[key] = value` writes the disk at once and the changelog some time later, so a crash parts them.
    """

    #: Whether its loss would be one of data, so that a worker stops rather than delete what may be the only copy.
    irreplaceable = False

    def __init__(self, app: faust.App, name: str, changelog: str, connection: Connection, help: str) -> None:
        super().__init__(app, name=name, changelog_topic=app.topic(changelog), help=help, beacon=app.tables.beacon)
        self.replicas: dict[int, Replica] = {}
        #: What each partition that is loaded shows to readers.
        self.shown: dict[int, Mapping[Key, Value]] = {}
        self._held: set[int] = set()
        self._connection = connection
        self._folder = Path()
        self._last_held: dict[int, float] = {}
        app.tables.add(self)

    @property
    def data(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        return _Partitions(list(self.shown.values()))

    def on_key_set(self, key: Key, value: Value) -> NoReturn:
        self.on_key_del(key)

    def on_key_del(self, key: Key) -> NoReturn:
        raise TypeError(f"The table {self.name} is read-only: only its agent's commits change it.")

    def hold(self, partitions: Collection[int]) -> None:
        """These are the worker's partitions from now on. Each is shown once its task has loaded it."""
        self._last_held |= dict.fromkeys(self._held, time.monotonic())
        self._held, self.shown = set(partitions), {}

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
            self.replicas[partition] = Replica(
                self._folder / str(partition), changelog, self._connection, irreplaceable=self.irreplaceable
            )
        self._last_held[partition] = time.monotonic()
        return self.replicas[partition]

    async def tidy(self) -> None:
        """Delete the local copies of partitions that have long been another worker's."""
        self._last_held |= dict.fromkeys(self._held, time.monotonic())
        for partition, replica in list(self.replicas.items()):
            if replica.offset and time.monotonic() - self._last_held[partition] > _KEPT_SECONDS:
                await replica.wipe()

    async def on_start(self) -> None:
        """Faust would declare the changelog, and open a store of its own."""

    async def on_stop(self) -> None:
        for replica in self.replicas.values():
            await replica.close()


class _Partitions(Mapping[Key, Value]):
    """Mappings with no key in common, as one."""

    def __init__(self, parts: list[Mapping[Key, Value]]) -> None:
        self._parts = parts

    def __getitem__(self, key: Key) -> Value:
        return next((part for part in self._parts if key in part), {})[key]

    def __contains__(self, key: object) -> bool:
        return any(key in part for part in self._parts)

    def __iter__(self) -> Iterator[Key]:
        return (key for part in self._parts for key in part)

    def __len__(self) -> int:
        return sum(map(len, self._parts))
