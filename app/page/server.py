"""The live page over HTTP. It only reads."""

import errno
import ipaddress
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from functools import cache
from urllib.parse import urlsplit

import msgspec
from aiohttp import web

from streamfold.errors import SettingError

from .chronicle import Frame
from .document import document
from .show import Show

_DEFAULT_PORTS = range(6066, 6166)
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}
_HEADERS |= {"Cross-Origin-Resource-Policy": "same-origin"}


def page_routes(show: Show, hosts: Collection[str] = (), records: bool | None = None) -> list[web.RouteDef]:
    """`hosts` are the names by which the page may be asked for, besides the machine's own.

    Unless `records` says otherwise, they are shown only to a browser on this machine, and not through a proxy.
    """
    page, names = cache(document), {name.lower() for name in (*hosts, "localhost", socket.gethostname())}

    def route(path: str, answer: Callable[[web.Request], Awaitable[web.Response]]) -> web.RouteDef:
        async def guarded(request: web.Request) -> web.Response:
            if _is_ours(request.host, names):
                response = await answer(request)
            else:
                remedy = "Use its IP address or localhost, or add the name to a worker's web_hosts."
                response = web.Response(status=403, text=f"The page is not served under this name. {remedy}")
            response.headers.update(_HEADERS)
            return response

        return web.get(path, guarded)

    async def index(_: web.Request) -> web.Response:
        headers = {"Content-Security-Policy": f"{page().policy}; frame-ancestors 'none'"}
        return web.Response(text=page().html, content_type="text/html", headers=headers)

    async def state(request: web.Request) -> web.Response:
        found = await show.state(request.query.get("group"), request.query.get("known", ""))
        return web.json_response(body=msgspec.json.encode(found))

    async def detail(request: web.Request) -> web.Response:
        frame = _frame(show, request)
        return web.json_response(body=(frame and await show.detail(frame)) or b"null")

    async def examples(request: web.Request) -> web.Response:
        if not (_is_local(request) if records is None else records):
            return web.json_response({"withheld": "Records are not shown here. A worker's web_records allows them."})
        frame = _frame(show, request)
        table = frame and await show.records(frame, _number(request, "cluster"))
        return web.json_response(body=msgspec.json.encode(table))

    answers = {"/": index, "/page/state": state, "/page/detail": detail, "/page/records": examples}
    return [route(path, answer) for path, answer in answers.items()]


@asynccontextmanager
async def listening(routes: list[web.RouteDef], port: int | None, bind: str = "127.0.0.1") -> AsyncIterator[str]:
    """Serve `routes` at the address that this yields. With no `port`, it takes the first free one of the usual."""
    application = web.Application()
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        ports = _DEFAULT_PORTS if port is None else [port]
        for port in ports:
            try:
                await web.TCPSite(runner, bind, port).start()
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE or port == ports[-1]:
                    remedy = "web_port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "web_bind"
                    cause = f"Cannot listen on {bind} port {port}: {error.strerror}."
                    raise SettingError(f"{cause} Change {remedy}.") from None
        host, port, *_ = runner.addresses[0]
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        await runner.cleanup()


def _frame(show: Show, request: web.Request) -> Frame | None:
    group = show.chronicle.groups.get(request.query.get("group", ""))
    return group and group.frames.get((request.query.get("run", ""), _number(request, "seq")))


def _number(request: web.Request, name: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text := request.query.get(name, "")):
        raise web.HTTPBadRequest(text=f"{name} must be a whole number.")
    return int(text)


def _is_local(request: web.Request) -> bool:
    proxied = any(
        name.lower().startswith(("forwarded", "via", "x-forwarded-", "x-real-ip")) for name in request.headers
    )
    return is_loopback(request.remote or "") and is_loopback(request.url.host or "") and not proxied


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_ours(host: str, names: Collection[str]) -> bool:
    """Another site can point a name of its own at this machine, and so read the page through a visitor's browser."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in names or "*" in names or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
