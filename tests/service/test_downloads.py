import base64
import hashlib

import pytest

from tests.service.modules import tiny


@pytest.fixture(scope="module")
def build(service):
    return service.build(tiny(), name='../a"; b\\mödel.mlir.gz')


@pytest.mark.parametrize("what", ["engine", "bundle", "manifest", "plan"])
def test_a_download_carries_its_checksum(service, build, what):
    reply = service.fetch(build, what)
    digest = hashlib.sha256(reply.content)
    assert reply.headers["ETag"] == f'"{digest.hexdigest()}"'
    assert reply.headers["Repr-Digest"] == f"sha-256=:{base64.b64encode(digest.digest()).decode()}:"
    assert service.http.head(reply.url).headers["Content-Length"] == str(len(reply.content))
    unchanged = service.fetch(build, what, headers={"If-None-Match": reply.headers["ETag"]})
    assert (unchanged.status_code, unchanged.content) == (304, b"")


@pytest.mark.parametrize("what", ["engine", "bundle"])
def test_ranges_give_exactly_their_bytes(service, build, what):
    whole = service.fetch(build, what).content
    for asked, part in {
        "0-0": whole[:1],
        "10-5000": whole[10:5001],
        "100-": whole[100:],
        "-70": whole[-70:],
        "7-99999999999": whole[7:],
    }.items():
        reply = service.fetch(build, what, headers={"Range": f"bytes={asked}"})
        assert (reply.status_code, reply.content) == (206, part)
        assert reply.headers["Content-Range"].endswith(f"/{len(whole)}")

    beyond = service.fetch(build, what, headers={"Range": f"bytes={len(whole)}-"})
    assert (beyond.status_code, beyond.headers["Content-Range"]) == (416, f"bytes */{len(whole)}")
    for headers in ({"Range": "bytes=5-", "If-Range": '"stale"'}, {"Range": "bytes=9-2"}):
        assert service.fetch(build, what, headers=headers).content == whole


def test_a_file_name_stays_a_name(service, build):
    disposition = service.fetch(build, "engine").headers["Content-Disposition"]
    assert disposition == "attachment; filename*=UTF-8''m%C3%B6del.engine"


def test_conditions_are_read_as_rfc_9110_says(service, build):
    etag = service.fetch(build, "engine").headers["ETag"]
    for header, value, status in [
        ("If-Match", f'"other", {etag}', 200),
        ("If-Match", "*", 200),
        ("If-Match", '"other"', 412),
        ("If-Match", f"W/{etag}", 412),
        ("If-None-Match", f'"other", W/{etag}', 304),
        ("If-None-Match", '"*"', 200),
        ("Range", "Bytes=0-9", 206),
    ]:
        assert service.fetch(build, "engine", headers={header: value}).status_code == status, value


def test_a_problem_with_its_own_title_has_its_own_type(service):
    assert service.fetch({"id": "absent"}, "engine").json()["type"] == "/docs#not_found"
