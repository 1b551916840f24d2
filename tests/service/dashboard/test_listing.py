"""The list of builds: its search, filters and pages."""

import re
import uuid

import pytest
from playwright.sync_api import expect

from tests.service import modules

pytestmark = pytest.mark.slow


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
