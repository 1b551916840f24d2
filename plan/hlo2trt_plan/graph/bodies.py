"""Recognises the regions that reduce, scatter and their kin most often hold."""

from hlo2trt_plan.graph.ops import Combiner, combiner
from hlo2trt_plan.graph.ssa import Op, Region, Value


def replaces(region: Region) -> bool:
    """Whether a scatter with this region only stores its updates."""
    return list(region.results) == list(region.arguments[len(region.results) :])


def plain_reduction(op: Op | None, kind: Combiner) -> Value | None:
    """The operand of a reduce or reduce_window that applies `kind`, starting from its identity."""
    if op and combiner(op.regions[0]) is kind:
        operand, initial = op.operands
        if initial.scalar == kind.identity(operand.dtype):
            return operand
    return None
