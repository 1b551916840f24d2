"""The status page, and the frame around every page."""

import re
import sqlite3
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.service import modules
from tests.service.dashboard.visitor import EXAMPLES
from tests.service.harness import engine_of

pytestmark = pytest.mark.slow


def test_status_follows_the_service_from_empty_to_degraded_to_away_and_back(deploy, visit):
    service = deploy(workers=1, max_queued=1)
    tab = visit(service)
    expect(verdict := tab.page.get_by_role("heading", level=1)).to_have_text("Healthy")
    expect(tab.section("Latest builds")).to_contain_text("No builds yet")
    (target,) = service.http.get("/v1/targets").json()
    expect(tab.section("Targets")).to_contain_text(f"TensorRT for RTX {target['version']}")

    for module in (modules.tiny(0.5), modules.tiny(0.5), "not a module"):
        service.build(module)
    expect(tab.section("Throughput")).to_contain_text("3this hour, 1 failed")
    expect(tab.section("Throughput").locator("rect.bad")).to_have_count(1)
    expect(tab.section("Cache hits")).to_contain_text("50%")

    with service.held(modules.endless(), name="slow.mlir") as (slow, _):
        service.submit(modules.tiny())
        expect(verdict).to_have_text("Degraded")
        expect(tab.page.get_by_text("The queue is full.")).to_be_visible()
        expect(tab.section("Queue").locator(".value")).to_have_text("1")
        expect(tab.section("Workers").get_by_role("link")).to_have_text("slow.mlir")
        service.http.post(f"/v1/builds/{slow['id']}/cancel").raise_for_status()

    tab.tolerate("net::ERR_")
    service.api.kill()
    expect(banner := tab.page.get_by_text("The service cannot be reached.")).to_be_visible()
    expect(verdict).to_have_text("Unreachable")
    service.api.restart()
    expect(banner).to_be_hidden()
    expect(verdict).to_have_text("Healthy")


def test_status_names_damage_and_a_part_that_is_away(deploy, visit):
    service = deploy(io_timeout_seconds=1, api_keys="first-secret-key")
    service.damage(engine_of(build := service.build(modules.tiny())))
    service.fetch(build, "engine")
    tab = visit(service)
    tab.tolerate("503")
    tab.sign_in()
    expect(tab.section("Storage")).to_contain_text("1 damaged file dropped")

    (service.api.data / "blobs").rename(service.api.data / "aside")
    expect(tab.section("Workers")).to_contain_text("The store cannot be used.")
    expect(tab.header).to_contain_text("Degraded: The store cannot be used")
    with closing(sqlite3.connect(service.api.data / "jobs.sqlite")) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        expect(tab.page.locator(".verdict")).to_contain_text(re.compile("Degraded.*The database"))
        expect(tab.section("Workers")).to_be_hidden()
        tab.go("new")
        tab.page.reload()
        expect(tab.header).to_contain_text("Degraded: The database")


@pytest.mark.parametrize("minutes", [-9, 9])
def test_times_are_true_in_a_browser_whose_clock_is_wrong(site, visit, minutes):
    tab = visit(site, "new", clock=True)
    tab.page.clock.set_system_time(time.time() + minutes * 60)
    with site.held(modules.endless(), name="timed.mlir") as (build, _):
        tab.go("")
        tab.page.reload()
        running = tab.section("Workers").get_by_role("listitem").filter(has_text="timed.mlir")
        expect(running).to_contain_text(re.compile(r"· (\d+\.\d s|[1-9]\d* ms)$"))
        expect(tab.rows.first).to_contain_text("just now")
        site.http.delete(f"/v1/builds/{build['id']}").raise_for_status()


def test_the_keyboard_keeps_its_place_in_the_header_and_on_the_status_page(site, visit):
    site.build(modules.tiny(), name="focused.mlir")
    tab = visit(site)
    (link := tab.rows.get_by_role("link", name="focused.mlir")).focus()
    site.build(modules.tiny(), name="newer.mlir")
    expect(tab.rows.first).to_contain_text("newer.mlir")
    expect(link).to_be_focused()

    tab.tolerate("net::ERR_")
    tab.button("Theme: auto").press("Enter")
    tab.page.route("**/v1/**", lambda route: route.abort())
    expect(tab.health).to_have_text("Offline")
    expect(tab.button("Theme: light")).to_be_focused()


def test_every_page_fits_a_phone(site, visit):
    module = (EXAMPLES / "spectrogram.mlir").read_text()
    options = {"dims": {"batch": "1:4"}, "force_fallback": ["fft"]}
    build = site.build(module, name="long" * 50, label=f"note={'wide' * 50}", options=options)
    tab = visit(site, viewport={"width": 360, "height": 740})
    last_to_load = {
        "": "Latest builds",
        "builds": "Builds",
        f"builds/{build['id']}": "Signature",
        "new": "Module",
    }
    for route, section in last_to_load.items():
        tab.go(route)
        expect(tab.section(section).locator("table, .example").first).to_be_visible()
        assert tab.page.evaluate("document.documentElement.scrollWidth") == 360, route


def test_the_theme_follows_the_system_until_one_is_chosen(site, visit):
    tab = visit(site, color_scheme="dark")
    expect(body := tab.page.locator("body")).to_have_css("background-color", "rgb(13, 17, 23)")
    tab.button("Theme: auto").click()
    tab.page.reload()
    expect(tab.button("Theme: light")).to_be_visible()
    expect(body).to_have_css("background-color", "rgb(245, 246, 248)")
