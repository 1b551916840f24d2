"""The New build form never loses what the user gave it, and says what it needs."""

import json
import os

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.service import modules
from tests.service.harness import until

pytestmark = pytest.mark.slow

WEIGHTS, SAMPLES = "Weights (.safetensors, shards or .npz)", "Samples (.npz)"
OTHERS, MORE = "Other options, as JSON", "Labels and other options"
PRECISION = "Precision of matrix products"

WEIGHED = """\
func.func @main(%w: tensor<4xf32>, %a: tensor<?x4xf32>, %b: tensor<?x4xf32>)
    -> (tensor<4xf32>, tensor<?x4xf32>, tensor<?x4xf32>) {
  %0 = stablehlo.tanh %w : tensor<4xf32>
  %1 = stablehlo.tanh %a : tensor<?x4xf32>
  %2 = stablehlo.abs %b : tensor<?x4xf32>
  return %0, %1, %2 : tensor<4xf32>, tensor<?x4xf32>, tensor<?x4xf32>
}
"""
COUNTING = """\
func.func @main(%n: tensor<1xi32>) -> tensor<?xf32> {
  %0 = stablehlo.dynamic_iota %n, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
"""
ONES = modules.npz(arg0=np.ones(4, "f4"))


def span(low, usual, high):
    return {"min": low, "opt": usual, "max": high}


def chosen(tab):
    return tab.page.locator(".files .name")


def submitted(site, tab):
    tab.button("Build").click()
    return site.finish(tab.build)


def request_of(build):
    parts = "name module more_modules weights samples file_names labels options single_engine"
    return {part: build.get(part) for part in parts.split()}


def drop_under(field, files):
    field.evaluate(
        """(field, files) => {
            const dataTransfer = new DataTransfer();
            for (const [name, bytes] of Object.entries(files)) {
                dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
            }
            field.scrollIntoView();
            const { left, bottom } = field.getBoundingClientRect();
            const [clientX, clientY] = [left + 60, bottom + 4];
            const where = { dataTransfer, clientX, clientY, bubbles: true, cancelable: true };
            document.elementFromPoint(clientX, clientY).dispatchEvent(new DragEvent("drop", where));
        }""",
        {name: [*data] for name, data in files.items()},
    )


def test_a_failed_build_is_edited_and_built_again(site, visit):
    tab = visit(site, "new")
    tab.upload("model.mlir", WEIGHED)
    tab.upload("w.npz", ONES, WEIGHTS)
    tab.upload("wrong.npz", modules.npz(nothing=modules.X), SAMPLES)
    tab.field("Largest in0_0").fill("7")
    tab.field("Name of in1_0").fill("rows")
    tab.field("Largest in1_0").fill("9")
    tab.page.get_by_role("combobox", name=PRECISION).select_option("bf16")
    tab.field("Fail unless it fits one engine").check()
    tab.page.get_by_text(MORE).click()
    tab.field("Labels").fill("team=vision")
    first = submitted(site, tab)
    assert first["status"] == "failed"

    tab.page.get_by_role("link", name="Edit and build again").first.click()
    expect(chosen(tab)).to_have_text(["model.mlir", "w.npz", "wrong.npz"])
    expect(tab.field("Name of in1_0")).to_have_value("rows")
    expect(tab.field("Largest in1_0")).to_have_value("9")
    expect(tab.field(OTHERS)).to_have_value("")
    expect(tab.section("Why that build failed")).to_contain_text(first["error"]["title"])
    assert request_of(submitted(site, tab)) == request_of(first)

    tab.page.go_back()
    tab.button("Remove wrong.npz").click()
    mended = submitted(site, tab)
    assert (mended["status"], mended["options"]) == ("succeeded", first["options"])


@pytest.mark.parametrize(
    "options",
    [
        {
            "keep_fp32": ["a,b"],
            "block_size": 16,
            "workspace_bytes": 2**62 + 1,
            "thresholds": {"*": {"min_cosine": 0.5}, "out1": {}},
            "input_names": {"in1": "a"},
            "dims": {"batch": span(1, 2, 3), "stray": span(1, 1, 1)},
        },
        {"entries": {"few": {"dims": {"in1_0": span(1, 1, 2), "in2_0": span(1, 1, 2)}}}},
    ],
    ids=["that no field can say", "of entries"],
)
def test_the_options_of_any_build_come_back(site, visit, options):
    first = site.build(WEIGHED, options=options, label="note=a, b")
    tab = visit(site, f"new?from={first['id']}")
    with tab.page.expect_response("**/v1/builds") as reply:
        tab.button("Build").click()
    assert request_of(reply.value.json()) == request_of(first)


def test_the_form_outlasts_other_pages_a_reload_and_the_editing_of_a_build(site, visit):
    other = site.build(modules.tiny(), name="other.mlir")
    tab = visit(site, "new")
    tab.upload("model.mlir", modules.DYNAMIC)
    tab.field("Largest in0_0").fill("6")
    tab.go(f"new?from={other['id']}")
    expect(chosen(tab)).to_have_text(["other.mlir"])
    tab.go("builds")
    tab.go("new")
    tab.page.reload()
    expect(tab.field("Largest in0_0")).to_have_value("6")
    assert submitted(site, tab)["options"] == {"dims": {"in0_0": span(1, 6, 6)}}
    tab.go("new")
    expect(tab.field("Module file")).to_be_attached()
    expect(chosen(tab)).to_have_count(0)


def test_a_file_that_changed_on_disk_is_asked_for_again(site, visit, tmp_path):
    def write(text, age):
        path.write_text(text)
        os.utime(path, (age, age))

    path = tmp_path / "model.mlir"
    write("", 0)
    tab = visit(site, "new")
    tab.tolerate("422")
    tab.field("Module file").set_input_files(path)
    expect(tab.section("Shapes")).to_contain_text("model.mlir: It is empty.")
    write(modules.DYNAMIC.replace("tanh", "tangent"), 1000)
    tab.upload("w.npz", b"", WEIGHTS)
    tab.field("Module file").set_input_files(path)
    expect(tab.field("Choose the weights again")).to_be_attached()
    tab.button("Remove w.npz").click()
    expect(tab.section("Shapes").get_by_role("alert")).to_contain_text("tangent")
    write(modules.DYNAMIC, 2000)
    tab.button("Read it again").click()
    expect(tab.section("Shapes")).to_contain_text("model.mlir: It has changed on disk")
    tab.field("Choose the module again").set_input_files(path)
    tab.field("Name of in0_0").fill("rows")
    tab.field("Largest in0_0").fill("5")

    # The uploaded copy is no longer what the user has, so it is not built unasked.
    write(modules.DYNAMIC.replace("tanh", "abs"), 3000)
    tab.button("Build").click()
    expect(again := tab.field("Choose model.mlir again")).to_be_focused()
    again.set_input_files(path)
    expect(tab.field("Largest in0_0")).to_have_value("5")
    build = submitted(site, tab)
    assert build["options"]["dims"] == {"rows": span(1, 5, 5)}
    assert "abs" in site.fetch(build, "plan").text


def test_bounds_stay_with_their_input(site, visit):
    tab = visit(site, "new")
    tab.upload("model (1).mlir", WEIGHED)
    tab.field("Largest in1_0").fill("7")
    tab.field("Largest in2_0").fill("9")
    tab.upload("w.npz", ONES, WEIGHTS)
    expect(tab.field("Largest in0_0")).to_have_value("7")
    expect(tab.field("Largest in1_0")).to_have_value("9")
    tab.page.get_by_text(MORE).click()
    tab.field("Names of the inputs").fill("a, b")
    tab.field("Names of the inputs").blur()
    expect(tab.field("Largest a_0")).to_have_value("7")

    # As two entries, one of which is new.
    tab.page.get_by_label("Add an entry").set_input_files(
        {"name": "next.mlir", "mimeType": "", "buffer": WEIGHED.encode()}
    )
    expect(tab.field("Largest model__1__b_0")).to_have_value("9")
    for axis in ("next_a_0", "next_b_0"):
        tab.field(f"Largest {axis}").fill("2")
    build = submitted(site, tab)
    assert build["status"] == "succeeded"
    largest = {name: each["max"] for name, each in build["options"]["dims"].items()}
    assert largest == {"model__1__a_0": 7, "model__1__b_0": 9, "next_a_0": 2, "next_b_0": 2}
    tab.page.go_back()
    expect(tab.field("Largest model__1__b_0")).to_have_value("9")
    assert request_of(submitted(site, tab)) == request_of(build)


def test_a_preview_is_stale_while_the_form_differs(site, visit):
    tab = visit(site, "new")
    tab.upload("model.mlir", modules.DYNAMIC)
    tab.field("Largest in0_0").fill("6")
    tab.button("Preview the plan").click()
    expect(tab.segments).to_have_count(1)
    notice = tab.page.get_by_text("This preview is stale")
    for largest, count in {"60": 1, "6": 0, "six": 1}.items():
        tab.field("Largest in0_0").fill(largest)
        expect(notice).to_have_count(count)
    tab.field("Largest in0_0").fill("6")
    tab.page.get_by_role("combobox", name=PRECISION).select_option("fp16")
    tab.button("Preview again").click()
    expect(notice).to_have_count(0)
    tab.page.route("**/v1/blobs", lambda _: None, times=1)
    tab.upload("unsent.npz", ONES, WEIGHTS)
    expect(notice).to_be_visible()
    tab.button("Remove unsent.npz").click()
    expect(notice).to_have_count(0)
    tab.upload("model.mlir", modules.DYNAMIC.replace("tanh", "abs"))
    expect(notice).to_be_visible()


def test_an_example_takes_its_settings_away_and_each_file_can_be_removed(site, visit):
    tab = visit(site, "new")
    tab.tolerate("422")
    tab.page.get_by_role("button", name="Transformer block").click()
    expect(tab.field("Largest batch")).to_have_value("16")
    expect(check := tab.field("Check the outputs against XLA's")).to_be_checked()
    tab.upload("w.npz", modules.npz(stranger=modules.X), WEIGHTS)
    tab.upload("mine.mlir", modules.DYNAMIC)
    expect(tab.section("Shapes").get_by_role("alert")).to_contain_text("stranger")
    expect(check).not_to_be_checked()
    tab.button("Remove w.npz").click()
    tab.field("Largest in0_0").fill("3")
    tab.button("Remove mine.mlir").click()
    expect(tab.section("Shapes")).to_have_count(0)
    tab.upload("mine.mlir", modules.DYNAMIC)
    build = submitted(site, tab)
    assert (build["weights"], build["options"]) == (None, {"dims": {"in0_0": span(1, 3, 3)}})


def test_an_option_that_is_set_twice_is_a_conflict(site, visit):
    tab = visit(site, "new")
    tab.upload("model.mlir", modules.DYNAMIC)
    tab.field("Largest in0_0").fill("3")
    tab.page.get_by_text(MORE).click()
    others, precision = tab.field(OTHERS), tab.page.get_by_role("combobox", name=PRECISION)
    tab.field("Entries").fill("main:in0_0=1:64, rest")
    expect(tab.section("Shapes")).to_contain_text("bounds of their own do not use these: main.")
    tab.field("Entries").fill("")
    others.fill('{"precision": "fp16"}')
    expect(tab.section("Options")).to_contain_text('Other options set precision to "fp16".')
    precision.select_option("bf16")
    tab.button("Build").click()
    expect(precision).to_be_focused()
    expect(others).to_have_accessible_description(
        f"“{PRECISION}” sets precision too. Keep one of the two."
    )
    others.fill(json.dumps({"precision": "bf16", "dims": {"in0_0": "1:8"}}))
    tab.button("Build").click()
    expect(tab.field("Largest in0_0")).to_be_focused()
    tab.field("Largest in0_0").fill("")
    options = submitted(site, tab)["options"]
    assert options == {"precision": "bf16", "dims": {"in0_0": span(1, 8, 8)}}


def test_each_file_is_uploaded_once_with_a_bar_in_view_and_cancel(site, visit):
    tab = visit(site, "new", viewport={"width": 375, "height": 600})
    sent, held = [], []
    tab.page.on("request", lambda each: each.method == "POST" and sent.append(each))
    tab.upload("model.mlir", WEIGHED)
    for axis in ("in1_0", "in2_0"):
        tab.field(f"Largest {axis}").fill("2")
    tab.page.route("**/v1/blobs", lambda route: held.append(route), times=1)
    tab.upload("w.npz", ONES, WEIGHTS)
    tab.button("Build").click()
    for top in (0, 10_000):
        tab.page.evaluate("top => scrollTo(0, top)", top)
        expect(tab.page.locator(".bar .meter")).to_be_in_viewport(ratio=1)
    until(lambda: tab.page.wait_for_timeout(10) or held)
    with tab.page.expect_event("requestfailed"):
        tab.button("Cancel").click()
    expect(tab.section("Module")).to_contain_text("Its upload was cancelled.")

    tab.button("Upload w.npz").click()
    tab.button("Preview the plan").click()
    expect(tab.segments).to_have_count(1)
    assert submitted(site, tab)["status"] == "succeeded"
    paths = [each.url.rpartition("/")[2] for each in sent]
    assert paths == ["blobs", "signatures", "blobs", "blobs", "signatures", "plans", "builds"]
    assert not any("func.func" in each.post_data for each in sent if "blobs" not in each.url)

    # Taking a file away withdraws the build that waited for it.
    tab.page.go_back()
    del sent[:], held[:]
    tab.page.route("**/v1/blobs", lambda route: held.append(route), times=2)
    tab.upload("wrong.npz", ONES, SAMPLES)
    tab.button("Build").click()
    expect(follows := tab.page.get_by_text("The build follows.")).to_be_visible()
    until(lambda: tab.page.wait_for_timeout(10) or held)
    tab.button("Remove wrong.npz").click()
    expect(follows).to_have_count(0)

    # One that turns out to lack something says so on whatever page is open.
    tab.upload("right.npz", ONES, SAMPLES)
    tab.button("Build").click()
    expect(follows).to_be_visible()
    tab.field("Largest in0_0").fill("two")
    tab.go("builds")
    until(lambda: tab.page.wait_for_timeout(10) or held[1:])[0].continue_()
    tab.page.get_by_role("link", name="See why").click()
    expect(tab.section("Shapes")).to_contain_text("Write a whole number")
    assert not any(each.url.endswith("builds") for each in sent)


def test_an_evicted_file_is_sent_again_or_asked_for(site, visit):
    def evict_once():
        problem = {"title": "Missing", "code": "blob_missing", "detail": "Upload it."}
        reply = {"status": 422, "content_type": "application/problem+json"}
        tab.page.route("**/v1/plans", lambda x: x.fulfill(**reply, json=problem), times=1)
        tab.page.route("**/v1/blobs/*", lambda route: route.fulfill(status=404), times=1)

    tab = visit(site, "new")
    tab.tolerate("(422|404)")
    tab.upload("model.mlir", modules.tiny())
    expect(tab.section("Shapes")).to_contain_text("in0")
    evict_once()
    with tab.page.expect_request("**/v1/blobs"):
        tab.button("Preview the plan").click()
    expect(tab.segments).to_have_count(1)

    tab.page.reload()  # The page no longer has the file.
    evict_once()
    tab.button("Preview the plan").click()
    expect(tab.field("Choose model.mlir again")).to_have_accessible_description(
        "The service no longer holds it."
    )


def test_an_input_that_decides_a_shape_is_asked_for_its_values(site, visit):
    tab = visit(site, "new")
    tab.upload("count.mlir", COUNTING)
    expect(tab.section("Shapes")).to_contain_text("The values of in0 decide a shape")
    tab.field("Largest value of in0").fill("8, 8")
    expect(tab.section("Shapes")).to_contain_text("Write one number.")
    tab.field("Largest value of in0").fill("8")
    tab.page.keyboard.press("Enter")
    build = site.finish(tab.build)
    assert build["segments"] == ["tensorrt"]
    assert build["options"] == {"value_bounds": {"in0": span([1], [8], [8])}}
    tab.page.go_back()
    expect(tab.field("Largest value of in0")).to_have_value("8")


def test_a_dropped_file_goes_to_the_nearest_field_that_takes_it(site, visit):
    tab = visit(site, "new")
    tab.tolerate("422")
    module, weights, samples = (
        tab.page.locator(f"[data-role={role}]") for role in ("module", "weights", "samples")
    )
    drop_under(samples, {"first.bin": WEIGHED.encode(), "s.npz": ONES})
    expect(module.locator(".name")).to_have_text(["first.bin"])
    drop_under(weights, {"model.jaxexport": WEIGHED.encode()})
    drop_under(weights, {"w.npz": ONES})
    drop_under(module, {"more.safetensors": b"?", "model.safetensors.index.json": b"{}"})
    expect(tab.page.get_by_text("Left out model.safetensors.index.json")).to_be_visible()
    drop_under(weights, {"last.bin": b"?"})
    expect(module.locator(".name")).to_have_text(["model.jaxexport"])
    expect(weights.locator(".name")).to_have_text(["w.npz", "more.safetensors", "last.bin"])
    expect(samples.locator(".name")).to_have_text(["s.npz"])


def test_300_inputs_are_a_short_list_with_a_search(site, visit):
    arguments = ", ".join(f"%x{k}: tensor<?x{k + 1}xf32>" for k in range(300))
    body = "%y = stablehlo.abs %x0 : tensor<?x1xf32>\nreturn %y : tensor<?x1xf32>"
    tab = visit(site, "new")
    tab.upload("wide.mlir", f"func.func @main({arguments}) -> tensor<?x1xf32> {{\n{body}\n}}")
    tab.field("Search the inputs").fill("in271:")
    expect(tab.field("Inputs").get_by_role("listitem")).to_have_text(["in271: f32[?, 272]"])
    expect(tab.page.locator(".dimension")).to_have_count(1)
    tab.button("Give axis 0 of 300 inputs one name").click()
    tab.button("Build").click()
    expect(largest := tab.field("Largest in0_0")).to_be_focused()
    assert tab.section("Shapes").bounding_box()["height"] < 900
    largest.fill("4")
    with tab.page.expect_request("**/v1/plans") as sent:
        tab.button("Preview the plan").click()
    options = sent.value.post_data_json["options"]
    assert (options["dims"], len(options["dim_names"])) == ({"in0_0": span(1, 4, 4)}, 299)
