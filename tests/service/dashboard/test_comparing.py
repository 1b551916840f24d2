"""Two builds side by side."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.service import modules

pytestmark = pytest.mark.slow


def test_from_the_list_and_a_builds_page_to_the_differences(site, visit):
    name, module = "<b>m", modules.weighted(np.random.default_rng().standard_normal((64, 64)))
    a = site.build(module, name=name)
    b = site.build(module, options={"precision": "fp16", "output_names": ["scores"]})
    tab = visit(site, f"builds?search={a['id']}", viewport={"width": 360, "height": 700})
    tab.page.get_by_role("link", name=f"Compare {name}").click()
    expect(tab.field("Build A")).to_have_value(a["id"])
    tab.field("Build B").select_option(b["id"])
    card = tab.section("Comparison")
    precision = card.locator("tr.differs").filter(has_text="precision").get_by_role("cell")
    expect(precision).to_contain_text(["fp32", "fp16"])
    expect(card.locator("tr.differs").filter(has_text="bytes moved")).to_contain_text("×")  # noqa: RUF001
    expect(card.get_by_role("link", name=name)).to_be_visible()
    assert tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    same = card.get_by_role("rowheader", name="weights", exact=True)
    expect(same).to_be_visible()
    tab.field("Only differences").check()
    tab.field("GPU of the estimate").select_option("l4")
    tab.button("Swap").click()
    tab.page.reload()
    expect(precision).to_contain_text(["fp16", "fp32"])
    expect(card).to_contain_text("estimated on the L4")
    expect(same).to_have_count(0)

    card.get_by_role("link", name=name).click()
    tab.page.get_by_role("link", name=f"Compare {name}").click()
    expect(tab.field("Build A")).to_have_value(a["id"])
    tab.tolerate("404")
    tab.go(f"diff?a={a['id']}&b=gone")
    expect(tab.page.get_by_role("main").get_by_role("alert")).to_contain_text("no build gone")
