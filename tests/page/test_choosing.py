"""What an analyst does with a report: choosing a cluster, an event, a span of time and two columns."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.page.support import HOSTILE, blobs, data_of, invoke

FIXED = ["--cell-size", 1, "--min-density", 3]


def report_of(folder, frame, *flags):
    frame.to_parquet(folder / "in.parquet")
    invoke("run", folder / "in.parquet", "--out", folder / "out", *flags)
    invoke("report", folder / "out")
    return (folder / "out/report.html").as_uri()


@pytest.fixture(scope="module")
def airport(tmp_path_factory):
    """A city that is always busy, and an airport that is busy for 2 hours in 6, most of all in hour 301."""
    random, parts, folder = np.random.default_rng(0), [], tmp_path_factory.mktemp("airport")
    for hour in range(720):
        busy = 84 if hour == 301 else 25 * (hour % 6 < 2)
        places = np.vstack([random.normal((0, 0), 0.3, (30, 2)), random.normal((10.5, 5.5), 0.1, (busy, 2))])
        time = pd.Timestamp("2024-04-01 00:30") + pd.Timedelta(hours=hour)
        parts.append(pd.DataFrame({"time": time, "x": places[:, 0], "y": places[:, 1]}))
    return folder, report_of(folder, pd.concat(parts, ignore_index=True), "--window", "1h", "--slide", "1h", *FIXED)


def test_a_places_history_runs_through_all_its_ids_and_leads_to_its_peak(airport, page, monkeypatch):
    page.goto(airport[1])
    page.locator("#event-type").select_option("appear")
    page.locator("#events button").first.click()
    expect(page.locator("#history-title")).to_have_text(re.compile(r"under 1\d\d ids"))
    page.get_by_role("button", name="Busiest: 84 at 04-13 14:00").click()
    expect(page.locator("#chosen-size")).to_contain_text("84 tuples")
    expect(page.locator("#map")).to_have_attribute("aria-label", "Density map of x and y at slide 301")
    expect(page.locator("#records tbody tr").first).to_contain_text("2024-04-13")
    monkeypatch.chdir(airport[0])
    members = invoke(*shlex.split(page.locator("#members").inner_text())[1:], "--json")
    assert len(json.loads(members.stdout)["members"]) == 84

    expect(page).to_have_url(re.compile(r"slide=301"))
    page.reload()
    expect(page.locator("#chosen-size")).to_contain_text("84 tuples")
    box = page.locator("#history .u-over").bounding_box()
    page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 20, steps=3)
    page.mouse.up()
    expect(page.locator("#scrub")).to_have_attribute("min", re.compile(r"^43\d$"))
    expect(page.locator("#busiest")).to_contain_text("Busiest: 25")


def test_every_event_can_be_reached_opens_its_own_slide_and_is_one_stop_for_tab(airport, page):
    frames = data_of(airport[0] / "out")["groups"][0]["frames"]
    slides = [frame["seq"] for frame in frames for _ in frame["events"]]
    page.goto(airport[1])
    expect(page.locator("#events-note")).to_contain_text(f"200 of {len(slides)}")
    assert page.locator("#events button[tabindex='0']").count() == 1
    page.get_by_role("button", name="Show older").click()
    expect(page.locator("#events li")).to_have_count(len(slides))
    page.locator("#events button").first.focus()
    for key in ("End", *["ArrowUp"] * 6, "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#map")).to_have_attribute("aria-label", f"Density map of x and y at slide {slides[6]}")


def test_on_a_phone_an_event_brings_its_map_into_view_and_large_text_fits(airport, page):
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(airport[1])
    page.locator("#events button").nth(3).click()
    expect(page.locator("#map")).to_be_in_viewport(ratio=0.9)
    page.evaluate("document.documentElement.style.fontSize = '32px'")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_map_parts_the_clusters_takes_any_two_columns_and_chooses_by_a_click(tmp_path, page):
    random, far = np.random.default_rng(0), np.arange(3000) % 2
    frame = pd.DataFrame({name: random.normal(size=3000) for name in "abcde"} | {HOSTILE: random.normal(30 * far)})
    frame["kind"] = np.where(far, "<img src=x onerror=alert(3)>", "usual")
    page.goto(report_of(tmp_path, frame))
    expect(page.locator("#map")).to_have_attribute("aria-label", re.compile(re.escape(HOSTILE)))
    page.locator("#axis-x").select_option("a")
    page.locator("#axis-y").select_option(HOSTILE)
    expect(page).to_have_url(re.compile("x=a"))
    box = page.locator("#map .u-over").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + 0.11 * box["height"])
    expect(page.locator("#traits")).to_contain_text("kind = <img src=x onerror=alert(3)>")
    expect(page.locator("#centre tr", has_text=HOSTILE)).to_contain_text(re.compile(r"(29\.9|30(\.0|$))"))
    assert page.locator("img").count() == 0


def test_a_report_of_several_runs_and_groups_keeps_them_apart(tmp_path, page, monkeypatch):
    sites = ["north", "it's $(x) <b>"]
    for run, centres in enumerate([[(0, 0)], [(0, 0), (9, 9)]]):
        frame = pd.DataFrame(blobs(1200, centres, run), columns=["x", "y"]).assign(site=np.repeat(sites, 600))
        frame.to_parquet(tmp_path / f"{run}.parquet")
        flags = ["--group-by", "site", "--window", 300, "--slide", 300, *FIXED, *["--append"] * run]
        invoke("run", tmp_path / f"{run}.parquet", "--out", tmp_path / "out", *flags)
    invoke("report", tmp_path / "out")
    page.goto((tmp_path / "out/report.html").as_uri())
    page.locator("#group").select_option(label=f"site={sites[1]}")
    expect(page.locator("#note")).to_contain_text("2 runs")
    expect(page.locator("#window")).to_contain_text("2 clusters")
    page.locator("#scrub").fill("1")
    expect(page.locator("#window")).to_contain_text("1 cluster ")
    page.get_by_role("button", name="#0", exact=True).click()
    expect(page.locator("#records")).to_contain_text(sites[1])
    monkeypatch.chdir(tmp_path)
    members = json.loads(invoke(*shlex.split(page.locator("#members").inner_text())[1:], "--json").stdout)["members"]
    assert len(members) > 250 and {member["site"] for member in members} == {sites[1]}
    expect(page).to_have_url(re.compile("cluster=0"))
    page.reload()
    expect(page.locator("#records")).to_contain_text(sites[1])
