"""The worker's web port. Faust's own server would listen everywhere and serve the tables' contents."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from streamfold.timers import seconds

from ...agents.runtime.context import Context
from ...agents.runtime.figures import Figures
from ..page.server import listening, page_routes
from . import health, metrics
from .live_page import WorkerShow


def routes(context: Context) -> list[web.RouteDef]:
    """What the port serves besides the live page."""
    figures, stall_seconds = context.figures, seconds(context.config.worker.stall_timeout)
    registry = metrics.registry(figures)

    def probe(path: str, check: Callable[[Figures, float], list[str]]) -> web.RouteDef:
        async def answer(_: web.Request) -> web.Response:
            problems = check(figures, stall_seconds)
            return web.json_response({"ok": not problems, "problems": problems}, status=503 if problems else 200)

        return web.get(path, answer)

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    return [probe("/live", health.not_live), probe("/ready", health.not_ready), web.get("/metrics", scrape)]


@asynccontextmanager
async def serving(context: Context) -> AsyncIterator[str]:
    """Yields the port's address."""
    settings = context.config.worker
    async with WorkerShow(context) as show:
        served = routes(context) + page_routes(show, (settings.web_bind, *settings.web_hosts))
        async with listening(served, settings.web_port, settings.web_bind) as address:
            yield address
