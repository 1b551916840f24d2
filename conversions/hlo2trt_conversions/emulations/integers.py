"""Integer arithmetic and comparisons. TensorRT computes in i32 and i64 alone."""

from hlo2trt_conversions.emulations.conversions import LOWEST_I64, uses_top_bit
from hlo2trt_conversions.network.tensors import carrier
from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import BOOL, I32, I64, U64, full_range, is_integer, is_whole
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.emit import range_of
from hlo2trt_plan.simplify.rules import Rules

rules = Rules()
_OPPOSITE = {"NE": "EQ", "GE": "LT", "LE": "GT"}


def one_if_negative(x: Value) -> Value:
    """Added before a truncating division and subtracted after, it makes that round down."""
    if range_of(x).lo >= 0:
        return emit.full((), 0, x.dtype)
    return emit.convert(x < 0, x.dtype)


def _in_signed_order(x: Value) -> Value:
    return emit.convert(x, I64) + LOWEST_I64


@rules.on(o.Compare, o.Maximum, o.Minimum)
def unsigned_order(op: Op, a: Value, b: Value) -> Value | None:
    if not (uses_top_bit(a) or uses_top_bit(b)):
        return None
    if op.is_a(o.Compare):
        return emit.elementwise(op.kind, *map(_in_signed_order, (a, b)))
    return emit.select(a > b if op.is_a(o.Maximum) else a < b, a, b)


@rules.on(o.Divide)
def unsigned_quotient(op: Op, a: Value, b: Value) -> Value | None:
    """Divides half the dividend, which leaves the quotient short by at most one."""
    if not (uses_top_bit(a) or uses_top_bit(b)):
        return None
    divisor = emit.convert(b, I64)
    half = emit.floor_divide(emit.convert(a >> 1, I64), emit.maximum(divisor, 1))
    guess = emit.convert(emit.select(divisor < 0, 0, half * 2), U64)
    quotient = guess + emit.convert(a - guess * b >= b, U64)
    return emit.select(b.equals(0), full_range(U64).hi, quotient)


@rules.on(o.Sign)
def unsigned_sign(op: Op, x: Value) -> Value | None:
    return emit.convert(~x.equals(0), U64) if uses_top_bit(x) else None


@rules.on(o.Remainder)
def remainder(op: Op, a: Value, b: Value) -> Value | None:
    """Truncating the quotient gives it the dividend's sign, and `a` itself for a divisor of 0."""
    return a - a / b * b if is_integer(a.dtype) else None


@rules.on(o.Power)
def power(op: Op, base: Value, exponent: Value) -> Value | None:
    """By squaring. A negative power is 0 unless the base is 1 or -1."""
    if not is_integer(base.dtype):
        return None

    def step(_: Value, result: Value, square: Value, rest: Value) -> list[Value]:
        return [
            emit.select((rest & 1).equals(0), result, result * square),
            square * square,
            rest >> 1,
        ]

    shape, bits = op.result.shape, max(range_of(exponent).magnitude.bit_length(), 1)
    start = [emit.full(shape, 1, base.dtype), base, exponent]
    result = emit.repeat(bits, step, start, unroll=8)[0]
    if range_of(exponent).lo >= 0:
        return result
    return emit.select((exponent < 0) & ~abs(base).equals(1), 0, result)


@rules.on(o.Add, o.Subtract, o.Multiply, o.Divide, o.FloorDivide, o.Negate, o.Abs, o.Sign)
@rules.on(o.Maximum, o.Minimum, o.And, o.Or, o.Xor, o.Not)
def in_carrier_type(op: Op, *operands: Value) -> Value | None:
    dtype = op.result.dtype
    if carrier(dtype) == dtype:
        return None
    wide = [emit.convert(x, carrier(dtype)) for x in operands]
    return emit.convert(emit.elementwise(op.kind, *wide), dtype)


@rules.on(o.FloorDivide)
def floored_quotient(op: Op, a: Value, b: Value) -> Value:
    """TensorRT's FLOOR_DIV rounds large integers as f32 would, so this truncates and corrects."""
    negative = one_if_negative(a)
    return emit.elementwise(o.Divide(guarded=True), a + negative, b) - negative


@rules.on(o.Divide)
def guarded_quotient(op: Op[o.Divide], a: Value, b: Value) -> Value | None:
    """As XLA: x / 0 is -1, and the lowest number divided by -1 is itself."""
    if not is_integer(a.dtype) or op.kind.guarded:
        return None
    overflows = -1 in range_of(b) and full_range(a.dtype).lo in range_of(a)
    if 0 not in range_of(b) and not overflows:
        return None
    by_zero = b.equals(0)
    unsafe = by_zero | (b.equals(-1) & a.equals(full_range(a.dtype).lo))
    return emit.select(
        by_zero, -1, emit.elementwise(o.Divide(guarded=True), a, emit.select(unsafe, 1, b))
    )


@rules.on(o.Compare)
def comparison(op: Op[o.Compare], a: Value, b: Value) -> Value | None:
    direction = op.kind.direction
    if not is_whole(a.dtype):
        return None
    if a.dtype == BOOL and direction not in ("EQ", "NE"):
        return emit.elementwise(op.kind, emit.convert(a, I32), emit.convert(b, I32))
    if direction in _OPPOSITE:
        return ~emit.elementwise(o.Compare(_OPPOSITE[direction]), a, b)
    return None


@rules.on(o.Subtract)
def boolean_difference(op: Op, a: Value, b: Value) -> Value | None:
    return a ^ b if a.dtype == BOOL else None
