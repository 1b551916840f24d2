"""How a build ends: its result, written in one transaction with the counts that it adds to."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sql

from hlo2trt.builds import Stage, Status
from hlo2trt.errors import Problem
from hlo2trt.manifest import Target, is_one_engine
from hlo2trt.report import Check
from hlo2trt_service.database.tables import builds, files, log_chunks
from hlo2trt_service.storage.blob import Blob

INPUT = "input/"
"""Starts the name of each uploaded file that a build lists."""
STAGE_BUCKETS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, float("inf"))


@dataclass
class Result:
    error: Problem | None = None
    files: dict[str, Blob] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    target: Target | None = None
    segments: list[str] = field(default_factory=list)
    entries: list[str] = field(default_factory=list)
    graph_key: str | None = None
    builder_key: str | None = None
    seal: dict[str, Any] | None = None
    reused_from: str | None = None

    @property
    def status(self) -> Status:
        return "failed" if self.error else "succeeded"

    def answers(self, single_engine: bool) -> bool:
        return not single_engine or (is_one_engine(self.segments) and not self.entries)


def settle(connection: sql.Connection, build_id: str, result: Result) -> None:
    values = {
        "status": result.status,
        "finished_at": time.time(),
        "lease": None,
        "cached": result.reused_from is not None,
        "error": result.error and result.error.model_dump(),
        "checks": [check.model_dump(mode="json") for check in result.checks],
        "target": result.target and result.target.model_dump(),
        "segments": result.segments,
        "entries": result.entries,
        "graph_key": result.graph_key,
        "builder_key": result.builder_key,
        "seal": result.seal,
        "build": build_id,
    }
    connection.execute(_UPDATE, values)
    list_files(connection, build_id, result.files)
    if result.reused_from:
        append_log(connection, build_id, f"Reused the result of build {result.reused_from}.\n")


def list_files(connection: sql.Connection, build_id: str, named: dict[str, Blob]) -> None:
    rows = [{"build_id": build_id, "name": name, **vars(blob)} for name, blob in named.items()]
    if rows:
        connection.execute(files.insert(), rows)


def append_log(connection: sql.Connection, build_id: str, text: str) -> None:
    if text:
        connection.execute(log_chunks.insert(), {"build_id": build_id, "text": text})


def tally(result: Result, stages: Sequence[Stage] = ()) -> Counter[str]:
    """Counter names are a metric and its label values, joined by spaces."""
    counts = Counter([f"builds {result.status}"])
    if result.error:
        counts[f"failures {result.error.code}"] += 1
    else:
        counts["cache hit" if result.reused_from else "cache miss"] += 1
    for stage in stages:
        seconds = stage.seconds or 0
        counts[f"stage {stage.name} {min(b for b in STAGE_BUCKETS if seconds <= b)}"] += 1
        counts[f"stage_microseconds {stage.name}"] += round(seconds * 1e6)
    return counts


_UPDATE = builds.update().where(builds.c.id == sql.bindparam("build"))
