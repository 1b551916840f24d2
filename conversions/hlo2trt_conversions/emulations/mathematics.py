"""Float functions, right near zero, at the extremes and for NaN."""

import math
from collections.abc import Callable
from functools import wraps

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import is_float
from hlo2trt_plan.raising.definitions import widened
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.simplify.signs import is_finite, is_negative, with_sign_of

rules = Rules()


def in_f32(function: Callable[..., Value]) -> Callable[..., Value]:
    @wraps(function)
    def rule(op: Op, *operands: Value) -> Value:
        return emit.convert(function(*map(widened, operands)), op.result.dtype)

    return rule


@rules.on(o.Maximum, o.Minimum)
def extreme(op: Op, a: Value, b: Value) -> Value | None:
    """TensorRT's may drop a NaN."""
    if not is_float(a.dtype):
        return None
    return emit.select((b > a if op.is_a(o.Maximum) else b < a) | emit.is_nan(b), b, a)


@rules.on(o.Sign)
def sign(op: Op, x: Value) -> Value | None:
    return emit.select(x > 0, 1, emit.select(x < 0, -1, x)) if is_float(x.dtype) else None


@rules.on(o.IsFinite)
def finite(op: Op, x: Value) -> Value:
    return is_finite(x)


@rules.on(o.Real, o.Imag)
def part_of_a_real(op: Op, x: Value) -> Value:
    return x if op.is_a(o.Real) else emit.full(x.shape, 0, x.dtype)


@rules.on(o.RoundAway)
@in_f32
def round_away_from_zero(x: Value) -> Value:
    whole = emit.elementwise(o.Floor(), abs(x))
    return with_sign_of(emit.select(abs(x) - whole < 0.5, whole, whole + 1), x)


@rules.on(o.LogPlusOne)
@in_f32
def log_plus_one(x: Value) -> Value:
    """Near 0, a series for 2 atanh(x / (2 + x)); 1 + x would round x away."""
    z = x / (x + 2)
    series = z * (2 + z * z * (2 / 3 + z * z * (2 / 5 + z * z * (2 / 7))))
    return emit.select(abs(x) < 0.25, series, emit.elementwise(o.Log(), x + 1))


@rules.on(o.ExpMinusOne)
@in_f32
def exponential_minus_one(x: Value) -> Value:
    series = emit.full((), 1, x.dtype)
    for order in range(7, 1, -1):
        series = series * x * (1 / order) + 1
    return emit.select(abs(x) < 0.3, series * x, emit.elementwise(o.Exp(), x) - 1)


@rules.on(o.Cbrt)
@in_f32
def cube_root(x: Value) -> Value:
    guess = emit.elementwise(o.Exp(), emit.elementwise(o.Log(), abs(x)) * (1 / 3))
    root = guess - (guess - abs(x) / (guess * guess)) * (1 / 3)  # one step of Newton's
    return emit.select(is_finite(x) & ~x.equals(0), emit.select(x < 0, -root, root), x)


@rules.on(o.Atan2)
@in_f32
def arc_tangent(y: Value, x: Value) -> Value:
    alike = emit.convert(~x.equals(0), x.dtype)  # 0/0 counts as 0, and inf/inf as 1
    angle = emit.elementwise(o.Atan(), emit.select(abs(y).equals(abs(x)), alike, abs(y / x)))
    return with_sign_of(emit.select(is_negative(x), math.pi - angle, angle), y)


@rules.on(o.Power)
def power(op: Op[o.Power], base: Value, exponent: Value) -> Value | None:
    """C's `pow`. TensorRT promises nothing for a negative base, nor for 0 ** 0 and its kin."""
    if op.kind.guarded or (base.scalar or 0) > 1:
        return None
    x, y = widened(base), widened(exponent)
    size = emit.elementwise(o.Power(guarded=True), abs(x), y)
    size = emit.select(y.equals(0) | abs(x).equals(1), 1, size)
    whole = emit.elementwise(o.Floor(), y).equals(y)
    odd = whole & ~emit.elementwise(o.Floor(), y * 0.5).equals(y * 0.5)
    signed = emit.select(is_negative(x) & odd, -size, size)
    return emit.convert(emit.select((x < 0) & is_finite(x) & ~whole, np.nan, signed), base.dtype)
