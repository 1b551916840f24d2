"""What a build's page and the list show of attached reports."""

import json
import math
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from hlo2trt import Options
from hlo2trt.kernels import SourceLine
from hlo2trt.runs import KernelTime
from tests.gpu_machine.pretending import gpu, pretend
from tests.service.harness import environment
from tests.service.modules import X, npz, tiny
from tests.service.reports import GPU, attach, benchmark, sample, timing, verification

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b>bold"
NOT_RUN = "No engine of this build has been run."


def test_from_never_run_to_failed_on_a_gpu_and_back(site, visit):
    build = site.build(tiny(), samples=[sent := npz(in0=X)])
    attach(site, build, verification(build, gpu=None))
    tab = visit(site, f"builds/{build['id']}")
    card, warning = tab.section("On a GPU"), tab.page.locator("main").get_by_role("alert")
    expect(card).to_contain_text("simulator: no engine ran")
    expect(card).to_contain_text(NOT_RUN)
    for command in "verify", "bench":
        line = f"hlo2trt {command} {build['id']} --server {site.url} --attach"
        expect(tab.field(f"Command to {command}")).to_have_text(line)
    expect(warning).to_have_count(0)
    assert tab.download("Sample 0")[1] == sent

    wrong = sample("failed", MARKUP, max_abs_error=math.inf, detail=f"out0 is {MARKUP}")
    named = GPU.model_copy(update={"name": f"GPU {MARKUP}"})
    said = {"gpu": named, "notes": [MARKUP], "versions": {MARKUP: MARKUP}}
    failed = verification(build, "failed", samples=[sample(), wrong], **said)
    attach(site, build, failed)
    expect(warning).to_contain_text(f"This build's bundle failed on GPU {MARKUP}")
    expect(card).not_to_contain_text(NOT_RUN)
    report = card.locator(".reports > details").first
    expect(report).to_contain_text("2 samples: 1 failed, 1 passed.")
    expect(report.locator("tbody tr")).to_have_text(
        ["out0expectedFailedinfinite", "out0simulatedPassed3.0e-8"]
    )
    expect(report).to_contain_text(f"Beside expected: out0 is {MARKUP}")
    expect(tab.page.locator("main img, main b:text('bold')")).to_have_count(0)

    attach(site, build, verification(build))
    again = site.http.post(f"/v1/builds/{build['id']}/retry").json()
    tab.go(f"builds/{again['id']}")
    expect(warning).to_contain_text(f"The same bundle, from build {build['id']}, failed")
    tab.go(f"builds?search={build['id']}")
    expect(tab.rows).to_contain_text("Failed on a GPU")

    tab.go(f"builds/{build['id']}")
    tab.button("Show the report").click()
    report = card.locator(".reports > details").nth(1)
    with tab.page.expect_download() as started:
        report.get_by_role("link", name="Download as JSON").click()
    assert json.loads(started.value.path().read_text()) == failed.model_dump(mode="json")
    report.get_by_role("button", name="Delete this report").click()
    tab.page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(warning).to_have_count(0)
    tab.go(f"builds?search={build['id']}")
    expect(tab.rows).to_contain_text("Verified on a GPU")


def test_a_benchmark_of_thousands_of_kernels_on_a_phone(site, visit):
    build = site.build(tiny())
    kernels = [
        KernelTime(
            segment=0,
            name=f"kernel_{k}_{'long' * 30}",
            seconds=k * 1e-8 if k else None,
            estimated_seconds=2e-6,
            source=SourceLine(file=f"src/{MARKUP}.py", line=k + 1),
        )
        for k in range(5000)
    ]
    profile = timing(entry=MARKUP, sizes={"batch": 2**60}, kernels=kernels, estimated_seconds=1e-4)
    attach(site, build, benchmark(build, profiles=[profile], estimated_on="L4"))
    tab = visit(site, f"builds/{build['id']}", viewport={"width": 360, "height": 800})
    card = tab.section("On a GPU")
    expect(card).to_contain_text("Load1.5 sMemory1.5 GiB on the GPU · 700 MiB on the host")
    expect(card).to_contain_text("It has no samples to verify.")
    latencies = ["1 ms", "2 ms", "3 ms", "4 ms", "5 ms", "2.5 ms"]
    expect(card.locator("td")).to_have_text(
        [f"{MARKUP}, profile 0batch={2**60}", *latencies, "100 µs", "812.5", "250 ms", "200"]
    )

    card.get_by_text("5,000 kernels of").click()
    rows = card.locator(".batches > .kernel-time")
    expect(rows).to_have_count(20)
    expect(rows.first).to_contain_text(".py:5000Measured: 50 µsEstimated: 2 µs")
    tab.field("Filter kernels").fill("KERNEL_0_")
    expect(rows).to_contain_text(["Measured: \N{EN DASH}Estimated: 2 µs"])
    expect(tab.page.locator("main img, main b:text('bold')")).to_have_count(0)
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_form_asks_for_both_options_and_the_commands_attach(deploy, visit, monkeypatch):
    pretend(monkeypatch, gpu("NVIDIA L4"))
    tab = visit(service := deploy(workers=1), "new")
    tab.upload("model.mlir", tiny())
    tab.page.get_by_text("Labels and other options").click()
    asked = dict.fromkeys(["verifiable", "check_on_gpu", "simulatable"], True)
    for name in asked:
        tab.field(Options.model_fields[name].title).check()
    tab.button("Preview the plan").click()
    expect(tab.segments).to_have_count(1)
    tab.button("Build").click()
    tab.expect_status("Succeeded")
    assert service.get(tab.build)["options"] == asked
    assert tab.download("Download bundle")[0] == "model.zip"
    card = tab.section("On a GPU")
    expect(card).to_contain_text("Its worker ran its engines on a GPU")
    expect(card).not_to_contain_text(NOT_RUN)

    for command, more in {"verify": [], "bench": ["--calls", "5"]}.items():
        words = tab.field(f"Command to {command}").inner_text().split()
        line = [sys.executable, "-m", *words, "--simulate", *more]
        subprocess.run(line, env=environment(), check=True, timeout=120)
    expect(card.get_by_text("simulator: no engine ran")).to_have_count(2)
    expect(card).to_contain_text("1 kernel of profile 0")
    expect(card.get_by_role("cell", name="simulated", exact=True)).to_be_visible()
