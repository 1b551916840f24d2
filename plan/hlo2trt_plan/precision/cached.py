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
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import BOOL, F16, F32, I32, DType
from hlo2trt_plan.raising.masks import hiding
from hlo2trt_plan.raising.scores import Attention, Step
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.builder import active
from hlo2trt_plan.sizes.expressions import Dim

_HIDING = -(2.0**29)
"""From here down, one rounding of an f32 score changes its weight by a factor of e to the 32."""
_READS_ALL = "Attention reads its whole cache: what its mask puts in is not low enough. Use -inf."


def new_positions(found: Attention) -> Dim | None:
    """How many the call has written, if the keys and values are caches."""
    keys, values = map(_update_of, (found.k, found.v))
    return keys.operands[1].shape[2] if keys and values else None


def _update_of(x: Value) -> Op | None:
    while step := x.made_by(o.Move, o.Convert):
        x = step.operands[0]
    return x.made_by(o.CacheUpdate)


def attention(found: Attention, scaling: Sequence[Step], masks: Sequence[Step]) -> Value | None:
    """The steps after the scale must be a bias, or selects of one filler, or both in that order."""
    shape = (*found.q.shape[:3], found.v.shape[3])
    found = _as_the_cache_is_held(replace(found, q=found.queries(), query_steps=[], steps=masks))
    selects = [*found.steps]
    bias = selects.pop(0) if selects and selects[0].action is Action.ADD else None
    found = replace(found, steps=scaling, as_layer=True)
    result = _added(found, bias) if bias and not selects else _selected(found, bias, selects)
    return result and emit.reshape(result, shape)


def _added(found: Attention, bias: Step) -> Value | None:
    """The layer takes a bias in the operands' type. Any number that hides is as good as another."""
    dtype, operand, visible = found.v.dtype, bias.operand, _everything()
    if (hidden := hiding(bias)) and dtype != F16 and _hides(hidden[1], bias.dtype):
        visible = hidden[0]
        operand = emit.select(visible, emit.full((1,) * 4, 0, dtype), hidden[1])
    elif hidden:
        active.get().note(_READS_ALL)
    if operand.dtype != dtype:
        return None
    steps = [
        *found.steps,
        Step(Action.ADD, F32, _spread(operand, found)),
        _limit(found, visible)[0],
    ]
    return replace(found, steps=steps).emit()


def _selected(found: Attention, bias: Step | None, selects: Sequence[Step]) -> Value | None:
    """A query that sees no key weighs all alike, as one of zeros that sees all does, or is NaN."""
    tests, fillers = [x.test for x in selects if x.test], {x.operand.scalar for x in selects}
    if (
        len(tests) < len(selects)
        or len(fillers) > 1
        or (bias and bias.operand.dtype != found.v.dtype)
    ):
        return None
    if selects and not _hides(selects[0].operand.scalar, selects[0].dtype):
        active.get().note(_READS_ALL)
        return None
    visible = reduce(operator.and_, tests) if tests else _everything()
    limit, sees = _limit(found, visible)
    if bias:
        hidden = emit.select(sees, emit.full((1,) * 4, -np.inf, found.v.dtype), 0)
        mask = Step(Action.ADD, F32, _spread(emit.select(visible, bias.operand, hidden), found))
    else:
        lowest = emit.full((1,) * 4, -np.inf, F32)
        mask = Step(Action.SELECT, F32, lowest, _spread(visible | ~sees, found))
    is_nan = any(np.isinf(emit.full((), filler, found.softmax).scalar) for filler in fillers)
    q = emit.select(sees, found.q, np.nan if is_nan else 0)
    return replace(found, q=q, steps=[*found.steps, mask, limit]).emit()


def _limit(found: Attention, visible: Value) -> tuple[Step, Value]:
    """And whether each query sees a key. One that sees none needs them all."""
    keys = found.k.shape[2]
    ends = emit.reduce(o.Maximum, emit.select(visible, emit.iota(keys, I32, 3, 4) + 1, 0), [3])
    lengths = emit.reduce(o.Maximum, emit.select(ends > 0, ends, keys), [1, 2])
    return Step(Action.LIMIT, I32, emit.broadcast(lengths, (found.q.shape[0], 1, 1, 1))), ends > 0


def _everything() -> Value:
    return emit.full((1,) * 4, True, BOOL)


def _spread(mask: Value, found: Attention) -> Value:
    return emit.broadcast(mask, (*mask.shape[:2], found.q.shape[2], found.k.shape[2]))


def _hides(filler: float | None, dtype: DType) -> bool:
    if filler is None or filler > (np.finfo(F16).min if dtype == F16 else _HIDING):
        return False
    if filler != -np.inf:
        active.get().depart(
            f"Attention over a cache gives no weight to the keys that are masked with "
            f"{filler:.3g}, even beside scores of that size."
        )
    return True


def _as_the_cache_is_held(found: Attention) -> Attention:
    """Heads can have passed for a batch or, in a step of decoding, for queries."""
    update, before = _update_of(found.k), found.q.shape[:3]
    assert update
    batch, groups = update.result.shape[:2]
    if batch * groups != found.k.shape[0] * found.k.shape[1]:
        batch, groups = found.k.shape[:2]
    heads, queries = groups * (before[1] // found.k.shape[1]), before[2]
    if new_positions(found) == 1 and isinstance(queries, int):
        heads, queries = heads * queries, 1
    after = batch, heads, queries

    def regrouped(x: Value) -> Value:
        """An axis that the operand only repeats along stays 1, if it keeps its place."""
        changed = [axis for axis in range(3) if before[axis] != after[axis]]
        span = range(changed[0], changed[-1] + 1) if changed else range(0)
        if all(x.shape[axis] == 1 for axis in span):
            return x
        old, new = (
            [y[axis] if axis in span else x.shape[axis] for axis in range(3)]
            for y in (before, after)
        )
        return emit.reshape(emit.broadcast(x, (*old, x.shape[3])), (*new, x.shape[3]))

    steps = [
        x._replace(operand=regrouped(x.operand), test=x.test and regrouped(x.test))
        for x in found.steps
    ]
    k, v = (emit.reshape(x, (batch, groups, *x.shape[2:])) for x in (found.k, found.v))
    return replace(
        found, q=emit.reshape(found.q, (*after, found.q.shape[3])), k=k, v=v, steps=steps
    )
