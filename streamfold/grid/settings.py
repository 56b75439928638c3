"""Settings for the grid."""

from typing import Annotated

from streamfold.settings import Settings, about


class GridSettings(Settings, frozen=True, kw_only=True):
    window: Annotated[int | str, about("Distinct tuples in the window, or a time such as 10m.", common=True)] = 100_000
    slide: Annotated[int | str, about("Arrivals between updates, or a time such as 10s.", common=True)] = 10_000
    cell_size: Annotated[
        float | tuple[float, ...] | None, about("Fixed mode: the side of a cell, one for all columns or one for each.")
    ] = None
    min_density: Annotated[int | None, about("Fixed mode: the distinct tuples that make a cell dense.")] = None
    suppress_duplicates: Annotated[bool, about("Count equal tuples once.")] = True
    distinct_by: Annotated[tuple[str, ...], about("Further columns that tell equal tuples apart.")] = ()
