"""Attention over a cache, as the layer: it shares heads, and reads only as far as is filled.

The length comes from the mask's values as the engine runs, so any mask will do.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ops import Action
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F16, F32, I32
from hlo2trt_plan.raising.scores import Attention, Step
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import Dim

_HIDING = -(2.0**29)
"""From here down, one rounding of an f32 score changes its weight by a factor of e to the 32."""


def new_positions(found: Attention) -> Dim | None:
    """How many the call has written, if the keys and values are caches."""
    keys, values = (_unrounded(x).made_by(o.CacheUpdate) for x in (found.k, found.v))
    return keys.operands[1].shape[2] if keys and values else None


def _unrounded(x: Value) -> Value:
    while step := x.made_by(o.Move, o.Convert):
        x = step.operands[0]
    return x


def attention(found: Attention, scaling: Sequence[Step], masks: Sequence[Step]) -> Value | None:
    """The steps after the scale must be a bias, or selects of one filler, or both in that order."""
    shape = (*found.q.shape[:3], found.v.shape[3])
    found = replace(found, q=found.queries(), query_steps=[], steps=masks)
    if new_positions(found) == 1:
        found = _with_rows_as_heads(found)
    selects = [*found.steps]
    bias = selects.pop(0) if selects and selects[0].action is Action.ADD else None
    tests = [step.test for step in selects if step.test]
    if len(tests) < len(selects) or len({step.operand.scalar for step in selects}) > 1:
        return None
    if selects and not _hides(selects[0]):
        active.get().note(
            "Attention reads its whole cache, since a score could be as low as what its mask puts "
            "in. Mask with -inf."
        )
        return None
    if bias and not selects:
        active.get().note(
            "Attention reads its whole cache, since its mask is added. Select -inf in its place."
        )
    if bias and bias.operand.dtype != found.v.dtype:
        return None
    visible = reduce(operator.and_, tests) if tests else emit.full((1,) * 4, True, np.dtype(bool))
    filler = emit.full((), selects[0].operand.scalar if selects else 0, found.softmax).scalar
    blind = np.nan if np.isinf(filler) else 0
    result = _limited(replace(found, steps=scaling), visible, bias.operand if bias else None, blind)
    return emit.reshape(result, shape)


def _hides(select: Step) -> bool:
    filler = select.operand.scalar
    if filler is None or filler > (np.finfo(F16).min if select.dtype == F16 else _HIDING):
        return False
    if filler != -np.inf:
        active.get().depart(
            f"Attention over a cache gives hidden keys no weight. They would have some if no "
            f"visible score were above their {filler:.3g}."
        )
    return True


def _with_rows_as_heads(found: Attention) -> Attention:
    """In a step of decoding, the heads that share keys can have passed for queries."""
    batch, heads, rows, width = found.q.shape

    def as_heads(x: Value) -> Value:
        if x.shape[1:3] == (1, 1):
            return x
        spread = emit.broadcast(x, (x.shape[0], heads, rows, x.shape[3]))
        return emit.reshape(spread, (x.shape[0], heads * rows, 1, x.shape[3]))

    steps = [
        x._replace(operand=as_heads(x.operand), test=x.test and as_heads(x.test))
        for x in found.steps
    ]
    return replace(found, q=emit.reshape(found.q, (batch, heads * rows, 1, width)), steps=steps)


def _limited(found: Attention, visible: Value, bias: Value | None, blind: float) -> Value:
    """`found` has no step but its scale. A query that sees no key is replaced by `blind`.

    Such a query weighs all keys alike, as one of zeros that sees them all does, or gives NaN.
    """
    (batch, _, rows, _), keys = found.q.shape, found.k.shape[2]
    visible = emit.broadcast(visible, (*visible.shape[:3], keys))
    ends = emit.reduce(o.Maximum, emit.select(visible, emit.iota(keys, I32, 3, 4) + 1, 0), [3])
    sees = ends > 0
    lengths = emit.reduce(o.Maximum, emit.select(sees, ends, keys), [1, 2])
    visible = emit.broadcast(visible, (*visible.shape[:2], rows, keys))
    if bias:
        hidden = emit.select(sees, emit.full((1,) * 4, -np.inf, bias.dtype), 0)
        mask = Step(Action.ADD, F32, emit.select(visible, bias, hidden))
    else:
        mask = Step(Action.SELECT, F32, emit.full((1,) * 4, -np.inf, F32), visible | ~sees)
    limit = Step(Action.LIMIT, I32, emit.broadcast(lengths, (batch, 1, 1, 1)))
    q = emit.select(sees, found.q, blind)
    return replace(found, q=q, steps=[*found.steps, mask, limit], as_layer=True).emit()
