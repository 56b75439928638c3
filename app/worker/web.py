"""The worker's web port. Faust's own server would listen everywhere and serve the tables' contents."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from streamfold.timers import seconds

from ...agents.runtime.context import Context
from ...agents.runtime.figures import Figures
from ..page.from_topics import KafkaShow
from ..page.server import is_loopback, listening, page_routes
from . import health, metrics

#: Of a core: for reading updates, and as much again for drawing.
_PAGE_SHARE = 0.01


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
    config, settings = context.config, context.config.worker

    def problems() -> list[str]:
        found = health.not_ready(context.figures, seconds(settings.stall_timeout))
        return [f"This worker is not ready: {each}" for each in found if not each.endswith("restoring")][:3]

    shared = not is_loopback(settings.web_bind) or bool(settings.web_hosts)
    records = False if shared and settings.web_records is None else settings.web_records
    async with KafkaShow(config.connection, config.name, config.reading, _PAGE_SHARE, problems) as show:
        served = routes(context) + page_routes(show, (settings.web_bind, *settings.web_hosts), records)
        async with listening(served, settings.web_port, settings.web_bind) as address:
            yield address
