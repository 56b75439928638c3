import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

#: The browser has no business of its own on the network.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

# The limit is only there to end a test that has failed.
expect.set_options(timeout=90_000)


@pytest.fixture(scope="session")
def chromium():
    if (path := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("the page's tests need `chromium` on the PATH")
    return path


@pytest.fixture
def page(chromium):
    """A tab. The test fails if a script fails, breaks the content security policy or opens a dialog.

    Playwright holds its thread's event loop for as long as it runs, so it does not outlast a test.
    """
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--no-first-run"])
        tab = browser.new_page(viewport={"width": 1280, "height": 800})
        tab.on("pageerror", lambda error: faults.append(error.stack))
        tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        tab.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield tab
        browser.close()
    assert not faults
