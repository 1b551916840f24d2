"""Folds bias and batch norm into the convolution before them. Runs once transposes have sunk."""

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.patterns import constant, either, made, value
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F32
from hlo2trt_plan.raising.preconditions import adds_safely, is_wide_float, numbers, scales_safely
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.rules import Rules

rules = Rules()
_FAINT = 2.0**-64

_y = made(o.Convolving, value("x"), constant("kernel"), named="kind").named("y")
_c = constant("c")


def _is_per_channel(op: Op, y: Value, c: Value) -> bool:
    fits = c.type.size == c.shape[1] and y.shape == op.result.shape
    return fits and is_wide_float(y) and not emit.is_shared(y)


def _affine(y: Value) -> list[Value]:
    """The scale and bias that the convolution has so far."""
    if biased := y.made_by(o.BiasedConvolution):
        return [*biased.operands[2:]]
    return [emit.full((1,) * y.rank, number, y.dtype) for number in (1, 0)]


def _can_shift(op: Op, y: Value, c: Value) -> bool:
    return _is_per_channel(op, y, c) and adds_safely(_affine(y)[1], c, 1 if op.is_a(o.Add) else -1)


@rules.rewrites(either(_y + _c, _y - _c), when=_can_shift)
def bias(op: Op, y: Value, kind: o.Convolving, x: Value, kernel: Value, c: Value) -> Value:
    scale, bias = _affine(y)
    return emit.op(kind.biased, x, kernel, scale, emit.op(op.kind, bias, c))


def _can_scale(op: Op, y: Value, kernel: Value, c: Value) -> bool:
    """A scaled half-precision kernel would round twice."""
    if not _is_per_channel(op, y, c) or y.dtype != F32 or not numbers(c).all():
        return False
    (scale, bias), factors = _affine(y), numbers(c) ** (1 if op.is_a(o.Multiply) else -1)
    if not scales_safely(_across(scale), bias, factors):
        return False
    weights, gains = np.asarray(kernel.array), numbers(_across(scale)) * factors
    return bool(max(weights.max(), -weights.min()) * abs(gains).max() <= np.finfo(F32).max)


@rules.rewrites(either(_y * _c, _y / _c), when=_can_scale)
def scale(op: Op, y: Value, kind: o.Convolving, x: Value, kernel: Value, c: Value) -> Value:
    scale, bias = (emit.op(op.kind, a, b) for a, b in zip(_affine(y), (_across(c), c)))
    if abs(numbers(scale)).min() < _FAINT:
        active.get().depart("A tiny scale is folded into the weights, which may round them to 0.")
    return emit.op(kind.biased, x, kernel, scale, bias)


def _across(c: Value) -> Value:
    """Between the layouts of the kernel and the result."""
    return emit.transpose(c, [1, 0, *range(2, c.rank)])
