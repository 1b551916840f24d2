"""The uploads in progress: only so many at once, and none that has stalled."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from starlette.requests import Request

from hlo2trt.errors import UnavailableError
from hlo2trt_service.settings import Settings

STEP_BYTES = 2**14
"""Less is no headway, or a byte now and then would hold a place for ever."""
SMALL_BYTES = 2**16
"""Up to here a body costs little more than its connection, and needs no place."""
LAGGING_SECONDS = 1
"""Without headway for so long, an upload gives up its place to one that has none."""


class StalledError(UnavailableError):
    pass


@dataclass(eq=False)
class _Sender:
    advanced_at: float
    deadline: asyncio.Timeout | None = None
    """Set while it is the client that is waited for."""


class Senders:
    def __init__(self, settings: Settings) -> None:
        self._most, self._seconds = settings.max_uploads, settings.client_timeout_seconds
        self._placed: set[_Sender] = set()

    async def body(self, request: Request) -> AsyncGenerator[bytes]:
        now = asyncio.get_running_loop().time
        sender, stream = _Sender(now()), request.stream()
        received = counted = 0
        try:
            while True:
                async with asyncio.timeout_at(sender.advanced_at + self._seconds) as deadline:
                    sender.deadline = deadline
                    chunk = await anext(stream, None)
                sender.deadline = None
                if chunk is None:
                    return
                if received <= SMALL_BYTES < received + len(chunk):
                    self._place(sender, now())
                yield chunk
                if (received := received + len(chunk)) - counted >= STEP_BYTES:
                    sender.advanced_at, counted = now(), received
        except TimeoutError:
            raise StalledError(
                "The upload stalled (HLO2TRT_CLIENT_TIMEOUT_SECONDS). Send it again."
            ) from None
        finally:
            self._placed.discard(sender)

    def _place(self, newcomer: _Sender, now: float) -> None:
        if len(self._placed) >= self._most:
            awaited = [x for x in self._placed if x.deadline and not x.deadline.expired()]
            slowest = min(awaited, key=lambda sender: sender.advanced_at, default=newcomer)
            if not slowest.deadline or now - slowest.advanced_at < LAGGING_SECONDS:
                raise UnavailableError(
                    f"{self._most} uploads are in progress already (HLO2TRT_MAX_UPLOADS)."
                )
            slowest.deadline.reschedule(0)
            self._placed.remove(slowest)
        self._placed.add(newcomer)
