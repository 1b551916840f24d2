"""Moves a scale from after a product onto its quantized weights, before any type is chosen.

The sums of bare codes are hundreds of times the result, and would overflow in f16.
"""

import ml_dtypes
import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.patterns import made, value
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F16, F32, DType
from hlo2trt_plan.precision.quantized.affine import FLOATS, Affine, affine, is_large
from hlo2trt_plan.precision.quantized.unpacking import evaluated, ops_behind
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.rules import Rules

_y = made(o.MatMul(), value("x"), value("w")).named("y")


def rules(*, to_f16: bool, refittable: bool) -> Rules:
    """With `to_f16`, f32 products will be rounded to it.

    Nothing can be proved of a scale that may be replaced, so it moves only for that rounding.
    """
    found = Rules()

    def is_for_each_column(op: Op, y: Value, x: Value, w: Value, c: Value) -> bool:
        if y.dtype not in FLOATS or y.shape != op.result.shape or emit.is_shared(y):
            return False
        if c.type.size != c.shape[-1] or not is_large(w):
            return False
        if not (bare := affine(w)) or bare.scale or bare.bias or affine(x):
            return False
        rounds = to_f16 and y.dtype == F32
        if c.array is None:
            return rounds and bool(ops_behind(c, o.Weight))
        if refittable and not rounds:
            return False
        return _scales_safely(c) and _keeps_digits(bare, c, F16 if rounds else y.dtype)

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


def _keeps_digits(bare: Affine, c: Value, dtype: DType) -> bool:
    """Whether each output's largest weight stays a normal number. Unknown codes span int8."""
    peaks = np.asarray(127.0)
    if (codes := evaluated(bare.codes)) is not None:
        peaks = abs(codes.astype(F32)).max(-2, keepdims=True)
    sizes = peaks * abs(np.asarray(c.array, F32))
    return bool(((sizes >= float(ml_dtypes.finfo(dtype).smallest_normal)) | (sizes == 0)).all())
