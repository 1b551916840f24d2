"""Gives the causes of a problem the lines of the module that they point at."""

import itertools
from pathlib import Path

from hlo2trt.errors import Cause, Problem
from hlo2trt.terminal import visible
from hlo2trt_plan.stablehlo import wire
from hlo2trt_service.builder.messages import Task

MAX_LINE_BYTES = 400
"""A constant's line can run to gigabytes."""


def with_source_lines(problem: Problem, task: Task) -> Problem:
    # A location in any other file is the exporter's, as `model.py`.
    for name, path in [(task.name, task.module), *task.more_modules]:
        if causes := [cause for cause in problem.causes if cause.line and cause.file == name]:
            _quote(causes, wire.decompressed(path, task.scratch, task.limits.decompressed_bytes))
    return problem


def _quote(causes: list[Cause], module: Path) -> None:
    if wire.form_of(module) != wire.Form.TEXT:
        return
    wanted = {cause.line or 0 for cause in causes}
    with module.open("rb") as file:
        numbered = enumerate(itertools.islice(file, max(wanted)), 1)
        lines = {number: _shortened(line) for number, line in numbered if number in wanted}
    for cause in causes:
        cause.source = lines.get(cause.line or 0)


def _shortened(line: bytes) -> str:
    text = visible(line[:MAX_LINE_BYTES].decode("utf-8-sig", "replace").rstrip())
    return f"{text}…" if len(line) > MAX_LINE_BYTES else text
