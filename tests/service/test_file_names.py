"""The names of weights, samples and scales, and uploads by callers that cannot hash."""

import hashlib
import json
import uuid

import httpx

import hlo2trt
from hlo2trt.errors import InvalidRequestError, from_validation
from tests.service.modules import X, npz, tiny


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def test_a_posted_file_is_stored_under_the_digest_that_the_reply_tells(embedded):
    content = uuid.uuid4().bytes
    reply = embedded.http.post("/v1/blobs", content=content)
    assert (reply.status_code, reply.json()) == (201, {"sha256": digest(content), "bytes": 16})
    assert embedded.http.head(reply.headers["location"]).status_code == 200


def test_names_are_kept_by_a_retry_and_change_neither_the_cache_nor_a_repeat(embedded, tmp_path):
    module, sample, key = tiny(), npz(in0=X), {"Idempotency-Key": uuid.uuid4().hex}

    def post(name, **arguments):
        files = {"module": ("m.mlir", module), "samples": (name, sample)}
        return embedded.http.post("/v1/builds?wait=100", files=files, **arguments).json()

    first = post("monday é.npz", headers=key)
    assert first["file_names"] == {digest(sample): "monday é.npz"}
    retried = embedded.http.post(f"/v1/builds/{first['id']}/retry").json()
    assert retried["file_names"] == first["file_names"]
    assert post("tuesday.npz", headers=key)["id"] == first["id"]
    assert not any("file_names" in post(name) for name in (None, "blob"))

    (path := tmp_path / "wednesday.npz").write_bytes(sample)
    with hlo2trt.Client(embedded.url) as client:
        again = client.submit(module, samples=[path], name="m.mlir")
        assert (again.cached, again.file_names) == (True, {digest(sample): path.name})
        assert client.submit(module, samples=[sample], name="m.mlir").file_names == {}


def test_the_client_leaves_the_names_out_for_a_service_that_knows_none(embedded, tmp_path):
    unknown = {"loc": ("file_names",), "type": "extra_forbidden"}

    class Older(httpx.HTTPTransport):
        def handle_request(self, request):
            if request.method == "POST" and "file_names" in json.loads(request.content):
                problem = from_validation(InvalidRequestError, [unknown]).problem
                return httpx.Response(422, json=problem.model_dump())
            return super().handle_request(request)

    (path := tmp_path / "sample.npz").write_bytes(npz(in0=X))
    with hlo2trt.Client(embedded.url, transport=Older()) as client:
        build = client.submit(tiny(), samples=[path])
        client.delete(build)
    assert (len(build.samples), build.file_names) == (1, {})
