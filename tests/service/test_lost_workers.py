"""A worker that goes without a word, in the status and on the command line."""

import json
import time

import pytest
import typer.testing

from hlo2trt.status import ServiceStatus
from hlo2trt_service import cli
from hlo2trt_service.cli.status import as_text
from hlo2trt_service.jobs.lanes import lanes_of
from hlo2trt_service.jobs.nodes import REMEMBERED_SECONDS, Presence
from tests.service.test_jobs import RTX, let_pass, submit


@pytest.fixture
def jobs(open_jobs):
    jobs = open_jobs()
    for name in ("doomed", "sound"):
        jobs.nodes.announce(Presence(name, "ready", 2, RTX))
    return jobs


def hear_only_the_sound_one(jobs, seconds):
    let_pass(jobs, seconds)
    jobs.nodes.announce(Presence("sound", "ready", 2, RTX))
    jobs.nodes.note_last_work()
    jobs.nodes.forget_silent()


def test_a_lost_worker_keeps_what_it_was_building_until_it_returns(jobs):
    build = submit(jobs)
    jobs.leases.claim("doomed", lanes_of(RTX))
    hear_only_the_sound_one(jobs, 60)
    jobs.leases.recover_expired()
    assert jobs.leases.claim("sound", lanes_of(RTX)).id == build
    jobs.nodes.note_last_work()

    (lost,) = jobs.nodes.lost()
    assert (lost.id, [work.build for work in lost.was_running]) == ("doomed", [build])
    assert lost.last_heard_at.timestamp() == pytest.approx(time.time() - 60, abs=20)

    jobs.nodes.announce(Presence("doomed", "ready", 2, RTX))
    assert jobs.nodes.lost() == []
    hear_only_the_sound_one(jobs, 60)
    assert [node.was_running for node in jobs.nodes.lost()] == [[]]


def test_a_lost_worker_is_forgotten_and_one_that_withdrew_was_never_lost(jobs):
    jobs.nodes.announce(Presence("polite", "ready", 2, RTX))
    jobs.nodes.withdraw("polite")
    hear_only_the_sound_one(jobs, 60)
    assert [node.id for node in jobs.nodes.lost()] == ["doomed"]
    hear_only_the_sound_one(jobs, REMEMBERED_SECONDS)
    assert jobs.nodes.lost() == []


@pytest.mark.slow
def test_the_command_tells_the_status_and_fails_if_it_is_degraded(deploy):
    def run(*flags):
        return typer.testing.CliRunner().invoke(cli.app, ["status", "--server", url, *flags])

    service = deploy()  # The shared one remembers the files that other tests have damaged.
    url, store = service.url, service.api.data / "blobs"
    well = run("--json")
    assert (well.exit_code, json.loads(well.stdout)["lost_nodes"]) == (0, [])
    store.rename(store.with_name("aside"))
    unwell = run()
    assert unwell.stdout.startswith("Degraded\n  - The store cannot be used.")
    assert unwell.exception.code == "unavailable"


def test_the_text_names_a_lost_worker_and_its_work_and_steers_no_terminal(embedded):
    work = {"build": "abc", "name": "\x1b[2J.mlir", "stage": "build", "started_at": 0}
    lost = {"id": "doomed", "last_heard_at": 2e9, "workers": 1, "was_running": [work]}
    status = embedded.http.get("/v1/status").json() | {"lost_nodes": [lost]}
    text = as_text(ServiceStatus.model_validate(status))
    assert "doomed: lost, last heard at 2033-05-1" in text
    assert r"was building \x1b[2J.mlir (abc), at the stage build" in text
