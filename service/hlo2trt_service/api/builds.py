"""Routes that start, follow, list and end builds."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from hlo2trt.builds import Build, BuildPage, LogTail, Status, Text
from hlo2trt_service.api import submission, waiting
from hlo2trt_service.api.context import BuildId, IdempotencyKey, Service, StoredBuild, Wait
from hlo2trt_service.api.parameters import Parameters
from hlo2trt_service.api.problems import Responses, problems
from hlo2trt_service.jobs.listing import Listing
from hlo2trt_service.options.texts import read_labels

router = APIRouter(prefix="/v1/builds", tags=["Builds"])

Cursor = Annotated[str, Field(pattern=r"^[0-9]{1,18}$")]


class BuildParameters(Parameters):
    wait: Wait = 0
    single_engine: bool = Field(False, description="Fail unless one engine holds the module.")


@router.post(
    "", status_code=201, openapi_extra=submission.BODY, responses=problems(413, 429, 503, 507)
)
async def create_build(
    request: Request,
    response: Response,
    service: Service,
    parameters: Annotated[BuildParameters, Query()],
    idempotency_key: IdempotencyKey = None,
) -> Build:
    """Starts a build. A fault in the module is told by the build's `error`, not by the status."""
    build_id = await submission.submit(
        request, service, "build", parameters, idempotency_key, parameters.single_engine
    )
    response.headers["Location"] = f"/v1/builds/{build_id}"
    return await waiting.wait(request, service, build_id, parameters.wait)


@router.get("")
def list_builds(
    service: Service,
    status: Annotated[list[Status], Query(description="Any of these; repeatable.")] = [],  # noqa: B006
    label: Annotated[
        list[Text], Query(max_length=8, description="`key=value`; all must match.")
    ] = [],  # noqa: B006
    search: Annotated[Text, Query(description="Words in the name, id or labels.")] = "",
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    cursor: Annotated[Cursor | None, Query(description="The last page's `next_cursor`.")] = None,
    evicted: Annotated[bool | None, Query(description="Only those that are, or are not.")] = None,
    id: Annotated[list[Text], Query(max_length=100, description="Any of these; repeatable.")] = [],  # noqa: B006
    count: Annotated[bool, Query(description="Adds `total`, `offset`, `previous_cursor`.")] = False,
) -> BuildPage:
    """Builds, newest first."""
    listing = Listing(status, read_labels(label), search, evicted, id)
    after = int(cursor) if cursor else None
    return service.jobs.records.page(listing, limit=limit, cursor=after, count=count)


@router.get("/{id}", responses=problems(404))
async def get_build(request: Request, service: Service, id: BuildId, wait: Wait = 0) -> Build:
    """The build, as soon as it ends or `wait` has passed."""
    return await waiting.wait(request, service, id, wait)


@router.delete("/{id}", status_code=204, responses=problems(404))
def delete_build(service: Service, id: BuildId) -> None:
    """Forgets the build, first stopping it if it has not ended."""
    service.jobs.intake.delete(id)


@router.post("/{id}/cancel", responses=problems(404, 409))
def cancel_build(service: Service, id: BuildId) -> Build:
    """Takes the build off the queue, or kills its process."""
    service.jobs.intake.cancel(id)
    return service.jobs.records.get(id)


@router.post("/{id}/retry", status_code=201, responses=problems(404, 409, 410, 429, 503))
async def retry_build(
    request: Request,
    response: Response,
    service: Service,
    id: BuildId,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> Build:
    """Starts a new build from the uploads and options of one that has ended."""
    submission.refuse_while_draining(service)
    build_id = await run_in_threadpool(service.jobs.intake.retry, id, idempotency_key)
    response.headers["Location"] = f"/v1/builds/{build_id}"
    return await waiting.wait(request, service, build_id, wait)


@router.get("/{id}/log", response_class=PlainTextResponse, responses=problems(404))
def get_log(service: Service, build: StoredBuild) -> str:
    """What the compiler and TensorRT have said so far, over all attempts."""
    return "".join(text for _, text in service.jobs.records.log(build.id))


@router.get("/{id}/log/tail", responses=problems(404))
def get_log_tail(
    service: Service,
    build: StoredBuild,
    after: Annotated[Cursor, Query(description="The last reply's `cursor`.")] = "0",
) -> LogTail:
    """The log from where the last reply ended, for a caller that holds no connection open."""
    pieces = dict(service.jobs.records.log(build.id, int(after)))
    return LogTail(text="".join(pieces.values()), cursor=str(max(pieces, default=after)))


_EVENT = {
    "type": "object",
    "properties": {"event": {"enum": ["build", "log", "end"]}, "data": {"type": "string"}},
}
_STREAM: Responses = {200: {"content": {"text/event-stream": {"schema": _EVENT}}}}


@router.get("/{id}/events", response_class=StreamingResponse, responses=_STREAM | problems(404))
async def get_events(
    service: Service,
    build: StoredBuild,
    after: Annotated[Cursor, Header(alias="Last-Event-ID")] = "0",
) -> StreamingResponse:
    """Server-sent events: `build` (JSON) at each change, `log` (lines), and lastly `end`."""
    events = waiting.events(service, build.id, int(after))
    return StreamingResponse(events, 200, {"X-Accel-Buffering": "no"}, "text/event-stream")
