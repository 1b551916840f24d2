"""The list of builds: its search, filters and pages, and what its rows mark."""

import re
import sqlite3
import uuid
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.service import modules, reports

pytestmark = pytest.mark.slow


def build_many(site, word, count):
    """Labelled with their numbers, from the newest."""
    module = modules.tiny()
    for number in range(count, 0, -1):
        odd = "yes" if number % 2 else "no"
        site.build(module, name=word, label=[f"n={number}", f"odd={odd}"])


@pytest.fixture(scope="module")
def word(site):
    """The name of 52 builds, of which the oldest failed."""
    site.build("not a module", name=(word := uuid.uuid4().hex), label=f"run={word}")
    build_many(site, word, 51)
    return word


def expect_page(tab, first, place):
    expect(tab.rows.first.locator(".chip").first).to_have_text(f"n={first}")
    expect(tab.page.locator(".pager .range")).to_have_text(place.replace("-", "\N{EN DASH}"))


def test_pages_are_turned_from_any_address_and_walked_by_back(site, visit, word):
    listed = site.http.get("/v1/builds", params={"search": word, "limit": 50}).json()
    tab = visit(site, f"builds?search={word}&cursor={listed['next_cursor']}")
    expect_page(tab, 51, "51-52 of 52")
    expect(tab.button("Older")).to_be_disabled()
    tab.button("Newer").press("Enter")
    expect_page(tab, 26, "26-50 of 52")
    tab.rows.last.scroll_into_view_if_needed()
    tab.page.keyboard.press("Enter")
    expect_page(tab, 1, "1-25 of 52")
    expect(tab.rows.first).to_be_in_viewport()
    expect(tab.button("Newer")).to_be_focused()
    expect(tab.button("Newer")).to_be_disabled()

    tab.button("Older").click()
    expect_page(tab, 26, "26-50 of 52")
    for first, place in (1, "1-25 of 52"), (26, "26-50 of 52"), (51, "51-52 of 52"):
        tab.page.go_back()
        expect_page(tab, first, place)
    tab.page.go_forward()
    expect_page(tab, 26, "26-50 of 52")


def test_a_label_narrows_the_search_and_filters_and_back_undoes_each(site, visit, word):
    tab = visit(site, "builds")
    tab.button("Succeeded").click()
    for typed in word[:8], word[:16], word:
        tab.field("Search").fill(typed)
        tab.page.wait_for_url(re.compile(f"search={typed}$"))
    expect_page(tab, 1, "1-25 of 51")
    tab.page.get_by_role("link", name="odd=no").first.press("Enter")
    expect(tab.button("odd=no")).to_be_focused()
    expect_page(tab, 2, "1-25 of 25")
    tab.page.reload()
    expect_page(tab, 2, "1-25 of 25")
    expect(tab.field("Search")).to_have_value(word)

    tab.button("odd=no").press("Enter")
    expect(tab.button("Evicted only")).to_be_focused()
    for _ in range(3):
        tab.page.go_back()
    expect(tab.field("Search")).to_have_value("")
    expect(tab.button("Succeeded")).to_have_attribute("aria-pressed", "true")
    tab.field("Search").fill("100% &absent=#")
    tab.page.get_by_role("link", name="Clear the search and filters").click()
    expect(tab.field("Search")).to_have_value("")


def test_a_typed_address_is_understood_or_explained(site, visit, word):
    nine = "&".join(f"label=k{k}=v" for k in range(9))
    tab = visit(site, "builds")
    for typed, understood, remark in (
        ("status=Failed", "status=failed", None),
        ("Status=FAILED,+running&status=fail", "status=failed&status=running", None),
        ("state=canceled&status=", "status=cancelled", None),
        ("status=evicted", "evicted=true", None),
        ("label=odd:no&q=a%00b", "label=odd%3Dno&search=a+b", None),
        ("status=purple&status=queued", "status=queued", "“purple” is no status"),
        ("label=odd", "search=odd", "is not of the form key=value"),
        ("label=k=a&label=k=b", "label=k%3Da", "No build has both"),
        (nine, "&".join(f"label=k{k}%3Dv" for k in range(8)), "at most 8 labels"),
        (f"search={'x' * 300}", f"search={'x' * 255}", "was cut"),
        ("cursor=two&evicted=no", "evicted=false", "“two” names no page"),
        ("sort=name&status=ok", "status=succeeded", "“sort” was left out"),
        (f"label=run={word}&cursor=0", f"label=run%3D{word}", "That page has no builds left"),
    ):
        tab.go(f"builds?{typed}")
        expect(tab.page).to_have_url(f"{site.url}/#/builds?{understood}")
        expect(tab.section("Builds")).to_contain_text(re.compile(r"No build matches|\d of \d"))
        expect(tab.page.locator(".remarks")).to_contain_text([remark] if remark else [])


def test_a_page_that_is_emptied_gives_way_to_the_one_before(site, visit):
    build_many(site, word := uuid.uuid4().hex, 26)
    tab = visit(site, f"builds?search={word}")
    tab.button("Older").click()
    expect_page(tab, 26, "26 of 26")
    tab.button(f"Delete {word}").press("Enter")
    tab.button("Delete").press("Enter")
    expect_page(tab, 1, "1-25 of 25")
    expect(tab.section("Builds").locator(":focus")).to_have_count(1)


def test_rows_mark_eviction_and_a_failure_of_the_same_bundle(site, visit):
    word, module = uuid.uuid4().hex, modules.tiny()
    evicted, failed, _ = (site.build(module, name=word) for _ in range(3))
    reports.attach(site, failed, reports.verification(failed, "failed")).raise_for_status()
    with closing(sqlite3.connect(site.api.data / "jobs.sqlite")) as database, database:
        database.execute("UPDATE builds SET evicted = 1 WHERE id = ?", [evicted["id"]])
        database.execute("DELETE FROM files WHERE build_id = ?", [evicted["id"]])

    tab = visit(site, f"builds?search={word}")
    expect(tab.rows.locator(".state")).to_have_text(["Succeeded", "Succeeded", "Evicted"])
    marks = ["Same bundle failed", "Failed on a GPU"]
    expect(tab.rows.locator(".result .badge")).to_have_text(marks)
    tab.button("Evicted only").click()
    expect(tab.rows).to_have_count(1)
    expect(tab.button(f"Retry {word}")).to_be_disabled()
    again = tab.page.get_by_role("link", name="Build it again")
    expect(again).to_have_attribute("href", f"#/new?from={evicted['id']}")
