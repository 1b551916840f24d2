"""Recognises indices that count."""

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import full_range, is_integer
from hlo2trt_plan.simplify.layout import unbroadcast
from hlo2trt_plan.sizes.expressions import bounds


def counts_along(indices: Value, axis: int) -> bool:
    """Whether the value is 0, 1, ... along the axis, and the same along the others."""
    line, length = unbroadcast(indices), indices.shape[axis]
    if line.type.size != length or line.shape[axis] != length or bounds(length).lo < 1:
        return False
    while _can_count(line, bounds(length).hi):
        if line.array is not None:
            return np.array_equal(line.array.ravel(), np.arange(line.array.size))
        if not (step := line.made_by(o.Reshape, o.Convert)):
            return bool(line.made_by(o.Iota))
        line = step.operands[0]
    return False


def _can_count(x: Value, most: int) -> bool:
    return is_integer(x.dtype) and most <= full_range(x.dtype).hi
