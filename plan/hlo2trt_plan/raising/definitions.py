"""What each raised op means, in simpler ones: for XLA, and wherever TensorRT's layer declines."""

import math
from collections.abc import Sequence

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.shapes import replaced
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F4, F8, F32, is_float
from hlo2trt_plan.graph.windows import Window
from hlo2trt_plan.lowering.caches import rows_of
from hlo2trt_plan.lowering.elementwise import chlo_function
from hlo2trt_plan.lowering.reduction import largest_by_sorting
from hlo2trt_plan.raising.quantization import STORAGE_RANGES
from hlo2trt_plan.raising.resize import linear_weights
from hlo2trt_plan.raising.scores import Attention
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import Shape, bounds, product

DEFINITIONS = Rules()
defines = DEFINITIONS.on


def widened(x: Value) -> Value:
    """Half-precision floats as f32."""
    return emit.convert(x, F32) if is_float(x.dtype) and x.dtype.itemsize < 4 else x


def _mean(x: Value, axes: Sequence[int]) -> Value:
    return emit.op(o.Mean(tuple(axes)), x)


@defines(o.Chlo)
def chlo(op: Op, x: Value) -> Value:
    return chlo_function(op.name, [x], x.dtype)


@defines(o.Relu)
def relu(op: Op, x: Value) -> Value:
    return emit.maximum(x, 0)


@defines(o.Clip)
def clip(op: Op[o.Clip], x: Value) -> Value:
    return emit.minimum(emit.maximum(x, op.kind.low), op.kind.high)


@defines(o.Silu)
def silu(op: Op, x: Value) -> Value:
    return x * emit.elementwise(o.Logistic(), x)


@defines(o.Gelu)
def gelu(op: Op[o.Gelu], x: Value) -> Value:
    if op.kind.approximate:
        step = emit.elementwise(o.Tanh(), math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    else:
        step = emit.elementwise(o.Erf(), x * math.sqrt(0.5))
    return x * 0.5 * (step + 1)


@defines(o.Mean)
def mean(op: Op[o.Mean], x: Value) -> Value:
    axes = op.kind.axes
    return emit.convert(emit.reduce(o.Add, widened(x), axes) / emit.count_along(x, axes), x.dtype)


@defines(o.Softmax, o.LogSoftmax)
def softmax(op: Op[o.AlongAxis], x: Value) -> Value:
    """A NaN reaches the result through the sum, whatever the maximum makes of it."""
    axes = (op.kind.axis,)
    shifted = x - emit.reduce(o.Maximum, x, axes, any_nan=True)
    terms = emit.elementwise(o.Exp(), shifted)
    total = emit.reduce(o.Add, terms, axes)
    return terms / total if op.is_a(o.Softmax) else shifted - emit.elementwise(o.Log(), total)


@defines(o.RmsNorm)
def rms_norm(op: Op[o.Norm], x: Value) -> Value:
    wide = widened(x)
    spread = emit.elementwise(o.Sqrt(), _mean(wide * wide, op.kind.axes) + op.kind.epsilon)
    return emit.convert(wide / spread, x.dtype)


@defines(o.LayerNorm)
def layer_norm(op: Op[o.LayerNorm], x: Value, scale: Value, bias: Value) -> Value:
    centered = widened(x) - _mean(widened(x), op.kind.axes)
    return emit.convert(rms_norm(op, centered), x.dtype) * scale + bias


@defines(o.ArgMax)
def argmax(op: Op[o.ArgMax], x: Value) -> Value:
    """The first extreme, or the first NaN."""
    axis = op.kind.axis
    found = x.equals(emit.reduce(op.kind.extreme, x, [axis]))
    if is_float(x.dtype):
        found |= emit.is_nan(x)
    places = emit.select(found, emit.iota(x.shape[axis], None, axis, x.rank), x.shape[axis] - 1)
    return emit.convert(emit.reduce(o.Minimum, places, [axis]), op.result.dtype)


def _scale_everywhere(scale: Value, shape: Shape) -> Value:
    for axis, (count, size) in enumerate(zip(scale.shape, shape)):
        if count not in (1, size):
            scale = emit.take(scale, emit.iota(size) / (size // count), axis)
    return scale


@defines(o.Quantize)
def quantize(op: Op, x: Value, scale: Value) -> Value:
    dtype, quotient = op.result.dtype, x / _scale_everywhere(scale, x.shape)
    rounded = quotient if is_float(dtype) else emit.elementwise(o.Round(), quotient)
    if dtype == F8:  # a conversion to an integer saturates by itself
        rounded = emit.minimum(emit.maximum(rounded, STORAGE_RANGES[F8][0]), STORAGE_RANGES[F8][1])
    return emit.convert(rounded, dtype)


@defines(o.Dequantize)
def dequantize(op: Op, x: Value, scale: Value) -> Value:
    return emit.convert(x, scale.dtype) * _scale_everywhere(scale, x.shape)


@defines(o.DequantizeFp4)
def dequantize_fp4(op: Op[o.DequantizeFp4], codes: Value, scales: Value) -> Value:
    wide = emit.convert(emit.convert(scales, F32) * op.kind.outer, op.result.dtype)
    return dequantize(op, codes, wide)


@defines(o.RoundToFp4)
def round_to_fp4(op: Op[o.RoundToFp4], x: Value) -> Value:
    blocks = emit.reshape(widened(x), (*x.shape[:-1], x.shape[-1] // o.FP4_BLOCK, o.FP4_BLOCK))
    ideal = emit.reduce(o.Maximum, abs(blocks), [x.rank]) / 6 / op.kind.outer
    scales = widened(emit.convert(emit.minimum(ideal, STORAGE_RANGES[F8][1]), F8)) * op.kind.outer
    quotients = emit.select(scales.equals(0), 0, blocks / scales)
    codes = emit.convert(emit.minimum(emit.maximum(quotients, -6), 6), F4)
    return emit.reshape(emit.convert(codes, x.dtype) * emit.convert(scales, x.dtype), x.shape)


@defines(o.Attention)
def attention(op: Op[o.Attention], *operands: Value) -> Value:
    return Attention.of(op.kind, operands).spelt_out()


@defines(o.CacheUpdate)
def cache_update(op: Op, cache: Value, update: Value, starts: Value) -> Value:
    rows, width = rows_of(cache.shape, starts, update.shape[2]), cache.shape[3]
    table = emit.reshape(cache, (height := product(cache.shape[:3]), width))
    rows = emit.assume(emit.reshape(rows, [rows.type.size]), 0, bounds(height).hi - 1)
    stored = emit.store(table, rows, emit.reshape(update, (*rows.shape, width)))
    return emit.reshape(stored, cache.shape)


@defines(o.AveragePool)
def average_pool(op: Op[o.AveragePool], x: Value) -> Value:
    return emit.reduce_window(o.Add, x, op.kind.window) / product(op.kind.window.sizes)


@defines(o.CumulativeSum)
def cumulative_sum(op: Op[o.CumulativeSum], x: Value) -> Value:
    axis, ones, zeros = op.kind.axis, (1,) * x.rank, (0,) * x.rank
    reach = replaced(zeros, axis, x.shape[axis] - 1)
    padding = (zeros, reach) if op.kind.reverse else (reach, zeros)
    return emit.reduce_window(
        o.Add, x, Window(replaced(ones, axis, x.shape[axis]), ones, ones, *padding)
    )


@defines(o.Resize)
def resize(op: Op[o.Resize], x: Value) -> Value:
    for axis, (old, new) in enumerate(zip(x.shape, op.result.shape)):
        if old == new:
            continue
        assert isinstance(old, int) and isinstance(new, int)
        if op.kind.mode == "nearest":
            x = emit.take(x, emit.iota(new) / (new // old), axis)
        else:
            weights = emit.with_rank(
                emit.constant(linear_weights(old, new).astype(x.dtype)), x.rank
            )
            x = emit.move_axis(emit.matmul(emit.move_axis(x, axis, -1), weights), -1, axis)
    return x


@defines(o.BiasedConvolution)
def biased_convolution(
    op: Op[o.Convolving], x: Value, kernel: Value, scale: Value, bias: Value
) -> Value:
    return emit.op(op.kind.plain, x, kernel * scale) + bias


@defines(o.TopK)
def top_k(op: Op[o.TopK], x: Value) -> list[Value]:
    return largest_by_sorting(x, op.result.shape[-1], smallest=op.kind.smallest)
