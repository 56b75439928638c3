"""When each group's tuples came. It tells what is new from what was there all along."""

from functools import cached_property

import numpy as np

from streamfold.grid.settings import GridSettings
from streamfold.grid.window.sliding import TIME, SlidingWindow
from streamfold.grid.window.watermarks import NEVER

#: A group is newer than another if, before all but the first share of its tuples, there came the second share of the
#: other's and the third of the window's. The second row allows for old tuples that a new group has taken in.
_NEWER = (0.01, 0.25, 0.05), (0.15, 0.6, 0.5)
#: It takes so many of the other's tuples to show that.
_ELDERS = 20


class Ages:
    """Of the slide that is closing. It goes through the window only if it is asked."""

    def __init__(
        self, window: SlidingWindow, groups: np.ndarray, count: int, slide: int, settings: GridSettings
    ) -> None:
        """`groups` has the group of each cell, and then -1."""
        self._window, self._of_cells, self._count, self._slide = window, groups, count, slide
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

    def there_all_along(self) -> np.ndarray:
        """For each group, whether it has a fair part of the window's oldest third, or is mostly stale."""
        if self._first:
            return np.ones(self._count, bool)
        placed, groups, entered = self._window.placed, self._groups + 1, self._window.entered
        slides = entered[placed]
        third = np.partition(slides, len(slides) // 3)[len(slides) // 3]
        early = placed & (entered < max(third, slides.min() + 1))
        if slides.min() == self._slide:
            return np.zeros(self._count, bool)
        sizes, olds = (np.bincount(part, minlength=self._count + 1) for part in (groups, groups[early]))
        steady = 3 * olds * np.count_nonzero(placed) >= sizes * np.count_nonzero(early)
        # Copies stretch a count window, so that it also holds tuples which stopped coming long ago.
        stale = np.bincount(groups[placed & (self._window.sources[:, TIME] < self._recent)], minlength=len(sizes))
        return (steady | (2 * stale > sizes))[1:]

    def newer(self, group: int, other: int, born: int = -1) -> bool:
        """Whether the tuples of `group` began to come well after those of `other`, and after the slide `born`."""
        entered = self._window.entered
        own, others = np.sort(entered[self._groups == group]), entered[self._groups == other]
        for first, of_the_other, of_the_window in _NEWER:
            began = own[int(first * len(own))]
            if (
                began > born
                and np.count_nonzero(others < began) >= max(_ELDERS, of_the_other * len(others))
                and np.count_nonzero(self._window.placed & (entered < began)) >= of_the_window * self.distinct
            ):
                return True
        return False

    @cached_property
    def _groups(self) -> np.ndarray:
        return self._of_cells.take(self._window.cells)
