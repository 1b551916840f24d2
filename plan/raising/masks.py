"""What attention needs to know of its masks."""

import math

import numpy as np

from plan.analysis.expressions import static
from plan.graph import names as n
from plan.graph.bodies import plain_reduction
from plan.graph.ssa import Op, Value
from plan.graph.types import F16, Array
from plan.raising.matching import counts_along
from plan.simplify import emit, folding

ABSORBING = -1e30
"""Adding a score to this leaves it unchanged, so adding it is the same as selecting it."""
_LARGEST_EVALUATED = 2**24


def guarded_softmax(select: Op) -> Value | None:
    """The softmax in PyTorch's `where(all(scores == -inf), 0, softmax(scores))`."""
    test, *sides = select.operands
    for name, (zero, weights) in ((n.AND, sides), (n.OR, sides[::-1])):
        softmax, each = weights.made_by(n.SOFTMAX), plain_reduction(test.made_by(n.REDUCE), name)
        if not (softmax and each and test.op and zero.scalar == 0):
            continue
        negation = each.made_by(n.NOT)
        comparison = (negation.operands[0] if negation else each).made_by(n.COMPARE)
        if (
            comparison
            and comparison.attrs["direction"]
            == ("EQ" if bool(negation) == (name == n.OR) else "NE")
            and comparison.operands[0] is softmax.operands[0]
            and comparison.operands[1].scalar == -np.inf
            and test.op.attrs["axes"] == (softmax.attrs["axis"],)
        ):
            return weights
    return None


def for_f16(q: Value, mask: Value) -> tuple[Value, Value]:
    """Queries and an f32 mask that mean the same once the mask is rounded to f16.

    Each row is shifted to peak at 0. A row that is hidden whole absorbs its scores, so its query
    becomes 0.
    """
    if (source := mask.made_by(n.CONVERT)) and source.operands[0].dtype == F16:
        return q, mask
    peak = emit.reduce(n.MAXIMUM, mask, [mask.rank - 1])
    return emit.select(peak <= ABSORBING, 0, q), mask - peak


def is_causal(mask: Value) -> bool:
    if mask.type.size != mask.shape[-1] * mask.shape[-1]:
        return False
    if (numbers := _evaluated(mask)) is not None:
        square = numbers.reshape(numbers.shape[-2:])
        seen = np.tri(len(square), dtype=bool)
        return bool((square[seen] == 0).all() and (square[~seen] <= ABSORBING).all())
    while step := mask.made_by(n.RESHAPE):
        mask = step.operands[0]
    choice = mask.made_by(n.SELECT)
    test = choice.operands[0].made_by(n.COMPARE) if choice else None
    if not choice or not test or test.attrs["direction"] not in ("LE", "GE"):
        return False
    column, row = test.operands[:: 1 if test.attrs["direction"] == "LE" else -1]
    hides = choice.operands[1].scalar == 0 and (choice.operands[2].scalar or 0) <= ABSORBING
    return hides and counts_along(column, mask.rank - 1) and counts_along(row, mask.rank - 2)


def _evaluated(x: Value, steps: int = 4) -> Array | None:
    """A mask that was too large to fold."""
    if (
        x.array is not None
        or not steps
        or not x.op
        or not 0 < math.prod(static(x.shape) or [0]) <= _LARGEST_EVALUATED
    ):
        return x.array
    arrays = [found for y in x.op.operands if (found := _evaluated(y, steps - 1)) is not None]
    if len(arrays) < len(x.op.operands):
        return None
    if x.op.name == n.RESHAPE:
        return arrays[0].reshape(static(x.shape) or ())
    return folding.evaluate(x.op, arrays) if x.op.name in n.ELEMENTWISE else None
