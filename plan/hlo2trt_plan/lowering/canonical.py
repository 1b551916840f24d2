"""A module as read, made into one canonical graph."""

from dataclasses import dataclass

from hlo2trt.errors import Error
from hlo2trt_plan.analysis import elements
from hlo2trt_plan.analysis.bounds import InputBounds
from hlo2trt_plan.analysis.equalities import Equalities, Requirement
from hlo2trt_plan.analysis.graph import Graph
from hlo2trt_plan.analysis.liveness import without_dead_code
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.module import Module
from hlo2trt_plan.graph.ssa import Region, Value
from hlo2trt_plan.graph.types import TensorType
from hlo2trt_plan.limits import Limits
from hlo2trt_plan.lowering import Lowering
from hlo2trt_plan.lowering.elementwise import stored_once
from hlo2trt_plan.lowering.measuring import Measurements
from hlo2trt_plan.lowering.padding.padding import has_inner_sizes, padded
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.driver import BASIC, building
from hlo2trt_plan.sizes.expressions import Dim, bounds
from hlo2trt_plan.sizes.intervals import Interval


@dataclass
class Canonical:
    graph: Graph
    requirements: list[Requirement]
    highest_precision: bool


def canonical(module: Module, given: InputBounds, limits: Limits = Limits()) -> Canonical:
    """Lowers again for as long as that teaches equalities between the inputs' sizes."""
    solved: dict[str, Dim] = {}
    while True:
        equalities = Equalities(given.solvable, solved)
        try:
            found = _lower(module, given, equalities, limits)
        except Error:
            if not equalities.learnt:  # else sizes that are now known to be equal may be the cause
                given.check_complete(solved)
                raise
        if not equalities.learnt:
            break
        solved = given.absorb(equalities.solved)
    given.check_complete(solved)
    for requirement in found.requirements:
        given.check(requirement)
    return found


def _lower(module: Module, given: InputBounds, equalities: Equalities, limits: Limits) -> Canonical:
    shapes = given.shapes(equalities.solved)
    arguments = [Value(TensorType(s, each.type.dtype)) for s, each in zip(shapes, given.inputs)]
    measurements = Measurements({x: each.name for x, each in zip(arguments, given.inputs)})
    lowering = Lowering(module, equalities, measurements)
    replaced = (each.input for each in module.state if each.output is not None)
    lowering.caches = {arguments[index] for index in replaced if index is not None}
    with building(BASIC, limits) as builder:
        builder.measured = measurements.sources
        for argument, each in zip(arguments, given.inputs):
            if names := given.value_names.get(each.name):
                values = tuple(map(given.variable, names))
                spans = [bounds(value) for value in values]
                builder.facts.ranges[argument] = Interval.around(
                    end for span in spans for end in (span.lo, span.hi)
                )
                if elements.is_small(argument):
                    measurements.declare(argument, values, names)
        passed = dict(zip(module.inputs, arguments)) | {
            position: emit.op(o.Weight(module.keys[position], array))
            if position in module.opaque
            else emit.constant(stored_once(lowering, array), module.argument_name(position))
            for position, array in module.bound.items()
        }
        results = lowering.inline(module.main, [passed[i] for i in range(len(passed))])
    body = Region(arguments, builder.ops, results)
    graph = without_dead_code(
        Graph(body, builder.facts, measurements.sources, {}, builder.departures)
    )
    requirements = [*equalities.requirements.values()]
    if has_inner_sizes(graph):  # it cannot be run as it is
        graph = padded(graph, requirements, limits)
    return Canonical(graph, requirements, lowering.highest_precision)
