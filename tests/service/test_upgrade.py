"""The first release's own processes leave work behind, and this one's take it over."""

import sys

import pytest

from tests.service import harness
from tests.service.harness import Deployment, until
from tests.service.modules import lengthy, tiny

pytestmark = pytest.mark.slow


def tickets(settings):
    import redis

    with redis.from_url(settings["broker_url"]) as broker:
        return broker.llen("hlo2trt.tensorrt-rtx")


def test_builds_that_it_left_running_or_queued_are_built(setup, first_release, tmp_path):
    settings = setup() | {"workers": 1, "lease_seconds": 4}
    is_farm = "broker_url" in settings
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(harness, "HLO2TRT", [sys.executable, "-Pm", "service"])
        patch.setenv("PYTHONPATH", f"{first_release}:{first_release / 'client'}")
        with Deployment(tmp_path, **settings) as old:
            assert old.http.get("/openapi.json").json()["info"]["version"] == "1.0.0"
            running, _ = old.pause_next_builder(lambda: old.submit(lengthy()))
            queued = old.submit(tiny(), options={"precision": "fp16", "check": True})
            until(lambda: not is_farm or tickets(settings))
            assert [old.get(each)["status"] for each in (running, queued)] == ["running", "queued"]

    with Deployment(tmp_path, **settings) as new:
        assert [new.finish(each)["status"] for each in (running, queued)] == ["succeeded"] * 2
        until(lambda: not is_farm or not tickets(settings))
        assert [record for record in new.node.records() if record["level"] == "error"] == []
