"""What a caller that polls is told: the log's tail, and the attempts that were cut short."""

# ruff: noqa: F811

from hlo2trt.builds import Stage
from hlo2trt_service.jobs.leases import Progress
from tests.service.modules import FOURIER, tiny
from tests.service.test_jobs import claim, jobs, result, submit  # noqa: F401


def test_the_tail_of_a_log_goes_on_where_the_last_one_ended(service):
    build = service.build(tiny())
    whole = service.fetch(build, "log/tail").json()
    assert whole["text"] == service.fetch(build, "log").text != ""
    rest = service.fetch(build, "log/tail", params={"after": whole["cursor"]}).json()
    assert rest == {"text": "", "cursor": whole["cursor"]}


def test_each_attempt_that_was_cut_short_is_told_apart_from_the_stages(jobs):
    build_id, starts = submit(jobs), []
    for reason in ("its worker was shut down", "the database was away", None):
        job, started = claim(jobs), jobs.records.get(build_id)
        assert started.stages == []
        starts.append(started.started_at)
        progress = Progress([Stage(name="read", started_at=started.started_at)], "")
        jobs.leases.report(job, progress)
        if reason:
            jobs.leases.release(job, reason, counted=False)
    jobs.leases.finish(job, progress, result())

    first, second = (build := jobs.records.get(build_id)).interruptions
    assert (first.reason, second.reason) == ("its worker was shut down", "the database was away")
    assert [first.started_at, second.started_at, build.started_at] == starts
    assert starts[0] < first.requeued_at < starts[1] < second.requeued_at < starts[2]
    assert build.stages == progress.stages


def test_one_request_gives_a_bundle_or_the_error_of_its_build(service):
    reply = service.http.post("/v1/bundles", content=FOURIER)
    assert reply.content == service.fetch({"id": reply.headers["X-Build-Id"]}, "bundle").content
    refused = service.http.post("/v1/bundles", content="nonsense")
    assert (refused.status_code, refused.json()["code"]) == (422, "invalid_module")
