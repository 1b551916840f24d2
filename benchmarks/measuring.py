"""What the benchmarks of the compiler share: child processes, timed requests and tables."""

import itertools
import multiprocessing
import os
import platform
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import psutil

from hlo2trt.builds import Build
from hlo2trt.options import Options
from tests.service.harness import Deployment, until

MB, MiB = 10**6, 2**20
T = TypeVar("T")


@dataclass
class Served:
    build: Build
    stages: dict[str, float]
    """Seconds, which add up to the whole request."""
    cpu_seconds: float
    """Of the client, the API's process and the worker together."""


def in_child(function: Callable[..., T], *arguments: Any) -> T:
    """Forks, so that the call finds all that this process has loaded and leaves nothing in it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(function, *arguments).result()


def request_engine(service: Deployment, module: Path, options: Options, engine: Path) -> Served:
    """From the first byte of the request to the last byte of the engine, written to a file."""
    query = {"options": options.model_dump_json(exclude_defaults=True)}
    headers = {"Content-Length": str(module.stat().st_size)}
    cpu_before, began = _cpu_seconds(service), time.time()
    with module.open("rb") as source, engine.open("wb") as sink:
        chunks = iter(partial(source.read, MiB), b"")  # httpx is slow with one large body.
        with service.http.stream(
            "POST", "/v1/engines", params=query, headers=headers, content=chunks, timeout=None
        ) as reply:
            assert reply.is_success, reply.read().decode()
            sink.writelines(reply.iter_raw())
    ended = time.time()
    until(lambda: not service.node.warm_parent.children())  # Its CPU time counts once it is reaped.
    cpu_seconds = _cpu_seconds(service) - cpu_before

    build = Build.model_validate(service.get({"id": reply.headers["X-Build-Id"]}))
    assert not build.cached and build.finished_at
    marks = [("upload", began), *((s.name, s.started_at.timestamp()) for s in build.stages)]
    marks += [("download", build.finished_at.timestamp()), ("", ended)]
    stages = Counter[str]()
    for (name, start), (_, end) in itertools.pairwise(marks):
        stages[name] += end - start
    return Served(build, stages, cpu_seconds)


def _cpu_seconds(service: Deployment) -> float:
    times = [each.cpu_times() for each in (service.api.process, service.node.warm_parent)]
    return time.process_time() + sum(
        t.user + t.system + t.children_user + t.children_system for t in times
    )


def print_machine() -> None:
    fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    names = (value.strip() for key, _, value in fields if key.strip() == "model name")
    print(
        f"Measured on {len(os.sched_getaffinity(0))} {next(names, platform.machine())} cores with "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB; Python {platform.python_version()}, "
        f"TensorRT for RTX {version('tensorrt-rtx')}, jaxlib {version('jaxlib')}.\n"
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for cells in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(map(str, cells))} |")
    print()


def verdict(met: bool) -> str:
    return "met" if met else "missed"
