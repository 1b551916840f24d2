"""Why a model splits: which ops TensorRT refused, and which sizes only a later segment can use."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from hlo2trt.kernels import SourceLine
from hlo2trt.report import Reason
from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.origin import Origin
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.lowering.padding.padding import NOT_PADDED
from hlo2trt_plan.segmentation.clusters import ISLAND
from hlo2trt_plan.segmentation.segments import Segment

FORCED = "the options force it into the fallback"


class Refused(NamedTuple):
    why: str
    """As a clause."""
    culprit: Origin | None = None
    """The op that it is true of, if that is one in the refused op's regions."""


def of_op(op: Op, refused: Refused) -> Reason:
    origin, why = refused.culprit or op.origin, refused.why
    verb = "runs in XLA" if why == ISLAND else "cannot run in TensorRT"
    told = f"{origin.title} {verb}: {why}."
    if refused.culprit:
        holder = {o.While: "loop", o.Case: "conditional"}.get(type(op.kind), op.origin.title)
        told += f" That takes the whole {holder}{_at(op.origin)} with it."
    return _reason(origin, told)


def as_clause(refused: Refused) -> str:
    """Of the refused op itself."""
    if not (inner := refused.culprit):
        return refused.why
    return f"it holds {inner.title}{_at(inner)}, which cannot run in TensorRT: {refused.why}"


def of_refusals(ops: Sequence[Op], refused: Mapping[Op, Refused]) -> list[Reason]:
    """Those that are causes come before those that follow from them."""
    found = [op for op in ops if op in refused]
    found = [op for op in found if not op.is_a(o.Constant, o.Weight, o.Sizes)] or found
    found.sort(key=lambda op: _remoteness(op, refused[op]))
    return [
        of_op(*each) for each in {(x.origin, refused[x]): (x, refused[x]) for x in found}.values()
    ]


def _remoteness(op: Op, refused: Refused) -> int:
    if refused.why in (FORCED, ISLAND):
        return 0 if refused.why == FORCED else 3
    return 1 + follows_from_others(op)


def follows_from_others(op: Op) -> bool:
    """Such an op is seldom refused but for the type or rank that another op needs."""
    return op.is_a(o.Elementwise, o.Move, o.Convert, o.Copy)


def of_segments(
    graph: Graph,
    segments: Sequence[Segment],
    refused: Mapping[Op, Refused],
    rejected_cuts: Mapping[Op, str],
) -> Iterator[list[Reason]]:
    """For each: why it runs in XLA, and why it is no part of the last one of its backend."""
    last: dict[bool, Segment] = {}
    for segment in segments:
        reasons = of_refusals(segment.ops, refused) if segment.in_fallback else []
        if earlier := last.get(segment.in_fallback):
            reasons += _of_sizes(graph, segment, {*earlier.outputs.values()}, rejected_cuts)
        last[segment.in_fallback] = segment
        yield reasons


def _of_sizes(
    graph: Graph, segment: Segment, computed: Container[Value], rejected_cuts: Mapping[Op, str]
) -> Iterator[Reason]:
    """Of the first op to use each size that is read from one of the `computed` values."""
    waiting = {k: x.op for k, (x, _) in graph.measured.items() if x.op and x in computed}
    obstacles = {at: note for at, note in graph.notes if note.endswith(NOT_PADDED)}
    for op in segment.ops if waiting else ():
        if op.is_a(o.Sizes):
            continue
        makers = [
            waiting.pop(name) for name in sorted(x.text for x in op.symbols) if name in waiting
        ]
        if makers and op.is_a(o.Cut):
            why = rejected_cuts.get(op, "an engine does both only if it is the whole model")
            yield _reason(
                op.origin,
                f"{op.origin.title} gives a result whose size depends on data. One segment "
                f"computes the size, and a later one cuts the result to it: {why}.",
            )
        elif makers:
            source = makers[0].origin
            yield _reason(
                op.origin,
                f"{op.origin.title} takes a size from data, which {source.title}"
                f"{_at(source)} computes. A segment must know its sizes before it starts.",
            )
        if makers:
            yield from (_reason(*obstacles.popitem()) for _ in range(len(obstacles)))


def _reason(origin: Origin, message: str) -> Reason:
    own = origin.own
    return Reason(
        **dict(own.cause(message)),
        target=origin.target,
        stack=[*map(str, (origin.place, *origin.callers))] if origin.callers else [],
    )


def _at(origin: Origin) -> str:
    own = origin.own
    return f" at {SourceLine(file=own.file, line=own.line).short}" if own.line else ""
