"""Rewrites of elementwise ops: identities, and what ranges decide."""

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import BOOL, bit_width, full_range, holds_exactly, is_float, is_whole
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.emit import range_of
from hlo2trt_plan.simplify.rules import Rules
from hlo2trt_plan.sizes.expressions import bounds
from hlo2trt_plan.sizes.intervals import FALSE, TRUE

rules = Rules()
_BOOLEAN_FORMS: dict[type[o.Kind], o.Combiner] = {
    o.Add: o.Or,
    o.Maximum: o.Or,
    o.Multiply: o.And,
    o.Minimum: o.And,
}


@rules.on(*_BOOLEAN_FORMS)
def boolean_arithmetic_is_logic(op: Op, a: Value, b: Value) -> Value | None:
    return emit.elementwise(_BOOLEAN_FORMS[type(op.kind)](), a, b) if a.dtype == BOOL else None


@rules.on(o.Maximum, o.Minimum)
def complex_extreme(op: Op, a: Value, b: Value) -> Value | None:
    """The imaginary part breaks ties. XLA's own op gives whichever operand comes first."""
    if a.dtype.kind != "c":
        return None
    sides = (a, b) if op.is_a(o.Maximum) else (b, a)
    real, imag = ([emit.op(part, x) for x in sides] for part in (o.Real(), o.Imag()))
    wins = emit.select(real[0].equals(real[1]), imag[0] > imag[1], real[0] > real[1])
    return emit.select(wins, a, b)


@rules.on(o.Commutative)
def constants_go_right(op: Op, a: Value, b: Value) -> Value | None:
    if a.array is not None and b.array is None:
        return emit.op(op.kind, b, a)
    return None


@rules.on(o.Commutative)
def identity_element(op: Op[o.Commutative], a: Value, b: Value) -> Value | None:
    if a is b and op.is_a(o.Maximum, o.Minimum, o.And, o.Or):
        return a
    if a.dtype.kind == "c" and not op.is_a(o.Add):
        return None
    return a if b.scalar == op.kind.identity(a.dtype) else None


@rules.on(o.Subtract, o.ShiftLeft, o.ShiftRight, o.ShiftRightSigned)
def by_zero(op: Op, a: Value, b: Value) -> Value | None:
    return a if b.scalar == 0 else None


@rules.on(o.Divide, o.FloorDivide, o.Power)
def by_one(op: Op, a: Value, b: Value) -> Value | None:
    return a if b.scalar == 1 and a.dtype.kind != "c" else None


@rules.on(o.Power)
def small_power(op: Op, base: Value, exponent: Value) -> Value | None:
    if exponent.scalar == 2:
        return base * base
    return base * base * base if exponent.scalar == 3 else None


@rules.on(o.Negate, o.Not)
def twice_is_nothing(op: Op, x: Value) -> Value | None:
    return inner.operands[0] if (inner := x.made_by(type(op.kind))) else None


@rules.on(o.Abs)
def already_positive(op: Op, x: Value) -> Value | None:
    return x if is_whole(x.dtype) and range_of(x).lo >= 0 else None


@rules.on(o.Maximum, o.Minimum)
def decided_extreme(op: Op, a: Value, b: Value) -> Value | None:
    if not is_whole(a.dtype):
        return None
    for small, large in ((a, b), (b, a)):
        if range_of(small).hi <= range_of(large).lo or _counts_up_to(small, large):
            return large if op.is_a(o.Maximum) else small
    return None


def _counts_up_to(index: Value, limit: Value) -> bool:
    """Whether `index` is an iota that `limit`, a size, is never below."""
    while source := index.made_by(o.Reshape, o.Convert):
        index = source.operands[0]
        if not is_whole(index.dtype) or not range_of(index).within(full_range(source.result.dtype)):
            return False
    size = limit.made_by(o.Sizes)
    if not size or not index.made_by(o.Iota):
        return False
    return all(bounds(last - index.shape[0]).lo >= -1 for last in size.kind.values)


@rules.on(o.Select)
def decided_select(op: Op, test: Value, if_true: Value, if_false: Value) -> Value | None:
    if if_true is if_false or range_of(test) == TRUE:
        return if_true
    if range_of(test) == FALSE:
        return if_false
    if negation := test.made_by(o.Not):
        return emit.select(negation.operands[0], if_false, if_true)
    if op.result.dtype == BOOL and range_of(if_false) == FALSE:
        return test & if_true
    return None


@rules.on(o.Compare)
def comparison_with_itself(op: Op[o.Compare], a: Value, b: Value) -> Value | None:
    direction = op.kind.direction
    if a is b and is_whole(a.dtype):
        return emit.full(a.shape, direction in ("EQ", "LE", "GE"), BOOL)
    if a is b and is_float(a.dtype) and direction in ("EQ", "NE") and not op.kind.total_order:
        return emit.is_nan(a) if direction == "NE" else ~emit.is_nan(a)
    return None


@rules.on(o.Convert)
def conversion_through_a_wider_type(op: Op, x: Value) -> Value | None:
    dtype = op.result.dtype
    if dtype == x.dtype:
        return x
    if not (first := x.made_by(o.Convert)):
        return None
    source = first.operands[0]
    if is_whole(source.dtype) and is_whole(x.dtype):
        keeps_values = range_of(source).within(full_range(x.dtype))
    else:  # from a float an integer saturates, and from an integer it wraps
        saturates = is_whole(source.dtype) and is_whole(dtype) and dtype != BOOL
        keeps_values = holds_exactly(x.dtype, source.dtype) and not (
            saturates and not range_of(source).within(full_range(dtype))
        )
    return emit.convert(source, dtype) if keeps_values else None


@rules.on(o.Bitcast)
def integer_bits_wrap(op: Op, x: Value) -> Value | None:
    if x.dtype == op.result.dtype or (is_whole(x.dtype) and is_whole(op.result.dtype)):
        return emit.convert(x, op.result.dtype)
    if first := x.made_by(o.Bitcast):
        return emit.elementwise(o.Bitcast(op.result.dtype), first.operands[0])
    return None


@rules.on(o.Or, o.Xor)
def separate_bits_add_up(op: Op, a: Value, b: Value) -> Value | None:
    """Halves of a rotation or of a packed word never carry, and TensorRT can add."""
    if a.dtype != BOOL:
        for high, low in ((a, b), (b, a)):
            if range_of(low).lo >= 0 and range_of(low).hi < 2 ** _trailing_zeros(high):
                return a + b
    return None


def _trailing_zeros(x: Value) -> int:
    if (number := x.scalar) is not None:
        return int(number & -number).bit_length() - 1 if number else bit_width(x.dtype)
    shift = x.made_by(o.ShiftLeft)
    return min(max(range_of(shift.operands[1]).lo, 0), bit_width(x.dtype)) if shift else 0


@rules.on(o.Floor, o.Ceil, o.Round)
def already_rounded(op: Op, x: Value) -> Value | None:
    source = x.made_by(o.Convert)
    return x if source and is_whole(source.operands[0].dtype) else None
