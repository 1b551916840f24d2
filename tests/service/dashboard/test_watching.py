"""The status page, the list of builds and the frame around them."""

import re
import sqlite3
import uuid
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
    service = deploy(io_timeout_seconds=1)
    service.damage(engine_of(build := service.build(modules.tiny())))
    service.fetch(build, "engine")
    tab = visit(service)
    expect(tab.section("Storage")).to_contain_text("1 damaged file dropped")

    (service.api.data / "blobs").rename(service.api.data / "aside")
    expect(tab.section("Workers")).to_contain_text("The store cannot be used.")
    with closing(sqlite3.connect(service.api.data / "jobs.sqlite")) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        expect(tab.page.locator(".verdict")).to_contain_text(re.compile("Degraded.*The database"))
        expect(tab.section("Workers")).to_be_hidden()


def test_builds_are_searched_filtered_and_paged(site, visit):
    word, module = uuid.uuid4().hex, modules.tiny()
    site.build("not a module", name=f"{word}-broken.mlir", label=f"run={word}")
    for number in range(26):
        site.build(module, name=f"{word}-{number}.mlir")

    tab = visit(site, "builds")
    tab.field("Search").fill(word)
    tab.page.wait_for_url(re.compile(word))
    expect(tab.rows).to_have_count(25)
    tab.button("Older").click()
    expect(tab.rows).to_contain_text([f"{word}-0.mlir", f"{word}-broken.mlir"])
    tab.button("Newer").click()
    expect(tab.rows).to_have_count(25)

    tab.button("Failed").click()
    tab.page.reload()
    expect(tab.rows).to_have_count(1)
    expect(tab.field("Search")).to_have_value(word)
    tab.page.get_by_role("link", name=f"run={word}").click()
    expect(tab.button(f"run={word}")).to_have_attribute("aria-pressed", "true")
    expect(tab.rows).to_have_count(1)
    tab.field("Search").fill("100% &absent=#")
    expect(tab.section("Builds")).to_contain_text("No build matches")


def test_builds_are_cancelled_retried_and_deleted_by_keyboard(site, visit):
    name = f"{uuid.uuid4().hex}.mlir"
    tab = visit(site, f"builds?search={name}")
    with site.held(modules.endless()) as (ahead, _):
        build = site.submit(modules.tiny(), name=name)
        tab.button(f"Cancel {name}").press("Enter")
        expect(tab.rows).to_contain_text(["Cancelled"])
        tab.button(f"Retry {name}").press("Enter")
        expect(tab.rows).to_contain_text(["Queued", "Cancelled"])
        site.http.delete(f"/v1/builds/{ahead['id']}").raise_for_status()
    expect(tab.rows).to_contain_text(["Succeeded", "Cancelled"])
    expect(tab.rows.last.get_by_role("button", name="Retry")).to_be_focused()

    for answer, status in (("Keep it", 200), ("Delete", 404)):
        tab.button(f"Delete {name}").last.press("Enter")
        tab.button(answer).press("Enter")
        expect(tab.rows).to_have_count(2 if status == 200 else 1)
        assert site.fetch(build, "").status_code == status

    tab.tolerate("404")
    tab.go(f"builds/{build['id']}")
    expect(tab.page.get_by_text("There is no such build")).to_be_visible()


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
