"""An application's cluster updates and their cells, copied beside the archive without what was erased."""

import msgspec

from streamfold.archive.erasure.matching import erasures_in
from streamfold.archive.erasure.traces import is_erased_key, scrubbed_cells, scrubbed_update
from streamfold.archive.format.files import FileStore
from streamfold.archive.history import HistoryWriter
from streamfold.kafka.reading import Log
from streamfold.kafka.update_feed import UpdateFeed


class _Place(msgspec.Struct):
    offset: int = 0
    last: tuple[str, int] | None = None
    recent: list[tuple[str, str, int]] = []


class Pulled(msgspec.Struct):
    """What the folder is a copy of, and how far its history has come. It is in the notes of partition 0."""

    name: str
    #: A hash of the application's first record, which a reset changes.
    origin: int | None = None
    #: The id of its changelog, whose offsets are others after a move to another cluster.
    changelog_id: str = ""
    sizes: list[int] = msgspec.field(default_factory=lambda: [0, 0])
    clusters: _Place = msgspec.field(default_factory=_Place)
    cells: _Place = msgspec.field(default_factory=_Place)


async def copy_updates(clusters: Log, cells: Log, pulled: Pulled, history: HistoryWriter, store: FileStore) -> int:
    """The result is how many. Updates come first: since cells are sent before their update, each then has its cells."""
    erasures, count = erasures_in(store), 0
    alive = {key for _, key, _ in pulled.clusters.recent}
    for log, place in ((clusters, pulled.clusters), (cells, pulled.cells)):
        extent, feed = (await log.extents())[0], UpdateFeed(place.last, place.recent)
        async for records in log.read({0: range(max(place.offset, extent.start), extent.stop)}):
            for message, record in feed.add(records):
                place.offset, place.last, value = record.offset + 1, feed.last, message.value
                if log is cells:
                    if value := scrubbed_cells(value, erasures, alive) if erasures else value:
                        history.add_cells(message.run, message.seq, value)
                elif value := scrubbed_update(value, erasures) if erasures else value:
                    history.add_update(value)
                    alive.add(message.key)
                    count += 1
        place.recent = [each for each in feed.recent if each[1] in alive or not is_erased_key(each[1], erasures)]
    pulled.sizes = history.sync()
    return count
