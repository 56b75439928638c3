"""When each group's tuples came. It tells what is new from what was there all along."""

import numpy as np

from streamfold.grid.settings import GridSettings
from streamfold.grid.window.sliding import TIME, SlidingWindow
from streamfold.grid.window.watermarks import NEVER
from streamfold.kernels import kernel

#: A group is newer than another if, before all but the first share of its tuples, there came the second share of the
#: other's and the third of the window's. The second row allows for old tuples that a new group has taken in.
_NEWER = (0.01, 0.25, 0.05), (0.15, 0.6, 0.5)
#: It takes so many of the other's tuples to show that.
_ELDERS = 20
#: Tuples that came more slides ago than this count as equally old.
_SLIDES = 20_000


class Ages:
    """Of the slide that is closing. It goes through the window only if it is asked."""

    def __init__(self, window: SlidingWindow, groups: np.ndarray, slide: int, settings: GridSettings) -> None:
        """`groups` has the group of each cell, and then -1."""
        self._window, self._groups, self._slide, self._oldest = window, groups, slide, max(slide - _SLIDES, 0)
        self.distinct = len(window)
        #: Whether it is the first slide, or one of the short ones that take its place.
        self._first = slide == 0 or (
            settings.slide is None
            and not settings.timed
            and window.arrived <= settings.slide_length
            and not settings.fixed
        )
        self._recent = NEVER if settings.timed else window.arrived - settings.window_length
        filling = window.tuples == window.arrived
        #: Whether this is start-up. Copies may keep a count window filling for long, so they count here.
        self.starting = slide == 0 or (filling and (settings.timed or window.arrived <= settings.window_length))

    def there_all_along(self, group: int) -> bool:
        """Whether the group has a fair part of the window's oldest third, or is mostly stale."""
        if self._first:
            return True
        (own, _, everyone), stale = self._before(group, group)
        third = max(np.searchsorted(everyone, everyone[-1] / 3, "right") - 1, np.searchsorted(everyone, 1))
        steady = everyone[third] < everyone[-1] and 3 * own[third] * everyone[-1] >= own[-1] * everyone[third]
        # Copies stretch a count window, so that it also holds tuples which stopped coming long ago.
        return bool(steady or 2 * stale > own[-1])

    def newer(self, group: int, other: int, born: int = -1) -> bool:
        """Whether the tuples of `group` began to come well after those of `other`, and after the slide `born`."""
        (own, others, everyone), _ = self._before(group, other)
        for first, of_the_other, of_the_window in _NEWER:
            began = int(np.searchsorted(own, first * own[-1], "right")) - 1
            if (
                self._oldest + began > born
                and others[began] >= max(_ELDERS, of_the_other * others[-1])
                and everyone[began] >= of_the_window * everyone[-1]
            ):
                return True
        return False

    def _before(self, group: int, other: int) -> tuple[np.ndarray, int]:
        """The tuples that came before each slide: of `group`, of `other` and of all. And the group's stale ones."""
        window, counts = self._window, np.zeros((3, self._slide - self._oldest + 2), np.int64)
        contents = window.cells, window.entered, window.sources
        stale = _count(*contents, self._groups, group, other, self._oldest, self._recent, counts)
        return counts.cumsum(axis=1), stale


@kernel
def _count(
    cells: np.ndarray,
    entered: np.ndarray,
    sources: np.ndarray,
    groups: np.ndarray,
    group: int,
    other: int,
    oldest: int,
    recent: int,
    counts: np.ndarray,
) -> int:
    stale = 0
    for slot in range(len(cells)):
        if cells[slot] >= 0:
            after, own = np.uint64(max(entered[slot] - oldest, 0) + 1), groups[np.uint32(cells[slot])]
            counts[2, after] += 1
            counts[1, after] += own == other
            if own == group:
                counts[0, after] += 1
                stale += sources[slot, TIME] < recent
    return stale
