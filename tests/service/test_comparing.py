"""Comparing builds: by the route, the client and the command, and what they say of targets."""

import json
import sys

import numpy as np
import pytest

from hlo2trt import Client, Diff
from hlo2trt_service.cli import main
from tests.service.modules import X, fresh, lengthy, npz, tiny, weighted

pytestmark = pytest.mark.slow


def diff(service, a, b, **query):
    reply = service.fetch(a, f"diff/{b['id']}", params=query).raise_for_status()
    return Diff.model_validate_json(reply.content)


def cells(found, name):
    (row,) = (each for each in found.rows if each.name == name)
    return tuple(x.missing or x.value for x in (row.a, row.b))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, embedded):
    """The command, in `tmp_path` and with the service."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HLO2TRT_SERVER", raising=False)

    def run(command):
        words = command.replace("SERVER", f"--server {embedded.url}").split()
        monkeypatch.setattr(sys, "argv", ["hlo2trt", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, "".join(capsys.readouterr())

    return run


def test_builds_and_bundles_mix_and_every_way_agrees(embedded, run, tmp_path):
    module = weighted(np.random.default_rng().standard_normal((64, 64)))
    a = embedded.build(module)
    b = embedded.build(module, options={"precision": "fp16", "compute_capabilities": [86]})
    found = diff(embedded, a, b)
    assert [x.differs for x in found.rows if x.section == "model"] == [False, False]
    assert cells(found, "precision") == ("fp32", "fp16")
    assert (found.a.gpu, found.b.gpu, diff(embedded, a, b, gpu="a10").b.gpu) == (
        "rtx-3090",
    ) * 2 + ("a10",)

    with Client(embedded.url) as client:
        assert client.diff(a["id"], client.get(b["id"])) == found
        client.download_bundle(a["id"], tmp_path / "a")
        client.download_bundle(b["id"], tmp_path / "b.zip")
    for pair in ("a b.zip", f"a {b['id']} SERVER"):
        assert Diff.model_validate_json(run(f"diff {pair} --json")[1]).rows == found.rows
    code, text = run(f"diff {a['id']} b.zip SERVER")
    assert code == 0 and "\n* precision" in text and "\x1b" not in text

    assert run(f"diff a {b['id']}") == (
        3,
        f"error: There is no file or folder '{b['id']}'. If it is a build's id, add --server.\n",
    )
    assert "no such file" in run("diff a absent.zip SERVER")[1]
    assert "There is no build absent" in run("diff a absent SERVER")[1]
    assert embedded.fetch(a, "diff/absent").status_code == 404
    assert embedded.fetch(a, f"diff/{b['id']}", params={"gpu": "abacus"}).status_code == 422


def test_a_reused_result_is_the_bundle_that_its_module_would_give(embedded, run, tmp_path):
    bias = fresh()
    embedded.build(tiny(bias, location="a.py"))
    (tmp_path / "m.mlir").write_text(module := tiny(bias, location="b.py"))
    assert (reused := embedded.build(module))["cached"]
    assert run("build m.mlir -o here.zip")[0] == 0
    assert (tmp_path / "here.zip").read_bytes() == embedded.fetch(reused, "bundle").content


def test_a_build_without_files_is_compared_as_far_as_it_can_be(embedded):
    good = embedded.build(tiny())
    failed = embedded.build(tiny(), samples=[npz(in0=X, out0=X + 9)])
    found = diff(embedded, good, failed)
    assert cells(found, "verdict") == ("not checked", "failed")
    assert cells(found, "module")[1] == "not built"
    assert found.notes[0].startswith("B failed: Sample 0")

    with embedded.held(lengthy(), options={"tf32": True}) as (running, _):
        found = diff(embedded, running, good)
        embedded.http.post(f"/v1/builds/{running['id']}/cancel")
    assert (cells(found, "tf32"), cells(found, "kernels")[0]) == (("true", "false"), "not finished")
    embedded.finish(running)
    assert diff(embedded, running, good).notes[0] == "A was cancelled."

    digest = next(x["sha256"] for x in good["files"] if x["name"] == "manifest.json")
    embedded.damage(digest, lambda old: b"")
    assert cells(diff(embedded, good, failed), "digests") == ("evicted", "not built")


def test_the_service_and_the_command_tell_the_true_target(embedded, run, tmp_path):
    (tmp_path / "m.mlir").write_text("""
      func.func @main(%x: tensor<4xf8E4M3FN>) -> tensor<4xf32> {
        %y = stablehlo.convert %x : (tensor<4xf8E4M3FN>) -> tensor<4xf32>
        return %y : tensor<4xf32>
      }""")
    assert "on compute capability 89, 120 and 121" in run("build m.mlir SERVER")[1]
    summary = json.loads(run("build m.mlir -o m.zip --json -q SERVER")[1])
    assert summary["cached"] and summary["target"]["compute_capabilities"] == [89, 120, 121]
    assert "GPUs: compute capability 8.9, 12.0, 12.1," in run("inspect m.zip")[1]
    refused = embedded.post(tiny(), quantize="int4-weights", compute_capability=75)
    assert (refused.status_code, refused.json()["code"]) == (422, "target_unavailable")
