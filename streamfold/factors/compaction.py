"""Merging sections."""

from collections.abc import Sequence
from typing import Literal

from streamfold.factors.outline import Outline
from streamfold.factors.section import Section
from streamfold.factors.settings import FactorSettings


def plan(outlines: Sequence[Outline], settings: FactorSettings, *, on_request: bool) -> list[range]:
    return []


def compact(
    sections: Sequence[Section],
    settings: FactorSettings,
    method: Literal["hybrid", "rebuild", "factor"] = "hybrid",
    *,
    on_request: bool = True,
) -> Section | None:
    return None
