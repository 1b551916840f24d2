"""Moves a scale from after a product onto its quantized weights, before any type is chosen.

The sums of bare codes are hundreds of times the result, and would overflow in f16.
"""

import ml_dtypes
import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.patterns import made, value
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F32
from hlo2trt_plan.precision.quantized.affine import FLOATS, affine, is_large, is_unscaled
from hlo2trt_plan.precision.quantized.unpacking import ops_behind
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.rules import Rules

_y = made(o.MatMul(), value("x"), value("w")).named("y")


def rules(*, to_f16: bool) -> Rules:
    """With `to_f16`, f32 products will be rounded to it."""
    found = Rules()

    def is_for_each_column(op: Op, y: Value, x: Value, w: Value, c: Value) -> bool:
        if y.dtype not in FLOATS or y.shape != op.result.shape or emit.is_shared(y):
            return False
        if c.type.size != c.shape[-1] or not is_large(w):
            return False
        if c.array is None:
            if not (to_f16 and y.dtype == F32 and ops_behind(c, o.Weight)):
                return False
        elif not _scales_safely(c):
            return False
        return is_unscaled(w) and not affine(x)

    @found.rewrites(_y * value("c"), when=is_for_each_column)
    def before_the_product(y: Value, x: Value, w: Value, c: Value) -> Value:
        assert y.op
        builder = active.get()
        reader, builder.origin = builder.origin, y.op.origin
        product = emit.matmul(x, w * c)
        builder.origin = reader
        return product

    return found


def _scales_safely(c: Value) -> bool:
    """Whether no scaled weight overflows, and no whole code underflows."""
    sizes, least = abs(np.asarray(c.array, F32)), ml_dtypes.finfo(c.dtype).smallest_normal
    return bool(((sizes <= 1) & ((sizes >= least) | (sizes == 0))).all())
