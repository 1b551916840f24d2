"""Every refusal and failure, as RFC 9457 problem details."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from hlo2trt.errors import Error, InvalidRequestError, Problem, from_validation
from hlo2trt_service.api.transfers import StalledError

MEDIA_TYPE = "application/problem+json"

Responses = dict[int | str, dict[str, Any]]

RETRY_SOON = {"Retry-After": "2"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: RETRY_SOON, 503: RETRY_SOON}


def reply(problem: Problem, headers: dict[str, str] | None = None) -> Response:
    return Response(
        problem.model_dump_json(exclude_none=True),
        problem.status,
        _HEADERS.get(problem.status, {}) | (headers or {}),
        MEDIA_TYPE,
    )


def problems(*statuses: int) -> Responses:
    """OpenAPI's description of those statuses, with the codes that each can carry."""
    described: Responses = {}
    for status in statuses:
        kinds = [kind for kind in Error.__subclasses__() if kind.status == status]
        described[status] = {
            "description": "Codes: " + ", ".join(f"`{kind.code}`" for kind in kinds),
            "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
        }
    return described


def install(app: FastAPI) -> None:
    @app.exception_handler(Error)
    async def ours(request: Request, error: Error) -> Response:
        return reply(
            error.problem, {"Connection": "close"} if isinstance(error, StalledError) else {}
        )

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return reply(from_validation(InvalidRequestError, error.errors()).problem)

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        status = HTTPStatus(error.status_code)
        detail = f"{status.phrase}. The routes are described at /docs."
        problem = Problem(
            title=status.phrase, status=status, code=status.name.lower(), detail=detail
        )
        return reply(problem, dict(error.headers or {}))
