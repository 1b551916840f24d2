"""Attention that reads a cache only as far as it is filled.

The length comes from the mask's values as the engine runs, so any mask will do.
"""

from dataclasses import replace

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ops import Action
from hlo2trt_plan.graph.ssa import Value
from hlo2trt_plan.graph.types import F32, I32
from hlo2trt_plan.raising.scores import Attention, Step
from hlo2trt_plan.simplify import emit


def limited(found: Attention, visible: Value, bias: Value | None, blind: float) -> Value:
    """`found` has no step but its scale. A query that sees no key is replaced by `blind`.

    Such a query weighs all keys alike, as one of zeros that sees them all does, or gives NaN.
    """
    batch, _, rows, _ = found.q.shape
    keys = found.k.shape[2]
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


def with_rows_as_heads(found: Attention) -> Attention:
    """In a step of decoding, the heads that share keys can pass for queries."""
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
    q = emit.reshape(found.queries(), (batch, heads * rows, 1, width))
    return replace(found, q=q, query_steps=[], steps=steps)
