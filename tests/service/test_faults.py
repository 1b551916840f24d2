import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from tests.service.harness import is_gone, until
from tests.service.modules import GIGABYTE, endless, lengthy, tiny, weighted
from tests.service.servers import frozen


def test_a_crash_fails_that_build_alone_with_its_signal_and_log(service):
    with service.held(lengthy()) as (doomed, child), service.held(lengthy()) as (neighbour, _):
        child.send_signal(signal.SIGSEGV)
        child.resume()
        doomed = service.finish(doomed)
    assert (doomed["error"]["code"], doomed["attempts"]) == ("builder_crashed", 1)
    assert "SIGSEGV" in doomed["error"]["detail"]
    assert "SIGSEGV" in service.fetch(doomed, "log").text
    assert service.finish(neighbour)["status"] == "succeeded"


def test_a_killed_builder_is_retried(service):
    with service.held(lengthy()) as (build, child):
        child.kill()
    build = service.finish(build)
    assert (build["status"], build["attempts"]) == ("succeeded", 2)
    assert "SIGKILL" in service.fetch(build, "log").text


def test_retries_are_bounded(service):
    build, child = service.pause_next_builder(lambda: service.submit(lengthy()))
    for _ in range(2):
        _, child = service.pause_next_builder(child.kill)
    child.kill()
    build = service.finish(build)
    assert (build["error"]["code"], build["attempts"]) == ("worker_lost", 3)


def test_a_full_queue_answers_429_but_the_cache_still_answers(strict):
    known = tiny()
    strict.build(known)
    with strict.held(lengthy()):
        waiting = [strict.submit(tiny()) for _ in range(2)]
        reply = strict.post(tiny())
        assert (reply.status_code, reply.json()["code"]) == (429, "queue_full")
        assert int(reply.headers["Retry-After"]) > 0
        assert strict.submit(known)["cached"]
        assert "The queue is full." in strict.http.get("/v1/status").json()["reasons"]
    assert [strict.finish(build)["status"] for build in waiting] == ["succeeded"] * 2


@pytest.mark.slow
def test_a_killed_warm_parent_is_replaced(service):
    with service.held(lengthy()) as (build, child):
        service.node.warm_parent.kill()
        until(lambda: is_gone(child))
    until(lambda: service.http.get("/readyz").json()["checks"]["builder"] != "ok")
    assert service.finish(build)["status"] == "succeeded"
    until(lambda: service.http.get("/v1/status").json()["healthy"])


@pytest.mark.slow
def test_a_frozen_warm_parent_is_named_and_replaced(deploy):
    service = deploy(io_timeout_seconds=2)
    with service.held(lengthy()) as (running, _):
        (parent := service.node.warm_parent).suspend()
        starting = service.submit(tiny())
        until(lambda: "builder" in service.reasons(), 15)
        until(lambda: is_gone(parent))
    ends = [service.finish(build) for build in (running, starting)]
    assert [(end["status"], end["attempts"]) for end in ends] == [
        ("succeeded", 2),
        ("succeeded", 1),
    ]
    assert not service.reasons()


@pytest.mark.soak
@pytest.mark.slow
def test_cancel_and_the_time_limit_do_not_need_the_warm_parent(deploy):
    service = deploy(io_timeout_seconds=600, max_build_seconds=3, workers=3)
    with (
        service.held(endless()) as (late, first),
        service.held(endless()) as (unwanted, second),
        frozen(service.node.warm_parent),
    ):
        starting = service.submit(tiny())
        until(lambda: service.get(starting)["status"] == "running")
        for build in (unwanted, starting):
            service.http.post(f"/v1/builds/{build['id']}/cancel").raise_for_status()
        assert service.finish(late)["error"]["code"] == "build_limit_exceeded"
        until(lambda: is_gone(first) and is_gone(second), 10)
        waiting = [service.submit(tiny()) for _ in range(3)]
        until(lambda: {service.get(build)["status"] for build in waiting} == {"running"}, 10)
    assert {service.finish(build)["status"] for build in waiting} == {"succeeded"}


@pytest.mark.soak
@pytest.mark.slow
def test_a_service_that_was_asleep_keeps_its_running_builds(deploy):
    service = deploy(lease_seconds=3, io_timeout_seconds=2, max_attempts=1, max_build_seconds=15)
    with service.held(lengthy()) as (build, _):
        parent = service.node.warm_parent
        with frozen(service.api.process), frozen(parent):
            time.sleep(11)
        assert service.post(tiny()).status_code == 201
        assert service.get(build, wait=4.5)["status"] == "running"
    assert service.finish(build)["status"] == "succeeded"
    assert service.node.warm_parent == parent


@pytest.mark.slow
def test_a_child_whose_parent_died_at_the_fork_does_not_build():
    former_parent = subprocess.Popen(["true"])
    former_parent.wait()
    start = f"from hlo2trt_service.builder import child; child.main({former_parent.pid}, 0, 1)"
    orphan = subprocess.run([sys.executable, "-c", start], stdin=subprocess.DEVNULL, timeout=60)
    assert orphan.returncode == -signal.SIGKILL


@pytest.mark.slow
def test_no_accepted_build_is_lost_to_kill_9(deploy, setup):
    service = deploy(workers=1, **setup())
    done = service.build(tiny())
    with service.held(lengthy()) as (running, child):
        queued = service.submit(tiny())
        parent = service.node.warm_parent
        service.node.restart()
        assert is_gone(child) and is_gone(parent)
    ends = [service.finish(build) for build in (running, queued)]
    assert [(end["status"], end["attempts"]) for end in ends] == [
        ("succeeded", 2),
        ("succeeded", 1),
    ]
    assert service.fetch(done, "engine").status_code == 200


@pytest.mark.slow
def test_sigterm_lets_running_builds_finish_and_hands_back_the_rest(deploy):
    service = deploy(drain_seconds=6)
    with ThreadPoolExecutor() as pool:
        waiter, child = service.pause_next_builder(
            lambda: pool.submit(service.http.post, "/v1/engines", content=lengthy())
        )
        with service.held(lengthy()) as (stuck, _):
            queued = service.submit(tiny())
            service.api.process.terminate()
            until(lambda: service.http.get("/readyz").status_code == 503)
            assert service.post(tiny()).status_code == 503
            child.resume()
            assert waiter.result().content.startswith(b"vtrt")
            assert service.get(queued)["status"] == "queued"
            assert service.api.process.wait(60) == 0
    service.api.restart()
    ends = [service.finish(build) for build in (stuck, queued)]
    assert [(end["status"], end["attempts"]) for end in ends] == [("succeeded", 1)] * 2


def test_a_full_disk_fails_cleanly(embedded):
    """A limit on the size of files fails writes as a full disk does, and needs no privileges."""

    def stored():
        return {path for path in embedded.node.data.glob("*/**/*") if path.is_file()}

    module = weighted(np.random.default_rng().standard_normal((512, 512)))
    parent = embedded.node.warm_parent
    usual = parent.rlimit(resource.RLIMIT_FSIZE)
    parent.rlimit(resource.RLIMIT_FSIZE, (2**18, usual[1]))
    before = stored()
    try:
        build = embedded.build(module)
    finally:
        parent.rlimit(resource.RLIMIT_FSIZE, usual)
    assert (build["error"]["code"], build["files"]) == ("storage_full", [])
    assert [path.name for path in stored() - before] == [build["module"]]
    assert embedded.build(module)["status"] == "succeeded"


def test_an_upload_that_finds_the_disk_full_is_refused_and_leaves_nothing(embedded):
    process = embedded.api.process
    usual = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (32 * 2**20, usual[1]))
    try:
        reply = embedded.post(bytes(40 * 2**20))
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, usual)
    assert (reply.status_code, reply.json()["code"]) == (507, "storage_full")
    until(lambda: not any((embedded.api.data / "scratch").iterdir()))


def test_an_abandoned_upload_leaves_nothing(embedded):
    scratch = embedded.api.data / "scratch"

    def body():
        yield bytes(5 * 2**20)
        until(lambda: any(scratch.glob("*/upload")))
        raise httpx.WriteError("unplugged")

    with pytest.raises(httpx.WriteError):
        embedded.http.post("/v1/builds", content=body())
    until(lambda: not any(scratch.iterdir()))


@pytest.mark.slow
def test_builds_are_stopped_at_their_time_limit(deploy):
    service = deploy(max_build_seconds=1)
    error = service.build(endless())["error"]
    assert error["code"] == "build_limit_exceeded"
    assert "HLO2TRT_MAX_BUILD_SECONDS" in error["detail"]
    until(lambda: not service.node.builders())


@pytest.mark.slow
def test_builds_are_stopped_at_their_memory_limit(deploy):
    service = deploy(max_build_memory_bytes="400MiB")
    error = service.build(GIGABYTE, options={"check": True})["error"]
    assert error["code"] == "build_limit_exceeded"
    assert "HLO2TRT_MAX_BUILD_MEMORY_BYTES" in error["detail"]
    assert service.build(tiny())["status"] == "succeeded"


@pytest.mark.slow
def test_eviction_breaks_neither_a_download_nor_a_running_build(deploy, setup):
    service = deploy(max_storage_bytes=1, eviction_grace_seconds=3, **setup())
    with service.held(lengthy()) as (running, _):
        old = service.build(weighted(np.random.default_rng().standard_normal((2048, 2048))))
        with service.http.stream("GET", f"/v1/builds/{old['id']}/engine") as download:
            received = 0
            for chunk in download.iter_bytes(2**18):
                received += len(chunk)
                if not service.get(old)["evicted"]:
                    time.sleep(0.15)
        until(lambda: service.get(old)["evicted"])
        assert received == int(download.headers["Content-Length"])
        until(lambda: service.http.get("/v1/status").json()["stored_bytes"] < 2**20)
    assert service.finish(running)["status"] == "succeeded"
    assert service.fetch(old, "engine").json()["code"] == "evicted"
    assert service.http.post(f"/v1/builds/{old['id']}/retry").status_code == 410
