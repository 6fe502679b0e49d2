import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import roadpulse

from builders import Sketch, drive, log

NAME = '</script><img src=x onerror="document.title=1"> & {{ 7 }}'
SLOW, FAST = (244, 115, 62), (160, 220, 232)
FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking"]


@pytest.fixture(scope="module")
def report(spark, tmp_path_factory):
    """Three cars at 15 km/h at eight, three at 50 km/h at ten, and one alone at noon."""
    folder = tmp_path_factory.mktemp("report")
    trips = [(15, 0)] * 3 + [(50, 2)] * 3 + [(30, 4)]
    logs = [log(drive((0, 0), (900, 0), kmh=kmh, at=3600 * h), f"secret{i}") for i, (kmh, h) in enumerate(trips)]
    pd.concat(logs).to_csv(folder / "log.csv", index=False)
    roads = Sketch().way(NAME, (0, 0), (900, 0), oneway="yes").save(folder / "map.osm")
    return roadpulse.run(folder / "log.csv", map=roads, store=folder / "out", quiet=True)


@pytest.fixture
def page(report, chromium):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_page(offline=True)
        trouble = []
        page.on("pageerror", trouble.append)
        page.on(
            "request", lambda request: request.url.startswith(("file:", "blob:", "data:")) or trouble.append(request)
        )
        page.goto(f"file://{report['report']}")
        page.wait_for_selector("body[data-drawn]")
        yield page
        assert trouble == []


def pixels(page, colour):
    """Where the colour shows on the map, above the controls."""
    picture = np.array(Image.open(io.BytesIO(page.locator("#map").screenshot())).convert("RGB"))
    return np.argwhere((picture[: int(page.locator("#controls").bounding_box()["y"])] == colour).all(axis=2))


def choose(page, hour):
    page.locator("#hour").fill(str(hour))
    page.wait_for_selector(f"body[data-drawn^='{hour:02}:00']")


def test_the_slider_colours_roads_by_that_hours_speed(page):
    for hour, shown, absent, facts in ((8, SLOW, FAST, "1 road, 15 km/h"), (10, FAST, SLOW, "1 road, 50 km/h")):
        choose(page, hour)
        expect(page.locator("#period-facts")).to_have_text(facts)
        assert len(pixels(page, shown)) > 500
        assert len(pixels(page, absent)) == 0


def test_a_street_name_stays_text(page):
    choose(page, 8)
    y, x = np.median(pixels(page, SLOW), axis=0)
    page.mouse.move(x, y)
    expect(page.locator("#tip")).to_have_text(f"{NAME}\n15 km/h in 3 passes")
    assert page.locator("img").count() == 0


def test_the_page_shows_the_histogram_and_counts_and_no_single_vehicle(page, report):
    expect(page.locator("#histogram")).to_contain_text("threshold 180 s")
    expect(page.locator("#layers tr", has_text="Rows read")).to_contain_text(str(report["rows_in"]))
    choose(page, 12)
    expect(page.locator("#period-facts")).to_have_text("no speeds")
    assert (report["cells"], report["withheld_cells"]) == (3, 1)
    assert "secret" not in page.evaluate(
        """async () => document.body.innerText + await new Response(new Blob([Uint8Array.from(
            atob(document.getElementById("data").textContent), (c) => c.charCodeAt(0))])
            .stream().pipeThrough(new DecompressionStream("gzip"))).text()"""
    )
