"""How hot loops are compiled."""

import logging
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

Kernel = Callable[..., Any]


class _Notice(event.Listener):
    """Explains the pause of a first use. Numba reports no event for a kernel that it finds on disk."""

    told = False

    def on_start(self, event: event.Event) -> None:
        data: Any = event.data
        if not self.told and data["dispatcher"].py_func.__module__.startswith("streamfold."):
            self.told = True
            logging.getLogger("streamfold").warning("Compiling for this machine. It is done once, and takes a moment.")

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())


def kernel(function: Kernel) -> Kernel:
    """Compile on first call, keep the machine code on disk, and run without the GIL."""
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)


def summing_kernel(function: Kernel) -> Kernel:
    """A kernel whose sums may be reordered, so that they vectorise. NaN and infinity keep their meaning."""
    return numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})(function)
