"""Counts an op's arithmetic. A multiplication with its addition is two operations."""

import math

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op
from hlo2trt_plan.sizes.expressions import Dim, product

_FREE = o.Move, o.Convert, o.Pad, o.Concatenate, o.Gather, o.Copy, o.CacheUpdate, o.While, o.Case


def flops(op: Op) -> Dim:
    """Exact for products; for anything else, one for each element."""
    if op.is_a(o.MatMul):
        return 2 * op.result.type.size * op.operands[0].shape[-1]
    if op.is_a(o.Attention):
        q, k, v = op.operands[:3]
        return 2 * product(q.shape[:-1]) * k.shape[-2] * (q.shape[-1] + v.shape[-1])
    if isinstance(op.kind, o.Convolving):
        x, kernel = op.operands[:2]
        # A transposed convolution applies its kernel once for each element that it reads.
        places = (x if math.prod(op.kind.input_dilations) > 1 else op.result).shape[2:]
        return 2 * x.shape[0] * product(places) * kernel.type.size
    if op.is_a(*_FREE) or not op.operands:
        return 0
    return (op.result if op.is_a(o.Elementwise) else op.operands[0]).type.size
