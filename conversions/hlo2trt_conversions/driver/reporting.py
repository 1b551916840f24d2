"""The manifest and the plan report."""

import importlib.metadata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hlo2trt.errors import Cause
from hlo2trt.manifest import Manifest, Segment, State, StateUse, Target
from hlo2trt.report import Plan, PlannedOp, PlannedSegment, Reason
from hlo2trt.version import __version__
from hlo2trt_conversions.driver import libraries, printing, refitting
from hlo2trt_conversions.driver.conversion import Conversion, Cost
from hlo2trt_conversions.driver.planning import Planned
from hlo2trt_conversions.driver.reasons import Refused, as_clause
from hlo2trt_conversions.driver.source import Source
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.printing import as_text
from hlo2trt_plan.graph.ssa import Op
from hlo2trt_plan.program import Program

_JAXLIB = importlib.metadata.version("jaxlib")
Lines = Mapping[str, Sequence[str]]
"""Of a text module, under its name."""


def manifest(source: Source, planned: Planned, target: Target, first: int = 0) -> Manifest:
    """Of one program, whose files are numbered from `first`. Checksums are filled in later."""
    edges = planned.boundaries
    segments = [
        Segment(
            backend="xla" if segment.in_fallback else "tensorrt",
            file=f"segment-{first + index}.{'mlirbc' if segment.in_fallback else 'engine'}",
            sha256="",
            bytes=0,
            inputs=edges.segment_inputs(segment),
            outputs=edges.segment_outputs(segment),
            profiles=edges.segment_profiles(segment),
            free=edges.freed_after(index),
            aliases=part.aliases if isinstance(part, Conversion) else {},
            plugins=sorted({x.plugin for x in _kinds(segment.ops) if isinstance(x, o.Plugin)}),
        )
        for index, (segment, part) in enumerate(zip(planned.segments, planned.parts))
    ]
    tf32 = source.options.tf32 and not planned.program.highest_precision
    tells_paths = source.needs_runner or source.options.names == "module"
    paths = {x.name: [*x.path] for x in source.side.inputs + source.side.outputs if tells_paths}
    inputs, outputs = (
        [spec.model_copy(update={"path": paths.get(spec.name) or None}) for spec in specs]
        for specs in (edges.inputs, edges.outputs)
    )
    described = Manifest(
        format_version=3 if any(x.pairs for x in inputs + outputs) else 1 + source.needs_runner,
        inputs=inputs,
        outputs=outputs,
        sizes=edges.sizes,
        profiles=edges.profiles,
        assertions=edges.assertions,
        segments=segments,
        target=target,
        versions={"hlo2trt": __version__, "jaxlib": _JAXLIB, target.backend: target.version},
        options=source.asked.model_dump(mode="json") | {"tf32": tf32},
    )
    return _with_entries(described, source, planned.program) if source.needs_runner else described


def _kinds(ops: Sequence[Op]) -> list[o.Kind]:
    return [inner.kind for op in ops for inner in op.walk()]


def _with_entries(described: Manifest, source: Source, program: Program) -> Manifest:
    in_place = {output for segment in described.segments for output in segment.aliases}
    uses, states = [], []
    for each in program.state:
        input = None if each.input is None else described.inputs[each.input]
        output = None if each.output is None else described.outputs[each.output]
        before, after = (spec.name if spec else None for spec in (input, output))
        uses.append(
            StateUse(state=each.name, input=before, output=after, in_place=after in in_place)
        )
        if spec := input or output:
            layout = program.held.get(spec.name)
            states.append(
                State(
                    name=each.name,
                    dtype=spec.dtype,
                    shape=[size if isinstance(size, int) else None for size in spec.shape],
                    layout=[*map(list, layout)] if layout else None,
                )
            )
    whole = described.entry().model_copy(update={"state": uses})
    entries = {
        x: whole.model_copy(update={"own_profiles": own}) for x, own in source.profiles.items()
    }
    return described.model_copy(update={"entries": entries, "state": states})


def report(source: Source, planned: Planned, described: Manifest) -> Plan:
    graph = planned.program.graph
    text = source.module.text if planned.reasons else None
    lines = {source.name: text.split("\n") if text else []}
    segments = []
    for index, (segment, part, spec) in enumerate(
        zip(planned.segments, planned.parts, described.segments)
    ):
        reasons = planned.reasons.get(index, [])
        costs, layers = {}, Counter[str]()
        if isinstance(part, Conversion):
            costs, network = part.costs, part.net.definition
            kinds = Counter(map(part.net.layer_type, range(network.num_layers)))
            layers.update({each.name: count for each, count in kinds.items()})
        raised = [x.name for op in segment.ops for x in op.walk() if x.is_a(o.Raised)]
        segments.append(
            PlannedSegment(
                backend=spec.backend,
                inputs=list(spec.inputs),
                outputs=spec.outputs,
                ops=[
                    _op(op, costs.get(op, Cost()), planned.refused.get(op), lines)
                    for op in _listed(segment.ops)
                ],
                patterns=Counter(name.removeprefix("hlo2trt.") for name in raised),
                layers=layers,
                reasons=[x.model_copy(update={"source": _quoted(x, lines)}) for x in reasons],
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
        departures=_causes(planned.departures),
        notes=_causes(graph.notes | planned.notes),
        module=as_text(graph.body, source.module.entry, planned.program.argument_names),
        warnings=source.side.warnings
        + planned.program.warnings
        + libraries.warnings(planned.segments)
        + [*refitting.warnings(source.options, described.target)],
        graphs=printing.graphs(planned, source.options),
        quantization=planned.program.quantization,
    )


def _listed(ops: Iterable[Op]) -> Iterator[Op]:
    return (op for op in ops if not op.is_a(o.Constant, o.Weight, o.Sizes))


def _op(op: Op, cost: Cost, refused: Refused | None, lines: Lines) -> PlannedOp:
    planned = _named(op, op.origin.own if refused else op.origin)
    planned.layers, planned.emulated = cost.layers, cost.emulated
    planned.scratch_bytes = cost.scratch_bytes
    if refused:
        planned.fallback_reason, source = as_clause(refused), _quoted(planned, lines)
        planned.source = source and source.strip()
    for inner in _listed(_inside(op)):
        is_culprit = refused is not None and refused.culprit == inner.origin
        planned.inner.append(_named(inner, inner.origin.own if is_culprit else inner.origin))
    return planned


def _inside(op: Op) -> Iterator[Op]:
    for region in op.regions if op.is_a(o.While, o.Case) else ():
        for inner in region.ops:
            yield from (inner, *_inside(inner))


def _causes(told: Iterable[tuple[Origin, str]]) -> list[Cause]:
    """Origins that differ only in what a cause does not show are told once."""
    return [*{(at.op, at.place, message): at.cause(message) for at, message in told}.values()]


def _named(op: Op, origin: Origin) -> PlannedOp:
    results = [str(result.type) for result in op.results]
    return PlannedOp(name=op.name, results=results, target=origin.target, **origin.place._asdict())


def _quoted(at: PlannedOp | Reason, lines: Lines) -> str | None:
    own = lines.get(at.file or "", ())
    return own[at.line - 1][:500].rstrip() if at.line and at.line <= len(own) else None
