"""One partition's sections on their way to its writer: sealed side by side, and committed in order.

It has no clock and does no I/O, so a local run and a worker share it.
"""

from collections import deque
from concurrent.futures import Executor, Future

from streamfold.archive.format.manifest import Position
from streamfold.archive.format.store import Commit
from streamfold.archive.write.sealing import Sealed, seal
from streamfold.archive.write.writer import Writer
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import Batch


class SealingQueue:
    """The host `put`s sections, waits for the `oldest`, and stores what `commit_oldest` gives before it asks again."""

    def __init__(self, writer: Writer, settings: FactorSettings, pool: Executor) -> None:
        self.writer = writer
        self._settings, self._pool = settings, pool
        self._waiting: deque[tuple[Future[Sealed | None], Position | None]] = deque()

    def __len__(self) -> int:
        return len(self._waiting)

    def put(
        self, section: Batch | None, *, provisional: bool = False, then: Position | None = None, now: int | None = None
    ) -> None:
        """Start sealing `section`, which arrived by `now`. Its commit also moves the writer's position on to `then`."""
        self._waiting.append((self._pool.submit(self._seal, section, provisional, now), then))

    @property
    def oldest(self) -> Future[Sealed | None]:
        return self._waiting[0][0]

    def commit_oldest(self) -> Commit:
        """Waits until that section is sealed."""
        sealing, then = self._waiting.popleft()
        if sealed := sealing.result():
            # Settings carry over to later runs, so they are stored with a section, and not by a run that added none.
            self.writer.settings = self._settings
        return self.writer.append(sealed, then)

    def _seal(self, section: Batch | None, provisional: bool, now: int | None) -> Sealed | None:
        return seal(section, self._settings, provisional=provisional, now=now) if section else None
