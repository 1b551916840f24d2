"""The commands that keep running: `serve` and `worker`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from hlo2trt.errors import UnavailableError
from hlo2trt_service import logs
from hlo2trt_service.settings import LogFormat, LogLevel, Settings, read_settings

DataDir = Annotated[
    Path | None,
    typer.Option(help="Where jobs and files are kept.", show_default="hlo2trt-data"),
]
Workers = Annotated[int | None, typer.Option(help="Builds to run at once.", show_default="2")]
Level = Annotated[LogLevel | None, typer.Option(show_default="info")]
Format = Annotated[LogFormat | None, typer.Option(show_default="text on a terminal, else json")]


def serve(
    host: Annotated[str | None, typer.Option(show_default="127.0.0.1")] = None,
    port: Annotated[
        int | None, typer.Option(help="0 picks a free one.", show_default="8000")
    ] = None,
    data_dir: DataDir = None,
    workers: Workers = None,
    allow_unauthenticated: Annotated[
        bool, typer.Option("--allow-unauthenticated", help="Listen beyond loopback with no key.")
    ] = False,
    log_level: Level = None,
    log_format: Format = None,
) -> None:
    """Run the HTTP service. Other settings come from HLO2TRT_* variables."""
    settings = read_settings(
        host=host,
        port=port,
        data_dir=data_dir,
        workers=workers,
        allow_unauthenticated=allow_unauthenticated or None,
        log_level=log_level,
        log_format=log_format,
    )
    with _running(settings):
        from hlo2trt_service.api import server

        server.serve(settings)


def worker(
    data_dir: DataDir = None,
    workers: Workers = None,
    log_level: Level = None,
    log_format: Format = None,
) -> None:
    """Run builds for a farm, whose three URLs come from HLO2TRT_* variables."""
    settings = read_settings(
        data_dir=data_dir, workers=workers, log_level=log_level, log_format=log_format
    )
    with _running(settings):
        from hlo2trt_service.worker import work

        work(settings)


@contextmanager
def _running(settings: Settings) -> Iterator[None]:
    logs.configure(settings.log_level, settings.log_format or _usual_format())
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in ("celery", "obstore", "psycopg"):
            raise
        raise UnavailableError(
            "Those settings need the extra: pip install 'hlo2trt[farm]'"
        ) from None


def _usual_format() -> LogFormat:
    return "text" if sys.stderr.isatty() else "json"
