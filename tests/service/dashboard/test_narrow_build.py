"""On a phone, no figure of a build lies out of sight to the side."""

import pytest
from playwright.sync_api import expect

from tests.service import modules
from tests.service.reports import attach, benchmark, verification

pytestmark = pytest.mark.slow


def test_every_table_of_figures_fits(site, visit):
    sample = modules.npz(in0=modules.X, out0=modules.X)
    build = site.build(modules.tiny(), samples=[sample], options={"atol": 9})
    for report in verification(build, "failed"), benchmark(build):
        attach(site, build, report)
    tab = visit(site, f"builds/{build['id']}", viewport={"width": 375, "height": 700})
    tab.section("Kernels").locator("summary").first.click()
    for card in ("Kernels", "Checks", "On a GPU"):
        expect(tab.section(card).locator("td").first).to_be_visible()
    expect(tab.section("On a GPU").locator("table")).to_have_count(2)
    edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    assert max(tab.page.locator("main td").evaluate_all(edges)) <= 375
