"""Decides what runs where, by trying each op's converter, and converts every segment."""

from collections.abc import Callable, Collection, Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from hlo2trt.errors import UnsupportedError
from hlo2trt.options import Options
from hlo2trt.report import Reason
from hlo2trt_conversions.driver import reasons, split_advice
from hlo2trt_conversions.driver.conversion import Conversion
from hlo2trt_conversions.driver.reasons import FORCED, Refused
from hlo2trt_conversions.network.backends import Backend
from hlo2trt_plan.analysis.facts import Facts
from hlo2trt_plan.entries.forcing import forced_names
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.ssa import Op
from hlo2trt_plan.graph.types import F32
from hlo2trt_plan.lowering.pairs.pairing import USE_PAIRS
from hlo2trt_plan.precision.attention import unfused
from hlo2trt_plan.program import Program
from hlo2trt_plan.raising.definitions import DEFINITIONS
from hlo2trt_plan.segmentation import fallback
from hlo2trt_plan.segmentation.boundaries import Boundaries
from hlo2trt_plan.segmentation.segments import Segment, segment, whole
from hlo2trt_plan.simplify.expansion import expand


@dataclass
class Planned:
    program: Program
    segments: list[Segment]
    parts: list[Conversion | bytes]
    """For each segment: its network, or its StableHLO."""
    refused: dict[Op, Refused]
    boundaries: Boundaries
    reasons: dict[int, list[Reason]] = field(default_factory=dict)
    """By the segment's index."""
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
    excluded = forced | {op: Refused(why) for op, why in rejected.items() if op not in cuts}

    def attempt(by_definition: Container[Op]) -> Planned:
        convert = partial(
            Conversion,
            backend,
            facts=program.graph.facts,
            by_definition=by_definition,
            refittable=options.is_refittable,
            copies_loop_starts=copies_loop_starts,
        )
        return _plan(program, convert, options, single_engine, excluded, cuts)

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
    excluded: Mapping[Op, Refused],
    rejected_cuts: Mapping[Op, str],
) -> Planned:
    graph = program.graph
    trial = convert(whole(program))
    refused = trial.run() | dict(excluded)
    while True:
        _check_allowed(program, refused, options, single_engine)
        placed = {op: each.why for op, each in refused.items()}
        segments = segment(program, placed)
        is_one = len(segments) == 1 or (not rejected_cuts and trial.segment.computed)
        if is_one and not refused and trial.is_whole:
            one = [trial.segment]
            return Planned(program, one, [trial], {}, Boundaries(program, one))
        in_xla = {op: refused.get(op) or Refused(why) for op, why in placed.items()}
        explained = [*reasons.of_segments(graph, segments, in_xla, rejected_cuts)]
        if single_engine and len(segments) > 1:
            advice = split_advice.to_allow_a_split(options, single_engine, needs_xla=False)
            raise UnsupportedError.because(*(x for own in explained for x in own), advice=advice)
        conversions = {i: convert(s) for i, s in enumerate(segments) if not s.in_fallback}
        late = {op: reason for each in conversions.values() for op, reason in each.run().items()}
        if not late.keys() - refused.keys():
            break
        refused |= late
    parts = [
        conversions.get(i) or fallback.artifact(s, graph.facts) for i, s in enumerate(segments)
    ]
    return Planned(
        program, segments, parts, in_xla, Boundaries(program, segments), dict(enumerate(explained))
    )


def _forced(program: Program, options: Options) -> tuple[dict[Op, Refused], list[str]]:
    """The ops that `force_fallback` names, and those of its names that no op has."""
    names, forced, matched = forced_names(options), dict[Op, Refused](), set[str | None]()
    for op in program.graph.body.ops if names else ():
        within = _names_within(op, program.graph.facts)
        found = [(name, origin) for name, origin in within if name in names]
        matched.update(name for name, _ in found)
        if found and not op.is_a(o.Constant, o.Weight, o.Sizes, o.Iota):
            _, first = found[0]
            forced[op] = Refused(FORCED, None if first == op.origin else first)
    return forced, [name for name in names if name not in matched]


def _names_within(op: Op, facts: Facts) -> Iterator[tuple[str | None, Origin]]:
    """Its own, the one that the user wrote, and those of the ops that it was raised from."""
    yield from ((op.name, op.origin), (op.origin.op, op.origin))
    definition = expand(op, DEFINITIONS, facts) if op.is_a(o.Raised) else None
    for region in [definition.region] if definition else op.regions:
        for each in region.ops:
            yield from _names_within(each, facts)


def _check_allowed(
    program: Program, refused: Mapping[Op, Refused], options: Options, single_engine: bool
) -> None:
    for op, why in refused.items():
        if any(inner.is_a(o.Plugin) for inner in op.walk()):
            raise UnsupportedError.because(
                reasons.of_op(op, why), advice="XLA cannot run a plugin."
            )
    if refused and (single_engine or not options.fallback):
        advice = [split_advice.to_allow_a_split(options, single_engine)]
        if any(each.why == FORCED for each in refused.values()):
            advice.append(split_advice.STOP_FORCING)
        if (Origin(), USE_PAIRS) in program.graph.notes:
            advice.insert(0, USE_PAIRS)
        causes = reasons.of_refusals(program.graph.body.ops, refused)
        raise UnsupportedError.because(*causes, advice="\n".join(advice))
