"""Clients' connections: only as many as there are descriptors for, and none that has stalled."""

import asyncio
import resource
import time
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from hlo2trt.errors import UnavailableError
from hlo2trt_service.api import problems
from hlo2trt_service.api.senders import LAGGING_SECONDS
from hlo2trt_service.settings import Settings

MOST_DESCRIPTORS = 2**16


class Connection(HttpToolsProtocol):
    most: ClassVar[int]
    _awaited_since = 0.0

    @classmethod
    def allow_for(cls, settings: Settings) -> None:
        """Each may hold a file too. The rest is kept for the builds, the database and the store."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        limit = max(soft, min(hard, MOST_DESCRIPTORS))
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
        cls.most = max((limit - 256 - 8 * settings.workers) // 2, 16)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._awaited_since = now = time.monotonic()
        if len(self.connections) > self.most:
            others = [x for x in self.connections if isinstance(x, Connection) and x._is_awaited]
            slowest = min(others, key=lambda connection: connection._awaited_since)
            (slowest if now - slowest._awaited_since > LAGGING_SECONDS else self)._turn_away()

    def on_message_begin(self) -> None:
        self._awaited_since = time.monotonic()
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        if not self._is_between_requests:
            self._awaited_since = time.monotonic()
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._awaited_since = time.monotonic()
        super().on_response_complete()

    def drop_if_stalled(self, seconds: float) -> None:
        """Uvicorn times neither a request's head, nor the rest of a body that has been refused."""
        is_kept_alive = self.timeout_keep_alive_task and not self.cycle.more_body
        is_late = time.monotonic() - self._awaited_since > seconds
        if self._is_between_requests and is_late and not is_kept_alive:
            self.transport.close()

    @property
    def _is_between_requests(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    @property
    def _is_awaited(self) -> bool:
        """Whether the next move is the client's."""
        if self.transport.is_closing():
            return False
        return self._is_between_requests or self.cycle.more_body

    def _turn_away(self) -> None:
        if self.cycle is None or not self.cycle.response_started:
            problem = UnavailableError("The service has too many connections.").problem
            reply = problems.reply(problem, {"Connection": "close"})
            head = b"".join(b"%s: %s\r\n" % header for header in reply.raw_headers)
            self.transport.write(
                b"HTTP/1.1 503 Service Unavailable\r\n%s\r\n%s" % (head, reply.body)
            )
        self.transport.close()
