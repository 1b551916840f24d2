"""Clients' connections: only as many as there are descriptors for, and none that has stalled."""

import asyncio
import resource
import time
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from hlo2trt.errors import UnavailableError
from hlo2trt_service.api import problems
from hlo2trt_service.settings import Settings

MOST_DESCRIPTORS = 2**16
LAGGING_SECONDS = 1


class Connection(HttpToolsProtocol):
    most: ClassVar[int]
    _heard_at = 0.0

    @classmethod
    def allow_for(cls, settings: Settings) -> None:
        """The other descriptors are kept for transfers, builds, the database and the store."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        limit = max(soft, min(hard, MOST_DESCRIPTORS))
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
        kept = 192 + 8 * settings.workers + settings.max_uploads + settings.max_downloads
        cls.most = max(limit - kept, 16)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._heard_at = now = time.monotonic()
        if len(self.connections) > self.most:
            others = [x for x in self.connections if isinstance(x, Connection) and x._can_go]
            slowest = min(others, key=lambda connection: connection._heard_at)
            (slowest if now - slowest._heard_at > LAGGING_SECONDS else self)._turn_away()

    def on_message_begin(self) -> None:
        self._heard_at = time.monotonic()
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        if not self._is_between_requests:
            self._heard_at = time.monotonic()
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._heard_at = time.monotonic()
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._heard_at = time.monotonic()
        super().resume_writing()

    def drop_if_stalled(self, seconds: float) -> None:
        """Uvicorn times neither a request's head, nor the rest of a body that has been refused."""
        is_kept_alive = self.timeout_keep_alive_task and not self.cycle.more_body
        is_late = time.monotonic() - self._heard_at > seconds
        if self._is_between_requests and is_late and not is_kept_alive:
            self.transport.close()

    @property
    def _is_between_requests(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    @property
    def _can_go(self) -> bool:
        """Whether the next move is the client's, or it can safely ask again."""
        if self.transport.is_closing():
            return self.transport.get_write_buffer_size() > 0
        return self._is_between_requests or self.cycle.more_body or self.scope["method"] == "GET"

    def _turn_away(self) -> None:
        if self.transport.get_write_buffer_size():
            return self.transport.abort()
        if self.cycle is None or not self.cycle.response_started:
            problem = UnavailableError("The service has too many connections.").problem
            reply = problems.reply(problem, {"Connection": "close"})
            head = b"".join(b"%s: %s\r\n" % header for header in reply.raw_headers)
            self.transport.write(
                b"HTTP/1.1 503 Service Unavailable\r\n%s\r\n%s" % (head, reply.body)
            )
        self.transport.close()
