"""A bundle of several entries, from its files to its page."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.service.modules import npz, remembering

pytestmark = pytest.mark.slow


def files(**contents):
    return [
        {"name": name.replace("_", "."), "mimeType": "", "buffer": x}
        for name, x in contents.items()
    ]


def test_two_modules_and_two_weight_files_become_entries_with_state(site, visit):
    tab = visit(site, "new")
    modules = files(once_mlir=remembering(1).encode(), tenfold_mlir=remembering(10).encode())
    tab.field("Module file").set_input_files(modules)
    expect(tab.section("Shapes")).to_contain_text("tenfold/in3")
    tab.page.get_by_text("Labels and other options").click()
    weights = files(w_npz=npz(w=np.eye(4, dtype="f")), b_npz=npz(b=np.ones((1, 4), "f")))
    tab.field("Weights (.safetensors, shards or .npz)").set_input_files(weights)
    expect(tab.section("Shapes")).not_to_contain_text("in3")
    tab.field("State").fill("donated")
    tab.field("Names of the inputs").fill("x=row")
    tab.field("Names of the inputs").blur()
    expect(tab.section("Shapes")).to_contain_text("tenfold/row")
    tab.button("Build").click()
    tab.expect_status("Succeeded")

    expect(tab.page.locator(".byline")).to_contain_text("2 entries in 2 engines")
    signature = tab.section("Signature")
    signature.get_by_role("button", name="tenfold").click()
    signature.get_by_text("State: 1 tensor, 0 updated in place").click()
    expect(signature.get_by_role("row").filter(has_text="total")).to_contain_text("replaced")
    with tab.page.expect_response("**/kernels?*entry=tenfold"):
        tab.section("Kernels").get_by_label("Entry").select_option("tenfold")
    expect(tab.section("Repeat this build")).to_contain_text("-F module=@tenfold.mlir")
    assert tab.download("Download bundle")[0] == "once.zip"


def test_one_engine_with_state_is_offered_as_a_bundle(site, visit):
    build = site.build(remembering(1), options={"state": "donated"})
    tab = visit(site, f"builds/{build['id']}")
    expect(tab.page.get_by_role("link", name="Download bundle")).to_be_visible()
    expect(tab.page.get_by_role("link", name="Engine", exact=True)).to_have_count(0)
