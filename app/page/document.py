"""The one HTML document, put together from `static`. With data in it, it is a report; without, it asks its server."""

import base64
import gzip
import hashlib
from pathlib import Path
from string import Template
from typing import NamedTuple

_STATIC = Path(__file__).with_name("static")
_STYLES = ("uPlot.min.css", "page.css")
_SCRIPTS = ("uPlot.iife.min.js", "text.js", "address.js", "charts.js", "reel.js", "plane.js", "map.js", "timeline.js")
_SCRIPTS += ("history.js", "events.js", "clusters.js", "view.js", "report.js", "live.js")


class Document(NamedTuple):
    html: str
    #: Its content security policy: no script or style but its own, and no request but to its own server.
    policy: str


def document(report: bytes | None = None) -> Document:
    """`report` is JSON. It goes in as gzip in base64, which is small, and in which no text of a user's is markup."""
    style = "\n".join(map(_read, _STYLES))
    licence = f"/* uPlot\n\n{_read('uPlot.LICENSE.txt')}\n*/"
    script = "\n".join(
        ['"use strict";', licence, *map(_read, _SCRIPTS), "showReport();" if report else "new LivePage().follow();"]
    )
    rules = [
        "default-src 'none'",
        f"script-src {_digest(script)}",
        f"style-src {_digest(style)}",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "require-trusted-types-for 'script'",
    ]
    policy = "; ".join(rules if report else [*rules, "connect-src 'self'"])
    data = base64.b64encode(gzip.compress(report, 6, mtime=0)).decode() if report else ""
    return Document(
        Template(_read("page.html")).substitute(policy=policy, style=style, script=script, data=data), policy
    )


def _read(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
