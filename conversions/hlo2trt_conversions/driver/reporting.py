"""The manifest and the plan report."""

import importlib.metadata
from collections import Counter
from collections.abc import Sequence

from hlo2trt.manifest import Manifest, Segment, Target
from hlo2trt.report import Plan, PlannedOp, PlannedSegment
from hlo2trt.version import __version__
from hlo2trt_conversions.driver import printing
from hlo2trt_conversions.driver.conversion import Conversion, Cost
from hlo2trt_conversions.driver.planning import Planned
from hlo2trt_conversions.driver.source import Source
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.printing import as_text
from hlo2trt_plan.graph.ssa import Op

_JAXLIB = importlib.metadata.version("jaxlib")


def manifest(source: Source, planned: Planned, target: Target) -> Manifest:
    """Checksums and lengths are filled in as the files are written."""
    edges = planned.boundaries
    segments = [
        Segment(
            backend="xla" if segment.in_fallback else "tensorrt",
            file=f"segment-{index}.{'mlirbc' if segment.in_fallback else 'engine'}",
            sha256="",
            bytes=0,
            inputs=edges.segment_inputs(segment),
            outputs=edges.segment_outputs(segment),
            profiles=edges.segment_profiles(segment),
            free=edges.freed_after(index),
        )
        for index, segment in enumerate(planned.segments)
    ]
    tf32 = source.options.tf32 and not planned.program.highest_precision
    return Manifest(
        inputs=edges.inputs,
        outputs=edges.outputs,
        sizes=edges.sizes,
        profiles=edges.profiles,
        assertions=edges.assertions,
        segments=segments,
        target=target,
        versions={"hlo2trt": __version__, "jaxlib": _JAXLIB, target.backend: target.version},
        options=source.options.model_dump(mode="json") | {"tf32": tf32},
    )


def report(source: Source, planned: Planned, described: Manifest) -> Plan:
    graph, departures = planned.program.graph, dict(planned.program.graph.departures)
    lines = source.module.text.split("\n") if source.module.text and planned.refused else []
    segments = []
    for segment, part, spec in zip(planned.segments, planned.parts, described.segments):
        costs, layers = {}, Counter[str]()
        if isinstance(part, Conversion):
            costs, network = part.costs, part.net.definition
            departures |= part.departures
            kinds = Counter(map(part.net.layer_type, range(network.num_layers)))
            layers.update({each.name: count for each, count in kinds.items()})
        raised = [x.name for op in segment.ops for x in op.walk() if x.is_a(o.Raised)]
        segments.append(
            PlannedSegment(
                backend=spec.backend,
                inputs=list(spec.inputs),
                outputs=spec.outputs,
                ops=[
                    _op(
                        op,
                        costs.get(op, Cost()),
                        planned.refused.get(op),
                        lines if op.origin.file == source.name else [],
                    )
                    for op in segment.ops
                    if not op.is_a(o.Constant, o.Sizes)
                ],
                patterns=Counter(name.removeprefix("hlo2trt.") for name in raised),
                layers=layers,
            )
        )
    return Plan(
        entry=source.module.entry,
        inputs=described.inputs,
        outputs=described.outputs,
        sizes=described.sizes,
        profiles=described.profiles,
        assertions=described.assertions,
        segments=segments,
        departures=[origin.cause(message) for origin, message in departures],
        notes=[origin.cause(message) for origin, message in graph.notes | planned.notes],
        module=as_text(graph.body, source.module.entry, planned.program.input_names),
        graphs=printing.graphs(planned, source.options),
    )


def _op(op: Op, cost: Cost, reason: str | None, lines: Sequence[str]) -> PlannedOp:
    line = op.origin.line
    return PlannedOp(
        name=op.name,
        results=[str(result.type) for result in op.results],
        file=op.origin.file,
        line=line,
        column=op.origin.column,
        layers=cost.layers,
        emulated=cost.emulated,
        scratch_bytes=cost.scratch_bytes,
        fallback_reason=reason,
        source=lines[line - 1].strip()[:500] if reason and line and line <= len(lines) else None,
    )
