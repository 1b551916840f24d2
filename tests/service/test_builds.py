import codecs
import gzip
import io
import json
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from tests.service.harness import engine_of, is_gone, until
from tests.service.modules import DYNAMIC, FOURIER, X, lengthy, npz, tiny

ENGINE_MAGIC = b"vtrt"
ONNX = onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], [])).SerializeToString()
HLO = "HloModule jit_f\n\nENTRY main.3 {\n  ROOT x = f32[4]{0} parameter(0)\n}\n"


def test_a_posted_module_comes_back_as_an_engine(service):
    as_curl_sends_it = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = service.http.post("/v1/engines", content=tiny(), headers=as_curl_sends_it)
    assert reply.status_code == 200, reply.text
    assert reply.content.startswith(ENGINE_MAGIC)
    assert service.fetch({"id": reply.headers["X-Build-Id"]}, "engine").content == reply.content


def test_a_build_yields_its_bundle_plan_and_sample_outputs(service):
    build = service.build(tiny(0.5), samples=[npz(in0=X), npz(in0=-X, out0=np.tanh(0.5 - X))])
    assert (build["status"], build["segments"]) == ("succeeded", ["tensorrt"]), build["error"]
    assert [check["status"] for check in build["checks"]] == ["ran", "passed"]

    outputs = np.load(io.BytesIO(service.fetch(build, "samples/0/outputs").content))
    np.testing.assert_allclose(outputs["out0"], np.tanh(X + 0.5), rtol=1e-6)
    assert service.fetch(build, "samples/2/outputs").status_code == 404

    bundle = zipfile.ZipFile(io.BytesIO(service.fetch(build, "bundle").content))
    manifest = json.loads(bundle.read("manifest.json"))
    assert manifest == service.fetch(build, "manifest").json()
    assert bundle.read(manifest["segments"][0]["file"]) == service.fetch(build, "engine").content
    assert service.fetch(build, "plan").json()["segments"][0]["backend"] == "tensorrt"


def test_a_build_records_its_stages_and_memory(service):
    build = service.build(tiny())
    names = [stage["name"] for stage in build["stages"]]
    assert (names[0], names[-1]) == ("read", "store")
    assert {"plan", "convert", "build"} < set(names)
    assert all(stage["seconds"] >= 0 for stage in build["stages"])
    assert build["peak_memory_bytes"] > 2**20


def test_a_wrong_sample_fails_the_build_and_leaves_no_engine(service):
    build = service.build(tiny(), samples=[npz(in0=X, out0=X)])
    assert (build["status"], build["error"]["code"]) == ("failed", "check_failed")
    assert build["checks"][0]["status"] == "failed"
    assert service.fetch(build, "engine").status_code == 409
    assert not any(file["name"].endswith(".engine") for file in build["files"])


def test_what_one_engine_cannot_hold_is_refused_with_its_place_but_builds_as_a_bundle(service):
    build = service.build(FOURIER)
    assert build["segments"] == ["xla"]
    assert "bundle" in service.fetch(build, "engine").json()["detail"]

    reply = service.http.post("/v1/engines", content=FOURIER)
    assert reply.headers["Content-Type"] == "application/problem+json"
    problem = reply.json()
    assert (reply.status_code, problem["code"]) == (422, "unsupported")
    assert (problem["op"], problem["line"]) == ("stablehlo.fft", 2)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"", "empty"),
        (bytes(range(256)), "StableHLO"),
        (ONNX, "ONNX"),
        (HLO, "HLO"),
        (b"ML\xefR\x0dMLIR20\x00\x01", "bytecode"),
    ],
    ids=["empty", "garbage", "onnx", "hlo", "truncated"],
)
def test_what_is_no_module_is_refused_by_name(service, body, said):
    reply = service.http.post("/v1/engines", content=body)
    assert (reply.status_code, reply.json()["code"]) == (422, "invalid_module")
    assert said in reply.json()["detail"]
    assert str(service.node.data) not in reply.text


def test_files_as_windows_saves_them_build_the_same(embedded):
    def saved(text):
        return codecs.BOM_UTF8 + f"\n{text}\n\n".replace("\n", "\r\n").encode()

    module = tiny()
    clean = embedded.build(module, options={"tf32": True})
    files = {"module": ("m.mlir", saved(module)), "options": ("o.json", saved('{"tf32": true}'))}
    build = embedded.http.post("/v1/builds?wait=60", files=files).json()
    assert (build["cached"], engine_of(build)) == (True, engine_of(clean))
    assert embedded.build(gzip.compress(module.encode()), options={"tf32": True})["cached"]


def test_bounds_can_be_given_in_the_query(embedded):
    assert embedded.http.post("/v1/engines", content=DYNAMIC).json()["code"] == "invalid_bounds"
    shapes = {"min_shapes": "in0:1x4", "opt_shapes": "in0:8x4", "max_shapes": "in0:32x4"}
    reply = embedded.http.post("/v1/engines", content=DYNAMIC, params=shapes)
    manifest = embedded.fetch({"id": reply.headers["X-Build-Id"]}, "manifest").json()
    assert list(manifest["profiles"][0].values()) == [{"min": 1, "opt": 8, "max": 32}]


def test_dry_runs_answer_without_listing_a_build(service):
    name = uuid.uuid4().hex
    signature = service.http.post("/v1/signatures", content=DYNAMIC, params={"name": name}).json()
    assert [(x["shape"], x["bounded"]) for x in signature["inputs"]] == [([None, 4], False)]

    by_digest = {"module": signature["module"], "name": name}
    plan = service.http.post("/v1/plans", json=by_digest, params={"max_shapes": "in0:9x4"}).json()
    assert plan["outputs"][0]["max_shape"] == [9, 4]
    assert service.http.get("/v1/builds", params={"search": name}).json()["builds"] == []


@pytest.mark.parametrize(
    ("request_", "code", "said"),
    [
        ({"params": {"percision": "fp16"}}, "invalid_request", "percision: unknown name"),
        ({"params": {"options": '{"tf23": true}'}}, "invalid_options", "tf23: unknown name"),
        ({"params": {"options": "{"}}, "invalid_options", "JSON"),
        ({"params": {"dim": "batch=9:2"}}, "invalid_options", "min <= opt <= max"),
        ({"params": {"max_shapes": "8x4"}}, "invalid_options", "in0:1x3x224x224"),
        ({"params": {"label": "team"}}, "invalid_request", "team=vision"),
        ({"params": {"backend": "tensorrt", "gpu": "Z9"}}, "target_unavailable", "tensorrt-rtx"),
        ({"params": {"compute_capability": 61}}, "target_unavailable", "86, 89"),
        ({"files": {"model": b"x"}}, "invalid_request", "Its fields: module"),
        ({"files": {"weights": b"x"}}, "invalid_request", "'module'"),
        ({"files": [("options", b"{}"), ("options", b"{}")]}, "invalid_request", "more than one"),
        ({"json": {"module": "0" * 64}}, "blob_missing", "PUT /v1/blobs"),
        ({"json": {"module": "/models/a.mlir"}}, "invalid_request", "module"),
        ({"json": ["module"]}, "invalid_request", "object"),
    ],
)
def test_a_bad_request_is_told_why(embedded, request_, code, said):
    body = {"content": tiny()} if "params" in request_ else {}
    reply = embedded.http.post("/v1/builds", **body, **request_)
    assert (reply.status_code, reply.json()["code"]) == (422, code)
    assert said in reply.json()["detail"]


def test_a_form_that_is_cut_short_is_refused(embedded):
    body = f'--b\r\nContent-Disposition: form-data; name="module"\r\n\r\n{tiny()}'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    reply = embedded.http.post("/v1/builds", content=body, headers=headers)
    assert "ends before" in reply.json()["detail"]


def test_lists_are_paged_and_filtered(service):
    suite, module = uuid.uuid4().hex, tiny()
    good = [service.build(module, label=[f"suite={suite}", f"k={k}"])["id"] for k in range(3)]
    bad = service.build("nonsense", label=f"suite={suite}", name="100% Ünï_code.mlir")["id"]

    def page(**query):
        found = service.http.get("/v1/builds", params={"label": f"suite={suite}"} | query).json()
        return [build["id"] for build in found["builds"]], found["next_cursor"]

    first, cursor = page(limit=3)
    assert first == [bad, good[2], good[1]]
    assert page(limit=3, cursor=cursor) == ([good[0]], None)
    assert page(status="failed")[0] == page(search="üNÏ")[0] == page(search="%")[0] == [bad]
    assert page(label=[f"suite={suite}", "k=1"])[0] == [good[1]]


def test_an_idempotency_key_starts_one_build(service):
    module, headers = tiny(), {"Idempotency-Key": uuid.uuid4().hex}
    with ThreadPoolExecutor(6) as pool:
        ids = set(pool.map(lambda _: service.build(module, headers=headers)["id"], range(6)))
    assert len(ids) == 1
    assert service.post(tiny(), headers=headers).json()["code"] == "idempotency_mismatch"


def test_waiting_gives_up_on_time_and_events_follow_to_the_end(service):
    with service.held(lengthy()) as (build, child):
        assert service.get(build, wait=0.1)["status"] == "running"
        with service.http.stream("GET", f"/v1/builds/{build['id']}/events") as stream:
            child.resume()
            lines = list(stream.iter_lines())
    states = [json.loads(b[6:]) for a, b in zip(lines, lines[1:]) if a == "event: build"]  # noqa: RUF007
    assert (states[0]["status"], states[-1]["status"]) == ("running", "succeeded")
    assert lines[-3:] == ["event: end", "data: succeeded", ""]


def test_events_carry_the_log_and_resume_after_an_id(service):
    build = service.build("nonsense")
    events = service.fetch(build, "events").text
    assert f"data: {service.fetch(build, 'log').text.splitlines()[-1]}\n" in events
    last = [line[4:] for line in events.splitlines() if line.startswith("id: ")][-1]
    assert "event: log" not in service.fetch(build, "events", headers={"Last-Event-ID": last}).text


def test_cancelling_kills_the_builder_and_the_build_can_be_retried(service):
    with service.held(lengthy(), label="a=b") as (build, child):
        url = f"/v1/builds/{build['id']}"
        assert service.http.post(f"{url}/retry").status_code == 409
        assert service.http.post(f"{url}/cancel").json()["status"] == "cancelled"
        until(lambda: is_gone(child))
    again = service.http.post(f"{url}/retry?wait=60").json()
    assert (again["status"], again["labels"]) == ("succeeded", {"a": "b"})
    assert service.get(build)["status"] == "cancelled"
    assert service.http.post(f"/v1/builds/{again['id']}/cancel").status_code == 409


def test_deleting_stops_and_forgets_a_build(service):
    with service.held(lengthy()) as (build, child):
        assert service.http.delete(f"/v1/builds/{build['id']}").status_code == 204
        until(lambda: is_gone(child))
    assert service.fetch(build, "").json()["code"] == "not_found"
    until(lambda: not any((service.node.data / "scratch").iterdir()))
