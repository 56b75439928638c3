import asyncio
import socket

import aiohttp
import pytest

from streamfold.app.page.records import table_of
from streamfold.app.page.server import listening, page_routes
from streamfold.app.page.show import Show
from streamfold.app.page.status import Gauges
from streamfold.errors import SettingError
from tests.page.support import update


class Still(Show):
    async def look(self):
        return Gauges()

    async def detail(self, frame):
        return b'"drawn"'

    async def records(self, frame, cluster):
        return table_of([{"card": "4111"}])


def ask(path, method="GET", host=None, hosts=(), records=None, headers=None):
    async def request():
        show = Still("s", [])
        show.add(update(3), 0, 0)
        async with listening(page_routes(show, hosts, records), 0) as address, aiohttp.ClientSession() as session:
            assert address.startswith("http://127.0.0.1:")
            response = await session.request(method, address + path, headers={"Host": host} if host else headers)
            return response.status, response.headers, await response.text()

    return asyncio.run(request())


@pytest.mark.parametrize("path", ["/", "/page/state", "/page/detail?run=a&seq=3"])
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


def test_a_viewer_is_sent_only_the_frames_that_it_lacks():
    async def states():
        show = Still("s", [])
        for group in ("a", "b"):
            show.add(update(0, group={"site": group}), 0, 0)
        first = await show.state(None, "")
        show.add(update(1, group={"site": "a"}), 1, 0)
        return first, await show.state(first.group, first.version), await show.state(first.group, "other/2/1")

    first, later, stranger = asyncio.run(states())
    assert [words for _, words in first.groups] == [["site=a"], ["site=b"]]
    assert (later.groups, later.skipped, [frame.seq for frame in later.frames]) == (None, 1, [1])
    assert [frame.seq for frame in stranger.frames] == [0, 1]


def test_an_unknown_slide_is_no_failure():
    assert [ask(f"/page/detail?run=a&seq={seq}")[::2] for seq in (3, 4)] == [(200, '"drawn"'), (200, "null")]
    assert ask("/page/detail?run=a&seq=x")[0] == 400


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({}, True),
        ({"records": False}, False),
        ({"headers": {"X-Forwarded-For": "127.0.0.1"}}, False),
        ({"host": "pages.example", "hosts": ["pages.example"]}, False),
        ({"host": "pages.example", "hosts": ["pages.example"], "records": True}, True),
    ],
)
def test_records_stay_on_this_machine_unless_they_are_asked_for(options, shown):
    assert ("4111" in ask("/page/records?run=a&seq=3&cluster=0", **options)[2]) == shown


def test_a_taken_port_is_explained():
    async def twice():
        async with listening([], 0) as address, listening([], int(address.rpartition(":")[2])):
            pass

    with pytest.raises(SettingError, match=r"Cannot listen.*web_port"):
        asyncio.run(twice())
