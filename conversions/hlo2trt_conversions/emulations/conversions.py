"""Conversions: integers wrap, floats saturate, and NaN becomes 0, as in XLA."""

from hlo2trt_conversions.network.tensors import carrier
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import (
    BOOL,
    F8,
    F32,
    I32,
    I64,
    U64,
    DType,
    bit_width,
    full_range,
    is_float,
    is_integer,
)
from hlo2trt_plan.raising.definitions import widened
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.emit import range_of
from hlo2trt_plan.simplify.rules import Rules

rules = Rules()
LOWEST_I64 = -(2**63)


def truncated(x: Value, dtype: DType) -> Value:
    """A float that is known to fit, as an integer."""
    return emit.op(o.Convert(dtype, fits=True), x)


def uses_top_bit(x: Value) -> bool:
    """Whether a ui64 may look negative to TensorRT."""
    return x.dtype == U64 and range_of(x).hi >= 2**63


@rules.on(o.Convert)
def to_boolean(op: Op, x: Value) -> Value | None:
    return ~x.equals(0) if op.result.dtype == BOOL and x.dtype != F8 else None


@rules.on(o.Convert)
def wrap_around(op: Op, x: Value) -> Value | None:
    dtype = op.result.dtype
    if not is_integer(x.dtype) or not is_integer(dtype) or dtype in (I32, I64, U64):
        return None
    span, period = full_range(dtype), 2 ** bit_width(dtype)
    if range_of(x).within(span):
        return None
    wide = emit.convert(x, I64 if I64 in (carrier(x.dtype), carrier(dtype)) else I32)
    # Counting from whole periods below every value spares the division its sign correction.
    given, room = range_of(wide), full_range(wide.dtype).hi
    start = span.lo + min(given.lo - span.lo, 0) // period * period
    start = start if max(given.hi, 0) - start <= room else span.lo
    return emit.convert(emit.modulo(wide - start, period) + span.lo, dtype)


@rules.on(o.Convert)
def saturate(op: Op[o.Convert], x: Value) -> Value | None:
    dtype = op.result.dtype
    if not is_float(x.dtype) or not is_integer(dtype) or op.kind.fits:
        return None
    x, span, wide = widened(x), full_range(dtype), carrier(dtype)
    too_large = x >= float(span.hi + 1)
    fitting = emit.select((x > float(span.lo)) & ~too_large, x, 0)
    if dtype == U64:
        upper = fitting >= 2.0**63
        number = truncated(emit.select(upper, fitting - 2.0**63, fitting), I64)
        number = emit.convert(emit.select(upper, number + LOWEST_I64, number), U64)
    else:
        number = emit.convert(emit.assume(truncated(fitting, wide), span.lo, span.hi), dtype)
    if span.lo:
        number = emit.select(x <= float(span.lo), span.lo, number)
    return emit.select(too_large, span.hi, number)


@rules.on(o.Convert)
def unsigned_to_float(op: Op, x: Value) -> Value | None:
    """Halves a large number, keeping its last bit so that it still rounds the right way."""
    if not is_float(op.result.dtype) or not uses_top_bit(x):
        return None
    signed = emit.convert(x, I64)
    half = emit.convert(x >> 1, I64)
    sticky = half + emit.modulo(signed, 2) * (1 - emit.modulo(half, 2))
    number = emit.select(signed < 0, emit.convert(sticky, F32) * 2, emit.convert(signed, F32))
    return emit.convert(number, op.result.dtype)
