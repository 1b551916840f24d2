"""The service's own log: one record a line, carrying the request and build it belongs to."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from hlo2trt.terminal import visible

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
build_id: ContextVar[str | None] = ContextVar("build_id", default=None)


@contextmanager
def bound(variable: ContextVar[str | None], value: str) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def fields(**values: object) -> dict[str, object]:
    """The `extra` argument that adds these fields to a record."""
    return {"fields": values}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        head = {"time": when, "level": record.levelname.lower(), "message": record.getMessage()}
        ids = {"request_id": request_id.get(), "build_id": build_id.get()}
        rest = {k: v for k, v in (ids | getattr(record, "fields", {})).items() if v is not None}
        trace = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        if self._as_json:
            return json.dumps(head | rest | trace)
        pairs = (f"{key}={json.dumps(value)}" for key, value in rest.items())
        line = visible(" ".join([*head.values(), *pairs]), kept="")
        return "\n".join([line, *map(visible, trace.values())])


def configure(level: str, log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("hlo2trt_service").setLevel(level.upper())
