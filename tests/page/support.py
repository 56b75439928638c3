import base64
import gzip
import json
import re
import subprocess
from contextlib import contextmanager

import aiohttp
import numpy as np
from aiohttp import web
from click.testing import CliRunner

from streamfold.app.cli.main import streamfold
from streamfold.app.page.server import listening
from streamfold.client.background import Background
from streamfold.grid.publish.updates import Cluster, Update, Window
from tests.support import STREAMFOLD

HOSTILE = "<script>alert(1)</script>"


def update(seq, run="a", clusters=2, events=(), tuples=1000, group=None):
    found = [Cluster(number, 20 + number, 10 + number, [], [[], []], []) for number in range(clusters)]
    window = Window(None, None, tuples, 900, 5, arrived=10, duplicates=1)
    return Update(stream="s", run=run, seq=seq, window=window, clusters=found, events=list(events), group=group)


def blobs(count, centres=((0, 0), (10, 10)), seed=0):
    random = np.random.default_rng(seed)
    return np.array(centres, float)[np.arange(count) % len(centres)] + random.normal(0, 0.5, (count, 2))


def invoke(*arguments, status=0):
    result = CliRunner().invoke(streamfold, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def data_of(folder):
    """What a folder's report holds."""
    packed = re.search(r'octet-stream">([^<]+)<', (folder / "report.html").read_text(encoding="utf-8"))[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))


@contextmanager
def proxied(address):
    """The address of a proxy that serves `address` under a path of its own."""

    async def forward(request):
        async with aiohttp.ClientSession() as session:
            target = f"{address}/{request.match_info['rest']}"
            answer = await session.get(target, params=request.query, headers={"X-Forwarded-For": "127.0.0.1"})
            return web.Response(body=await answer.read(), status=answer.status, content_type=answer.content_type)

    with Background() as background:
        yield background.enter(listening([web.get("/tools/fleet/{rest:.*}", forward)], 0)) + "/tools/fleet/"


@contextmanager
def served(*arguments):
    """A command with --serve in a process of its own, and its page's address."""
    command = [*STREAMFOLD, *map(str, arguments), "--serve", "--web-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, next(line.split()[-1] for line in process.stderr if "The live page is at" in line)
        finally:
            process.kill()


def tile(page, name):
    return page.locator("#tiles div", has=page.get_by_text(name, exact=True)).locator(".value")


def swatches(page):
    """The colour of each row of the table of clusters, as the canvas would hold it."""
    return page.evaluate(
        """Object.fromEntries([...document.querySelectorAll("#clusters .swatch")].map((swatch) =>
            [swatch.parentNode.textContent, getComputedStyle(swatch).backgroundColor.match(/\\d+/g).map(Number)]))"""
    )


def painted(page, chart, colour):
    """How many of a chart's pixels have this colour, at any opacity."""
    return page.evaluate(
        """([chart, colour]) => {
            const canvas = document.querySelector(`#${chart} canvas`);
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            let count = 0;
            for (let at = 0; at < data.length; at += 4) count += colour.every((v, i) => Math.abs(data[at + i] - v) < 4);
            return count;
        }""",
        [chart, colour],
    )
