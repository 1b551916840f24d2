"""What a request's options and a killed builder may not carry over into another build."""

# ruff: noqa: F811

from types import SimpleNamespace

import pytest

from hlo2trt.builds import BuildRequest
from hlo2trt.errors import BuilderError
from hlo2trt.options import Options
from hlo2trt_service.builder.messages import Fingerprint, Outcome
from hlo2trt_service.jobs.attempt import Attempt
from hlo2trt_service.jobs.cache import TIMING_CACHE, depends_on_locations
from hlo2trt_service.jobs.nodes import Presence
from hlo2trt_service.jobs.results import Result
from tests.service.test_jobs import H100, SILENT, claim, jobs, result, store, submit  # noqa: F401


@pytest.mark.parametrize(
    "options",
    [{"keep_fp32": ["model.py:20"]}, {"quantize": "int8-weights", "keep_unquantized": ["a.py:2"]}],
)
def test_options_that_name_lines_depend_on_locations(options):
    assert depends_on_locations(BuildRequest(module="0" * 64, options=Options(**options)))


def test_a_second_builder_does_not_get_the_timings_that_the_first_was_writing(jobs, monkeypatch):
    jobs.nodes.announce(Presence("h100", "ready", 1, H100))
    submit(jobs, backend="tensorrt")
    jobs.leases.finish(claim(jobs, H100), SILENT, result(H100, **{TIMING_CACHE: store(jobs, 99)}))
    monkeypatch.setattr(jobs.cache, "by_graph", lambda *_: Result())  # one with no transcript
    found = []

    def run(task):
        found.append(task.timing_cache.stat().st_size)
        task.timing_cache.write_bytes(b"torn")
        if task.fingerprint:
            yield Fingerprint(digest="the same")
        yield Outcome(error=BuilderError("It ends here.").problem)

    submit(jobs, backend="tensorrt")
    builder, probes = (
        SimpleNamespace(offer=H100, run=run),
        SimpleNamespace(problems={"database": None}),
    )
    Attempt(jobs, builder, probes, claim(jobs, H100)).run()
    assert found == [99, 99]
