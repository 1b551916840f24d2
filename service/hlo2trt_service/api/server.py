"""Runs the API on uvicorn until a signal asks it to drain."""

import asyncio
import ipaddress
import logging
import signal
import socket

import uvicorn

from hlo2trt.errors import InvalidOptionsError, UnavailableError
from hlo2trt_service import logs
from hlo2trt_service.api.app import create_app
from hlo2trt_service.api.connections import Connection
from hlo2trt_service.runtime import Runtime
from hlo2trt_service.settings import Settings

LAST_REPLIES_SECONDS = 10

logger = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    Connection.allow_for(settings)
    with _bind(settings) as listener, Runtime(settings, "api") as runtime:
        config = uvicorn.Config(
            create_app(runtime),
            lifespan="off",
            http=Connection,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,  # Past a load balancer's usual 60, so that it closes first.
            timeout_graceful_shutdown=LAST_REPLIES_SECONDS,
        )
        # When it has shut down, uvicorn raises the signal again for the handler that it found.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        _Server(config, runtime).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, runtime: Runtime) -> None:
        super().__init__(config)
        self._runtime = runtime

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            host, port, *_ = listener.getsockname()
            url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
            logger.info("listening", extra=logs.fields(url=url))

    async def on_tick(self, counter: int) -> bool:
        for connection in [*self.server_state.connections] if counter % 10 == 0 else ():
            if isinstance(connection, Connection):
                connection.drop_if_stalled(self._runtime.settings.client_timeout_seconds)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Keeps answering while builds drain, so that those who wait still get their results."""
        logger.info("draining")
        drained = asyncio.create_task(asyncio.to_thread(self._runtime.drain))
        while not drained.done():
            if self.force_exit:  # A second Ctrl-C.
                self._runtime.interrupt()
            await asyncio.wait([drained], timeout=0.1)
        await super().shutdown(sockets)


def _bind(settings: Settings) -> socket.socket:
    """Bound before the slow start, to fail early; uvicorn listens once all is ready."""
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = found[0]
        guarded = settings.api_keys or settings.allow_unauthenticated
        if not (guarded or ipaddress.ip_address(address[0]).is_loopback):
            raise InvalidOptionsError(
                f"Listening on {settings.host} would let anyone on the network use the service. "
                "Set HLO2TRT_API_KEYS, or pass --allow-unauthenticated."
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # Connections inherit it: the kernel ends one whose last bytes are never read.
        milliseconds = round(settings.reader_timeout_seconds * 1000)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        listener.bind(address)
    except OSError as error:
        place = f"{settings.host}:{settings.port}"
        raise UnavailableError(f"Cannot listen on {place}: {error.strerror}.") from None
    return listener
