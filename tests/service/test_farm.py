"""What only several processes can show."""

import os

import httpx
import psycopg
import pytest

from tests.service.conftest import FARM
from tests.service.harness import Deployment, is_gone, new_farm, until
from tests.service.modules import lengthy, tiny
from tests.service.servers import frozen

pytestmark = FARM


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    """Its four processes start together on an empty database, and so race to migrate it."""
    settings = new_farm() | {"workers": 1, "lease_seconds": 4}
    with Deployment(tmp_path_factory.mktemp("farm"), replicas=2, nodes=2, **settings) as farm:
        yield farm


@pytest.fixture
def other(farm):
    with httpx.Client(base_url=farm.replicas[1].url, timeout=120, trust_env=False) as client:
        yield client


def node_of(farm, child):
    return next(node for node in farm.nodes if child in node.builders())


def test_replicas_share_builds_progress_and_results(farm, other):
    module = lengthy()
    with farm.held(module) as (build, child):
        twin = other.post("/v1/builds", content=module).json()
        status = other.get("/v1/status").json()
        assert sorted(len(node["running"]) for node in status["nodes"]) == [0, 1]
        with other.stream("GET", f"/v1/builds/{build['id']}/events") as events:
            child.resume()
            assert "data: succeeded" in list(events.iter_lines())
    assert farm.finish(twin)["cached"]
    bundle = other.get(f"/v1/builds/{twin['id']}/bundle")
    assert bundle.content == farm.fetch(build, "bundle").content


def test_any_replica_cancels(farm, other):
    with farm.held(lengthy()) as (build, child):
        other.post(f"/v1/builds/{build['id']}/cancel").raise_for_status()
        until(lambda: is_gone(child))
    assert farm.get(build)["status"] == "cancelled"


def test_a_busy_worker_keeps_no_build_from_an_idle_one(farm):
    with farm.held(lengthy()):
        builds = [farm.submit(tiny()) for _ in range(6)]
        assert {farm.finish(build)["status"] for build in builds} == {"succeeded"}


def test_a_database_outage_is_told_and_outlived(farm):
    name = farm.settings["database_url"].rpartition("/")[2]
    with (
        farm.held(lengthy()) as (build, _),
        psycopg.connect(os.environ["FARM_DATABASE_URL"], autocommit=True) as admin,
    ):
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        try:
            drop = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
            admin.execute(drop, [name])
            until(lambda: farm.http.get("/readyz").json()["checks"]["database"] != "ok")
            refused = farm.post(tiny())
            assert (refused.status_code, refused.json()["code"]) == (503, "unavailable")
        finally:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert farm.finish(build)["status"] == "succeeded"
    until(lambda: len(farm.http.get("/v1/status").json()["nodes"]) == 2)


def test_a_frozen_workers_build_goes_to_another_and_ends_once(farm):
    with farm.held(lengthy()) as (build, child):
        worker = node_of(farm, child).process
        with frozen(worker):
            until(lambda: "has stopped answering" in farm.reasons(), 15)
            ended = farm.finish(build)
        until(lambda: is_gone(child))
    assert (ended["status"], ended["attempts"]) == ("succeeded", 2)
    assert farm.get(build) == ended


def test_a_dead_workers_build_goes_to_another(farm):
    with farm.held(lengthy()) as (build, child):
        dead = node_of(farm, child)
        dead.kill()
        name = (dead.data / "node").read_text().strip()
        until(lambda: f"{name} has stopped answering" in farm.reasons(), 15)
        ended = farm.finish(build)
    status = farm.http.get("/v1/status").json()
    (lost,) = status["lost_nodes"]
    assert (lost["id"], [work["build"] for work in lost["was_running"]]) == (name, [build["id"]])
    assert len(status["nodes"]) == 1
    assert (ended["status"], ended["attempts"]) == ("succeeded", 2)
    assert "stopped answering" in farm.fetch(build, "log").text
    dead.restart()
    until(lambda: not farm.reasons())


def test_a_worker_drains_on_sigterm_and_withdraws_its_offer(farm):
    with farm.held(lengthy()) as (build, child):
        leaving = node_of(farm, child)
        leaving.process.terminate()
        until(lambda: "draining" in farm.http.get("/v1/status").text)
        assert farm.build(tiny())["status"] == "succeeded"
    assert leaving.process.wait(60) == 0
    assert (farm.get(build)["status"], farm.get(build)["attempts"]) == ("succeeded", 1)
    assert len(farm.http.get("/v1/status").json()["nodes"]) == 1
    leaving.restart()
