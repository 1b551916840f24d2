"""From choosing a module to downloading what it became."""

import gzip
import io
import json
import re
import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

from hlo2trt import Options
from hlo2trt_service.options.arguments import ARGUMENTS
from tests.service import modules
from tests.service.dashboard.visitor import EXAMPLES
from tests.service.relabelling import relabel_as_classic

pytestmark = pytest.mark.slow

TWO_INPUTS = """\
func.func @main(%a: tensor<?x4xf32>, %b: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %sum = stablehlo.add %a, %b : tensor<?x4xf32>
  return %sum : tensor<?x4xf32>
}
"""
MISSPELT = modules.DYNAMIC.replace("tanh", "tangent_h")


def fft_chain(splits: int, depth: int) -> str:
    """`splits` FFTs with `depth` ops before, between and after them, and one edge past them all."""
    real, spectrum = "tensor<8xf32>", "tensor<5xcomplex<f32>>"
    steps = [f"stablehlo.tanh {{}} : {real}"] * depth
    there_and_back = [
        f"stablehlo.fft {{}}, type = RFFT, length = [8] : ({real}) -> {spectrum}",
        f"stablehlo.fft {{}}, type = IRFFT, length = [8] : ({spectrum}) -> {real}",
    ]
    ops = [*(steps + there_and_back) * splits, *steps, f"stablehlo.add %1, {{}} : {real}"]
    body = "".join(f"  %{k + 1} = {op.format(f'%{k}')}\n" for k, op in enumerate(ops))
    return f"func.func @main(%0: {real}) -> {real} {{\n{body}  return %{len(ops)} : {real}\n}}\n"


def test_upload_bounds_progress_plan_and_download(site, visit):
    tab = visit(site, "new")
    tab.upload("block.mlir", (EXAMPLES / "transformer.mlir").read_text())
    expect(tab.section("Shapes")).to_contain_text("in0: f32[batch, sequence, 16]")
    for field, size in {"Usual batch": 2, "Largest batch": 5, "Largest sequence": 24}.items():
        tab.field(field).fill(str(size))
    tab.field("Check the outputs against XLA's").check()

    with site.held(modules.endless()) as (ahead, _):
        tab.button("Build").click()
        tab.expect_status("Queued")
        _, builder = site.pause_next_builder(
            lambda: site.http.post(f"/v1/builds/{ahead['id']}/cancel")
        )
    tab.expect_status("Running")
    builder.resume()
    tab.expect_status("Succeeded")

    expect(tab.section("Stages")).to_contain_text(re.compile("Queue.*Read.*Plan.*Convert.*Build"))
    expect(tab.page.get_by_role("log")).to_have_text(site.fetch(tab.build, "log").text)
    expect(tab.segments).to_have_count(1)
    edge = tab.page.locator(".edge-label").first
    expect(edge).to_contain_text("f32[batch, sequence, 16]≤ [5, 24, 16]")
    expect(tab.section("Raised patterns")).to_contain_text(re.compile("attention|softmax"))
    expect(tab.section("Layers")).to_contain_text("matrix_multiply")
    expect(tab.section("Signature").get_by_role("row", name="batch 1 2 5")).to_be_visible()
    expect(tab.section("Checks")).to_contain_text("Network checked")
    expect(tab.section("Checks").get_by_role("listitem").first).to_contain_text("Passed")
    engine = site.fetch(tab.build, "engine").content
    assert tab.download("Download engine") == ("block.engine", engine)


@pytest.mark.parametrize(
    "example", json.loads((EXAMPLES / "index.json").read_text()), ids=lambda each: each["file"]
)
def test_every_example_builds_as_it_is_offered(site, visit, example):
    tab = visit(site, "new")
    tab.page.get_by_role("button", name=example["title"]).click()
    tab.button("Build").click()
    build = site.finish(tab.build)
    assert build["error"] is None
    assert {check["status"] for check in build["checks"]} == {"passed"}
    assert build["segments"] == ["tensorrt"]


def test_a_split_build_shows_why_beside_the_source_line(site, visit):
    module = (EXAMPLES / "spectrogram.mlir").read_text()
    options = {"dims": {"batch": "1:4"}, "force_fallback": ["fft"]}
    build = site.build(module, name="spotter.mlir", options=options)
    number, line = next((k, x) for k, x in enumerate(module.split("\n"), 1) if "stablehlo.fft" in x)

    tab = visit(site, f"builds/{build['id']}")
    expect(tab.segments).to_contain_text(["TensorRT", "XLA", "TensorRT"])
    expect(tab.page.locator(".edge-label", has_text="from segment 0").first).to_be_visible()
    tab.segments.nth(1).press("ArrowDown")
    expect(tab.segments.nth(2)).to_be_focused()
    tab.page.reload()
    expect(tab.section("Selected segment").get_by_role("heading").first).to_have_text("Segment 2")

    tab.button("stablehlo.fft").click()
    why = tab.section("Why it runs in XLA").locator(".refusal").first
    planned = site.fetch(build, "plan").json()["segments"][1]["ops"]
    expect(why).to_contain_text(
        next(op["fallback_reason"] for op in planned if "fft" in op["name"])
    )
    expect(why).to_contain_text(f"spotter.mlir:{number}")
    expect(why.locator(".source code")).to_have_text(line)

    name, bundle = tab.download("Download bundle")
    manifest = json.loads(zipfile.ZipFile(io.BytesIO(bundle)).read("manifest.json"))
    assert (name, len(manifest["segments"])) == ("spotter.zip", 3)


@pytest.mark.parametrize("packed", [str.encode, lambda text: gzip.compress(text.encode())])
def test_a_failed_build_shows_its_cause_on_the_source_line(site, visit, packed):
    build = site.build(packed(modules.FOURIER), single_engine=True)
    tab = visit(site, f"builds/{build['id']}")
    tab.expect_status("Failed")
    problem = tab.page.locator(".problem")
    expect(problem).to_contain_text(build["error"]["causes"][0]["message"])
    expect(problem.locator(".source code").first).to_have_text(modules.FOURIER.split("\n")[1])
    expect(problem.locator("mark").first).to_have_text("stablehlo.fft")
    expect(tab.page.get_by_role("link", name="Download")).to_have_count(0)


def test_a_module_that_does_not_parse_can_be_mended_and_dropped_again(site, visit):
    tab = visit(site, "new")
    tab.tolerate("422")
    tab.upload("model.mlir", MISSPELT)
    expect(tab.section("Shapes").get_by_role("alert")).to_contain_text("stablehlo.tangent_h")
    tab.button("Build").click()
    expect(tab.button("Read it again")).to_be_focused()

    carried = tab.page.evaluate_handle(
        """text => {
            const carried = new DataTransfer();
            carried.items.add(new File([text], "model.mlir"));
            return carried;
        }""",
        modules.DYNAMIC,
    )
    tab.page.dispatch_event(".drop", "drop", {"dataTransfer": carried})
    expect(tab.section("Shapes")).to_contain_text("in0: f32[?, 4]")
    expect(tab.section("Shapes").get_by_role("alert")).to_have_count(0)


def test_axes_given_one_name_share_their_bounds(site, visit):
    tab = visit(site, "new")
    tab.upload("sum.mlir", TWO_INPUTS)
    tab.button("Build").click()
    expect(largest := tab.field("Largest in0_0")).to_be_focused()
    tab.field("Usual in0_0").fill("9")
    largest.fill("7")
    tab.button("Build").click()
    expect(largest).to_have_accessible_description("Needs smallest ≤ usual ≤ largest.")

    tab.field("Usual in0_0").fill("3")
    for axis in ("in0_0", "in1_0"):
        tab.field(f"Name of {axis}").fill("rows")
    tab.button("Preview the plan").click()
    expect(tab.page.locator(".edge-label")).to_contain_text(["f32[rows, 4]≤ [7, 4]"] * 3)
    tab.button("Build").click()
    options = site.finish(tab.build)["options"]
    assert options["dims"] == {"rows": {"min": 1, "opt": 3, "max": 7}}
    assert options["dim_names"] == {"in0": ["rows", None], "in1": ["rows", None]}


def test_samples_labels_and_typed_options_go_with_the_build(site, visit):
    tab = visit(site, "new")
    tab.upload("model.mlir", modules.tiny())
    tab.page.get_by_text("Labels and other options").click()
    tab.upload("wrong.npz", modules.npz(x=modules.X, out0=np.full(4, 9, "f4")), "Samples (.npz)")
    tab.field("Labels").fill("team=vision, run = 7")
    tab.field("Other options, as JSON").fill('{"input_names": ["x"], "tf32": true}')
    tab.field("Other options, as JSON").blur()
    expect(tab.section("Shapes")).to_contain_text("x: f32[4]")
    tab.button("Build").click()

    tab.expect_status("Failed")
    expect(tab.section("Checks")).to_contain_text("FailedSample 0 against its expected outputs")
    expect(tab.section("Details")).to_contain_text("tf32: true")
    assert site.get(tab.build)["labels"] == {"team": "vision", "run": "7"}


def test_the_gate_of_a_check_its_figures_and_the_engine_that_it_keeps(site, visit):
    tab = visit(site, "new")
    tab.upload("model.mlir", modules.tiny())
    tab.page.get_by_text("Labels and other options").click()
    infinite = modules.npz(in0=modules.X, out0=np.full(4, np.inf, "f4"))
    tab.upload("wrong.npz", infinite, "Samples (.npz)")
    tab.field("Relative tolerance of the check").fill("0.01")
    tab.field("Thresholds of the check").fill("out0:min_cosine=0.9, top_k=2")
    tab.field("Keep the engine if its check fails").check()
    tab.button("Build").click()

    tab.expect_status("Failed")
    expect(tab.section("Checks").get_by_role("cell", name="infinite").first).to_be_visible()
    expect(tab.section("Downloads")).to_contain_text("failed their check")
    expect(tab.section("Downloads").get_by_role("link", name="Engine")).to_be_visible()
    thresholds = {"out0": {"min_cosine": 0.9}, "*": {"top_k": 2}}
    given = {"rtol": 0.01, "thresholds": thresholds, "keep_failed": True}
    assert site.get(tab.build)["options"] == given


def test_an_inconclusive_check_shows_beside_the_builds_status(site, visit):
    build = site.build(modules.ALL_NAN, options={"check": True})
    tab = visit(site, f"builds/{build['id']}")
    expect(tab.page.locator(".byline")).to_contain_text("4 of 4 checks inconclusive")
    expect(tab.section("Checks").get_by_role("listitem").first).to_contain_text("Inconclusive")


def test_weights_take_the_place_of_inputs(site, visit):
    tab = visit(site, "new")
    tab.upload("sum.mlir", TWO_INPUTS.replace("?", "2"))
    expect(inputs := tab.section("Shapes").locator(".chip")).to_have_count(2)
    tab.upload(
        "w.npz", modules.npz(arg1=np.ones((2, 4), "f4")), "Weights (.safetensors, shards or .npz)"
    )
    expect(inputs).to_have_text(["in0: f32[2, 4]"])
    tab.button("Build").click()
    tab.expect_status("Succeeded")
    expect(tab.field("Command")).to_contain_text("-F weights=@")


def test_a_plan_of_5000_ops_is_drawn_a_little_at_a_time(site, visit):
    tab = visit(site, "new")
    tab.upload("long.mlir", fft_chain(splits=9, depth=500))
    tab.page.get_by_text("Labels and other options").click()
    tab.field("Ops to run in XLA").fill("fft")
    tab.field("Fail unless it fits one engine").check()
    tab.button("Preview the plan").click()
    expect(tab.segments).to_have_count(19)
    expect(tab.page.get_by_text("This plan needs a bundle")).to_be_visible()
    tab.segments.last.click()
    expect(ops := tab.section("Ops").locator(".op")).to_have_count(100)
    assert tab.page.locator("*").count() < 2000

    tab.section("Ops").get_by_role("button", name="Show more").click()
    expect(ops).to_have_count(200)
    tab.field("Filter ops").fill("add")
    expect(ops).to_have_count(1)


def test_only_a_classic_engine_is_offered_to_triton(site, visit):
    build = site.build(modules.tiny())
    tab = visit(site, f"builds/{build['id']}")
    expect(tab.section("Downloads")).to_contain_text("Engine")
    expect(tab.section("Downloads")).not_to_contain_text("Triton")
    relabel_as_classic(site, build)
    tab.page.reload()
    repository = site.fetch(build, "triton").content
    assert tab.download("Triton repository") == ("model.triton.zip", repository)
    expect(tab.section("Kernels")).to_contain_text("Only TensorRT for RTX lists its kernels.")


def test_the_form_asks_for_half_precision(site, visit):
    tab = visit(site, "new")
    tab.upload("tiny.mlir", modules.tiny())
    half = tab.page.get_by_label("Half precision between products")
    expect(half).to_be_disabled()
    tab.page.get_by_label("Precision of matrix products").select_option("bf16")
    half.check()
    tab.field("Ops and source lines to keep in f32").fill(" tanh, tiny.mlir:3,")
    tab.button("Build").click()
    wanted = {"precision": "bf16", "activations": "half", "keep_fp32": ["tanh", "tiny.mlir:3"]}
    assert site.finish(tab.build)["options"] == wanted


def test_the_form_has_a_field_for_every_option(site, visit):
    tab = visit(site, "new")
    tab.upload("tiny.mlir", modules.tiny())
    tab.page.get_by_text("Labels and other options").click()
    fields = {name: tab.page.get_by_label(x.title) for name, x in Options.model_fields.items()}
    # These show once they apply, which test_quantization.py covers.
    later = {name for name, each in ARGUMENTS.items() if each.section == "Quantization"}
    for name in fields.keys() - {"backend", "gpu", "dims", "dim_names", *later}:
        expect(fields[name]).to_be_visible()

    fields["input_names"].fill("x")
    fields["input_names"].blur()
    expect(tab.section("Shapes")).to_contain_text("x: f32[4]")
    fields["fallback"].uncheck()
    fields["optimization_level"].fill("0")
    fields["print_after"].fill("lower, convert")
    fields["compute_capabilities"].fill("86, 8.9")
    tab.button("Build").click()
    expect(fields["compute_capabilities"]).to_be_focused()
    fields["compute_capabilities"].fill("86, 89")
    fields["profiles"].fill(json.dumps(profiles := [{"x": {"min": [4], "opt": [4], "max": [4]}}]))
    tab.button("Build").click()

    assert site.finish(tab.build)["options"] == {
        "input_names": ["x"],
        "fallback": False,
        "optimization_level": 0,
        "print_after": ["lower", "convert"],
        "compute_capabilities": [86, 89],
        "profiles": profiles,
    }
    tab.page.get_by_text("The graph after convert").click()
    expect(tab.page.get_by_text("network @segment_0(%x: f32[4])")).to_be_visible()
