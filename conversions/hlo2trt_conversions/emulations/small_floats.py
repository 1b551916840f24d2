"""Floats of 8 bits and fewer. Ops compute in f32, and round their results to the type.

f8E4M3FN is held as such, and made by a quantize layer. The others are held in f32.
"""

import ml_dtypes
import numpy as np

from hlo2trt_conversions.emulations.floats import power_of_two_below
from hlo2trt_conversions.network.tensors import Refusal
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.bodies import replaces
from hlo2trt_plan.graph.ops import combiner
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F8, F32, HALVES, I32, DType, bit_width, is_small_float
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.rules import Rules

rules = Rules()
_COPIES = o.Move, o.Cut, o.Concatenate, o.Pad, o.Gather, o.Select
_LAST_FP8_THAT_ROUNDS_DOWN = 464


@rules.on(o.Convert)
def conversion(op: Op[o.Convert], x: Value) -> Value | None:
    dtype = op.result.dtype
    if op.kind.fits or dtype in (F32, *HALVES):
        return None
    x = emit.convert(x, F32)
    if not is_small_float(dtype):  # the select keeps a rewrite from making one conversion of two
        return emit.convert(emit.select(emit.is_nan(x), np.nan, x), dtype)
    if dtype != F8:
        return emit.op(o.Convert(dtype, fits=True), _rounded(x, dtype))
    return _as_fp8(emit.select(abs(x) > _LAST_FP8_THAT_ROUNDS_DOWN, np.nan, x))


def _as_fp8(x: Value) -> Value:
    line = emit.with_rank(x, max(x.rank, 1))
    return emit.reshape(emit.op(o.Quantize(F8), line, emit.full((1,) * line.rank, 1, F32)), x.shape)


def _rounded(x: Value, dtype: DType) -> Value:
    info = ml_dtypes.finfo(dtype)
    with np.errstate(all="ignore"):
        past_the_end, nan, zero = np.array([np.inf, np.nan, -0.0]).astype(dtype).astype(F32)
    power, least = power_of_two_below(x), float(info.smallest_normal)
    step = emit.select(power < least, least, power) * 2.0**-info.nmant
    found = emit.elementwise(o.Round(), x / step) * step
    found = emit.select(found > float(info.max), past_the_end, found)
    found = emit.select(found < float(info.min), -past_the_end, found)
    found = found if np.signbit(zero) else emit.select(found.equals(0), zero, found)
    return found if np.isnan(nan) else emit.select(emit.is_nan(x), nan, found)


@rules.on(o.Bitcast)
def of_bits(op: Op, x: Value) -> Value:
    dtype = op.result.dtype
    if is_small_float(x.dtype):
        raise Refusal("no layer reads the bits of a small float")
    count = 2 ** bit_width(dtype)
    numbers = np.arange(count, dtype=np.uint8).view(dtype).astype(F32)
    return emit.convert(emit.look_up(numbers, emit.modulo(emit.convert(x, I32), count), F32), dtype)


@rules.on(o.Kind)
def in_f32(op: Op, *operands: Value) -> Value | None:
    kind, holds_fp8 = op.kind, any(x.dtype == F8 for x in op.operands + op.results)
    if op.is_a(o.Constant, o.Weight, o.Convert, o.Copy, o.Reshape, o.Scaled):
        return None
    stores = op.is_a(o.Scatter) and len(op.results) == 1 and replaces(op.regions[0])
    if not holds_fp8 and (stores or op.is_a(*_COPIES, o.While, o.Case)):
        return None
    wide = [emit.convert(x, F32) if is_small_float(x.dtype) else x for x in operands]
    if isinstance(kind, o.Reduce) and (name := combiner(op.regions[0])):
        found = emit.with_regions(kind, wide, emit.applying(name, F32))[0]
    elif op.is_a(*_COPIES, o.Elementwise, o.MatMul, o.Convolution):
        found = emit.op(kind, *wide)
    else:
        raise Refusal("TensorRT has floats of 8 bits and fewer only in quantization")
    return emit.convert(found, op.result.dtype)
