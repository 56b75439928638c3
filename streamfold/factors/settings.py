"""Settings for storing and factoring sections."""

import math
from typing import Annotated, Any, Literal, TypeAlias

import msgspec

from streamfold.errors import SettingError
from streamfold.settings import Settings, about, duration
from streamfold.tuples.patterns import Precision

SECTION_SIZE = 40_000
#: The coders hold the Gram matrix of a section's centroids in memory.
MOST_CENTROIDS = 10_000

MaxError: TypeAlias = float | Literal["auto"] | None
#: How compaction finds the factors of a merged section.
Method: TypeAlias = Literal["hybrid", "rebuild", "factor"]


class Promise(msgspec.Struct, frozen=True, array_like=True):
    """The settings that say how far a tuple may move. A section keeps those that it was stored under."""

    max_error: MaxError
    precision: Precision | None


EXACT = Promise(0.0, 0.0)


class FactorSettings(Settings, frozen=True, kw_only=True):
    max_error: Annotated[
        MaxError,
        about(
            "With auto, all is exact but long vectors of fractions, which stay within 0.1 of their spread. "
            "A number bounds all vectors and rounds fractions; 0 is exact; none gives pure factors.",
            common=True,
        ),
    ] = "auto"
    precision: Annotated[
        Precision | None,
        about("The greatest error in a column's own units: 0.01 for all, or temp_*=0.05,price=0. Overrides max_error."),
    ] = None
    exact_for: Annotated[
        str | None, about("Keep tuples exact for this long (7d). Compaction then brings them to max_error.")
    ] = None
    section_size: Annotated[int, about("Tuples factored together.", ge=1)] = SECTION_SIZE
    centroids: Annotated[int | None, about("Centroids a section (k_c). By default each section chooses.")] = None
    loadings: Annotated[int | None, about("Loadings a tuple (k_z). By default each section chooses.")] = None
    coder: Annotated[Literal["greedy", "nearest"], about("How a tuple's centroids are picked.")] = "greedy"
    max_centroids: Annotated[
        int | None, about("With max_error=none, the most centroids that a partition keeps after compaction.")
    ] = None

    def __post_init__(self) -> None:
        if isinstance(self.max_error, int | float) and not 0 <= self.max_error < math.inf:
            raise SettingError(f"max_error cannot be {self.max_error}: give auto, a number from 0 up, or none.")
        precisions = self.precision if isinstance(self.precision, dict) else {"a column": self.precision or 0}
        for name, error in precisions.items():
            if not 0 <= error < math.inf:
                raise SettingError(f"The precision of {name} cannot be {error}: it must be 0 or more.")
        if self.exact_for is not None and duration(self.exact_for) is None:
            raise SettingError(f"exact_for cannot be {self.exact_for!r}: give a time such as 12h or 7d.")
        for name, most in ("centroids", MOST_CENTROIDS), ("loadings", 255), ("max_centroids", 10**9):
            value = getattr(self, name)
            if value is not None and not 1 <= value <= most:
                raise SettingError(f"{name} cannot be {value}: give a number from 1 to {most:,}, or leave it out.")

    @property
    def promise(self) -> Promise:
        return Promise(self.max_error, self.precision)

    @classmethod
    def stored(cls, values: dict[str, Any]) -> "FactorSettings":
        """The settings of a checkpoint. Format 1 has no `exact_for`, and its `max_error` carries over only if it is 0:
        it stored 0.1 also where the user had asked for no rounding."""
        if "exact_for" not in values and values.get("max_error") != 0:
            values = values | {"max_error": "auto"}
        return msgspec.convert(values, cls)
