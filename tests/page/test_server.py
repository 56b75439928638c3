import asyncio
import socket

import aiohttp
import pytest

from streamfold.app.page.server import listening, page_routes
from streamfold.app.page.show import Gauges, Show
from streamfold.errors import SettingError
from tests.page.support import update


class Still(Show):
    async def look(self):
        return Gauges()

    async def picture(self, run, seq):
        return self.reel.source(run, seq)


def ask(path, method="GET", host=None, hosts=()):
    async def request():
        show = Still("s")
        show.add(update(3), 0, b'"drawn"')
        async with listening(page_routes(show, hosts), 0) as address, aiohttp.ClientSession() as session:
            assert address.startswith("http://127.0.0.1:")
            response = await session.request(method, address + path, headers={"Host": host} if host else {})
            return response.status, response.headers, await response.text()

    return asyncio.run(request())


@pytest.mark.parametrize("path", ["/", "/page/state", "/page/picture/a/3"])
@pytest.mark.parametrize("host", ["other.example:6066", "127.0.0.1.other.example", "localhost.other.example", "[::1"])
def test_a_name_that_another_site_points_here_gets_nothing(path, host):
    status, _, text = ask(path, host=host)
    assert status == 403
    assert "web_hosts" in text


@pytest.mark.parametrize("host", ["localhost:1", "LOCALHOST", "[::1]:6066", "127.0.0.1", socket.gethostname()])
def test_the_machines_own_names_are_served(host):
    assert ask("/", host=host)[0] == 200


@pytest.mark.parametrize("hosts", [["Pages.example"], ["*"]])
def test_a_listed_name_is_served(hosts):
    assert ask("/", host="pages.example:443", hosts=hosts)[0] == 200


def test_the_page_allows_only_its_own_script_and_changes_nothing():
    policy = ask("/")[1]["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert ask("/page/state", "POST")[0] == 405


def test_frames_that_a_viewer_has_are_not_sent_again():
    assert '"frames":[{"run":"a","seq":3' in ask("/page/state?known=other")[2]
    assert '"frames":null' in ask("/page/state?known=a/3/3")[2]


def test_an_unknown_picture_is_no_failure():
    assert [ask(f"/page/picture/a/{seq}")[::2] for seq in (3, 4)] == [(200, '"drawn"'), (200, "null")]
    assert ask("/page/picture/a/x")[0] == 404


def test_a_taken_port_is_explained():
    async def twice():
        async with listening([], 0) as address, listening([], int(address.rpartition(":")[2])):
            pass

    with pytest.raises(SettingError, match=r"Cannot listen.*web_port"):
        asyncio.run(twice())
