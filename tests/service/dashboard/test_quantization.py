"""Asking for a quantized build, following it, and reading what it did."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from hlo2trt_service.options.arguments import ARGUMENTS
from tests.service import modules
from tests.service.harness import environment

pytestmark = pytest.mark.slow

CALIBRATION, SCALES = "Calibration inputs (.npz)", "Or saved scales (.json)"
AWKWARD = "-<b>it's $(touch ran);,type=x.npz"


def choose(tab, title, value):
    tab.page.get_by_role("combobox", name=title, exact=True).select_option(value)


def test_the_form_shows_and_sends_only_what_applies(site, visit):
    tab = visit(site, "new")
    tab.upload("model.mlir", modules.two_layers())
    panel = tab.page.get_by_role("group", name="Quantization")
    fields = panel.locator("label:visible")
    expect(panel).to_be_hidden()
    choose(tab, "Quantize", "int8")
    choose(tab, "How ranges are chosen", "percentile")
    tab.field("Percentile").fill("99")
    tab.upload("a.npz", b"not sent", CALIBRATION)
    # Both kinds of file, and every option but `quantize` and `block_size`.
    expect(fields).to_have_count(sum(x.section == "Quantization" for x in ARGUMENTS.values()))

    choose(tab, "Quantize", "int4-weights")
    expect(fields).to_contain_text(["Weights in a block", "Layers to leave", "Keep layers"])
    expect(fields).to_have_count(3)
    choose(tab, "Weights in a block", "16")
    tab.button("Preview the plan").click()
    expect(tab.section("Quantization")).to_contain_text("blocks of 16")
    tab.button("Build").click()
    build = site.finish(tab.build)
    assert (build["options"]["block_size"], "calibration" in build) == (16, False)
    assert "calibration_percentile" not in build["options"]


def test_calibrating_repeating_and_building_from_the_scales(site, visit, tmp_path):
    module, data = modules.two_layers(), modules.npz(in0=modules.rows(0))
    tab = visit(site, "new")
    tab.upload("model.mlir", module)
    choose(tab, "Quantize", "int8")
    tab.button("Build").click()
    expect(tab.field(CALIBRATION)).to_be_focused()
    tab.upload("wrong.npz", b"nonsense", CALIBRATION)
    tab.upload(AWKWARD, data, CALIBRATION)
    expect(tab.field(SCALES)).to_be_disabled()
    tab.button("Remove wrong.npz").click()
    expect(tab.page.locator(".files .name")).to_have_text(["model.mlir", AWKWARD])
    tab.button("Build").click()
    expect(tab.section("Quantization")).to_contain_text("Quantized 2 of 2 layers")
    name, scales = tab.download("Download scales")
    for file, content in {"model.mlir": module.encode(), AWKWARD: data, name: scales}.items():
        (tmp_path / file).write_bytes(content)

    def repeat(field):
        first = site.get(tab.build)
        for language, interpreter in (("curl", "sh"), ("Python", sys.executable)):
            tab.button(language).click()
            lines = tab.field("Command").text_content()
            subprocess.run([interpreter, "-c", lines], cwd=tmp_path, env=environment(), check=True)
            (again,) = site.http.get("/v1/builds?limit=1").json()["builds"]
            assert (again["cached"], again[field]) == (True, first[field])

    repeat("calibration")
    tab.go("new")
    tab.upload("model.mlir", module)
    choose(tab, "Quantize", "int8")
    tab.upload(name, scales, SCALES)
    tab.button("Build").click()
    tab.expect_status("Succeeded")
    repeat("scales")


def test_layers_are_ranked_and_a_running_stage_is_counted(site, visit):
    build = site.build(modules.tiny())
    alike = {"op": "dot_general", "source": {}, "shape": [64, 64], "weights": "int8"}
    layers = [
        alike | {"name": "<b>a", "weight_error": 0.1, "added_error": 0.2},
        alike | {"name": "b", "weights": None, "kept_for_accuracy": True, "added_error": 0.3},
        alike | {"name": "c", "weight_error": 0.2, "added_error": 0.1},
    ]
    plan = site.fetch(build, "plan").json() | {"quantization": {"layers": layers}}
    tab = visit(site, viewport={"width": 360, "height": 700})
    tab.page.route("**/plan", lambda route: route.fulfill(json=plan))
    tab.go(f"builds/{build['id']}")
    expect(names := tab.page.locator(".layers code")).to_have_text(["b", "<b>a", "c"])
    expect(tab.page.locator(".layers tbody tr").first).to_contain_text("Kept in half precision")
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 360
    tab.button("Weight error").click()
    expect(names).to_have_text(["c", "<b>a", "b"])
    tab.button("Layer").click()
    expect(names).to_have_text(["<b>a", "b", "c"])

    stage = {"name": "calibrate", "started_at": build["started_at"], "done": 3, "total": 16}
    running = build | {"status": "running", "finished_at": None, "stages": [stage]}
    events = f"event: build\ndata: {json.dumps(running)}\n\n"
    tab.page.route(f"**/{build['id']}", lambda route: route.fulfill(json=running))
    tab.page.route("**/events", lambda x: x.fulfill(body=events, content_type="text/event-stream"))
    tab.page.reload()
    expect(tab.section("Stages").get_by_role("img", name="Calibrate: 3 of 16")).to_be_visible()
