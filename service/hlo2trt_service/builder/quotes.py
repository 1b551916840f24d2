"""Gives the causes of a problem the lines of the module that they point at."""

import itertools

from hlo2trt.errors import Problem
from hlo2trt_plan.stablehlo import wire
from hlo2trt_service.builder.messages import Task

MAX_LINE_BYTES = 400
"""A constant's line can run to gigabytes."""


def with_source_lines(problem: Problem, task: Task) -> Problem:
    # A location in any other file is the exporter's, as `model.py`.
    causes = [cause for cause in problem.causes if cause.line and cause.file == task.name]
    if not causes:
        return problem
    module = wire.decompressed(task.module, task.scratch, task.limits.decompressed_bytes)
    if wire.form_of(module) != wire.Form.TEXT:
        return problem
    wanted = {cause.line or 0 for cause in causes}
    with module.open("rb") as file:
        numbered = enumerate(itertools.islice(file, max(wanted)), 1)
        lines = {number: _shortened(line) for number, line in numbered if number in wanted}
    for cause in causes:
        cause.source = lines.get(cause.line or 0)
    return problem


def _shortened(line: bytes) -> str:
    text = line[:MAX_LINE_BYTES].decode("utf-8-sig", "replace").replace("\0", " ").rstrip()
    return f"{text}…" if len(line) > MAX_LINE_BYTES else text
