"""Where a page lies in a list of builds, through the API, the client and the command line."""

import json
import uuid

import pytest

from hlo2trt import Client
from hlo2trt.errors import InvalidRequestError
from hlo2trt_service.cli import listing
from tests.service.modules import tiny
from tests.service.reports import attach, verification


@pytest.fixture(scope="module")
def suite(service):
    """The label of seven builds and of a dry run among them, and the builds' ids, newest first."""
    label, module, ids = f"suite={uuid.uuid4().hex}", tiny(), []
    for k in range(7):
        ids.insert(0, service.build(module, label=[label, f"odd={k % 2}"])["id"])
        if k == 3:
            service.http.post("/v1/plans", params={"label": label}, content=module)
    return label, ids


def page(service, **query):
    return service.http.get("/v1/builds", params=query).raise_for_status().json()


@pytest.mark.parametrize("by", ["label", "search"])
def test_a_counted_page_knows_its_place_and_the_page_before(service, suite, by):
    label, ids = suite
    cursors = [{}]
    for offset in 0, 2, 4, 6:
        found = page(service, limit=2, count=True, **{by: label}, **cursors[-1])
        assert [build["id"] for build in found["builds"]] == ids[offset : offset + 2]
        assert (found["offset"], found["total"]) == (offset, 7)
        assert found.get("previous_cursor") == (cursors[-2]["cursor"] if offset > 2 else None)
        cursors.append({"cursor": found["next_cursor"]})

    beyond = page(service, limit=2, count=True, cursor="0", **{by: label})
    last = page(service, cursor=beyond["previous_cursor"], **{by: label})
    assert (beyond["offset"], [build["id"] for build in last["builds"]]) == (7, ids[-2:])
    assert page(service, **{by: label}).keys() == {"builds", "next_cursor"}


def test_the_total_is_of_what_the_filters_leave(service, suite):
    label, ids = suite
    with Client(service.url) as client:
        assert client.count_builds() == len([*client.builds()])
        assert client.count_builds(search=label, labels={"odd": "1"}) == 3
        assert client.count_builds(search=label, status=["failed", "succeeded"]) == 7
        assert [client.count_builds(search=label, evicted=x) for x in (True, False)] == [0, 7]
    found = page(service, id=[ids[4], "gone", ids[1]])
    assert [build["id"] for build in found["builds"]] == [ids[1], ids[4]]


def test_a_build_names_a_failure_of_its_bundle_on_another(service):
    module = tiny()
    first, hit, other = map(service.build, (module, module, tiny()))
    on_gpu = attach(service, first, verification(first, "failed")).json()
    for report in verification(first, "failed", gpu=None), verification(first):
        attach(service, first, report).raise_for_status()
    found = page(service, id=[first["id"], hit["id"], other["id"]])["builds"]
    assert [build.get("failed_elsewhere") for build in found] == [None, on_gpu, None]
    service.http.delete(f"/v1/builds/{first['id']}")
    assert "failed_elsewhere" not in service.get(hit)


def test_the_command_lists_with_a_total_and_marks_eviction(service, suite, capsys):
    label, ids = suite
    listing.builds(statuses=["Succeeded"], labels=[label], limit=2, server=service.url)
    _, *rows, total = capsys.readouterr().out.splitlines()
    assert ([row.split()[0] for row in rows], total) == (ids[:2], "2 of 7. --limit shows more.")

    listing.builds(label, limit=1, server=service.url, as_json=True)
    told = json.loads(capsys.readouterr().out)
    told["builds"][0] |= {"evicted": True, "name": "a\u202eb"}
    assert "succeeded, evicted  a\\u202eb" in listing.as_text(listing.Listed(**told))
    with pytest.raises(InvalidRequestError, match="'purple' is no status"):
        listing.builds(statuses=["purple"], server=service.url)
