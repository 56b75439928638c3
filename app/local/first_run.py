"""A first run compiles for most of a minute, and Numba does that on one core. So a second process takes half."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from numba.core import event

from streamfold.kernels import FirstCompiling


@contextmanager
def compiling_side_by_side() -> Iterator[None]:
    """If the grid's kernels have to be compiled, a helper meanwhile leaves the archive's on the disk."""

    def start() -> None:
        silent = subprocess.DEVNULL
        with suppress(OSError):
            helper = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__], stdin=silent, stdout=silent, stderr=silent
            )
            stack.enter_context(helper)
            stack.callback(helper.kill)

    with ExitStack() as stack, event.install_listener("numba:compile", FirstCompiling("streamfold.grid.window", start)):
        yield


if __name__ == "__main__":
    from streamfold import fold

    from .demo_stream import demo_stream

    fold(demo_stream(5000))
