"""The route that compares two builds."""

from typing import Annotated

from fastapi import APIRouter, Query

from hlo2trt.builds import Build
from hlo2trt.comparing import Diff, compare, subjects
from hlo2trt.kernels import KernelReport, file_of_kernels
from hlo2trt_service.api import artifacts
from hlo2trt_service.api.context import BuildId, Service, StoredBuild
from hlo2trt_service.api.problems import problems
from hlo2trt_service.jobs.system import Jobs

router = APIRouter(prefix="/v1/builds/{id}", tags=["Results"])


@router.get("/diff/{other}", responses=problems(404))
def get_diff(
    service: Service,
    build: StoredBuild,
    other: BuildId,
    gpu: Annotated[
        str | None,
        Query(description="A name from `/v1/gpus`. By default the first that can run both."),
    ] = None,
) -> Diff:
    """This build, as A, beside the other. One without a result is compared as far as it can be."""
    jobs = service.jobs
    return compare(_subject(jobs, build), _subject(jobs, jobs.records.get(other)), gpu)


def _subject(jobs: Jobs, build: Build) -> subjects.Subject:
    def kernels(entry: str | None) -> KernelReport:
        return KernelReport.model_validate_json(artifacts.read(jobs, build, file_of_kernels(entry)))

    return subjects.of_build(build, lambda: artifacts.manifest(jobs, build), kernels)
