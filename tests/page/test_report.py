import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import streamfold as sf
from streamfold.app.page import from_folder
from tests.page.support import HOSTILE, blobs, data_of, invoke, painted, swatches, tile

FIXED = ["--cell-size", 1, "--min-density", 3]


def reported(tmp_path, tuples, *flags):
    np.save(tmp_path / "tuples.npy", tuples)
    invoke("run", tmp_path / "tuples.npy", "--out", tmp_path / "out", *flags)
    invoke("report", tmp_path / "out")
    return tmp_path / "out"


def frames_of(folder):
    return data_of(folder)["groups"][0]["frames"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, invoke("demo", "--out", folder).stdout


def test_the_demo_tells_its_story_and_points_to_its_report(demo):
    folder, printed = demo
    assert printed.split()[-1] == (folder / "report.html").as_uri()
    events = [event for frame in frames_of(folder) for event in frame["events"] if "startup" not in event]
    assert [event["type"] for event in events] == ["appear", "merge", "flood", "vanish", "split"]


def test_the_figures_are_those_of_the_archive(tmp_path):
    folder = reported(tmp_path, np.random.default_rng(0).normal(size=(3000, 20)), "--section-size", 1000)
    data = data_of(folder)
    with sf.open(folder) as archive:
        ratios = archive.errors / np.concatenate([section.tolerances for section in archive.sections])
        shares = np.histogram(ratios, data["errors"]["edges"])[0] / len(archive)
        assert data["errors"]["shares"] == pytest.approx(shares)
        assert data["growth"]["bytes"][-1] == sum(section.bytes for section in archive.sections)
        assert [int(row[-2]) for row in data["outliers"]["rows"]] == archive.outliers(10)[0].tolist()
    assert data["growth"]["bytes"] == sorted(data["growth"]["bytes"])


def test_the_report_needs_no_other_file_and_is_scrubbed_by_keys_and_pointer(demo, page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto((demo[0] / "report.html").as_uri())
    expect(tile(page, "Tuples")).to_have_text("600,000")
    expect(page.locator("#moment")).to_contain_text("slide 119 ")
    last = swatches(page)

    page.locator("#scrub").focus()
    for key in ("Home", *["ArrowRight"] * 12):
        page.keyboard.press(key)
    expect(page.locator("#map")).to_have_attribute("aria-label", "Density map of x and y at slide 12")
    early = swatches(page)
    assert len({tuple(colour) for colour in early.values()}) == len(early) == 5
    assert len(early.keys() & last.keys()) >= 3
    assert all(early[name] == last[name] for name in early.keys() & last.keys())
    assert all(painted(page, chart, colour) > 100 for colour in early.values() for chart in ("map", "timeline"))

    page.locator("#timeline .u-over").click()
    expect(page.locator("#moment")).to_contain_text(re.compile("slide (59|60) "))
    flood = next(frame for frame in frames_of(demo[0]) if "flood" in [each["type"] for each in frame["events"]])
    page.locator("#events").get_by_role("button", name="flood").press("Enter")
    expect(page.locator("#moment")).to_contain_text(f"slide {flood['seq']} ")
    share = float(tile(page, "Duplicates").inner_text().rstrip("%")) / 100
    assert share == pytest.approx(flood["duplicates"] / flood["arrived"], abs=0.001) and share > 0.5
    page.locator("#scrub").fill("115")
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#moment")).to_contain_text("slide 119 ")

    page.set_viewport_size({"width": 800, "height": 700})
    assert page.locator("#map-card").bounding_box()["width"] > 700
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#timeline canvas")).to_have_js_property("width", 318)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert asked == [(demo[0] / "report.html").as_uri()]


def test_markup_in_names_and_values_stays_text(tmp_path, page):
    value = "</script><img src=x onerror=alert(2)>$data"
    source = tmp_path / "<b>name.jsonl"
    source.write_text("\n".join(json.dumps({HOSTILE: x, "y": y, "note": value}) for x, y in blobs(400)) + "\nbad\n")
    invoke("run", source, "--out", tmp_path / "out", "--keep", "note", *FIXED, status=3)
    invoke("report", tmp_path / "out")
    page.goto((tmp_path / "out/report.html").as_uri())
    expect(page.locator("#map")).to_have_attribute("aria-label", f"Density map of {HOSTILE} and y at slide 0")
    expect(page.locator("#outliers th").nth(2)).to_have_text(HOSTILE)
    expect(page.locator("#outliers td").nth(1)).to_have_text(value)
    expect(page.locator("h1")).to_have_text("<b>name")
    expect(tile(page, "Rejects")).to_have_text("1")
    assert page.locator("script").count() == 2 and page.locator("img").count() == 0


def test_odd_archives_have_reports_too(tmp_path, page):
    sf.fold(np.random.default_rng(0).normal(size=(3000, 20)), out=tmp_path / "bare", max_error=None).close()
    invoke("report", tmp_path / "bare")
    page.goto((tmp_path / "bare/report.html").as_uri())
    expect(page.locator("#empty")).to_contain_text("No cluster updates")
    expect(page.locator("#errors-note")).to_contain_text("no bound")

    for name, tuples in {"one tuple": np.ones((1, 2)), "one column": blobs(500)[:, :1]}.items():
        (tmp_path / name).mkdir()
        page.goto((reported(tmp_path / name, tuples) / "report.html").as_uri())
        expect(tile(page, "Tuples")).to_have_text(str(len(tuples)))
        expect(page.locator("#map")).to_have_attribute("aria-label", re.compile("Density map"))
        assert "NaN" not in page.locator("main").inner_text()


def test_a_long_run_has_every_slide_in_brief_and_only_so_many_in_full(tmp_path, monkeypatch):
    monkeypatch.setattr(from_folder, "_MOST_DETAILS", 250)
    folder = reported(tmp_path, blobs(30_000), "--window", 500, "--slide", 20, *FIXED)
    (group,) = data_of(folder)["groups"]
    assert [frame["seq"] for frame in group["frames"]] == list(range(1500))
    full = {detail["seq"] for detail in group["details"] if detail["picture"]}
    assert len(full) <= 250 and full >= {1499, *(frame["seq"] for frame in group["frames"] if frame["events"])}
    assert (folder / "report.html").stat().st_size < 400_000


@pytest.mark.parametrize("flags", [["--outliers", 0], ["--no-records"]])
def test_records_can_be_left_out(tmp_path, flags):
    source = tmp_path / "people.jsonl"
    source.write_text("\n".join(json.dumps({"x": x, "y": y, "who": f"person-{x}"}) for x, y in blobs(400)))
    invoke("run", source, "--out", tmp_path / "out", *FIXED)
    invoke("report", tmp_path / "out")
    assert "person-" in json.dumps(data_of(tmp_path / "out")["groups"])
    assert json.loads(invoke("report", tmp_path / "out", *flags, "--json").stdout)["report"].endswith("report.html")
    assert "person-" not in json.dumps(data_of(tmp_path / "out"))


def test_a_missing_archive_is_explained(tmp_path):
    assert "There is no archive" in invoke("report", tmp_path / "nothing", status=1).output
