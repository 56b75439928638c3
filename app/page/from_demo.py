"""The live page of the demo, which is slowed down so that there is something to watch."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
from cachetools import LRUCache

from streamfold.api.entry import open as open_archive
from streamfold.archive.folder import Folder
from streamfold.client.background import Background
from streamfold.errors import ArchiveError
from streamfold.grid.publish.updates import Update
from streamfold.grid.single import Slide

from ..terminal.overviews import figures_of
from .chronicle import Frame
from .detail import detail_of
from .from_folder import examples_of
from .records import TextTable
from .server import listening, page_routes
from .show import Show
from .status import Gauges

_HELD_SLIDES = 2000


class DemoShow(Show):
    def __init__(self, stream: str, folder: Folder) -> None:
        super().__init__(stream, [["streamfold", "members", str(folder.path)]])
        self.ended = False
        self._folder = folder
        self._sent = self._arrived = 0
        self._rate = 0.0
        self._slides: LRUCache[int, tuple[Update, bytes]] = LRUCache(_HELD_SLIDES)
        self._background = Background()

    @contextmanager
    def served(self, port: int | None) -> Iterator[str]:
        """Serve it from a thread of its own, at the address that this yields."""
        with self._background:
            yield self._background.enter(listening(page_routes(self), port))

    def paced(self, tables: Iterable[pa.Table], rate: float) -> Iterator[pa.Table]:
        due = last = time.monotonic()
        for table in tables:
            time.sleep(max(0.0, due - time.monotonic()))
            # After a hold-up, such as the first compile, the stream goes on at its pace and does not rush.
            now = time.monotonic()
            self._rate, self._sent = min(rate, len(table) / max(now - last, 1e-9)), self._sent + len(table)
            due, last = now + len(table) / rate, now
            yield table

    def on_slide(self, slide: Slide) -> None:
        async def add() -> None:
            self.add(update, update.seq, time.time())
            self._slides[update.seq] = update, detail
            self._arrived += update.window.arrived

        update, detail = slide.update, detail_of(slide.update, slide.cells)
        self._background.run(add())

    async def look(self) -> Gauges:
        gauges = Gauges(lag=self._sent - self._arrived, lag_unit="tuples", rejects=0)
        gauges.condition, gauges.rate = ("ended", 0) if self.ended else ("live", self._rate)
        # Until the first slide, the folder may still hold the demo before this one.
        with suppress(ArchiveError):
            if self._arrived and (figures := await asyncio.to_thread(figures_of, self._folder)).tuples:
                gauges.bytes_per_tuple, gauges.mean_error = figures.bytes_per_tuple, figures.mean_error
                gauges.error_ratio = figures.greatest_error / figures.tolerance if figures.tolerance else None
        return gauges

    async def detail(self, frame: Frame) -> bytes | None:
        return self._slides[frame.seq][1] if frame.seq in self._slides else None

    async def records(self, frame: Frame, cluster: int) -> TextTable | None:
        """Those that the archive has by now."""

        def read(update: Update) -> TextTable | None:
            with suppress(ArchiveError), open_archive(self._folder.path) as archive:
                return examples_of(
                    archive, {each.id: each.examples for each in update.clusters if each.id == cluster}
                ).get(cluster)

        return await asyncio.to_thread(read, self._slides[frame.seq][0]) if frame.seq in self._slides else None
