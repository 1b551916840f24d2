"""Rewrites of elementwise ops: identities, and what ranges decide."""

from plan.analysis.expressions import bounds
from plan.analysis.ranges import FALSE, TRUE
from plan.graph import names as n
from plan.graph.bodies import identity
from plan.graph.ssa import Op, Value
from plan.graph.types import BOOL, bit_width, full_range, holds_exactly, is_float, is_whole
from plan.simplify import emit
from plan.simplify.builder import Rules
from plan.simplify.emit import range_of

rules = Rules()
_BOOLEAN_FORMS = {n.ADD: n.OR, n.MAXIMUM: n.OR, n.MULTIPLY: n.AND, n.MINIMUM: n.AND}


@rules.on(*_BOOLEAN_FORMS)
def boolean_arithmetic_is_logic(op: Op, a: Value, b: Value) -> Value | None:
    return emit.elementwise(_BOOLEAN_FORMS[op.name], a, b) if a.dtype == BOOL else None


@rules.on(*n.COMMUTATIVE)
def constants_go_right(op: Op, a: Value, b: Value) -> Value | None:
    if a.array is not None and b.array is None:
        return emit.op(op.name, [b, a], op.result.shape, **op.attrs)
    return None


@rules.on(*n.COMMUTATIVE)
def identity_element(op: Op, a: Value, b: Value) -> Value | None:
    if a is b and op.name in (n.MAXIMUM, n.MINIMUM, n.AND, n.OR):
        return a
    if a.dtype.kind == "c" and op.name != n.ADD:
        return None
    return a if b.scalar is not None and b.scalar == identity(op.name, a.dtype) else None


@rules.on(n.SUBTRACT, n.SHIFT_LEFT, n.SHIFT_RIGHT, n.SHIFT_RIGHT_SIGNED)
def by_zero(op: Op, a: Value, b: Value) -> Value | None:
    return a if b.scalar == 0 else None


@rules.on(n.DIVIDE, n.FLOOR_DIVIDE, n.POWER)
def by_one(op: Op, a: Value, b: Value) -> Value | None:
    return a if b.scalar == 1 and a.dtype.kind != "c" else None


@rules.on(n.POWER)
def small_power(op: Op, base: Value, exponent: Value) -> Value | None:
    if exponent.scalar == 2:
        return base * base
    return base * base * base if exponent.scalar == 3 else None


@rules.on(n.NEGATE, n.NOT)
def twice_is_nothing(op: Op, x: Value) -> Value | None:
    return inner.operands[0] if (inner := x.made_by(op.name)) else None


@rules.on(n.ABS)
def already_positive(op: Op, x: Value) -> Value | None:
    return x if is_whole(x.dtype) and range_of(x).lo >= 0 else None


@rules.on(n.MAXIMUM, n.MINIMUM)
def decided_extreme(op: Op, a: Value, b: Value) -> Value | None:
    if not is_whole(a.dtype):
        return None
    for small, large in ((a, b), (b, a)):
        if range_of(small).hi <= range_of(large).lo or _counts_up_to(small, large):
            return large if op.name == n.MAXIMUM else small
    return None


def _counts_up_to(index: Value, limit: Value) -> bool:
    """Whether `index` is an iota that `limit`, a size, is never below."""
    while source := index.made_by(n.RESHAPE, n.CONVERT):
        index = source.operands[0]
        if not is_whole(index.dtype) or not range_of(index).within(full_range(source.result.dtype)):
            return False
    size = limit.made_by(n.SIZES)
    if not size or not index.made_by(n.IOTA):
        return False
    return all(bounds(last - index.shape[0]).lo >= -1 for last in size.attrs["values"])


@rules.on(n.SELECT)
def decided_select(op: Op, test: Value, if_true: Value, if_false: Value) -> Value | None:
    if if_true is if_false or range_of(test) == TRUE:
        return if_true
    if range_of(test) == FALSE:
        return if_false
    if negation := test.made_by(n.NOT):
        return emit.select(negation.operands[0], if_false, if_true)
    if op.result.dtype == BOOL and range_of(if_false) == FALSE:
        return test & if_true
    return None


@rules.on(n.COMPARE)
def comparison_with_itself(op: Op, a: Value, b: Value) -> Value | None:
    direction = op.attrs["direction"]
    if a is b and is_whole(a.dtype):
        return emit.full(a.shape, direction in ("EQ", "LE", "GE"), BOOL)
    if a is b and is_float(a.dtype) and direction in ("EQ", "NE") and not op.attrs["total_order"]:
        return emit.is_nan(a) if direction == "NE" else ~emit.is_nan(a)
    return None


@rules.on(n.CONVERT)
def conversion_through_a_wider_type(op: Op, x: Value) -> Value | None:
    dtype = op.result.dtype
    if dtype == x.dtype:
        return x
    if not (first := x.made_by(n.CONVERT)):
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


@rules.on(n.BITCAST)
def integer_bits_wrap(op: Op, x: Value) -> Value | None:
    if x.dtype == op.result.dtype or (is_whole(x.dtype) and is_whole(op.result.dtype)):
        return emit.convert(x, op.result.dtype)
    if first := x.made_by(n.BITCAST):
        return emit.elementwise(n.BITCAST, first.operands[0], dtype=op.result.dtype)
    return None


@rules.on(n.OR, n.XOR)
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
    shift = x.made_by(n.SHIFT_LEFT)
    return min(max(range_of(shift.operands[1]).lo, 0), bit_width(x.dtype)) if shift else 0


@rules.on(n.FLOOR, n.CEIL, n.ROUND)
def already_rounded(op: Op, x: Value) -> Value | None:
    source = x.made_by(n.CONVERT)
    return x if source and is_whole(source.operands[0].dtype) else None
