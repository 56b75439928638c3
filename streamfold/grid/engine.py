"""The host under its earlier names, for callers that have yet to move to `GridHost`."""

from typing import Any

from streamfold.grid.host import GridHost
from streamfold.grid.single import Slide

__all__ = ["Grid", "Slide"]


class _Grid:
    def __init__(self, settings: Any, profile: Any, host: Any = None, **names: Any) -> None:
        self.host: Any = host or GridHost(settings, **names)
        self.host._learn(profile)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "host":
            raise AttributeError(name)
        return getattr(self.host if hasattr(self.host, name) else self.host.grids, name)

    @property
    def seq(self) -> int:
        return self.host.slides

    def learn(self, profile: Any) -> None:
        self.host._learn(profile)

    def adding(self, points: Any) -> Any:
        return self.host.add(points, self.host._learned)

    def flush(self, final: bool = False) -> list[Slide]:
        return list(self.host.finish() if final else self.host.flush())

    def idle(self, partition: int) -> list[Slide]:
        return list(self.host.idle(partition))

    @staticmethod
    def restore(snapshot: bytes, settings: Any) -> Any:
        host = GridHost.restore(snapshot, settings)
        return _Grid(settings, host.profile, host)


Grid: Any = _Grid
