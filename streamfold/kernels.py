"""How hot loops are compiled."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core import event
from numba.core.runtime.nrt import rtsys

Kernel = Callable[..., Any]


class FirstCompiling(event.Listener):
    """Acts once, when a kernel of `package` is compiled. Numba reports no event for a kernel that it finds on disk."""

    def __init__(self, package: str, action: Callable[[], object]) -> None:
        self._package, self._actions = package, [action]

    def on_start(self, event: event.Event) -> None:
        data: Any = event.data
        if self._actions and (data["dispatcher"].py_func.__module__ or "").startswith(f"{self._package}."):
            self._actions.pop()()

    def on_end(self, event: event.Event) -> None:
        pass


def _explain_the_pause() -> None:
    logging.getLogger("streamfold").warning("Compiling for this machine: each kind of work does so once.")


event.register("numba:compile", FirstCompiling("streamfold", _explain_the_pause))


@cache
def _sources(module: str) -> int:
    """A hash of a module that has kernels, and of those that it imports: machine code includes what it calls."""
    path = Path(__file__).parents[1].joinpath(*module.split(".")).with_suffix(".py")
    text = path.read_text("utf-8") if path.exists() else ""
    if "streamfold.kernels import" not in text or module == __name__:
        return 0
    imports = re.findall(r"^from (streamfold\S*) import (\([^)]*\)|.*)", text, re.MULTILINE)
    names = [f"{base}.{name}".rstrip(".") for base, listed in imports for name in ("", *re.findall(r"\w+", listed))]
    return xxhash.xxh3_64_intdigest(f"{text}{[_sources(name) for name in names]}".encode())


class _CheckedFiles:
    """Stores machine code with what it was compiled for, and takes it back only if that fits.

    Numba numbers a kernel's files without a lock. Two workers that compile it at once for different types can leave
    one's code under the other's entry, for good. Nor does Numba notice a change to a kernel in another file.
    """

    def __init__(self, files: Any, module: str) -> None:
        self._files, self._module = files, module
        self.flush = files.flush

    def save(self, key: Any, code: Any) -> None:
        with suppress(OSError):  # a full disk costs only the time to compile again
            self._files.save(key, (key, _sources(self._module), code))

    def load(self, key: Any) -> Any:
        saved = self._files.load(key)
        return saved[2] if saved and saved[:2] == (key, _sources(self._module)) else None


def _load(stored: Any, signature: Any, context: Any) -> Any:
    """Numba's own way first imports all that it can compile, which is a fifth of a short run."""
    rtsys.initialize(context)
    with stored._guard_against_spurious_io_errors():
        return stored._load_overload(signature, context)


def kernel(function: Kernel, fastmath: Any = False, inline: bool = False) -> Kernel:
    """Compile on first call, keep the machine code on disk if any folder can be written, and run without the GIL."""
    options = {"fastmath": fastmath, "forceinline": inline, "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if compiled is not function:  # as it is under NUMBA_DISABLE_JIT
        with suppress(RuntimeError):  # Numba found no folder
            compiled.enable_caching()
            compiled._cache._cache_file = _CheckedFiles(compiled._cache._cache_file, function.__module__)
            compiled._cache.load_overload = partial(_load, compiled._cache)
    return compiled


def inner_kernel(function: Kernel) -> Kernel:
    """A step that is compiled into its callers, since a call costs more than it does where it takes arrays."""
    return kernel(function, inline=True)


def summing_kernel(function: Kernel) -> Kernel:
    """A kernel whose sums may be reordered, so that they vectorise. NaN and infinity keep their meaning."""
    return kernel(function, fastmath={"reassoc", "contract", "nsz"})
