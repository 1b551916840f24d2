"""Clients that stop sending or reading, against a service with 1,024 descriptors."""

import os
import socket
import time
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import psutil
import pytest

import hlo2trt
from tests.service import harness
from tests.service.harness import Deployment, until
from tests.service.modules import heavy, lengthy, tiny, weighted

pytestmark = pytest.mark.slow

FORM = (
    b"POST /v1/builds HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999\r\n"
    b"Content-Type: multipart/form-data; boundary=b\r\n\r\n"
)
PART = b'--b\r\nContent-Disposition: form-data; name="samples"; filename="s"\r\n\r\n%s\r\n'
STALLS = {
    "nothing": b"",
    "head": FORM[:30],
    "small body": b"POST /v1/builds HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nx",
    "form": FORM + PART % b"x" * 60,
    "large form": FORM + PART % bytes(2**17),
}


def confined(folder, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(harness, "HLO2TRT", ["prlimit", "--nofile=1024", *harness.HLO2TRT])
        return Deployment(folder, **settings)


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    with confined(tmp_path_factory.mktemp("patient")) as service:
        yield service


@pytest.fixture(scope="module")
def hasty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hasty")
    with confined(folder, client_timeout_seconds=1, max_uploads=1) as service:
        yield service


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connect(service, sent=b""):
            address = "127.0.0.1", httpx.URL(service.url).port
            client = stack.enter_context(socket.create_connection(address, timeout=30))
            with suppress(ConnectionError):
                client.sendall(sent)
            return client

        yield connect


def all_received(client):
    """Up to the end of the connection."""
    received = bytearray()
    with suppress(ConnectionError):
        while chunk := client.recv(2**20):
            received += chunk
    return bytes(received)


@pytest.mark.soak
@pytest.mark.parametrize("stall", STALLS)
def test_a_crowd_that_stalls_keeps_nobody_out_and_loses_no_build(patient, connect, stall):
    with patient.held(lengthy()) as (accepted, _):
        for _ in range(900):
            connect(patient, STALLS[stall])
        # It gives up long before the crowd is dropped for its silence.
        with hlo2trt.Client(patient.url, retry_seconds=10) as newcomer:
            assert newcomer.build(tiny() + " " * 2**17).status == "succeeded"
        assert patient.api.process.num_fds() < 900
    assert patient.finish(accepted)["status"] == "succeeded"
    assert [record for record in patient.api.records() if record["level"] == "error"] == []


@pytest.mark.soak
@pytest.mark.parametrize("what", ["engine", "events"])
def test_a_crowd_that_does_not_read_keeps_nobody_out(patient, connect, what):
    done, memory = patient.build(heavy()), patient.api.process.memory_info().rss
    with patient.held(lengthy()) as (running, _):
        build = done if what == "engine" else running
        for _ in range(900):
            connect(patient, f"GET /v1/builds/{build['id']}/{what} HTTP/1.1\r\n\r\n".encode())
        with hlo2trt.Client(patient.url, retry_seconds=30) as newcomer:
            newcomer.download_engine(done["id"], os.devnull)
        assert patient.api.process.memory_info().rss - memory < 2**30
    assert patient.finish(running)["status"] == "succeeded"


@pytest.mark.soak
def test_a_form_holds_one_file_open_however_many_parts_it_has(patient, connect):
    connect(patient, FORM + PART % bytes(2**17) * 60)
    until(
        lambda: any((x / "samples-30").exists() for x in (patient.api.data / "scratch").iterdir())
    )
    assert sum("samples-" in file.path for file in patient.api.process.open_files()) <= 1


@pytest.mark.parametrize("stall", STALLS)
def test_a_request_that_stalls_is_dropped(hasty, connect, stall):
    reply = all_received(connect(hasty, STALLS[stall]))
    if stall not in ("nothing", "head"):
        assert reply.startswith(b"HTTP/1.1 503") and b"HLO2TRT_CLIENT_TIMEOUT_SECONDS" in reply
    until(lambda: not any((hasty.api.data / "scratch").iterdir()))


def test_a_trickle_is_a_stall(hasty, connect):
    client = connect(hasty, STALLS["form"])
    with pytest.raises(ConnectionError):
        for _ in range(100):
            client.sendall(b"x")
            time.sleep(0.1)


def test_an_upload_that_keeps_coming_keeps_its_place(hasty):
    refusals = []

    def steadily():
        yield tiny().encode() + b" " * 2**17
        for _ in range(5):
            yield b" " * 2**15
            refusals.append(hasty.http.post("/v1/builds", content=bytes(2**17)))
        assert hasty.post(tiny()).status_code == 201  # A small one needs no place.

    assert hasty.http.post("/v1/engines", content=steadily()).status_code == 200
    assert {(reply.status_code, reply.headers["Retry-After"]) for reply in refusals} == {(503, "2")}
    assert "HLO2TRT_MAX_UPLOADS" in refusals[0].json()["detail"]


@pytest.mark.soak
def test_a_wait_is_no_stall(hasty):
    with hasty.held(lengthy()) as (build, _):
        assert hasty.get(build, wait=2.5)["status"] == "running"


@pytest.mark.soak
def test_a_download_that_is_not_read_is_dropped(hasty, connect):
    build = hasty.build(weighted(np.random.default_rng().standard_normal((4096, 2048))))
    request = f"GET /v1/builds/{build['id']}/engine HTTP/1.1\r\nHost: localhost\r\n\r\n"
    client = connect(hasty, request.encode())

    def is_served():
        theirs = hasty.api.process.net_connections()
        return any(
            x.raddr == client.getsockname() and x.status == psutil.CONN_ESTABLISHED for x in theirs
        )

    until(is_served)
    until(lambda: not is_served(), 30)
    until(lambda: not [x for x in hasty.api.process.open_files() if "/blobs/" in x.path], 10)
    assert len(all_received(client)) < 4096 * 2048 * 4
