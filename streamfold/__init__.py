"""Keep every tuple of a stream of records or vectors in a few bytes, and follow its live density clusters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamfold.errors import ArchiveError, BrokerError, InputError, SettingError, StreamfoldError

if TYPE_CHECKING:
    from streamfold.api.archive import Archive
    from streamfold.api.entry import fold, open
    from streamfold.grid.clusterer.estimator import GridClusterer

__all__ = [
    "Archive",
    "ArchiveError",
    "BrokerError",
    "GridClusterer",
    "InputError",
    "SettingError",
    "StreamfoldError",
    "fold",
    "open",
]

# Loaded on first use: numba and Arrow take most of a second to import.
_HOMES = {
    "Archive": "api.archive",
    "GridClusterer": "grid.clusterer.estimator",
    "fold": "api.entry",
    "open": "api.entry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamfold' has no attribute {name!r}")
    return getattr(import_module(f"streamfold.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
