"""During an upgrade, an earlier release's processes read the rows that this one writes.

They refuse a request with a field that they do not know, and any stage that is not one. What is
new needs a column of its own.
"""

# ruff: noqa: F811

import sqlalchemy as sql

from hlo2trt.builds import BuildRequest, Stage
from hlo2trt_service.database.tables import builds
from hlo2trt_service.jobs.leases import Progress
from tests.service.test_jobs import claim, jobs, store  # noqa: F401

RELEASED = {
    *("module", "more_modules", "weights", "more_weights", "samples", "calibration", "scales"),
    *("options", "name", "labels", "single_engine"),
}


def test_the_stored_request_and_stages_keep_their_released_form(jobs):
    def stored():
        with jobs.database.read() as connection:
            return connection.execute(sql.select(builds.c.request, builds.c.stages)).one()

    assert BuildRequest.model_fields.keys() - RELEASED == {"file_names"}
    module, sample = store(jobs).sha256, store(jobs).sha256
    request = BuildRequest(module=module, samples=[sample], file_names={sample: "monday.npz"})
    with_a_stray = request.model_copy(update={"file_names": {"0" * 64: "x", sample: "monday.npz"}})
    build_id = jobs.intake.submit("build", with_a_stray)
    assert jobs.records.request(build_id) == request

    jobs.leases.release(claim(jobs), "its worker was shut down", counted=False)
    assert stored() == ({"module": module, "samples": [sample]}, None)
    jobs.leases.report(claim(jobs), Progress([Stage(name="read", started_at=0)], ""))
    assert stored().stages == [
        {"name": "read", "started_at": "1970-01-01T00:00:00Z", "seconds": None}
    ]
