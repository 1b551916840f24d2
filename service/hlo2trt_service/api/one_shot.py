"""Routes that take a module and answer with the result itself."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import TypeAdapter
from starlette.concurrency import run_in_threadpool

from hlo2trt.builds import Build, Signature
from hlo2trt.errors import BuildCancelledError, UnavailableError
from hlo2trt.report import Argument, Plan
from hlo2trt_service.api import artifacts, downloads, problems, submission, waiting
from hlo2trt_service.api.context import IdempotencyKey, Service
from hlo2trt_service.api.parameters import Parameters
from hlo2trt_service.builder.messages import Kind
from hlo2trt_service.jobs.system import Jobs
from hlo2trt_service.runtime import Runtime

router = APIRouter(
    prefix="/v1", tags=["One request"], responses=problems.problems(409, 413, 429, 503, 507)
)

InQuery = Annotated[Parameters, Query()]
_ARGUMENTS = TypeAdapter(list[Argument])


@router.post(
    "/engines",
    openapi_extra=submission.BODY,
    response_class=Response,
    responses={200: downloads.described()[200]},
)
async def create_engine(
    request: Request,
    service: Service,
    parameters: InQuery,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Builds the module as one TensorRT engine, or says with 422 which ops stand in the way."""
    build_id = await submission.submit(
        request, service, "build", parameters, idempotency_key, single_engine=True
    )
    return await _download(request, service, build_id, artifacts.engine)


@router.post(
    "/bundles",
    openapi_extra=submission.BODY,
    response_class=Response,
    responses={200: downloads.described(artifacts.ZIP)[200]},
)
async def create_bundle(
    request: Request,
    service: Service,
    parameters: InQuery,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Builds the module and replies with its bundle, or with the build's error."""
    build_id = await submission.submit(request, service, "build", parameters, idempotency_key)
    return await _download(request, service, build_id, artifacts.bundle)


@router.post("/plans", openapi_extra=submission.BODY, response_model=Plan)
async def create_plan(request: Request, service: Service, parameters: InQuery) -> Response:
    """A dry run: how the module would be split, and why, without building it."""
    return await _dry_run(request, service, "plan", parameters, lambda build, found: found)


@router.post("/signatures", openapi_extra=submission.BODY, response_model=Signature)
async def create_signature(request: Request, service: Service, parameters: InQuery) -> Response:
    """The module's inputs as it declares them, and so which of them need bounds."""

    def signature(build: Build, found: bytes) -> bytes:
        inputs = _ARGUMENTS.validate_json(found)
        return Signature(module=build.module, inputs=inputs).model_dump_json().encode()

    return await _dry_run(request, service, "signature", parameters, signature)


async def _download(
    request: Request,
    service: Runtime,
    build_id: str,
    result: Callable[[Jobs, Build], downloads.Download],
) -> Response:
    def answer(build: Build) -> Response:
        return downloads.serve(request, service.jobs, result(service.jobs, build))

    response = await _outcome(request, service, build_id, answer)
    response.headers["X-Build-Id"] = build_id
    return response


async def _dry_run(
    request: Request,
    service: Runtime,
    kind: Kind,
    parameters: Parameters,
    render: Callable[[Build, bytes], bytes],
) -> Response:
    def answer(build: Build) -> Response:
        found = artifacts.read(service.jobs, build, f"{kind}.json")
        return Response(render(build, found), media_type=artifacts.JSON)

    build_id = await submission.submit(request, service, kind, parameters)
    return await _outcome(request, service, build_id, answer)


async def _outcome(
    request: Request, service: Runtime, build_id: str, answer: Callable[[Build], Response]
) -> Response:
    build = await waiting.wait(request, service, build_id, float("inf"))
    if build.status == "succeeded":
        return await run_in_threadpool(answer, build)
    if build.status == "cancelled":
        return problems.reply(BuildCancelledError(f"Build {build_id} was cancelled.").problem)
    leaving = UnavailableError(f"The service is shutting down. Build {build_id} is kept.")
    return problems.reply(build.error or leaving.problem)
