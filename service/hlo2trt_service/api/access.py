"""Who may use the API: holders of a key or, where there are no keys, anyone but a foreign page."""

import ipaddress
from fnmatch import fnmatchcase
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from hlo2trt.errors import ForbiddenError, UnauthorizedError
from hlo2trt_service.api.context import Service
from hlo2trt_service.api.problems import problems
from hlo2trt_service.runtime import Runtime
from hlo2trt_service.sessions import SESSION_SECONDS
from hlo2trt_service.settings import Settings

COMMON_COOKIE = "hlo2trt_session"
"""For programs. A browser would share it among all the services of a host, whatever their ports."""

_scheme = HTTPBearer(auto_error=False, scheme_name="apiKey", description="If the service has keys.")
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(_scheme)]

router = APIRouter(prefix="/v1/session", tags=["Browser sessions"], responses=problems(401, 403))


class Session(BaseModel):
    required: bool
    """Whether the service has API keys."""
    signed_in: bool


async def authorize(request: Request, service: Service, bearer: Bearer) -> None:
    settings = service.settings
    if _known_key(service, bearer):
        return
    if settings.api_keys and (bearer or not await _has_session(request, service)):
        raise UnauthorizedError("Send a valid API key, as the header Authorization: Bearer KEY.")
    _refuse_other_sites(request)
    if not settings.api_keys:
        _refuse_rebound_names(request, settings)


@router.get("")
async def get_session(request: Request, service: Service) -> Session:
    """Whether this browser needs to sign in."""
    required = bool(service.settings.api_keys)
    return Session(required=required, signed_in=await _has_session(request, service))


@router.post("", status_code=204)
async def sign_in(request: Request, response: Response, service: Service, bearer: Bearer) -> None:
    """Trades the API key for a cookie, with which a browser can follow links and event streams."""
    if not (key := _known_key(service, bearer)):
        raise UnauthorizedError("That is not one of this service's API keys.")
    token, is_browser = service.sessions.begin(key), "origin" in request.headers
    for name in [_own_cookie(service)] if is_browser else [COMMON_COOKIE, _own_cookie(service)]:
        response.set_cookie(
            name,
            token,
            max_age=SESSION_SECONDS,
            httponly=True,
            samesite="strict",
            secure=request.url.scheme == "https",
        )


@router.delete("", status_code=204, responses=problems(503, 507))
def sign_out(request: Request, response: Response, service: Service) -> None:
    """Ends the session, so that no copy of its cookie is accepted, and removes the cookie."""
    cookies = _our_cookies(request, service)
    for token in {*cookies.values()}:
        service.sessions.end(token)
    for name in sorted({*cookies, _own_cookie(service)}):
        response.delete_cookie(name, httponly=True, samesite="strict")


def _known_key(service: Runtime, bearer: HTTPAuthorizationCredentials | None) -> str | None:
    return service.sessions.known_key(bearer.credentials) if bearer else None


def _own_cookie(service: Runtime) -> str:
    return f"{COMMON_COOKIE}_{service.sessions.service_id}"


def _our_cookies(request: Request, service: Runtime) -> dict[str, str]:
    given = {name: request.cookies.get(name, "") for name in (_own_cookie(service), COMMON_COOKIE)}
    return {name: token for name, token in given.items() if service.sessions.is_ours(token)}


async def _has_session(request: Request, service: Runtime) -> bool:
    database_is_well = not service.probes.problems["database"]
    for token in {*_our_cookies(request, service).values()}:
        if not await service.sessions.has_ended(token, ask_database=database_is_well):
            return True
    return False


def _refuse_other_sites(request: Request) -> None:
    """Browsers say where a request comes from, and pages cannot change what they say."""
    if site := request.headers.get("sec-fetch-site"):
        foreign = site not in ("same-origin", "none")
    else:
        origin = request.headers.get("origin")
        foreign = origin is not None and origin.partition("://")[2] != request.headers.get("host")
    if foreign:
        raise ForbiddenError("A web page on another origin cannot use this service.")


def _refuse_rebound_names(request: Request, settings: Settings) -> None:
    """A page becomes same-origin by pointing its own domain here, but it cannot hide that name."""
    host = request.headers.get("host", "").lower()
    name = host.partition(":")[0]
    if host.startswith("[") or "." not in name or name.endswith(".localhost") or _is_ip(name):
        return
    if not any(fnmatchcase(name, allowed.lower()) for allowed in settings.allowed_hosts):
        raise ForbiddenError(f"Without API keys, {name} must be listed in HLO2TRT_ALLOWED_HOSTS.")


def _is_ip(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
