"""Recognises the regions that reduce, scatter and their kin most often hold."""

from typing import Any

import numpy as np

from plan.graph import names as n
from plan.graph.ssa import Op, Region, Value
from plan.graph.types import BOOL, DType, full_range, is_whole


def combiner(region: Region) -> str | None:
    """The commutative, associative op on its two arguments that the region consists of."""
    op = region.results[0].op
    if len(region.results) == 1 and op and op.name in n.COMMUTATIVE:
        return op.name if set(op.operands) == set(region.arguments) else None
    return None


def replaces(region: Region) -> bool:
    """Whether a scatter with this region only stores its updates."""
    return list(region.results) == list(region.arguments[len(region.results) :])


def identity(name: str, dtype: DType) -> Any:
    """The number that a combiner leaves others unchanged by."""
    if name in (n.MAXIMUM, n.MINIMUM):
        if not is_whole(dtype):
            return -np.inf if name == n.MAXIMUM else np.inf
        return full_range(dtype).lo if name == n.MAXIMUM else full_range(dtype).hi
    if name == n.AND:
        return True if dtype == BOOL else -1 if full_range(dtype).lo else full_range(dtype).hi
    return int(name == n.MULTIPLY)


def plain_reduction(op: Op | None, name: str) -> Value | None:
    """The operand of a reduce or reduce_window that applies `name`, starting from its identity."""
    if op and combiner(op.regions[0]) == name:
        operand, initial = op.operands
        if initial.scalar == identity(name, operand.dtype):
            return operand
    return None
