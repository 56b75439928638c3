"""Settings for factoring sections."""

from typing import Annotated, Literal

from streamfold.errors import SettingError
from streamfold.settings import Settings, about
from streamfold.tuples.patterns import Precision

SECTION_SIZE = 40_000
#: The coders hold the Gram matrix of a section's centroids in memory.
MOST_CENTROIDS = 10_000


class FactorSettings(Settings, frozen=True, kw_only=True):
    max_error: Annotated[
        float | None,
        about("Each tuple's greatest error, as a share of its section's spread; none for pure factors.", common=True),
    ] = 0.1
    precision: Annotated[
        Precision | None, about("The greatest error in a column's own units: one for all, or as NAME=0.01; 0 is exact.")
    ] = None
    section_size: Annotated[int, about("Tuples factored together.", ge=1)] = SECTION_SIZE
    centroids: Annotated[int | None, about("Centroids a section (k_c). By default each section chooses.")] = None
    loadings: Annotated[int | None, about("Loadings a tuple (k_z). By default each section chooses.")] = None
    coder: Annotated[Literal["greedy", "nearest"], about("How a tuple's centroids are picked.")] = "greedy"
    max_centroids: Annotated[
        int | None, about("With max_error=none, the most centroids that a partition keeps after compaction.")
    ] = None

    def __post_init__(self) -> None:
        if self.max_error is not None and not 0 <= self.max_error < float("inf"):
            raise SettingError(f"max_error cannot be {self.max_error}: give a number from 0 up, or none.")
        for name, most in ("centroids", MOST_CENTROIDS), ("loadings", 255), ("max_centroids", 10**9):
            value = getattr(self, name)
            if value is not None and not 1 <= value <= most:
                raise SettingError(f"{name} cannot be {value}: give a number from 1 to {most:,}, or leave it out.")
