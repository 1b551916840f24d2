"""Rewrites one op, apart from its graph, into a region of other ops."""

from collections.abc import Sequence
from dataclasses import dataclass

from hlo2trt_plan.analysis.facts import Facts
from hlo2trt_plan.analysis.liveness import prune
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import is_whole
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.driver import building
from hlo2trt_plan.simplify.rules import Rules


@dataclass
class Expansion:
    region: Region
    operands: Sequence[Value]
    """The values of the op's own graph that the region's arguments stand for."""
    departures: list[str]


def expand(op: Op, rules: Rules, facts: Facts) -> Expansion | None:
    """What the first of `rules` that matches makes of the op. `facts` learns of the new values."""
    if not rules.of(op):
        return None
    with building(facts=facts) as builder:
        builder.origin = op.origin
        arguments: dict[Value, Value] = {}
        for value in dict.fromkeys(op.inputs):
            builder.stand_ins[value] = _stand_in(value, arguments)
        results = rules.apply(op, [builder.stand_ins[operand] for operand in op.operands])
        if results is None:
            return None
        results = [emit.broadcast(new, old.shape) for new, old in zip(results, op.results)]
    assert [x.type for x in results] == [x.type for x in op.results], op.name
    region = prune(Region([*arguments], builder.ops, results))
    return Expansion(region, [*arguments.values()], [note for _, note in builder.departures])


def _stand_in(value: Value, arguments: dict[Value, Value]) -> Value:
    """Constants and sizes stay visible. The rest is opaque, as it may be in another segment."""
    if source := value.made_by(o.Constant, o.Sizes):
        return emit.op(source.kind)
    if (spread := value.made_by(o.Broadcast)) and spread.operands[0].array is not None:
        return emit.broadcast(_stand_in(spread.operands[0], arguments), value.shape)
    argument, ranges = Value(value.type), active.get().facts.ranges
    if is_whole(value.dtype):
        ranges[argument] = ranges[value]
    arguments[argument] = value
    return argument
