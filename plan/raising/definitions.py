"""What each raised op means, in simpler ones: for XLA, and wherever TensorRT's layer declines."""

import math
from collections.abc import Sequence

import numpy as np

from plan.analysis.expressions import Shape, product
from plan.graph import names as n
from plan.graph.ssa import Op, Value
from plan.graph.types import F8, F32, I32, is_float
from plan.graph.windows import Window
from plan.raising.quantization import STORAGE_RANGES
from plan.raising.resize import linear_weights
from plan.raising.scores import Attention
from plan.simplify import emit
from plan.simplify.builder import Rules
from plan.simplify.lowering.elementwise import chlo_function

DEFINITIONS = Rules()
defines = DEFINITIONS.on


def widened(x: Value) -> Value:
    """Half-precision floats as f32."""
    return emit.convert(x, F32) if is_float(x.dtype) and x.dtype.itemsize < 4 else x


def _mean(x: Value, axes: Sequence[int]) -> Value:
    return emit.op(n.MEAN, [x], emit.reduced(x.shape, axes), axes=tuple(axes))


@defines(n.ERFC, *n.KEPT_CHLO)
def chlo(op: Op, x: Value) -> Value:
    return chlo_function(op.name, [x], x.dtype)


@defines(n.RELU)
def relu(op: Op, x: Value) -> Value:
    return emit.maximum(x, 0)


@defines(n.CLIP)
def clip(op: Op, x: Value) -> Value:
    return emit.minimum(emit.maximum(x, op.attrs["low"]), op.attrs["high"])


@defines(n.SILU)
def silu(op: Op, x: Value) -> Value:
    return x * emit.elementwise(n.LOGISTIC, x)


@defines(n.GELU)
def gelu(op: Op, x: Value) -> Value:
    if op.attrs["approximate"]:
        step = emit.elementwise(n.TANH, math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    else:
        step = emit.elementwise(n.ERF, x * math.sqrt(0.5))
    return x * 0.5 * (step + 1)


@defines(n.MEAN)
def mean(op: Op, x: Value) -> Value:
    axes = op.attrs["axes"]
    return emit.convert(emit.reduce(n.ADD, widened(x), axes) / emit.count_along(x, axes), x.dtype)


@defines(n.SOFTMAX, n.LOG_SOFTMAX)
def softmax(op: Op, x: Value) -> Value:
    """A NaN reaches the result through the sum, whatever the maximum makes of it."""
    axes = (op.attrs["axis"],)
    body, lowest = emit.applying(n.MAXIMUM, x.dtype), emit.full((), -np.inf, x.dtype)
    shape = emit.reduced(x.shape, axes)
    shifted = x - emit.op(n.REDUCE, [x, lowest], shape, None, [body], axes=axes, any_nan=True)
    terms = emit.elementwise(n.EXP, shifted)
    total = emit.reduce(n.ADD, terms, axes)
    return terms / total if op.name == n.SOFTMAX else shifted - emit.elementwise(n.LOG, total)


@defines(n.RMS_NORM)
def rms_norm(op: Op, x: Value) -> Value:
    wide = widened(x)
    spread = emit.elementwise(n.SQRT, _mean(wide * wide, op.attrs["axes"]) + op.attrs["epsilon"])
    return emit.convert(wide / spread, x.dtype)


@defines(n.LAYER_NORM)
def layer_norm(op: Op, x: Value, scale: Value, bias: Value) -> Value:
    centered = widened(x) - _mean(widened(x), op.attrs["axes"])
    return emit.convert(rms_norm(op, centered), x.dtype) * scale + bias


@defines(n.ARGMAX)
def argmax(op: Op, x: Value) -> Value:
    """The first extreme, or the first NaN."""
    axis = op.attrs["axis"]
    found = x.equals(emit.reduce(op.attrs["extreme"], x, [axis]))
    if is_float(x.dtype):
        found |= emit.is_nan(x)
    places = emit.select(found, emit.iota(x.shape[axis], None, axis, x.rank), x.shape[axis] - 1)
    return emit.convert(emit.reduce(n.MINIMUM, places, [axis]), op.result.dtype)


def _scale_everywhere(scale: Value, shape: Shape) -> Value:
    for axis, (count, size) in enumerate(zip(scale.shape, shape)):
        if count not in (1, size):
            scale = emit.take(scale, emit.iota(size) / (size // count), axis)
    return scale


@defines(n.QUANTIZE)
def quantize(op: Op, x: Value, scale: Value) -> Value:
    dtype, quotient = op.result.dtype, x / _scale_everywhere(scale, x.shape)
    rounded = quotient if is_float(dtype) else emit.elementwise(n.ROUND, quotient)
    if dtype == F8:  # a conversion to an integer saturates by itself
        rounded = emit.minimum(emit.maximum(rounded, STORAGE_RANGES[F8][0]), STORAGE_RANGES[F8][1])
    return emit.convert(rounded, dtype)


@defines(n.DEQUANTIZE)
def dequantize(op: Op, x: Value, scale: Value) -> Value:
    return emit.convert(x, scale.dtype) * _scale_everywhere(scale, x.shape)


@defines(n.ATTENTION)
def attention(op: Op, *operands: Value) -> Value:
    return Attention.of(op, operands).spelt_out()


def _window_sum(x: Value, window: Window) -> Value:
    operands, body = [x, emit.full((), 0, x.dtype)], emit.applying(n.ADD, x.dtype)
    return emit.op(
        n.REDUCE_WINDOW, operands, window.positions(x.shape), None, [body], **window.attrs
    )


@defines(n.AVERAGE_POOL)
def average_pool(op: Op, x: Value) -> Value:
    return _window_sum(x, Window.of(op.attrs)) / product(op.attrs["sizes"])


@defines(n.CUMULATIVE_SUM)
def cumulative_sum(op: Op, x: Value) -> Value:
    axis, ones, zeros = op.attrs["axis"], (1,) * x.rank, (0,) * x.rank
    reach = emit.replaced(zeros, axis, x.shape[axis] - 1)
    padding = (zeros, reach) if op.attrs["reverse"] else (reach, zeros)
    return _window_sum(x, Window(emit.replaced(ones, axis, x.shape[axis]), ones, ones, *padding))


@defines(n.RESIZE)
def resize(op: Op, x: Value) -> Value:
    for axis, (old, new) in enumerate(zip(x.shape, op.result.shape)):
        if old == new or not isinstance(old, int) or not isinstance(new, int):
            continue
        if op.attrs["mode"] == "nearest":
            x = emit.take(x, emit.iota(new) / (new // old), axis)
        else:
            weights = emit.with_rank(
                emit.constant(linear_weights(old, new).astype(x.dtype)), x.rank
            )
            x = emit.move_axis(emit.matmul(emit.move_axis(x, axis, -1), weights), -1, axis)
    return x


@defines(n.BIASED_CONVOLUTION)
def biased_convolution(op: Op, x: Value, kernel: Value, scale: Value, bias: Value) -> Value:
    return emit.op(n.CONVOLUTION, [x, kernel * scale], op.result.shape, **op.attrs) + bias


@defines(n.TOP_K)
def top_k(op: Op, x: Value) -> list[Value]:
    axis, total = x.rank - 1, is_float(x.dtype)

    def larger(a: Value, b: Value, *indices: Value) -> list[Value]:
        return [emit.elementwise(n.COMPARE, a, b, direction="GT", total_order=total)]

    indices = emit.broadcast(emit.iota(x.shape[axis], I32), x.shape)
    ordered = emit.sort([x, indices], axis, emit.comparing([x.dtype, I32], larger))
    return [emit.narrow(y, axis, 0, op.result.shape[axis]) for y in ordered]
