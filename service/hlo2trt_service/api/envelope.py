"""What surrounds every request: its id, safe headers, a log record, a metric and a last resort."""

import logging
import re
import secrets
import time
from http import HTTPMethod

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hlo2trt.errors import Error
from hlo2trt_service import logs
from hlo2trt_service.api import problems
from hlo2trt_service.failures import explain
from hlo2trt_service.metrics import Metrics

CLIENT_LEFT = 499
_PROBES = ("/healthz", "/readyz", "/metrics")

logger = logging.getLogger(__name__)


class Envelope:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers(scope=scope).get("x-request-id", "")
        request_id = given if re.fullmatch(r"[\w.-]{1,64}", given, re.A) else secrets.token_hex(8)
        began, status = time.perf_counter(), CLIENT_LEFT

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = int(message["status"])
                headers = MutableHeaders(scope=message)
                headers["X-Request-Id"] = request_id
                headers["X-Content-Type-Options"] = "nosniff"
                if scope["path"].startswith("/v1/"):
                    headers["Content-Security-Policy"] = (
                        "default-src 'none'; frame-ancestors 'none'"
                    )
                    headers.setdefault("Cache-Control", "private, no-cache")
                    # `Date` has whole seconds, and a proxy may put its own there.
                    headers["X-Service-Time"] = f"{time.time():.3f}"
            await send(message)

        with logs.bound(logs.request_id, request_id):
            try:
                await self._app(scope, receive, send_marked)
            except ClientDisconnect:
                pass
            except Exception as error:
                if isinstance(cause := error.__cause__ or error, Error):
                    logger.warning("reply cut short: %s", cause)
                else:
                    logger.exception("request failed")
                if status == CLIENT_LEFT:
                    await problems.reply(explain(error).problem)(scope, receive, send_marked)
            self._record(scope, status, time.perf_counter() - began)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        route = getattr(scope.get("route"), "path", "other")
        self._metrics.requests.labels(method, route, status).observe(seconds)
        # Neither the query nor any header is logged: a caller may have put a key there.
        record = logs.fields(
            method=method,
            path=scope["path"],
            status=status,
            seconds=round(seconds, 4),
            build_id=scope.get("path_params", {}).get("id"),
        )
        logger.log(logging.DEBUG if route in _PROBES else logging.INFO, "request", extra=record)
