"""`Slide` under its earlier name."""

from streamfold.grid.single import Slide

__all__ = ["Slide"]
