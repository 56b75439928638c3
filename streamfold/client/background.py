"""Calling asyncio code from plain code. The loop has a thread of its own, so this works inside a notebook too."""

import asyncio
import threading
from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, TypeVar

Result = TypeVar("Result")


class Background:
    """An event loop that keeps sending and fetching while the caller computes. Use it in a `with` block."""

    def __enter__(self) -> "Background":
        self._stack = AsyncExitStack()
        started = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)), name="kafka", daemon=True)
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *failure: Any) -> None:
        try:
            self.run(self._stack.__aexit__(*failure))
        finally:
            self._loop.call_soon_threadsafe(self._ended.set)
            self._thread.join()

    def run(self, work: Awaitable[Result]) -> Result:
        future = asyncio.run_coroutine_threadsafe(_awaited(work), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def enter(self, context: AbstractAsyncContextManager[Result]) -> Result:
        """Enter `context` until this block ends."""
        return self.run(self._stack.enter_async_context(context))

    async def _serve(self, started: threading.Event) -> None:
        self._loop, self._ended = asyncio.get_running_loop(), asyncio.Event()
        started.set()
        await self._ended.wait()


async def _awaited(work: Awaitable[Result]) -> Result:
    return await work
