"""An open build's page stays true to what happens elsewhere, and holds no connection."""

import re
import sqlite3
import time
from contextlib import closing
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.service import modules
from tests.service.dashboard.visitor import Visitor

pytestmark = pytest.mark.slow

EDIT = "Edit and build again"


def link(tab, name):
    return tab.page.get_by_role("link", name=name, exact=True)


def evict(service, build):
    with closing(sqlite3.connect(service.api.data / "jobs.sqlite")) as database, database:
        database.execute("UPDATE builds SET evicted = 1 WHERE id = ?", [build["id"]])
        database.execute("DELETE FROM files WHERE build_id = ?", [build["id"]])


def timed(tab, row):
    return tab.section("Stages").get_by_role("listitem").filter(has_text=row).locator("> .dim")


@pytest.mark.parametrize("count", [7, pytest.param(20, marks=pytest.mark.soak)])
def test_more_tabs_than_a_browser_has_connections_all_follow_their_builds(site, visit, count):
    module = modules.lengthy()
    with site.held(module) as (running, _):
        tabs = [visit(site, f"builds/{running['id']}")]
        for _ in range(count - 1):
            tabs.append(tab := Visitor(tabs[0].page.context.new_page(), site.url))
            tab.go(f"builds/{site.submit(module)['id']}")
            tab.expect_status("Queued")
        assert {tab.page.evaluate("document.visibilityState") for tab in tabs} == {"visible"}
    for tab in tabs:
        tab.expect_status("Succeeded")
        expect(tab.page.get_by_role("log")).to_have_text(site.fetch(tab.build, "log").text)
        assert tab.errors == []


def test_focus_and_selection_outlast_the_end_of_the_build(site, visit):
    with site.held(modules.lengthy()) as (build, _):
        tab = visit(site, f"builds/{build['id']}")
        tab.expect_status("Running")
        tab.section("Details").get_by_text(build["id"]).select_text()
        (edit := link(tab, EDIT)).focus()
        place = edit.bounding_box()
    expect(tab.section("Plan")).to_be_visible()
    expect(edit).to_be_focused()
    expect(edit).to_have_attribute("href", f"#/new?from={build['id']}")
    assert edit.bounding_box() == place
    assert tab.page.evaluate("String(getSelection())") == build["id"]


def test_open_pages_say_that_a_build_was_evicted_and_then_deleted(site, visit):
    build, other = (site.build(modules.tiny(), name=name) for name in ("going.mlir", "b.mlir"))
    one, both = visit(site), visit(site)
    for tab, route in ((one, "builds/{1}"), (both, "diff?a={0}&b={1}")):
        tab.page.clock.install()
        tab.go(route.format(other["id"], build["id"]))
        tab.tolerate("404")
    expect(one.section("Kernels")).to_contain_text("estimated")
    expect(both.section("Comparison")).to_be_visible()

    def let_time_pass():
        for tab in (one, both):
            tab.page.clock.fast_forward(3000)

    evict(site, build)
    let_time_pass()
    one.expect_status("Evicted")
    expect(link(one, EDIT)).to_have_class(re.compile("primary"))
    expect(one.page.locator("main a[download], [aria-label=Plan]")).to_have_count(0)
    expect(both.section("Comparison")).to_contain_text("evicted")

    site.http.delete(f"/v1/builds/{build['id']}")
    let_time_pass()
    expect(one.page.get_by_role("main")).to_contain_text("This build was deleted")
    expect(one.page).to_have_title(re.compile("going.mlir · deleted"))
    expect(both.page.get_by_role("main").get_by_role("alert")).to_contain_text("B was deleted")
    expect(both.section("Comparison")).to_have_count(0)


def test_the_queue_time_leaves_out_the_attempts_that_were_cut_short(site, visit):
    build = site.build(modules.tiny())

    def at(seconds):
        return (datetime.fromisoformat(build["started_at"]) + timedelta(0, seconds)).isoformat()

    lost = [
        {"started_at": at(start), "requeued_at": at(end), "reason": "its worker stopped answering"}
        for start, end in ((-98, -60), (-57, -4))
    ]
    tab = visit(site)
    told = build | {"created_at": at(-100), "interruptions": lost}
    tab.page.route(f"**/{build['id']}", lambda route: route.fulfill(json=told))
    tab.go(f"builds/{build['id']}")
    expect(timed(tab, "Queue")).to_have_text("9.0 s")
    expect(timed(tab, "Interrupted")).to_have_text("1 min 31 s")
    expect(tab.section("Stages")).to_contain_text("2 times because its worker stopped answering")


def test_a_part_that_missed_the_service_loads_by_itself(site, visit):
    build, tab = site.build(modules.tiny()), visit(site)
    tab.tolerate("ERR_FAILED")
    tab.page.clock.install()
    for part in ("**/plan", "**/kernels*"):
        tab.page.route(part, lambda route: route.abort(), times=1)
    tab.go(f"builds/{build['id']}")
    expect(tab.button("Try again")).to_have_count(2)
    tab.page.clock.fast_forward(2000)
    expect(tab.segments).to_have_count(1)
    expect(tab.section("Kernels")).to_contain_text("estimated")


@pytest.mark.soak
def test_the_page_follows_a_build_through_a_restart(deploy, visit):
    service = deploy(workers=1)
    with service.held(modules.lengthy()) as (build, _):
        tab = visit(service, f"builds/{build['id']}")
        tab.tolerate("net::")
        tab.expect_status("Running")
        time.sleep(1)
        service.api.restart()
    tab.expect_status("Succeeded")
    expect(tab.section("Stages")).to_contain_text("because its worker was restarted")
    expect(tab.page.get_by_role("log")).to_have_text(service.fetch(build, "log").text)
    expect(timed(tab, "Interrupted")).to_have_text(re.compile(r"\d s$"))
