import re
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hlo2trt.errors import InvalidOptionsError, Problem
from hlo2trt_plan import limits
from hlo2trt_service.builder.journal import MAX_LOG_CHARACTERS, Journal
from hlo2trt_service.settings import read_settings
from tests.service.harness import HLO2TRT, environment, until
from tests.service.modules import lengthy, tiny


def metrics(service):
    families = text_string_to_metric_families(service.http.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_metrics_count_builds_stages_hits_and_failures(service):
    before, module = metrics(service), tiny()
    for each in (module, module, "nonsense"):
        service.build(each)
    after = metrics(service)
    for key, growth in {
        ("hlo2trt_builds_total", "succeeded"): 2,
        ("hlo2trt_cache_total", "hit"): 1,
        ("hlo2trt_cache_total", "miss"): 1,
        ("hlo2trt_failures_total", "invalid_module"): 1,
        ("hlo2trt_stage_seconds_count", "store"): 1,
        ("hlo2trt_http_request_seconds_count", "POST", "/v1/builds", "201"): 3,
    }.items():
        assert after[key] - before.get(key, 0) == growth, key


def test_the_status_tells_what_each_worker_is_doing(service):
    module = lengthy()
    with service.held(module, name="busy.mlir") as (build, _):
        service.submit(module)
        status = service.http.get("/v1/status").json()
        during = metrics(service)
    assert during["hlo2trt_queued_builds",] == 1
    # The twin waits for the running build's result, and wants no worker.
    assert during["hlo2trt_active_builds", "tensorrt-rtx", ""] == 1
    assert during["hlo2trt_active_builds", "tensorrt", ""] == 0
    assert (status["healthy"], status["running"], status["queued"]) == (True, 1, 1)
    (node,) = status["nodes"]
    assert [(a["build"], a["name"]) for a in node["running"]] == [(build["id"], "busy.mlir")]
    assert status["targets"] == node["targets"] == service.http.get("/v1/targets").json()

    service.finish(build)
    status = service.http.get("/v1/status").json()
    assert len(status["history"]) == 60
    assert sum(minute["succeeded"] for minute in status["history"][-2:]) >= 2
    assert 0 < status["cache_hit_rate"] < 1
    assert 0 < status["median_build_seconds"] <= status["p95_build_seconds"]


def test_ops_are_listed(embedded):
    support = {op["name"]: op["support"] for op in embedded.http.get("/v1/ops").json()}
    assert support["stablehlo.tanh"] == "native"


def test_logs_tie_a_request_to_its_build(embedded):
    reply = embedded.post(tiny(), wait=60, headers={"X-Request-Id": "pipeline-7"})
    assert reply.headers["X-Request-Id"] == "pipeline-7"

    def records():
        about = [r for r in embedded.api.records() if r.get("build_id") == reply.json()["id"]]
        return {record["message"]: record for record in about}

    assert until(lambda: records().get("finished"))["status"] == "succeeded"
    assert records()["accepted"]["request_id"] == "pipeline-7"


def test_readiness_tries_the_store(embedded):
    blobs, aside = embedded.api.data / "blobs", embedded.api.data / "aside"
    blobs.rename(aside)
    try:
        reply = embedded.http.get("/readyz")
        assert (reply.status_code, reply.json()["checks"]["database"]) == (503, "ok")
        assert reply.json()["checks"]["store"] != "ok"
        assert embedded.http.get("/healthz").status_code == 200

        failure = embedded.post(tiny())
        assert (failure.status_code, failure.json()["code"]) == (503, "unavailable")
        assert "Traceback" not in failure.text and str(blobs) not in failure.text
    finally:
        aside.rename(blobs)
    assert embedded.http.get("/readyz").status_code == 200


def test_the_docs_page_needs_no_network(embedded):
    page = embedded.http.get("/docs").text
    assert "://" not in page
    assets = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert [embedded.http.get(asset).status_code for asset in assets] == [200] * 3


def test_unknown_routes_and_methods_are_problems_too(embedded):
    assert embedded.http.get("/v1/nothing").json()["code"] == "not_found"
    assert embedded.http.put("/v1/engines").json()["code"] == "method_not_allowed"


@pytest.mark.slow
def test_two_services_cannot_share_a_data_folder(embedded):
    command = [*HLO2TRT, "serve", "--port", "0", "--data-dir", embedded.api.data]
    ended = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=60)
    assert ended.returncode == 7
    assert "Another hlo2trt process" in ended.stderr


def test_flags_override_the_environment(monkeypatch):
    monkeypatch.setenv("HLO2TRT_PORT", "1")
    monkeypatch.setenv("HLO2TRT_WORKERS", "5")
    monkeypatch.setenv("HLO2TRT_MAX_UPLOAD_BYTES", "2GiB")
    monkeypatch.setenv("HLO2TRT_API_KEYS", " a, b\r\n")
    settings = read_settings(port=2, workers=None)
    assert (settings.port, settings.workers, settings.max_upload_bytes) == (2, 5, 2**31)
    assert [key.get_secret_value() for key in settings.api_keys] == ["a", "b"]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"workers": 0}, "HLO2TRT_WORKERS"),
        ({"broker_url": "redis://:secret@127.0.0.1"}, "HLO2TRT_DATABASE_URL"),
        ({"database_url": "mysql://:secret@127.0.0.1", "storage_url": "s3://b"}, "postgresql://"),
    ],
)
def test_a_bad_setting_is_named_without_its_secret(settings, said):
    with pytest.raises(InvalidOptionsError, match=said) as raised:
        read_settings(**settings)
    assert "secret" not in str(raised.value)


def test_a_builds_log_is_bounded_and_shows_no_path_of_the_server(tmp_path):
    journal = Journal(tmp_path)
    journal.write([f"{tmp_path}/scratch/a/module:3: odd\0", f"{limits.__file__}:1: warning"])
    assert journal.take_log() == "module:3: odd\nlimits.py:1: warning\n"
    journal.write(["x" * 1000] * 10_000)
    problem = Problem(title="", status=422, code="", detail=f"Cannot read {tmp_path}/blobs/ab")
    assert journal.conclude(problem).detail == "Cannot read ab"
    log = journal.take_log()
    assert len(log) < MAX_LOG_CHARACTERS + 100
    assert log.endswith("The log is cut here.\nCannot read ab\n")
