"""The bits of floats, found by arithmetic; and what needs them: total order, exact remainder."""

import math

import ml_dtypes
import numpy as np

from hlo2trt_conversions.emulations.conversions import truncated
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F32, I32, I64, DType, bit_width, is_float
from hlo2trt_plan.raising.definitions import widened
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.simplify.signs import is_finite, is_negative, with_sign_of

rules = Rules()


class _Format:
    def __init__(self, dtype: DType) -> None:
        info = ml_dtypes.finfo(dtype)
        self.dtype, self.tiny = dtype, float(info.smallest_normal)
        self.unit: int = 2 ** int(info.nmant)
        """What adding 1 to the exponent adds to the bits."""
        self.powers = [2.0**exponent for exponent in range(info.minexp, info.maxexp)]
        self.infinity = (len(self.powers) + 1) * self.unit
        self.sign = 2 ** (bit_width(dtype) - 1)

    def split(self, x: Value) -> tuple[Value, Value]:
        """An index into `powers`, and the significand as an integer. Zeros for infinity and NaN."""
        size, last = emit.select(is_finite(x), abs(widened(x)), 0), len(self.powers) - 1
        log = emit.elementwise(o.Log(), emit.select(size < self.tiny, self.tiny, size))
        guess = truncated(log * (1 / math.log(2)) + (0.5 - math.log2(self.tiny)), I32)
        guess = emit.minimum(emit.maximum(guess, 0), last)  # the index, or one more
        index = emit.maximum(guess - emit.convert(size < self._power(guess), I32), 0)
        significand = truncated(size / self._power(index) * self.unit, I32)
        return index, emit.assume(significand, 0, 2 * self.unit - 1)

    def join(self, index: Value, significand: Value) -> Value:
        return emit.convert(significand, F32) * (1 / self.unit) * self._power(index)

    def _power(self, index: Value) -> Value:
        return emit.look_up(self.powers, index, F32)

    def magnitude_bits(self, x: Value) -> Value:
        """All but the sign. Every NaN gives the usual quiet one."""
        index, significand = self.split(x)
        special = emit.select(
            emit.is_nan(x), self.infinity + self.unit // 2, emit.full((), self.infinity, I32)
        )
        return emit.assume(
            emit.select(is_finite(x), index * self.unit + significand, special), 0, self.sign - 1
        )

    def of_magnitude_bits(self, bits: Value) -> Value:
        index = emit.clamped(emit.floor_divide(bits, self.unit) - 1, len(self.powers) - 1)
        number = self.join(index, bits - index * self.unit)
        number = emit.select(bits.equals(self.infinity), np.inf, number)
        return emit.convert(emit.select(bits > self.infinity, np.nan, number), self.dtype)


def power_of_two_below(x: Value) -> Value:
    """The largest normal one up to an f32's size; the least for 0, infinity and NaN."""
    form = _Format(F32)
    return form.join(form.split(x)[0], emit.full((), form.unit, I32))


def ordered_bits(x: Value) -> Value:
    """An i32 that is ordered as the floats are in the total order."""
    active.get().depart("TensorRT cannot see the sign of a NaN: every NaN sorts as positive.")
    bits = _Format(x.dtype).magnitude_bits(x)
    return emit.select(is_negative(x), -1 - bits, bits)


@rules.on(o.Bitcast)
def bitcast(op: Op, x: Value) -> Value:
    dtype = op.result.dtype
    active.get().depart("TensorRT cannot see or keep the sign and payload of a NaN.")
    if is_float(x.dtype):
        form = _Format(x.dtype)
        bits = form.magnitude_bits(x)
        signed = emit.select(is_negative(x), bits + -form.sign, bits)
        if not is_float(dtype):
            return emit.convert(signed, dtype)
    else:
        signed = emit.convert(emit.convert(x, np.dtype(f"int{bit_width(dtype)}")), I32)
    form = _Format(dtype)
    magnitude = emit.select(signed < 0, signed - -form.sign, signed)
    number = form.of_magnitude_bits(emit.assume(magnitude, 0, form.sign - 1))
    return emit.select(signed < 0, -number, number)


@rules.on(o.Compare)
def comparison(op: Op[o.Compare], a: Value, b: Value) -> Value | None:
    direction = op.kind.direction
    if op.kind.total_order:
        return emit.elementwise(o.Compare(direction), ordered_bits(a), ordered_bits(b))
    if direction == "NE":
        return ~a.equals(b)
    if direction in ("LE", "GE"):
        return (a < b if direction == "LE" else a > b) | a.equals(b)
    return None


@rules.on(o.ReducePrecision)
def reduce_precision(op: Op[o.ReducePrecision], x: Value) -> Value:
    form = _Format(x.dtype)
    bits = emit.convert(form.magnitude_bits(x), I64)
    if (last := form.unit >> min(op.kind.mantissa_bits, 64)) > 1:  # round to even
        bias = emit.modulo(emit.floor_divide(bits, last), 2) + (last // 2 - 1)
        bits = emit.floor_divide(bits + bias, last) * last
    middle, reach = len(form.powers) // 2, 2 ** (min(op.kind.exponent_bits, 32) - 1) - 1
    if reach < middle:
        exponent = emit.floor_divide(bits, form.unit)
        bits = emit.select(exponent > middle + reach, form.infinity, bits)
        bits = emit.select(exponent <= middle - reach, 0, bits)
    number = form.of_magnitude_bits(emit.convert(emit.minimum(bits, form.infinity), I32))
    return emit.select(emit.is_nan(x), x, with_sign_of(number, x))


@rules.on(o.Remainder)
def remainder(op: Op, a: Value, b: Value) -> Value:
    """Exact: long division of the significands, as many bits at a time as an i64 has room for."""
    form = _Format(a.dtype)
    (a_index, rest), (b_index, divisor) = form.split(a), form.split(b)
    divisor = emit.convert(emit.maximum(divisor, 1), I64)
    rest, left = emit.convert(rest, I64), emit.maximum(a_index - b_index, 0)
    most = 62 - form.unit.bit_length()
    for _ in range(-(-len(form.powers) // most)):
        step = emit.minimum(left, most)
        rest = emit.modulo(rest * emit.look_up([2**i for i in range(most + 1)], step, I64), divisor)
        left = emit.assume(left - step, 0, len(form.powers))
    number = with_sign_of(emit.convert(form.join(b_index, rest), a.dtype), a)
    defined = is_finite(a) & (abs(b) > 0)
    return emit.select(defined, emit.select(abs(a) < abs(b), a, number), np.nan)
