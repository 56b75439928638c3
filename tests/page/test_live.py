import re
import signal
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from streamfold.app.page.from_topics import serving
from streamfold.client.background import Background
from tests.page.support import HOSTILE, blobs, painted, served, swatches, tile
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
        worker = application.start().ready()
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

        worker.end(signal.SIGKILL)
        expect(page.locator("#status")).to_have_text("Reconnecting")
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        shows(page, 2)

        aside(application.send, slides(2, seed=10, centres=[(0, 0), (10, 10), (0, 10)]))
        application.start(web_port=address.rpartition(":")[2])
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


def test_a_worker_without_the_grid_and_watch_show_the_clusters_too(broker, name, tmp_path, page):
    with aside(Application, broker, name, tmp_path, 2) as application:
        workers = [application.start(), application.start()]
        until(lambda: all("streamfold_lag{" in each.get("/metrics")[1] for each in workers), "a partition for each")
        (other,) = (each for each in workers if "\nstreamfold_grid_lag " not in each.ready().get("/metrics")[1])
        aside(application.send, [*slides(2, seed=0), b"not a tuple"])
        page.goto(other.started["web"])
        shows(page, 1)

        with served("watch", "--broker", broker.address, "--name", name) as (_, address):
            page.goto(address)
            shows(page, 1)
            expect(tile(page, "Rejects")).to_have_text("1")
            expect(tile(page, "Bytes a tuple")).to_have_text("–")


def test_the_page_says_when_kafka_fails_it_and_recovers(broker, name, tmp_path, page):
    with aside(Application, broker, name, tmp_path) as application, Background() as background:
        # The application's topics are missing until a worker starts.
        page.goto(background.enter(serving(application.connection, name, 0)))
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
        expect(tile(page, "Mean error")).to_have_text(re.compile(r"0\.\d+"))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert (tmp_path / "report.html").exists()
