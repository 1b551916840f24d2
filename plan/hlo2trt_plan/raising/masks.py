"""What attention needs to know of its masks. Each is [batch, heads, queries, keys], or 1s."""

from typing import cast

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.patterns import either, made, reduction, value
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F32, HALVES, I32, I64, Array
from hlo2trt_plan.raising.scores import Attention, Step
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.counting import counts_along
from hlo2trt_plan.simplify.factors import operands_in_place
from hlo2trt_plan.sizes.expressions import bounds

_MIRRORED = {"LE": "GE", "LT": "GT", "GE": "LE", "GT": "LT"}
_NEGATED = {"LE": "GT", "LT": "GE", "GE": "LT", "GT": "LE"}
_FAR = 2**26
"""Positions and offsets below this cannot wrap in a few additions."""

_scores = value("scores")
_weights = made(o.Softmax, _scores, named="softmax").named("weights")
_hidden, _seen = (made(o.Compare(direction), _scores, -np.inf) for direction in ("EQ", "NE"))
_GUARDED_SOFTMAX = either(
    made(o.Select, reduction(o.And, either(_hidden, ~_seen), "rows"), 0, _weights),
    made(o.Select, reduction(o.Or, either(_seen, ~_hidden), "rows"), _weights, 0),
)


def guarded_softmax(x: Value) -> Value | None:
    """The softmax in PyTorch's `where(all(scores == -inf), 0, softmax(scores))`."""
    for bound in _GUARDED_SOFTMAX.matches(x, {}):
        if bound["rows"].axes == (bound["softmax"].axis,):
            return cast(Value, bound["weights"])
    return None


def empty_rows(attention: Attention) -> Value | None:
    """Where the steps make every score of a row -inf; None if they never do."""
    masks = [step for step in attention.steps if step.factor is None]
    if not masks:
        return None
    if masks == [*attention.steps[-1:]] and (hidden := hiding(masks[0])):
        filler = emit.full((), hidden[1], attention.softmax).scalar
        if filler != -np.inf or is_causal(hidden[0], attention):
            return None
    scores = emit.full((1,) * 4, 0, attention.scores)
    for step in attention.steps:
        scores = step.applied(scores)
    return emit.reduce(o.And, emit.convert(scores, attention.softmax).equals(-np.inf), [3])


def hiding(step: Step) -> tuple[Value, float] | None:
    """Where the step leaves scores as they are, and the number that it puts or adds elsewhere."""
    if step.test:
        return None if step.operand.scalar is None else (step.test, step.operand.scalar)
    if step.action is not o.Action.ADD:
        return None
    bias = step.operand
    if bias.dtype == F32 and (widened := operands_in_place(bias, o.Convert)):
        bias = widened[1][0] if widened[1][0].dtype in HALVES else bias
    if choice := operands_in_place(bias, o.Select):
        test, kept, hidden = choice[1]
        if hidden.scalar == 0:
            test, kept, hidden = ~test, hidden, kept
        return (test, hidden.scalar) if kept.scalar == 0 and hidden.scalar is not None else None
    if (array := bias.array) is not None and ((array == 0) | (array == array.min())).all():
        return emit.constant(array == 0), float(array.min())
    return None


def conjuncts(test: Value) -> list[Value]:
    """Tests that all hold where this one does. Apart, they are often far smaller."""
    if not (both := operands_in_place(test, o.And)):
        return [test]
    parts = [part for side in both[1] for part in conjuncts(side)]
    by_shape: dict[object, Value] = {}
    for part in parts:
        earlier = by_shape.get(part.shape)
        by_shape[part.shape] = earlier & part if earlier else part
    return [*by_shape.values()]


def is_causal(test: Value, attention: Attention) -> bool:
    """Whether each query keeps just the keys up to its own position."""
    length = attention.q.shape[2]
    if not test.shape == (1, 1, length, length) == (1, 1, length, attention.k.shape[2]):
        return False
    if (corner := test.made_by(o.Slice)) and corner.kind.strides[2:] == (1, 1):
        if corner.kind.starts[2] == corner.kind.starts[3]:
            test = corner.operands[0]
    if (array := test.array) is not None:
        return bool((array == np.tri(array.shape[2], array.shape[3])).all())
    negation = operands_in_place(test, o.Not)
    if not (comparison := operands_in_place(negation[1][0] if negation else test, o.Compare)):
        return False
    direction, sides = comparison[0].kind.direction, [*map(_linear, comparison[1])]
    if direction not in _MIRRORED or sides[0] is None or sides[1] is None:
        return False
    direction, gap = _NEGATED[direction] if negation else direction, sides[0] - sides[1]
    if direction in ("GE", "GT"):
        direction, gap = _MIRRORED[direction], -gap
    return bool((gap == [-1, 1, 0 if direction == "LE" else -1]).all())


def _linear(x: Value, depth: int = 3) -> Array | None:
    """`a`, `b` and `c`, if the integers are `a * query + b * key + c`."""
    if x.dtype not in (I32, I64) or any(bounds(size).hi > _FAR for size in x.shape):
        return None
    if x.scalar is not None:
        return np.array([0, 0, x.scalar]) if abs(x.scalar) < _FAR else None
    if (array := x.array) is not None and abs(first := int(array.flat[0])) < _FAR and first:
        line = _linear(x - first, depth)
        return None if line is None else line + np.array([0, 0, first])
    for axis, factors in ((2, [1, 0, 0]), (3, [0, 1, 0])):
        if x.shape[axis] != 1 and counts_along(x, axis):
            return np.array(factors)
    if depth and (found := operands_in_place(x, o.Add, o.Subtract)):
        a, b = (_linear(side, depth - 1) for side in found[1])
        if a is not None and b is not None:
            return a + b if found[0].is_a(o.Add) else a - b
    return None
