"""Follows a build without holding a thread."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from hlo2trt.builds import Build
from hlo2trt.errors import NotFoundError, UnavailableError
from hlo2trt_service.runtime import Runtime

KEEP_ALIVE_SECONDS = 10


async def watch(service: Runtime, build_id: str, seconds: float) -> AsyncGenerator[Build]:
    """The build now, and again whenever it may have changed, until it ends or time is up."""
    began, changed = time.monotonic(), asyncio.Event()
    wake = partial(asyncio.get_running_loop().call_soon_threadsafe, changed.set)
    signals = service.jobs.signals
    with signals.listen(wake, "changed", build_id), signals.listen(wake, "closing"):
        while True:
            changed.clear()
            yield (build := await run_in_threadpool(service.jobs.records.get, build_id))
            waited = time.monotonic() - began
            if build.finished or service.closing or waited >= seconds:
                return
            # Other processes send no signal. Polling them adds a tenth to the wait, at most.
            pause = min(max(waited / 10, 0.03), 1) if service.settings.database_url else 5
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), min(pause, seconds - waited))


async def wait(request: Request, service: Runtime, build_id: str, seconds: float) -> Build:
    async with contextlib.aclosing(watch(service, build_id, seconds)) as states:
        async for build in states:
            if not build.finished and await request.is_disconnected():
                raise ClientDisconnect
    return build


async def events(service: Runtime, build_id: str, after: int) -> AsyncIterator[str]:
    """Server-sent events: `build` at each change, `log` for new lines, and `end`."""
    told, told_at = None, time.monotonic()
    try:
        async with contextlib.aclosing(watch(service, build_id, float("inf"))) as states:
            async for build in states:
                news = ""
                for number, text in await run_in_threadpool(
                    service.jobs.records.log, build_id, after
                ):
                    data = "".join(f"data: {line}\n" for line in text.splitlines())
                    news, after = f"{news}id: {number}\nevent: log\n{data}\n", number
                if build != told:
                    # Some readers, such as httpx's, also end a line at U+2028 and its kin.
                    data = build.model_dump_json(ensure_ascii=True)
                    news, told = f"{news}event: build\ndata: {data}\n\n", build
                if build.finished:
                    news += f"event: end\ndata: {build.status}\n\n"
                if news or time.monotonic() - told_at > KEEP_ALIVE_SECONDS:
                    yield news or ":\n\n"
                    told_at = time.monotonic()
    except NotFoundError:
        yield "event: end\ndata: deleted\n\n"
    except UnavailableError:
        return  # With no `end`, the reader connects again.
