"""The client against a real service, with faults put on the wire between them."""

import hashlib
import os
import threading
import uuid

import httpx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hlo2trt
from hlo2trt import errors
from tests.service.harness import Deployment
from tests.service.modules import DYNAMIC, FOURIER, X, fresh, lengthy, tiny

KEY = "client-test-key"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("service"), api_keys=KEY) as deployment:
        yield deployment


class Wire(httpx.BaseTransport):
    """Passes requests on. The first reply on a route that ends in `route` goes through `fault`."""

    def __init__(self):
        self.requests, self.route, self.fault = [], None, None
        self._real = httpx.HTTPTransport()

    def handle_request(self, request):
        self.requests.append(request)
        response = self._real.handle_request(request)
        if self.route and request.url.path.endswith(self.route):
            self.route = None
            response.read()
            return self.fault(response)
        return response

    def close(self):
        self._real.close()


@pytest.fixture
def wire():
    return Wire()


@pytest.fixture
def client(service, wire):
    with hlo2trt.Client(service.url, KEY, transport=wire, retry_seconds=5) as client:
        yield client


def test_a_path_builds_to_an_engine_or_a_bundle(client, tmp_path):
    (path := tmp_path / "my model.mlir").write_text(tiny())
    build = client.build(path, tmp_path / "model.engine")
    assert (build.name, build.cached) == ("my model.mlir", False)
    assert client.build(str(path), tmp_path / "model.zip").cached

    bundle = hlo2trt.Bundle(tmp_path / "model.zip")
    assert bundle.manifest == client.get_manifest(build)
    assert bundle.read(bundle.manifest.segments[0]) == (tmp_path / "model.engine").read_bytes()
    assert client.get_plan(build).segments[0].backend == "tensorrt"


@pytest.mark.parametrize("form", ["exported", "mlir module", "text", "bytes"])
def test_modules_are_taken_as_exporters_return_them(client, form):
    function = jax.jit(lambda x: jnp.tanh(x) * 2)
    module = {
        "exported": lambda: jax.export.export(function)(X),
        "mlir module": lambda: function.lower(X).compiler_ir(),
        "text": lambda: function.lower(X).as_text(),
        "bytes": lambda: function.lower(X).as_text().encode(),
    }[form]()
    outputs = client.get_outputs(client.build(module, samples=[{"in0": X}]))
    np.testing.assert_allclose(outputs["out0"], np.tanh(X) * 2, rtol=1e-6)


def test_a_pipe_is_read_once(client, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[tiny()]).start()
    assert client.build(pipe).status == "succeeded"


def test_a_repeat_sends_no_model_bytes(client, wire):
    module = tiny()
    client.build(module, samples=[{"in0": X + fresh()}])
    assert [request.method for request in wire.requests].count("PUT") == 2
    wire.requests.clear()
    client.build(module)
    assert "PUT" not in [request.method for request in wire.requests]


def test_progress_is_reported_in_order(client, tmp_path):
    seen = []
    client.build(lengthy(), tmp_path / "model.engine", progress=seen.append)
    assert (seen[0].step, seen[-1].step) == ("upload", "download")
    assert seen[-1].done_bytes == seen[-1].total_bytes == (tmp_path / "model.engine").stat().st_size
    assert "store" in [each.step for each in seen]


def test_a_lost_reply_does_not_start_a_second_build(client, wire):
    def lose(response):
        raise httpx.ReadError("reset")

    wire.route, wire.fault, label = "/v1/builds", lose, {"run": uuid.uuid4().hex}
    build = client.build(tiny(), labels=label)
    assert [found.id for found in client.builds(labels=label)] == [build.id]
    assert [request.method for request in wire.requests].count("POST") == 2


@pytest.mark.parametrize("status", [429, 502, 503])
def test_a_busy_service_is_asked_again(client, wire, status):
    wire.route, wire.fault = "/v1/targets", lambda _: httpx.Response(status, text="<html>")
    assert client.targets()[0].backend == "tensorrt-rtx"
    assert len(wire.requests) == 2


def test_a_broken_download_resumes(client, wire, tmp_path):
    class Cut(httpx.SyncByteStream):
        def __init__(self, content):
            self.content = content

        def __iter__(self):
            yield self.content[:1000]
            raise httpx.ReadError("reset")

    wire.route = "/engine"
    wire.fault = lambda real: httpx.Response(200, headers=real.headers, stream=Cut(real.content))
    build = client.build(tiny(), tmp_path / "model.engine")
    assert wire.requests[-1].headers["Range"] == "bytes=1000-"
    digest = hashlib.sha256((tmp_path / "model.engine").read_bytes()).hexdigest()
    assert digest in [file.sha256 for file in build.files]


def test_a_corrupt_download_is_refused_and_replaces_nothing(client, wire, tmp_path):
    wire.route = "/engine"
    wire.fault = lambda real: httpx.Response(200, headers=real.headers, content=real.content[::-1])
    (path := tmp_path / "model.engine").write_bytes(b"yesterday's")
    with pytest.raises(errors.ChecksumError):
        client.build(tiny(), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"yesterday's"]


def test_errors_are_typed(client, service, tmp_path):
    with pytest.raises(errors.UnsupportedError) as raised:
        client.build(FOURIER, tmp_path / "model.engine")
    assert (raised.value.causes[0].op, raised.value.causes[0].line) == ("stablehlo.fft", 2)
    assert "fft" in client.get_log(raised.value.build_id)
    with pytest.raises(errors.InvalidOptionsError, match="tf23"):
        client.build(tiny(), options={"tf23": True})
    with pytest.raises(errors.NotFoundError):
        client.get("absent")
    with pytest.raises(TypeError, match="not int"):
        client.build(3)
    with hlo2trt.Client(service.url, "wrong") as stranger, pytest.raises(errors.UnauthorizedError):
        stranger.build(tiny())


def test_it_gives_up_on_a_service_that_stays_away():
    def refuse(request):
        raise httpx.ConnectError("refused")

    client = hlo2trt.Client(transport=httpx.MockTransport(refuse), retry_seconds=0.2)
    with pytest.raises(errors.UnavailableError, match="refused"):
        client.build(tiny())


def test_a_build_is_waited_for_cancelled_retried_and_deleted(client, service):
    build, _ = service.pause_next_builder(lambda: client.submit(lengthy()))
    with pytest.raises(TimeoutError):
        client.wait(build, timeout=0.1)
    assert client.status().running == 1
    assert client.cancel(build).status == client.wait(build).status == "cancelled"
    assert client.wait(client.retry(build)).status == "succeeded"
    client.delete(build)
    assert build.id not in [found.id for found in client.builds()]


def test_dry_runs(client):
    assert not client.signature(DYNAMIC).inputs[0].bounded
    options = {"dim_names": {"in0": ["batch", None]}, "dims": {"batch": "1:8:32"}}
    assert client.plan(DYNAMIC, options).outputs[0].max_shape == [32, 4]
    assert "stablehlo.add" in [op.name for op in client.ops()]


@pytest.mark.slow
def test_a_build_outlasts_a_restart_of_the_service(service, tmp_path):
    restart = threading.Thread(target=service.api.restart)
    with hlo2trt.Client(service.url, KEY, retry_seconds=120) as client:
        build, _ = service.pause_next_builder(lambda: client.submit(lengthy()))
        restart.start()
        ended = client.wait(build, progress=lambda _: None)
    restart.join()
    assert (ended.status, ended.attempts) == ("succeeded", 2)


def test_progress_survives_a_line_separator_in_a_label(client):
    labels = {"note": "one\u2028two\x85three"}
    assert client.build(tiny(), labels=labels, progress=lambda _: None).labels == labels
