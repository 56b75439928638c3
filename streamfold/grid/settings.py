"""Settings for the grid."""

import math
from typing import Annotated

from streamfold.errors import SettingError
from streamfold.settings import Settings, about, duration

_SLIDE = 10_000
#: Until so many tuples have come, the default slide is so long. A short stream has a history too.
_EARLY_SLIDES = (8_000, 1_000), (20_000, 2_000), (40_000, 5_000)
_MOST_TUPLES = 500_000_000
_LONGEST = 200 * 365 * 86_400 * 10**6


class GridSettings(Settings, frozen=True, kw_only=True):
    window: Annotated[int | str, about("Distinct tuples in the window, or a time such as 10m.", common=True)] = 100_000
    slide: Annotated[
        int | str | None,
        about(
            "Arrivals between updates, or a time such as 10s. By default 1,000, growing to 10,000 as the stream "
            "goes on, or a tenth of a time window.",
            common=True,
        ),
    ] = None
    detail: Annotated[
        float, about("Automatic mode: above 1 gives finer clusters, below 1 coarser ones.", ge=0.01, le=100)
    ] = 1.0
    cell_size: Annotated[
        float | tuple[float, ...] | None, about("Fixed mode: the side of a cell, one for all columns or one for each.")
    ] = None
    min_density: Annotated[int | None, about("Fixed mode: the distinct tuples that make a cell dense.")] = None
    suppress_duplicates: Annotated[bool, about("Count equal tuples once.")] = True
    distinct_by: Annotated[tuple[str, ...], about("Further columns that tell equal tuples apart.")] = ()
    grace: Annotated[
        str, about("Time windows: how far every partition must pass a slide's end before the slide closes.")
    ] = "2s"
    group_by: Annotated[
        tuple[str, ...], about("Columns, or key: each of their values has its own window, clusters and updates.")
    ] = ()
    max_groups: Annotated[
        int, about("The most live groups. Tuples of further groups are archived, but not clustered.", ge=1)
    ] = 10_000
    group_idle: Annotated[
        int,
        about("Count windows: a group is forgotten once so many tuples have come, and none was its own.", ge=1),
    ] = 2_000_000

    def __post_init__(self) -> None:
        if self.slide is not None and isinstance(self.slide, str) != self.timed:
            raise SettingError(
                f"window is {self.window!r} and slide is {self.slide!r}. Give both as counts, or both as times."
            )
        if self.slide_length > self.window_length:
            raise SettingError(
                f"slide ({self.slide}) is longer than window ({self.window}), so some tuples would be in no window."
            )
        if self.grace_length > _LONGEST:
            raise SettingError(f"grace cannot be {self.grace!r}: that is over 200 years.")
        if self.fixed != (self.min_density is not None):
            raise SettingError("Fixed mode needs both cell_size and min_density. Give neither for automatic mode.")
        if self.fixed and self.detail != 1:
            raise SettingError("detail steers automatic mode. Leave out either it, or cell_size and min_density.")
        sizes = self.cell_size if isinstance(self.cell_size, tuple) else (self.cell_size,)
        if not sizes or not all(size is None or 0 < size < math.inf for size in sizes):
            raise SettingError(f"cell_size cannot be {self.cell_size!r}: a cell's sides must be above 0 and finite.")
        if self.min_density is not None and not 1 <= self.min_density <= _MOST_TUPLES:
            raise SettingError(f"min_density cannot be {self.min_density}: it must be from 1 to {_MOST_TUPLES:,}.")

    @property
    def fixed(self) -> bool:
        return self.cell_size is not None

    @property
    def timed(self) -> bool:
        """Whether the window goes by event time."""
        return isinstance(self.window, str)

    @property
    def window_length(self) -> int:
        """In tuples or in microseconds, as is `slide_length`."""
        return _length("window", self.window)

    @property
    def slide_length(self) -> int:
        if self.slide is not None:
            return _length("slide", self.slide)
        return max(self.window_length // 10, 1) if self.timed else min(self.window_length, _SLIDE)

    def slide_after(self, tuples: int) -> int:
        """The length of a count window's next slide, once so many `tuples` have come."""
        early = (length for until, length in _EARLY_SLIDES if tuples < until and self.slide is None)
        return min(next(early, self.slide_length), self.slide_length)

    @property
    def turnover(self) -> int:
        """The number of slides in a window."""
        return self.window_length // self.slide_length

    @property
    def grace_length(self) -> int:
        length = 0 if self.grace == "0" else duration(self.grace)
        if length is None:
            raise SettingError(f"grace cannot be {self.grace!r}. Give a time such as 0s, 500ms, 10s or 5m.")
        return length


def _length(name: str, value: int | str) -> int:
    length, most = (duration(value), _LONGEST) if isinstance(value, str) else (value, _MOST_TUPLES)
    if length is None or not 0 < length <= most:
        raise SettingError(
            f"{name} cannot be {value!r}. Give a count from 1 to {_MOST_TUPLES:,}, or a time such as 10s, 10m or 1d."
        )
    return length
