"""The worker's web port. Faust's own server would listen everywhere and serve the tables' contents."""

import errno
from collections.abc import Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from streamfold.errors import SettingError

from ..agents.context import Context
from ..agents.figures import Figures
from . import health, metrics
from .settings import seconds

_DEFAULT_PORTS = range(6066, 6166)


def routes(context: Context) -> list[web.RouteDef]:
    """Everything that the port serves."""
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


async def serve(context: Context) -> web.AppRunner:
    settings = context.config.worker
    application = web.Application()
    application.add_routes(routes(context))
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    ports = _DEFAULT_PORTS if settings.web_port is None else [settings.web_port]
    for port in ports:
        try:
            await web.TCPSite(runner, settings.web_bind, port).start()
            break
        except OSError as error:
            if error.errno != errno.EADDRINUSE or port == ports[-1]:
                await runner.cleanup()
                raise SettingError(
                    f"Cannot listen on {settings.web_bind} port {port}: {error.strerror}. Change web_port or web_bind."
                ) from None
    return runner
