"""The plan says why a model splits, and its filter finds a source line's ops."""

import jax
import jax.numpy as jnp
import pytest
from playwright.sync_api import expect

from hlo2trt.runs import KernelTime
from tests.conversions.ops.test_data_sizes import BOUNDS, UNPADDED, on_the_first_rows
from tests.harness import export, normal
from tests.plan.test_locations import line_of
from tests.service.reports import attach, benchmark, timing

pytestmark = pytest.mark.slow

PHONE = {"width": 375, "height": 800}


def eigenvalues(x, _):
    return x + jnp.linalg.eigvals(x).real, None


def looping(x):
    return jax.lax.scan(eigenvalues, x @ x, length=3)[0] @ x


def fits(tab):
    return tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_call_in_a_private_function_in_a_loop_has_its_target_and_the_users_line(site, visit):
    module = bytes(export(looping, normal(4, 4), platform="cpu").serialize())
    place = f"{__file__}:{line_of(eigenvalues, 'return')}:"
    tab = visit(site, f"builds/{site.build(module)['id']}", viewport=PHONE)
    expect(tab.segments.nth(1)).to_contain_text("@lapack_sgeev_ffi")
    tab.segments.first.click()
    tab.button("stablehlo.custom_call @lapack_sgeev_ffi").click()
    why = tab.section("Why it runs in XLA")
    for words in (place, "only its own library computes it", "the whole loop", "Called from"):
        expect(why).to_contain_text(words)
    assert fits(tab)

    failed = site.build(module, single_engine=True, options={"fallback": False})
    tab.go(f"builds/{failed['id']}")
    problem = tab.page.locator(".problem")
    for words in (place, "@lapack_sgeev_ffi", "Fail unless it fits one engine", "Allow XLA"):
        expect(problem).to_contain_text(words)
    expect(problem).not_to_contain_text("/v1/")
    assert fits(tab)


def test_a_second_engine_says_which_size_it_waits_for(site, visit):
    build = site.build(on_the_first_rows(UNPADDED["a matrix"]), options={"profiles": [BOUNDS]})
    tab = visit(site, f"builds/{build['id']}")
    expect(tab.segments).to_contain_text(["TensorRT", "waits for a size from data"])
    why = tab.section("Why it is a separate engine")
    expect(why.locator("mark")).to_have_text(
        ["stablehlo.set_dimension_size", "stablehlo.triangular_solve"]
    )
    expect(why).to_contain_text("cannot ignore padding")


PLACES = {
    "sine": '"src/model.py":20:4',
    "cosine": '"src/model.py":120:4',
    "tanh": '"src/model.py":200:20',
    "floor": '"src/my_model.py":20:4',
    "ceil": '"src/model.py":2:0',
    "abs": '"src/model.py":21:4',
}
FOUND = {
    "line 20": ["sine", "floor", "exponential"],
    " LINE  20 ": ["sine", "floor", "exponential"],
    ":20": ["sine", "floor", "exponential"],
    "model.py:20": ["sine", "exponential"],
    "src/model.py:20:4": ["sine"],
    "floor line 20": ["floor"],
    "lines 20-21": ["sine", "floor", "abs", "exponential"],
    "line 2 line 120": ["cosine", "ceil"],
    "my_model.py:": ["floor"],
    "line 0": [],
}


@pytest.fixture(scope="module")
def many_lines(site):
    """Every op has a shape of 20. The last is in a loop, in a segment of its own."""
    x = "tensor<20xf32>"
    chain = "\n".join(
        f"%{k + 1} = stablehlo.{name} %{k} : {x} loc({place})"
        for k, (name, place) in enumerate(PLACES.items())
    )
    module = f"""func.func @main(%0: {x}, %go: tensor<i1>) -> {x} {{
      {chain}
      %r = stablehlo.while(%y = %6) : {x} cond {{ stablehlo.return %go : tensor<i1> }} do {{
        %z = stablehlo.exponential %y : {x} loc("src/model.py":20:9)
        stablehlo.return %z : {x}
      }} loc("src/model.py":30:4)
      return %r : {x}
    }}"""
    return site.build(module, options={"force_fallback": ["while"]})


def test_the_filter_finds_exactly_a_lines_ops_in_every_segment(site, visit, many_lines):
    tab = visit(site, f"builds/{many_lines['id']}?segment=0")
    names = tab.section("Ops").locator(".op-name")
    for typed, found in FOUND.items():
        tab.field("Filter ops").fill(typed)
        expect(names).to_have_text(found)

    tab.field("Filter ops").fill("model.py:20")
    tab.button("segment 1").click()
    expect(tab.section("Selected segment").get_by_role("heading").first).to_have_text("Segment 1")
    expect(names).to_have_text(["exponential", "sine"])
    expect(tab.field("Filter ops")).to_be_focused()


def test_the_filters_of_kernels_find_exactly_a_line(site, visit, many_lines):
    places = [{"file": "model.py", "line": k} for k in range(1, 300)]
    timed = [KernelTime(segment=0, name="kernel_20", seconds=1e-6, source=x) for x in places]
    attach(site, many_lines, benchmark(many_lines, profiles=[timing(kernels=timed)]))
    tab = visit(site, "builds")
    report = site.fetch(many_lines, "kernels").json()
    first = report["estimate"]["lines"][0]
    report["estimate"]["lines"] = [first | {"source": place} for place in places]
    tab.page.route("**/kernels?*", lambda route: route.fulfill(json=report))
    tab.go(f"builds/{many_lines['id']}")
    tab.field("Filter lines").fill("line 20")
    expect(tab.section("Kernels").locator(".line-time .name")).to_have_text(["model.py:20"])
    tab.page.get_by_text("299 kernels of").click()
    tab.field("Filter kernels").fill("model.py:20")
    expect(tab.page.locator(".batches > .kernel-time .note")).to_have_text(
        ["segment 0 · model.py:20"]
    )
