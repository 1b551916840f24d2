"""Runs one worker of a farm until a signal asks it to drain."""

import logging
import signal
import threading

from hlo2trt.errors import InvalidOptionsError
from hlo2trt_service import logs
from hlo2trt_service.runtime import Runtime
from hlo2trt_service.settings import Settings

logger = logging.getLogger(__name__)


def work(settings: Settings) -> None:
    if not settings.broker_url:
        raise InvalidOptionsError(
            "A worker needs HLO2TRT_BROKER_URL, HLO2TRT_DATABASE_URL and HLO2TRT_STORAGE_URL. "
            "On one machine, `hlo2trt serve` builds by itself."
        )
    with Runtime(settings, "worker") as runtime:
        assert runtime.broker and runtime.node
        leave = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: leave.set())
        with runtime.broker.consuming(runtime.node, on_exit=leave.set):
            logger.info("working", extra=logs.fields(node=runtime.jobs.folder.node_id))
            leave.wait()
        logger.info("draining")
        runtime.drain()
