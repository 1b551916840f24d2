"""Applies a region that was written for scalars to whole tensors."""

from collections.abc import Sequence

from hlo2trt.errors import UnsupportedError
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.shapes import common_shape
from hlo2trt_plan.graph.ssa import Region, Value
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active


def is_elementwise(region: Region) -> bool:
    return all(op.is_a(o.Elementwise) and op.result.rank == 0 for op in region.ops)


def apply(region: Region, arguments: Sequence[Value]) -> list[Value]:
    """The results, each with the arguments' common shape."""
    if not is_elementwise(region):
        raise UnsupportedError("its body is not made of elementwise ops alone")
    stand_ins = active.get().stand_ins
    values = {outer: stand_ins.get(outer, outer) for outer in region.captures}
    values.update(zip(region.arguments, arguments))
    for op in region.ops:
        operands = [values[operand] for operand in op.operands]
        values[op.result] = emit.elementwise(op.kind, *operands)
    rank = max(argument.rank for argument in arguments)
    shape = common_shape([emit.with_rank(argument, rank).shape for argument in arguments])
    return [emit.broadcast(values[result], shape) for result in region.results]


def adopted(region: Region) -> Region:
    """A copy of a scalar region from another graph, for an op of this one."""
    types = [argument.type for argument in region.arguments]
    return active.get().region(types, lambda *arguments: apply(region, arguments))
