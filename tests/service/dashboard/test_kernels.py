"""The picture of where a build's time is estimated to go."""

import pytest
from playwright.sync_api import expect

from tests.service import modules

pytestmark = pytest.mark.slow


def test_lines_advice_and_another_gpu(site, visit):
    name = "<b onclick=alert(1)>m.py"
    build = site.build(modules.attention(f"src/{name}"))
    tab = visit(site, f"builds/{build['id']}")
    card, lines = tab.section("Kernels"), tab.section("Estimated time by source line")
    expect(card).to_contain_text("estimated on the GeForce RTX 4090")
    expect(card).to_contain_text("not a measurement")
    expect(lines.locator("summary code")).to_have_text([f"{name}:40", f"{name}:41"])
    expect(tab.section("Advice")).to_contain_text(f"Attention at {name}:40 is not fused")
    expect(card.locator("b")).to_have_count(0)
    bars = (row.locator(".stacked span").first for row in lines.locator("summary").all())
    slow, quick = (bar.bounding_box()["width"] for bar in bars)
    assert slow > quick

    lines.locator("summary").first.click()
    expect(lines.get_by_role("row").filter(has_text="Matrix product, f32")).to_have_count(2)

    before = card.locator(".estimate").inner_text()
    tab.field("GPU").select_option("l4")
    expect(card).to_contain_text("estimated on the L4")
    expect(card.locator(".estimate")).not_to_have_text(before)


def test_a_plan_shows_its_notes(site, visit):
    build = site.build(modules.tiny())
    note = {"message": "It stays in <i>f32</i>.", "file": "model.py", "line": 40}
    plan = site.fetch(build, "plan").json() | {"notes": [note]}
    tab = visit(site)
    tab.page.route("**/plan", lambda route: route.fulfill(json=plan))
    tab.go(f"builds/{build['id']}")
    tab.page.get_by_text("1 note on what was left in a slower form").click()
    expect(tab.section("Plan")).to_contain_text("model.py:40 It stays in <i>f32</i>.")
