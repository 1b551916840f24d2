"""Uploads and downloads in progress: only so many large ones at once, and none that has stalled."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Self, TypeVar

from hlo2trt.errors import UnavailableError

STEP_BYTES = 2**14
"""Less is no headway, or a byte now and then would hold a place for ever."""
LAGGING_SHARE = 1 / 30
"""Of its time. With no headway for so long, a transfer gives its place to one that has none."""
QUEUEING_SECONDS = 10
POLL_SECONDS = 0.1

T = TypeVar("T")


class StalledError(UnavailableError):
    pass


class Places:
    """Each costs a file and megabytes of memory."""

    def __init__(self, what: str, most: int, stall_seconds: float) -> None:
        self.what, self.most, self.stall_seconds = what, most, stall_seconds
        self.held: set[Transfer] = set()


class Transfer:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._silent_seconds, self._gained = 0.0, 0
        self._waiting: tuple[float, asyncio.Timeout] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._places.held.discard(self)

    async def from_client(self, move: Awaitable[T]) -> T:
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._places.stall_seconds - self._silent_seconds) as timer:
                self._waiting = began, timer
                return await move
        except TimeoutError:
            raise StalledError(
                f"The {self._places.what} stalled (HLO2TRT_CLIENT_TIMEOUT_SECONDS). Try again."
            ) from None
        finally:
            self._waiting = None
            self._silent_seconds += time.monotonic() - began

    def advance(self, size: int) -> None:
        self._gained += size
        if self._gained >= STEP_BYTES:
            self._silent_seconds, self._gained = 0, 0

    async def take_place(self) -> None:
        places = self._places
        deadline = time.monotonic() + min(QUEUEING_SECONDS, places.stall_seconds / 3)
        while len(places.held) >= places.most and not max(places.held, key=Transfer._lag)._yield():
            if time.monotonic() > deadline:
                setting = f"HLO2TRT_MAX_{places.what.upper()}S"
                raise UnavailableError(f"{places.most} {places.what}s are in progress ({setting}).")
            await asyncio.sleep(POLL_SECONDS)
        places.held.add(self)

    def _lag(self) -> float:
        return self._silent_seconds + time.monotonic() - self._waiting[0] if self._waiting else 0

    def _yield(self) -> bool:
        """Gives up its place if it is lagging."""
        if not self._waiting or self._lag() < max(self._places.stall_seconds * LAGGING_SHARE, 1):
            return False
        if not (timer := self._waiting[1]).expired():
            timer.reschedule(0)
        self._places.held.remove(self)
        return True
