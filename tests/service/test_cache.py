import hashlib
import os

import numpy as np
import pytest

from tests.service.harness import engine_of
from tests.service.modules import X, fresh, lengthy, npz, tiny, weighted


def test_a_repeat_is_answered_without_a_worker(service):
    module = tiny()
    first, second = service.build(module), service.submit(module)
    assert (first["cached"], second["cached"]) == (False, True)
    assert (second["status"], second["attempts"]) == ("succeeded", 0)
    assert service.fetch(second, "bundle").content == service.fetch(first, "bundle").content
    assert first["id"] in service.fetch(second, "log").text


def test_a_hit_outlives_the_build_that_it_came_from(service):
    module = tiny()
    first, second = service.build(module), service.build(module)
    service.http.delete(f"/v1/builds/{first['id']}")
    assert service.fetch(second, "engine").status_code == 200
    assert service.submit(module)["cached"]


def test_the_same_model_exported_from_another_folder_hits(service):
    bias = fresh()
    first = service.build(tiny(bias, location="one/model.py"))
    second = service.build(tiny(bias, location="another/model.py"))
    assert first["module"] != second["module"]
    assert (second["cached"], engine_of(second)) == (True, engine_of(first))


def test_one_changed_weight_misses(service):
    weights = np.random.default_rng().standard_normal((64, 64), np.float32)
    first = service.build(weighted(weights))
    weights[40, 17] = np.nextafter(weights[40, 17], np.float32(9))
    second = service.build(weighted(weights))
    assert (second["status"], second["cached"]) == ("succeeded", False)
    assert service.fetch(first, "engine").content != service.fetch(second, "engine").content


def test_one_changed_edge_option_or_sample_misses(service):
    module = tiny().replace("stablehlo.add", "stablehlo.subtract")
    builds = [
        service.build(module),
        service.build(module.replace("%x, %bias", "%bias, %x")),
        service.build(module, options={"tf32": True}),
        service.build(module, samples=[npz(in0=X)]),
    ]
    assert [(b["status"], b["cached"]) for b in builds] == [("succeeded", False)] * 4


def test_a_failure_is_not_cached(service):
    assert [service.build("nonsense")["attempts"] for _ in range(2)] == [1, 1]


def test_identical_concurrent_requests_share_one_build(service):
    module = lengthy()
    with service.held(module) as (leader, _):
        followers = [service.submit(module) for _ in range(4)]
        assert service.build(tiny())["status"] == "succeeded"  # They occupy no worker.
    files = service.finish(leader)["files"]
    for follower in map(service.finish, followers):
        assert (follower["cached"], follower["attempts"], follower["files"]) == (True, 0, files)


def test_cancelling_a_shared_build_leaves_the_others_to_finish(service):
    module = lengthy()
    with service.held(module) as (leader, _):
        follower = service.submit(module)
        service.http.post(f"/v1/builds/{leader['id']}/cancel")
        assert service.finish(follower)["status"] == "succeeded"


def test_a_module_is_uploaded_once_and_built_by_digest(service):
    module = tiny().encode()
    digest = hashlib.sha256(module).hexdigest()
    url = f"/v1/blobs/{digest}"
    assert service.http.put(url, content=module[:-1]).json()["code"] == "checksum_mismatch"
    assert service.http.head(url).status_code == 404
    assert service.http.put(url, content=module).status_code == 204
    assert service.http.head(url).headers["Content-Length"] == str(len(module))
    build = service.http.post("/v1/builds?wait=60", json={"module": digest}).json()
    assert build["status"] == "succeeded"


@pytest.mark.parametrize("as_form", [False, True])
def test_an_upload_of_many_batches_is_stored_under_its_digest(embedded, as_form):
    content = os.urandom(13 * 2**20 + 7)
    digest = hashlib.sha256(content).hexdigest()
    if as_form:
        embedded.finish(embedded.submit(tiny(), samples=[content, b"small"]))
    else:
        embedded.http.put(f"/v1/blobs/{digest}", content=content).raise_for_status()
    (stored,) = embedded.node.data.glob(f"blobs/*/{digest}")
    assert stored.read_bytes() == content


def test_a_result_whose_file_is_damaged_is_built_again(embedded):
    module = tiny()
    first = embedded.build(module)
    digest = embedded.fetch(first, "engine").headers["ETag"].strip('"')
    (stored,) = embedded.node.data.glob(f"blobs/*/{digest}")
    stored.write_bytes(b"")  # As a power cut may leave it.
    assert embedded.fetch(first, "engine").status_code == 410
    second = embedded.build(module)
    assert not second["cached"]
    assert embedded.fetch(second, "engine").content.startswith(b"vtrt")


def test_source_lines_kept_in_f32_tie_a_result_to_its_locations(service):
    bias, options = fresh(), {"precision": "fp16", "keep_fp32": ["a.py:1"]}
    here, there = (tiny(bias, location=file) for file in ("a.py", "b.py"))
    builds = [service.build(module, options=options) for module in (here, there, here)]
    builds.append(service.build(here, options=options, name="a.py"))
    assert [build["cached"] for build in builds] == [False, False, True, False]
