"""The service: command line, embedded runner, Faust application and web page."""

from typing import Any


def __getattr__(name: str) -> Any:
    """`app`, for `faust -A streamfold.app worker`. It is made on demand, since other commands need no Faust."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from streamfold.errors import StreamfoldError

    from .worker.application import from_environment

    try:
        globals()[name] = from_environment()
    except StreamfoldError as error:
        raise SystemExit(f"Error: {error} Under `faust`, settings are STREAMFOLD_* variables.") from None
    return globals()[name]
