"""Folds bias and batch norm into the convolution before them. Runs once transposes have sunk."""

import numpy as np

from plan.graph import names as n
from plan.graph.ssa import Op, Value
from plan.graph.types import F32, is_float
from plan.simplify import emit
from plan.simplify.builder import Rules

rules = Rules()


@rules.on(n.ADD, n.SUBTRACT, n.MULTIPLY, n.DIVIDE)
def per_channel_affine(op: Op, y: Value, constant: Value) -> Value | None:
    """The op keeps the scale apart from the kernel, so the kernel is multiplied only once."""
    conv = y.made_by(n.CONVOLUTION, n.BIASED_CONVOLUTION)
    if not conv or constant.array is None or not is_float(y.dtype) or emit.is_shared(y):
        return None
    x, kernel, *affine = conv.operands
    if (
        kernel.array is None
        or constant.type.size != constant.shape[1]
        or y.shape != op.result.shape
    ):
        return None
    numbers = constant.array.astype(F32)
    if not np.isfinite(numbers).all():
        return None
    scale, bias = affine or [emit.full((1,) * y.rank, number, y.dtype) for number in (1, 0)]
    if op.name in (n.MULTIPLY, n.DIVIDE):
        if y.dtype != F32 or not numbers.all():  # a scaled half-precision kernel rounds twice
            return None
        scale = emit.elementwise(
            op.name, scale, emit.transpose(constant, [1, 0, *range(2, y.rank)])
        )
    bias = emit.elementwise(op.name, bias, constant)
    return emit.op(n.BIASED_CONVOLUTION, [x, kernel, scale, bias], y.shape, **conv.attrs)
