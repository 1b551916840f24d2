"""Decides what runs where, by trying each op's converter, and converts every segment."""

from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass, field
from functools import partial

from hlo2trt.errors import Cause, UnsupportedError
from hlo2trt.options import Options
from hlo2trt_conversions.driver.conversion import Conversion
from hlo2trt_conversions.network.backends import Backend
from hlo2trt_plan.analysis.facts import Facts
from hlo2trt_plan.entries.forcing import forced_names
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Origin
from hlo2trt_plan.graph.types import F32
from hlo2trt_plan.lowering.pairs.pairing import USE_PAIRS
from hlo2trt_plan.precision.attention import unfused
from hlo2trt_plan.program import Program
from hlo2trt_plan.raising.definitions import DEFINITIONS
from hlo2trt_plan.segmentation import fallback
from hlo2trt_plan.segmentation.boundaries import Boundaries
from hlo2trt_plan.segmentation.clusters import ISLAND
from hlo2trt_plan.segmentation.segments import Segment, segment, whole
from hlo2trt_plan.simplify.expansion import expand

_USE_A_BUNDLE = "Build through /v1/builds to get a bundle that runs such ops in XLA."


@dataclass
class Planned:
    program: Program
    segments: list[Segment]
    parts: list[Conversion | bytes]
    """For each segment: its network, or its StableHLO."""
    refused: dict[Op, str]
    boundaries: Boundaries
    notes: dict[tuple[Origin, str], None] = field(default_factory=dict)

    @property
    def departures(self) -> dict[tuple[Origin, str], None]:
        found = dict(self.program.graph.departures)
        for part in self.parts:
            found |= part.departures if isinstance(part, Conversion) else {}
        return found


def plan(
    program: Program,
    backend: Backend,
    options: Options,
    *,
    single_engine: bool = False,
    rejected: Mapping[Op, str] = {},
    by_definition: Collection[Op] = (),
    copies_loop_starts: bool = False,
) -> Planned:
    """Earlier builds show which ops the builder rejects: as their own layer, or in any form."""
    forced, unmatched = _forced(program, options)
    cuts = {op: reason for op, reason in rejected.items() if op.is_a(o.Cut)}
    excluded = forced | {op: reason for op, reason in rejected.items() if op not in cuts}

    def attempt(by_definition: Container[Op]) -> Planned:
        convert = partial(
            Conversion,
            backend,
            facts=program.graph.facts,
            by_definition=by_definition,
            refittable=options.is_refittable,
            copies_loop_starts=copies_loop_starts,
        )
        return _plan(program, convert, options, single_engine, excluded, may_cut=not cuts)

    planned = attempt(by_definition)
    conversions = [part for part in planned.parts if isinstance(part, Conversion)]
    if crashing := [op for part in conversions for op in _layers_beside_loops(part)]:
        planned = attempt({*by_definition, *crashing})
        note = unfused("its engine has a loop or branch")
        planned.notes = {(op.origin, note): None for op in crashing if op.kind.scores == F32}
    for op, reason in cuts.items():
        note = f"A second engine cuts the result to its size. In the first, {reason}."
        planned.notes[op.origin, note] = None
    for name in unmatched:
        note = f"force_fallback names {name[:200]}, but no op has that name."
        planned.notes[Origin(), note] = None
    return planned


def _layers_beside_loops(conversion: Conversion) -> list[Op[o.Attention]]:
    """The builder crashes on an attention layer before or after a loop or a conditional."""
    if not conversion.has_control_flow:
        return []
    attentions = (op.result.made_by(o.Attention) for op in conversion.costs)
    return [op for op in attentions if op and op.kind.as_layer]


def _plan(
    program: Program,
    convert: Callable[[Segment], Conversion],
    options: Options,
    single_engine: bool,
    excluded: Mapping[Op, str],
    *,
    may_cut: bool,
) -> Planned:
    graph = program.graph
    trial = convert(whole(program))
    refused = trial.run() | dict(excluded)
    while True:
        _check_allowed(program, refused, options, single_engine)
        placed = dict(refused)
        segments = segment(program, placed)
        is_one = len(segments) == 1 or (may_cut and trial.segment.computed)
        if is_one and not refused and trial.is_whole:
            return Planned(
                program, [trial.segment], [trial], {}, Boundaries(program, [trial.segment])
            )
        if single_engine and len(segments) > 1:
            raise UnsupportedError.because(
                *_measured_sizes(program),
                advice="Build through /v1/builds to get a bundle of several engines.",
            )
        conversions = {i: convert(s) for i, s in enumerate(segments) if not s.in_fallback}
        late = {op: reason for each in conversions.values() for op, reason in each.run().items()}
        if not late.keys() - refused.keys():
            break
        refused |= late
    parts = [
        conversions.get(i) or fallback.artifact(s, graph.facts) for i, s in enumerate(segments)
    ]
    return Planned(program, segments, parts, placed, Boundaries(program, segments))


def _forced(program: Program, options: Options) -> tuple[dict[Op, str], list[str]]:
    """The ops that `force_fallback` names, and those of its names that no op has."""
    names = forced_names(options)
    ops = program.graph.body.ops if names else ()
    matches = {op: _names_within(op, program.graph.facts).intersection(names) for op in ops}
    forced = {
        op: "the options force it into the fallback"
        for op, found in matches.items()
        if found and not op.is_a(o.Constant, o.Weight, o.Sizes, o.Iota)
    }
    matched = {name for found in matches.values() for name in found}
    return forced, [name for name in names if name not in matched]


def _names_within(op: Op, facts: Facts) -> set[str | None]:
    """Its own, the one that the user wrote, and those of the ops that it was raised from."""
    definition = expand(op, DEFINITIONS, facts) if op.is_a(o.Raised) else None
    regions = [definition.region] if definition else op.regions
    inner = (_names_within(each, facts) for region in regions for each in region.ops)
    return {op.name, op.origin.op}.union(*inner)


def _check_allowed(
    program: Program, refused: Mapping[Op, str], options: Options, single_engine: bool
) -> None:
    for op, reason in refused.items():
        if any(inner.is_a(o.Plugin) for inner in op.walk()):
            raise UnsupportedError.because(refusal(op, reason), advice="XLA cannot run a plugin.")
    if refused and (single_engine or not options.fallback):
        ops = [op for op in program.graph.body.ops if refused.get(op, ISLAND) != ISLAND]
        causes = {
            (op.origin, refused[op]): refusal(op, refused[op])
            for op in ops
            if not op.is_a(o.Constant) or len(ops) == 1
        }
        advice = _USE_A_BUNDLE if single_engine else "Allow `fallback` to run such ops in XLA."
        if (Origin(), USE_PAIRS) in program.graph.notes:
            advice = f"{USE_PAIRS} {advice}"
        raise UnsupportedError.because(*causes.values(), advice=advice)


def refusal(op: Op, reason: str) -> Cause:
    return op.origin.cause(f"{op.origin.op or 'A result'} cannot run in TensorRT: {reason}.")


def _measured_sizes(program: Program) -> list[Cause]:
    return [
        value.op.origin.cause(
            f"{value.op.origin.op} computes a size from data, which only a later engine can use."
        )
        for value, _ in program.graph.measured.values()
        if value.op
    ]
