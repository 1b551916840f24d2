"""Wrong bounds, a file that is cut short and an overflow are each told with what to do."""

import re

import jax.numpy as jnp
import pytest
from playwright.sync_api import expect

from tests.harness import export, normal
from tests.service import modules

pytestmark = pytest.mark.slow

HIDES_AN_OVERFLOW = """\
func.func @main(%x: tensor<4x16xf32>, %w: tensor<16x16xf32>) -> tensor<4x16xf32> {
  %y = stablehlo.dot %x, %w : (tensor<4x16xf32>, tensor<16x16xf32>) -> tensor<4x16xf32>
  %large = stablehlo.constant dense<1.0e5> : tensor<4x16xf32>
  %small = stablehlo.divide %y, %large : tensor<4x16xf32>
  %z = stablehlo.tanh %small : tensor<4x16xf32>
  return %z : tensor<4x16xf32>
}
"""
LARGE = modules.npz(in0=normal(4, 16) * 1e4, in1=normal(16, 16))


def test_a_cut_export_and_then_bounds_that_the_whole_one_refuses(site, visit):
    whole = bytes(export(lambda x: jnp.reshape(x, (-1, 8)), normal(8), shapes=["8*k"]).serialize())
    tab = visit(site, "new")
    tab.tolerate("422")
    alert = tab.page.locator(".problem")
    tab.upload("model.jax", whole[: len(whole) // 2])
    expect(alert).to_contain_text(re.compile("jax.export file .* cut short .* copy it again"))

    tab.upload("model.jax", whole)
    for point, size in {"Smallest": "1", "Usual": "16", "Largest": "30"}.items():
        tab.field(f"{point} in0_0").fill(size)
    tab.button("Preview the plan").click()
    expect(alert).to_contain_text(
        "Axis 0 of in0 has the smallest size 1, but the module needs it to be a multiple of 8. "
        "Change its bounds from 1:16:30 to 8:16:32."
    )
    tab.field("Smallest in0_0").fill("8")
    tab.field("Largest in0_0").fill("32")
    tab.button("Preview the plan").click()
    expect(tab.segments).to_have_count(1)


def test_an_overflow_is_told_with_its_line_and_a_setting_that_passes(site, visit):
    options = {"precision": "fp16", "check": True}
    failed = site.build(HIDES_AN_OVERFLOW, options=options, samples=[LARGE])
    tab = visit(site, f"builds/{failed['id']}")
    checks = tab.section("Checks")
    expect(checks.get_by_role("cell", name="after an overflow")).to_be_visible()
    expect(checks).to_contain_text("First overflows at model.mlir:2")
    advice = re.search(r"Set keep_fp32 to .*bf16", failed["error"]["detail"])[0]
    expect(checks).to_contain_text(f"What to do: {advice}")
    expect(tab.page.locator(".problem")).to_contain_text(advice)

    options["keep_fp32"] = re.findall(r"--keep-fp32 ([\w.:]+)", advice)
    again = site.build(HIDES_AN_OVERFLOW, options=options, samples=[LARGE])
    assert [check["verdict"] for check in again["checks"]] == ["passed"]
