"""Argmax and argmin: a reduction of values and places, whose body only compares and chooses."""

import itertools
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Region, Value
from hlo2trt_plan.graph.types import BOOL, Array, is_float
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.counting import counts_along
from hlo2trt_plan.simplify.rules import Rules

rules = Rules()


class Role(Enum):
    VALUE = auto()
    PLACE = auto()
    TEST = auto()


@rules.on(o.Reduce)
def argmax(op: Op[o.Reduce], *operands: Value) -> Sequence[Value] | None:
    if len(op.kind.axes) != 1 or not _only_orders(op.regions[0]):
        return None
    (x, places, lowest, first), (axis,) = operands, op.kind.axes
    if first.scalar != 0 or x.dtype.kind == "c" or not counts_along(places, axis):
        return None
    for kind in (o.Maximum, o.Minimum):
        if lowest.scalar == kind.identity(x.dtype) and _keeps_first(op.regions[0], kind):
            return emit.reduce(kind, x, [axis]), emit.op(o.ArgMax(axis, kind, places.dtype), x)
    return None


def _only_orders(body: Region) -> bool:
    """Whether the body can learn only how its two values, and its two places, are ordered."""
    value = Role.TEST if body.arguments[0].dtype == BOOL else Role.VALUE
    roles: dict[Value, Role | None] = dict(zip(body.arguments, [value, Role.PLACE] * 2))
    for op in body.ops:
        roles[op.result] = _role(op, [*map(roles.get, op.operands)])
    return [*map(roles.get, body.results)] == [value, Role.PLACE]


def _role(op: Op, operands: list[Role | None]) -> Role | None:
    if op.is_a(o.Select) and operands[0] is Role.TEST:
        operands = operands[1:]
    if len({*operands}) != 1 or operands[0] is None:
        return None
    if op.is_a(o.Compare, o.IsNan):
        return Role.TEST
    is_logic = op.is_a(o.And, o.Or, o.Not) and operands[0] is Role.TEST
    return operands[0] if is_logic or op.is_a(o.Select, o.Maximum, o.Minimum) else None


def _keeps_first(body: Region, extreme: o.Combiner) -> bool:
    """Tries every order that there is. The initial value has the same place as the first."""
    dtype, place_type = (argument.dtype for argument in body.arguments[:2])
    numbers = [0, 1, *([np.nan] if is_float(dtype) else [])]
    a, b, late = np.array(list(itertools.product(numbers, numbers, (0, 1)))).T
    given = a.astype(dtype), np.zeros(len(a), place_type), b.astype(dtype), late.astype(place_type)
    arrays: dict[Value, Array] = dict(zip(body.arguments, given))
    for op in body.ops:
        if (found := op.kind.evaluate(op, *(arrays[x] for x in op.operands))) is None:
            return False
        arrays[op.result] = found
    takes_later = ~np.isnan(a) & (np.isnan(b) | (b > a if extreme is o.Maximum else b < a))
    value, place = (arrays[result].astype(float) for result in body.results)
    same = np.array_equal(value, np.where(takes_later, b, a), equal_nan=True)
    return same and np.array_equal(place, takes_later * late)
