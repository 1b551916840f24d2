"""Comparing bundles, from manifests that are written out here and from those of old releases."""

import json
from pathlib import Path

import numpy as np
import pytest

import hlo2trt
from hlo2trt import roofline, summaries
from hlo2trt.errors import InvalidBundleError, InvalidRequestError
from hlo2trt.figures import Digests
from hlo2trt.quantization import Quantization, QuantizedLayer
from hlo2trt.report import Check, OutputCheck
from hlo2trt_service.cli.diff import as_text
from tests.client.manifests import manifest, tensor, write_bundle
from tests.client.test_roofline import kernel, report

STORED = Path(__file__).parents[1] / "compatibility/stored"
DIGESTS = Digests(module="a" * 64, weights="b" * 64, constants=None)


@pytest.fixture
def bundle(tmp_path):
    def write(name, *, moved=1000, runs_on=(), inputs=("x",), **fields):
        listed = report(kernel(1, bytes=moved), compute_capabilities=[*runs_on])
        fields = {"digests": DIGESTS, "kernels": {"main": summaries.of_kernels(listed)}} | fields
        described = manifest([tensor(x, 2) for x in inputs], [tensor("y", 2)], **fields)
        return write_bundle(tmp_path / name, described, {"0.bin": b""})

    return write


def row(found, name):
    (only,) = (each for each in found.rows if each.name == name)
    return only


def checked(*errors, verdict="passed", entry=None):
    fields = {"status": "ran", "checked": "network", "reference": "xla", "entry": entry}
    outputs = (
        OutputCheck(name="y", verdict=verdict, relative_error=x, cosine=1 - min(x, 1))
        for x in errors
    )
    return [Check(sample=k, outputs=[output], **fields) for k, output in enumerate(outputs)]


def test_a_few_sums_give_the_estimate_of_any_number_of_kernels():
    random, types = np.random.default_rng(0), [None, "f32", "f16", "i8"]
    sizes = (10 ** random.uniform(3, 8, (400, 2))).astype(int).tolist()
    kernels = [kernel(1, "matmul", types[k % 4], *size) for k, size in enumerate(sizes)]
    listed = report(*kernels, kernel(1, bytes=None, flops=10**9), tf32=True)
    work = summaries.of_kernels(listed).work
    assert len(work) <= 10 * len(types)
    for name, gpu in roofline.GPUS.items():
        whole = roofline.estimated(listed, name).estimate.seconds
        assert roofline.seconds(work, gpu, tf32=True) == pytest.approx(whole, rel=1e-9)


def test_accuracy_is_the_worst_sample_of_each_entry():
    checks = checked(0.123456, 0.01, entry="a, b") + checked(0.5, verdict="failed", entry="b")
    found = summaries.of_checks(checks, ["a", "b", "c"])
    figures = {
        x: (y.verdict, y.samples, y.relative_error, y.cosine)
        for x in found
        for y in [found[x]["y"]]
    }
    assert figures == {"a": ("passed", 2, 0.123, 0.876544), "b": ("failed", 3, 0.5, 0.5)}


def test_only_what_differs_is_marked_and_numbers_get_ratios(bundle):
    layer = {"op": "dot", "source": {}, "shape": [2, 2]}
    types = {"u": "int4", "v": None, "w": "int4"}
    layers = [QuantizedLayer(**layer, name=name, weights=types[name]) for name in "uvwu"]
    changes = {
        "options": {"quantize": "int4-weights", "check": True},
        "quantized": summaries.of_quantization(Quantization(mode="int4-weights", layers=layers)),
        "digests": DIGESTS.model_copy(update={"weights": "c" * 64}),
    }
    a, b = bundle("a", options={"check": True}), bundle("b", moved=250, **changes)
    found = hlo2trt.diff(a, hlo2trt.Bundle(b))
    assert {x.name: (x.b.value, x.ratio) for x in found.rows if x.differs} == {
        "weights": ("c" * 64, None),
        "quantize": ("int4-weights", None),
        "layers with int4 weights": (2, None),
        "layers left unquantized": (1, None),
        "bytes moved": (250, 0.25),
        "estimated time": (250 / 1008e9, 0.25),
    }
    assert [x.name for x in found.rows if x.section == "options"] == ["quantize", "check"]
    assert row(found, "outputs").a.missing == "not checked"
    assert "No row differs." in as_text(hlo2trt.diff(a, a), verbose=False)


def test_time_is_on_a_gpu_that_runs_both(bundle):
    any_gpu, newest = bundle("a"), bundle("b", runs_on=[120, 121])
    found = hlo2trt.diff(any_gpu, newest)
    assert (found.a.gpu, found.b.gpu, row(found, "estimated time").ratio) == ("rtx-5090",) * 2 + (
        1,
    )
    time = row(hlo2trt.diff(any_gpu, newest, gpu="l4"), "estimated time")
    assert (time.a.value, time.b.missing) == (1000 / 300e9, "not built for the L4")
    apart = hlo2trt.diff(bundle("c", runs_on=[75]), newest)
    assert (apart.a.gpu, apart.b.gpu, row(apart, "estimated time").ratio) == (
        "t4",
        "rtx-5090",
        None,
    )
    assert "No known GPU runs both" in apart.notes[0]
    unknown = hlo2trt.diff(any_gpu, bundle("d", runs_on=[121]))
    assert row(unknown, "estimated time").b.missing == "no figures for its GPUs"
    with pytest.raises(InvalidRequestError, match="abacus"):
        hlo2trt.diff(any_gpu, newest, gpu="abacus")


def test_an_infinite_error_stays_json(bundle):
    a, b = (
        bundle(str(x), accuracy=summaries.of_checks(checked(x), ["main"])) for x in (0.1, np.inf)
    )
    found = hlo2trt.diff(a, b)
    json.loads(found.model_dump_json(), parse_constant=pytest.fail)
    assert (row(found, "relative error").b.value, row(found, "relative error").ratio) == (
        "Infinity",
        None,
    )
    assert "infinite" in as_text(found, verbose=False)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_bundle_says_what_it_did_not_record(bundle, version):
    found = hlo2trt.diff(STORED / f"bundle-{version}.zip", bundle("new"))
    assert (row(found, "module").a.missing, row(found, "module").differs) == ("not recorded", None)
    assert row(found, "engines").a.value > 1000
    lacking = {x.a.missing for x in found.rows if x.section in ("kernels", "accuracy")}
    assert lacking - {"no such entry"} == {"not recorded"}
    assert found.notes[0].startswith("A comes from an earlier release")


def test_a_bare_engine_gives_its_size_and_other_files_an_error(bundle, tmp_path):
    (engine := tmp_path / "m.engine").write_bytes(b"vtrt" + bytes(96))
    found = hlo2trt.diff(engine, bundle("b"))
    assert (row(found, "all files").a.value, row(found, "input 0").a.missing) == (
        100,
        "no manifest",
    )
    assert found.notes[0].startswith("A is a bare engine")
    with pytest.raises(InvalidBundleError, match="no such file"):
        hlo2trt.diff(engine, tmp_path / "absent.zip")
    engine.write_text("<html>")
    with pytest.raises(InvalidBundleError, match="an HTML page"):
        hlo2trt.diff(engine, engine)


def test_the_text_folds_what_is_alike_and_steers_no_terminal(bundle):
    names = [f"x{k}" for k in range(30)]
    found = hlo2trt.diff(bundle("a", inputs=names), bundle("b", inputs=[*names, "\x1b[2J\nz"]))
    text = as_text(found, verbose=False)
    assert "\\x1b[2J\\nz" in text and "\x1b[2J" not in text
    assert "23 more that are the same" in text and "x29" not in text
    assert "x29" in as_text(found, verbose=True)
