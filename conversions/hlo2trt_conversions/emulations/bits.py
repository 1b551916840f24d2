"""Bit operations, from division by powers of two and small tables."""

import operator
from typing import Any

import numpy as np

from hlo2trt_conversions.emulations.conversions import LOWEST_I64
from hlo2trt_conversions.emulations.integers import one_if_negative
from hlo2trt_conversions.network.tensors import carrier
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import BOOL, I32, I64, Array, DType, bit_width, integer_type
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.emit import range_of
from hlo2trt_plan.simplify.rules import Rules

rules = Rules()
_OPERATORS: dict[type[o.Kind], Any] = {
    o.And: operator.and_,
    o.Or: operator.or_,
    o.Xor: operator.xor,
}


def powers_of_two(count: int, dtype: DType, step: int = 1) -> Array:
    """The last may wrap."""
    return (np.uint64(1) << np.arange(0, count * step, step, dtype=np.uint64)).astype(dtype)


def _nibbles(x: Value, count: int) -> Value:
    """The digits in base 16 of the two's complement, along a new last axis."""
    x = emit.reshape(emit.convert(x, carrier(x.dtype)), (*x.shape, 1))
    negative = one_if_negative(x)  # the digits of -1 - x are those of x, each taken from 15
    shifted = (x + negative) / emit.constant(powers_of_two(count, x.dtype, 4))
    return emit.convert(emit.assume(shifted - shifted / 16 * 16 + negative * 15, 0, 15), I32)


def _total(digits: Value) -> Value:
    return emit.reshape(emit.reduce(o.Add, digits, [digits.rank - 1]), digits.shape[:-1])


def _as(x: Value, *, signed: bool) -> Value:
    """The same bits read with or without a sign, in a type that TensorRT computes in."""
    same = emit.convert(x, integer_type(bit_width(x.dtype), signed=signed))
    return emit.convert(same, carrier(same.dtype))


@rules.on(o.Not)
def complement(op: Op, x: Value) -> Value | None:
    return None if x.dtype == BOOL else -1 - x


@rules.on(o.And, o.Or, o.Xor)
def with_a_run_of_ones(op: Op, x: Value, constant: Value) -> Value | None:
    if x.dtype == BOOL or (mask := constant.scalar) is None:
        return None
    bits, low = bit_width(x.dtype), mask & -mask
    end = mask + low  # a power of two, or 0, if the ones are all together
    if end & (end - 1) or low <= 0:
        return None
    top = 2 ** (bits - 1)
    if mask == -top:
        both = emit.select(x < 0, mask, emit.full((), 0, x.dtype))
    elif end == top:
        both = (
            emit.floor_divide(emit.assume(emit.select(x < 0, x - -top, x), 0, top - 1), low) * low
        )
    else:
        both = emit.floor_divide(emit.modulo(x, end) if end else x, low) * low
    return both if op.is_a(o.And) else x + mask - (both if op.is_a(o.Or) else both * 2)


@rules.on(o.And, o.Or, o.Xor)
def by_table(op: Op, a: Value, b: Value) -> Value | None:
    if a.dtype == BOOL:
        return None
    span = range_of(a) | range_of(b)
    count = max(-(-(bit_width(a.dtype) if span.lo < 0 else span.hi.bit_length()) // 4), 1)
    table = [_OPERATORS[type(op.kind)](high, low) for high in range(16) for low in range(16)]
    digits = emit.look_up(table, _nibbles(a, count) * 16 + _nibbles(b, count), a.dtype)
    result = _total(digits * emit.constant(powers_of_two(count, a.dtype, 4)))
    return result if span.lo < 0 else emit.assume(result, 0, 2 ** span.hi.bit_length() - 1)


def _amount(count: Value) -> Value:
    """How far to shift: at most the width, which a negative count also means."""
    bits = bit_width(count.dtype)
    wide = emit.convert(count, carrier(count.dtype))
    return emit.convert(
        emit.assume(emit.select(wide < 0, bits, emit.minimum(wide, bits)), 0, bits), I32
    )


@rules.on(o.ShiftLeft)
def shift_left(op: Op, x: Value, count: Value) -> Value:
    wide = carrier(x.dtype)
    factors = np.append(powers_of_two(bit_width(x.dtype), wide), np.zeros(1, wide))
    return emit.convert(
        emit.convert(x, wide) * emit.look_up(factors, _amount(count), wide), x.dtype
    )


def _halved(x: Value, times: Value) -> Value:
    """Rounds down. The type's largest power of two is not positive, so it takes two steps."""
    most, negative = bit_width(x.dtype) - 2, one_if_negative(x)
    x += negative
    for step in (emit.minimum(times, most), emit.maximum(times - most, 0)):
        x /= emit.look_up(powers_of_two(range_of(step).hi + 1, x.dtype), step, x.dtype)
    return x - negative


@rules.on(o.ShiftRightSigned)
def shift_right_arithmetic(op: Op, x: Value, count: Value) -> Value:
    return emit.convert(_halved(_as(x, signed=True), _amount(count)), x.dtype)


@rules.on(o.ShiftRight)
def shift_right_logical(op: Op, x: Value, count: Value) -> Value:
    wide, amount = _as(x, signed=False), _amount(count)
    if range_of(wide).lo >= 0:
        return emit.convert(_halved(wide, amount), x.dtype)
    half = emit.floor_divide(wide, 2)
    half = emit.assume(emit.select(wide < 0, half - LOWEST_I64, half), 0, 2**63 - 1)
    shifted = _halved(half, emit.maximum(amount - 1, 0))
    return emit.convert(emit.select(amount.equals(0), wide, shifted), x.dtype)


@rules.on(o.PopulationCount)
def population_count(op: Op, x: Value) -> Value:
    digits = _nibbles(_as(x, signed=False), -(-bit_width(x.dtype) // 4))
    counts = emit.look_up([digit.bit_count() for digit in range(16)], digits, I32)
    return emit.convert(_total(counts), x.dtype)


@rules.on(o.LeadingZeros)
def leading_zeros(op: Op, x: Value) -> Value:
    bits, signed = bit_width(x.dtype), emit.convert(_as(x, signed=True), I64)
    above = emit.reshape(signed, (*x.shape, 1)) < emit.constant(powers_of_two(bits - 1, I64))
    return emit.convert(emit.select(signed < 0, 0, _total(emit.convert(above, I32)) + 1), x.dtype)
