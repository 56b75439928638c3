"""The live page of the demo, which is slowed down so that there is something to watch."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa

from streamfold.archive.folder import Folder
from streamfold.client.background import Background
from streamfold.errors import ArchiveError
from streamfold.grid.engine import Slide

from ..terminal.overviews import figures_of
from .frames import picture_of
from .server import listening, page_routes
from .show import Gauges, Show


class DemoShow(Show):
    def __init__(self, stream: str, folder: Folder) -> None:
        super().__init__(stream)
        self._folder = folder
        self._sent = self._arrived = 0
        self._background = Background()

    @contextmanager
    def served(self, port: int | None) -> Iterator[str]:
        """Serve it from a thread of its own, at the address that this yields."""
        with self._background:
            yield self._background.enter(listening(page_routes(self), port))

    def paced(self, tables: Iterable[pa.Table], rate: float) -> Iterator[pa.Table]:
        due = time.monotonic()
        for table in tables:
            time.sleep(max(0.0, due - time.monotonic()))
            # After a hold-up, such as the first compile, the stream goes on at its pace and does not rush.
            due = time.monotonic() + len(table) / rate
            self._sent += len(table)
            yield table

    def on_slide(self, slide: Slide) -> None:
        async def add() -> None:
            self.add(slide.update, time.time(), picture)
            self._arrived += slide.update.window.arrived

        picture = picture_of(slide.cells)
        self._background.run(add())

    async def look(self) -> Gauges:
        gauges = Gauges(lag=self._sent - self._arrived, lag_unit="tuples", rejects=0)
        # Until the first slide, the folder may still hold the demo before this one.
        with suppress(ArchiveError):
            if self._arrived and (figures := await asyncio.to_thread(figures_of, self._folder)).tuples:
                gauges.bytes_per_tuple, gauges.mean_error = figures.bytes_per_tuple, figures.mean_error
                gauges.error_ratio = figures.greatest_error / figures.tolerance if figures.tolerance else None
        return gauges

    async def picture(self, run: str, seq: int) -> bytes | None:
        return self.reel.source(run, seq)
