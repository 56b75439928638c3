import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

from playwright.sync_api import expect

from streamfold.app.page.from_topics import serving
from streamfold.client.background import Background
from streamfold.tuples.settings import InputSettings
from tests.broker import free_ports
from tests.page.support import HOSTILE, blobs, painted, proxied, served, swatches, tile
from tests.worker.support import Application, block, until


def aside(job, *arguments):
    """Playwright has this thread's event loop, so Kafka's clients need another."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(job, *arguments).result()


def slides(count, seed, centres=((0, 0), (10, 10))):
    return [block(blobs(1000, centres, seed + slide), columns=[HOSTILE, "y"]) for slide in range(count)]


def shows(page, seq):
    expect(page.locator("#map")).to_have_attribute("aria-label", f"Density map of {HOSTILE} and y at slide {seq}")


def test_the_page_follows_a_worker_through_its_restart(broker, name, tmp_path, page):
    with aside(Application, broker, name, tmp_path) as application:
        (port,) = free_ports(1)
        worker = application.start(web_port=port).ready()
        address = worker.started["web"]
        page.goto(address)
        expect(page.locator("#empty")).to_contain_text("No clusters yet")
        expect(page.locator("#status")).to_have_text("Waiting")

        aside(application.send, [*slides(3, seed=0), b"not a tuple"])
        shows(page, 2)
        expect(page.locator("#status")).to_have_text("Live")
        expect(tile(page, "Rejects")).to_have_text("1")
        expect(tile(page, "Lag")).to_have_text("0")
        expect(tile(page, "Bytes a tuple")).to_have_text(re.compile(r"\d"))
        before = swatches(page)
        assert before.keys() == {"#0", "#1", "Noise"}
        assert painted(page, "map", before["#1"]) > 100
        expect(page.locator("#age")).to_contain_text("newest slide")
        page.get_by_role("button", name="#1", exact=True).click()
        expect(page.locator("#records th").first).to_have_text(HOSTILE)
        expect(page.locator("#members")).to_contain_text(f"streamfold members {name} --cluster 1")
        page.get_by_role("button", name="Close").click()

        worker.end(signal.SIGKILL)
        expect(page.locator("#status")).to_have_text("Reconnecting")
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        shows(page, 2)

        aside(application.send, slides(2, seed=10, centres=[(0, 0), (10, 10), (0, 10)]))
        application.start(web_port=port)
        shows(page, 4)
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.locator("#events li").first).to_contain_text("appear#2")
        assert before.items() <= swatches(page).items()

        page.locator("#scrub").fill("1")
        shows(page, 1)
        aside(application.send, slides(1, seed=20))
        expect(page.locator("#scrub")).to_have_attribute("max", "5")
        expect(page.locator("#moment")).to_contain_text("slide 1 ")
        page.get_by_role("button", name="Newest").click()
        shows(page, 5)


def test_status_rate_and_lag_are_true_through_a_backlog_a_rebalance_and_a_stop(broker, name, tmp_path, page):
    def status(text):
        expect(page.locator("#status")).to_have_text(text)

    with aside(Application, broker, name, tmp_path, 2) as application, Background() as background:
        first = application.start(flush_after="1h", quiet_after="1h").ready()
        page.goto(background.enter(serving(application.connection, name, 0, InputSettings())))
        aside(application.send, [*slides(2, seed=0), *[b"not a tuple"] * 42])
        shows(page, 1)
        status("Live")
        expect(tile(page, "Rejects")).to_have_text("42")
        expect(tile(page, "Lag")).to_have_text("0")

        first.end(signal.SIGKILL)
        aside(application.send, [(number % 2, each) for number, each in enumerate(slides(90, seed=10))])
        status("Nothing is being processed")
        expect(tile(page, "Lag")).to_have_text("90")
        expect(tile(page, "Tuples a second")).to_have_text("0")

        slow = application.start(["slow grid"])
        expect(tile(page, "Tuples a second")).to_have_text(re.compile("[1-9]"))
        status("Catching up")
        assert tile(page, "Lag").inner_text() != "0"
        other = application.start()
        until(lambda: other.assigned, "the rebalance")
        assert slow.end(signal.SIGTERM) == 0
        status("Live")
        expect(tile(page, "Lag")).to_have_text("0")
        expect(tile(page, "Tuples a second")).to_have_text("0")
        assert len(aside(application.read, application.topics.rejected)) > 42
        expect(tile(page, "Rejects")).to_have_text("42")

        with proxied(other.started["web"]) as address:
            page.goto(f"{address}#slide=1&cluster=0")
            shows(page, 1)
            expect(page.locator("#records-note")).to_contain_text("not shown here")
            other.raise_signal(signal.SIGSTOP)
            status("Reconnecting")
            other.raise_signal(signal.SIGCONT)


def test_watch_serves_the_page_of_each_group(broker, name, tmp_path, page):
    sent = [json.dumps({"x": x, "y": y, "site": site}).encode() for site in ("a", HOSTILE) for x, y in blobs(1000)]
    with aside(Application, broker, name, tmp_path) as application:
        aside(application.send, sent)
        application.start(group_by="site").ready()
        with served("watch", "--broker", broker.address, "--name", name) as (_, address):
            page.goto(f"{address}#group=a")
            expect(page.locator("#group option:checked")).to_have_text("site=a")
            page.locator("#group").select_option(label=f"site={HOSTILE}")
            expect(page.locator("#views")).to_be_visible()
            page.get_by_role("button", name="#0", exact=True).click()
            expect(page.locator("#records")).to_contain_text(HOSTILE)

            # The page turns from the first group to the wanted one while the server is still reading.
            def as_loading(route):
                route.fulfill(json=route.fetch().json() | {"loading": True})

            for site in ("a", HOSTILE):
                page.goto("about:blank")
                page.route("**/page/state?*", as_loading, times=2)
                page.goto(f"{address}#{urlencode({'group': site})}")
                expect(page.locator("#group option:checked")).to_have_text(f"site={site}")
                page.unroute_all(behavior="wait")


def test_the_page_says_when_kafka_fails_it_and_recovers(broker, name, tmp_path, page):
    with aside(Application, broker, name, tmp_path) as application, Background() as background:
        # The application's topics are missing until a worker starts.
        page.goto(background.enter(serving(application.connection, name, 0, InputSettings())))
        expect(page.get_by_role("alert")).to_contain_text("cannot be read from Kafka")
        assert broker.address not in page.content()
        application.start()
        aside(application.send, slides(1, seed=0))
        shows(page, 0)
        expect(page.get_by_role("alert")).to_be_hidden()


def test_the_demo_is_served_as_it_runs_and_stays_until_it_is_interrupted(tmp_path, page):
    with served("demo", "--out", tmp_path, "--tuples", 50_000, "--rate", 20_000) as (process, address):
        page.goto(address)
        assert any("stays up" in line for line in process.stderr)
        expect(page.locator("#status")).to_have_text("Ended")
        expect(page.locator("#map")).to_have_attribute("aria-label", "Density map of x and y at slide 9")
        expect(tile(page, "Bytes a tuple")).to_have_text(re.compile(r"\d"))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert (tmp_path / "report.html").exists()
