"""Writes the segments of one program."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hlo2trt.errors import BuilderError, TargetUnavailableError
from hlo2trt.manifest import Manifest
from hlo2trt.options import Options
from hlo2trt.report import Plan
from hlo2trt_conversions.driver import bundling, planning, reasons, reporting, split_advice, targets
from hlo2trt_conversions.driver.conversion import Conversion, has_definition
from hlo2trt_conversions.driver.planning import Planned
from hlo2trt_conversions.driver.source import Source
from hlo2trt_conversions.driver.transcripts import Builder
from hlo2trt_conversions.network import backends
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op
from hlo2trt_plan.program import Program

log = logging.getLogger("hlo2trt.build")
_MOST_REJECTIONS = 16


@dataclass
class Built:
    planned: Planned
    manifest: Manifest
    report: Plan
    listings: dict[int, str] = field(default_factory=dict)


def build_program(
    folder: Path,
    single_engine: bool,
    on_stage: Callable[[str], None],
    builder: Builder,
    source: Source,
    program: Program,
    first_segment: int,
) -> Built:
    """Plans again for as long as the builder rejects an op."""
    options, backend = source.options, backends.backend(source.options.backend)
    rejected, by_definition = dict[Op, str](), set[Op]()
    copies_loop_starts, lacks = False, dict[str, None]()
    while True:
        on_stage("convert")
        planned = planning.plan(
            program,
            backend,
            options,
            single_engine=single_engine,
            rejected=rejected,
            by_definition=by_definition,
            copies_loop_starts=copies_loop_starts,
        )
        manifest = reporting.manifest(source, planned, backend.target(options), first_segment)
        built = Built(planned, manifest, reporting.report(source, planned, manifest))
        built.report.warnings += map(targets.fallback_warning, lacks)
        targets.narrow(planned, manifest, built.report)
        _log(built.report, first_segment)
        on_stage("build")
        if not (rejection := _build(options, built, folder, builder)):
            return built
        part, reason = rejection
        lack = targets.lack_in(reason, options)
        if part.has_control_flow and not copies_loop_starts and not lack:
            copies_loop_starts = True
            continue
        op = builder.blame(planned, part, options)
        cause = reasons.of_op(op, reasons.Refused(lack or reason))
        if has_definition(op) and op not in by_definition:
            by_definition.update(x for x in program.graph.body.ops if x.name == op.name)
        elif (
            (options.fallback or op.is_a(o.Cut))
            and not single_engine
            and op not in rejected
            and len(rejected) < _MOST_REJECTIONS
        ):
            rejected[op] = lack or reason
            lacks |= {lack: None} if lack else {}
        else:
            advice = split_advice.to_allow_a_split(
                options, single_engine, needs_xla=not op.is_a(o.Cut)
            )
            raise (TargetUnavailableError if lack else BuilderError).because(cause, advice=advice)
        log.warning("%s Planning again.", cause)


def _log(report: Plan, first_segment: int) -> None:
    for warning in report.warnings:
        log.warning("%s", warning)
    for index, segment in enumerate(report.segments, first_segment):
        layers = f", layers: {sum(segment.layers.values())}" if segment.layers else ""
        log.info("Segment %d: %s. Ops: %d%s.", index, segment.backend, len(segment.ops), layers)


def _build(
    options: Options, built: Built, folder: Path, builder: Builder
) -> tuple[Conversion, str] | None:
    """Writes every segment's file, or else gives the one that the builder rejects, and why."""
    planned, manifest = built.planned, built.manifest
    for index, (part, spec) in enumerate(zip(planned.parts, manifest.segments)):
        data: Any = part
        if isinstance(part, Conversion):
            data, answer = builder.build(planned, part, options)
            if answer.rejection is not None:
                for earlier in manifest.files:
                    (folder / earlier.file).unlink(missing_ok=True)
                return part, f"the builder rejects it: {answer.rejection.rstrip('. ')}"
            built.report.segments[index].activation_bytes = answer.activation_bytes
            built.listings[index] = answer.listing
            if options.simulatable:
                bundling.write_network(part, spec, folder)
        bundling.write_file(memoryview(data), spec, folder)
    return None
