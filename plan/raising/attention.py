"""Attention: `softmax(q @ k * scale + mask) @ v`, masked, causal or grouped.

Exporters put transposes and reshapes anywhere between the two products. The pattern follows the
axis of the keys through them, and makes the same moves on the queries and the mask.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plan.analysis.expressions import product, static
from plan.graph import names as n
from plan.graph.ssa import Op, Value
from plan.graph.types import BF16, F16, F32
from plan.raising.masks import ABSORBING, for_f16, guarded_softmax, is_causal
from plan.raising.matching import either_way, is_wide_float, note_nan, scaled
from plan.raising.moves import Trial
from plan.simplify import emit
from plan.simplify.builder import Rules, active
from plan.simplify.layout import unbroadcast

rules = Rules()
_MOST_STEPS = 14


class Step(NamedTuple):
    """An op between the two products."""

    op: Op
    scores: Value
    """The operand through which the scores reach it."""
    axis_before: int
    axis: int
    """Of the keys, in its result."""


@rules.on(n.MATMUL)
def attention(op: Op, a: Value, b: Value) -> Value | None:
    if a.dtype not in (F32, F16, BF16) or active.get().in_region or not 3 <= a.rank <= 5:
        return None
    if path := _path(a, a.rank - 1, _MOST_STEPS, after_softmax=True):
        return _raised(path, b)
    if path := _path(b, b.rank - 2, _MOST_STEPS, after_softmax=True):  # the transposed product
        result = _raised(path, emit.move_axis(a, -1, -2))
        return emit.move_axis(result, -1, -2) if result else None
    return None


def _path(x: Value, axis: int, steps: int, *, after_softmax: bool) -> list[Step] | None:
    """The steps from the first product up to `x`."""
    op = x.op
    if not op or not steps or not is_wide_float(x):
        return None
    if op.name == n.MATMUL:
        return None if after_softmax or axis != x.rank - 1 else []
    later = after_softmax and op.name != n.SOFTMAX
    for source, before in _sources(op, axis, after_softmax):
        if (found := _path(source, before, steps - 1, after_softmax=later)) is not None:
            return [*found, Step(op, source, before, axis)]
    return None


def _sources(op: Op, axis: int, after_softmax: bool) -> list[tuple[Value, int]]:
    shape, sources = op.result.shape, list[Value | None]()
    if op.name == n.TRANSPOSE:
        return [(op.operands[0], op.attrs["permutation"][axis])]
    if op.name == n.RESHAPE:
        (x,), place = op.operands, (product(shape[:axis]), shape[axis])
        return [(x, a) for a in range(x.rank) if (product(x.shape[:a]), x.shape[a]) == place][-1:]
    if op.name == n.CONVERT or (
        after_softmax and op.name == n.SOFTMAX and op.attrs["axis"] == axis
    ):
        sources = [op.operands[0]]
    elif after_softmax:
        sources = [guarded_softmax(op)] if op.name == n.SELECT else []
    elif factor := scaled(op.result):
        sources = [factor[0]] if factor[1] > 0 else []
    elif op.name == n.SELECT:
        sides = op.operands[1:]
        sources = [x for x, y in (sides, sides[::-1]) if (y.scalar or 0) <= ABSORBING]
    else:
        sources = [a for a, b in either_way(op.result, n.ADD) if a is not b]
    return [(x, axis) for x in sources if x and x.shape == shape]


def _raised(path: Sequence[Step], v: Value) -> Value | None:
    first, last = path[0].scores, path[-1]
    if not first.op or first.dtype.itemsize < v.dtype.itemsize or not _keeps_batches(path):
        return None
    (q, q_scale), (k, k_scale) = (_unscaled(x, v) for x in first.op.operands)
    scale, mask, empty_rows = q_scale * k_scale, emit.full((1,) * first.rank, 0, F32), None
    for step in path:
        op, scores = step.op, step.scores
        if op.name in n.MOVES:
            q = _moved(q, step)
            mask = unbroadcast(_moved(emit.broadcast(mask, scores.shape), step))
            empty_rows = unbroadcast(_moved(empty_rows, step)) if empty_rows else None
        elif factor := scaled(op.result):
            scale, mask = scale * factor[1], mask if mask.scalar == 0 else mask * factor[1]
        elif op.name == n.ADD:
            mask += emit.convert(next(x for x in op.operands if x is not scores), F32)
        elif op.name == n.SELECT and scores.made_by(n.SOFTMAX):
            empty_rows = emit.reduce(n.AND, mask.equals(-np.inf), [step.axis])
        elif op.name == n.SELECT:
            test, *sides = op.operands
            mask = emit.select(test, *(mask if x is scores else x.scalar for x in sides))
    if q.dtype != v.dtype or k.dtype != v.dtype or not math.isfinite(scale):
        return None
    batch = last.op.result.shape[:-2]
    k = emit.broadcast(emit.move_axis(k, -1, -2), (*first.shape[:-2], k.shape[-1], k.shape[-2]))
    q, mask = (emit.move_axis(x, last.axis, -1) for x in (q, mask))
    q = emit.broadcast(q * scale, batch + q.shape[-2:])
    if not (result := _layer(q, emit.reshape(k, batch + k.shape[-2:]), v, mask)):
        return None
    note_nan("attention")
    return (
        emit.select(emit.move_axis(empty_rows, last.axis, -1), 0, result) if empty_rows else result
    )


def _unscaled(x: Value, like: Value) -> tuple[Value, float]:
    x, factor = scaled(x) or (x, 1.0)
    widening = x.made_by(n.CONVERT)
    if x.dtype != like.dtype and widening and widening.operands[0].dtype == like.dtype:
        x = widening.operands[0]
    return x, factor


def _moved(x: Value, step: Step) -> Value:
    """The step's move, made on a tensor that has another size along the axis of the keys."""
    size = x.shape[step.axis_before]
    x = emit.broadcast(x, emit.replaced(step.scores.shape, step.axis_before, size))
    if step.op.name == n.TRANSPOSE:
        return emit.transpose(x, step.op.attrs["permutation"])
    return emit.reshape(x, emit.replaced(step.op.result.shape, step.axis, size))


def _keeps_batches(path: Sequence[Step]) -> bool:
    """Whether the moves only shuffle rows within each batch."""
    first, last = path[0].scores, path[-1].op.result
    moves = [step for step in path if step.op.name in n.MOVES]
    if product(first.shape[:-2]) != product(last.shape[:-2]):
        return False
    if not moves:
        return True
    trial = Trial([first, *(step.op.result for step in moves)])
    if (rows := trial.numbered((*first.shape[:-1], 1))) is None:
        return False
    batches = rows // rows.shape[-2]
    shapes = [emit.replaced(step.op.result.shape, step.axis, 1) for step in moves]
    moved = trial.moved(batches, [step.op for step in moves], shapes)
    return moved is not None and np.array_equal(batches.ravel(), moved.ravel())


def _layer(q: Value, k: Value, v: Value, mask: Value) -> Value | None:
    """The op itself, whose operands are [batch, heads, positions, width]."""
    batch, positions = q.shape[:-2], (q.shape[-2], k.shape[-2])
    if any(size not in (1, full) for size, full in zip(v.shape, batch)):
        return None
    k = unbroadcast(k)
    groups = (*batch[:2], 1) if len(batch) == 3 and k.shape[2] == v.shape[2] == 1 else batch
    k = emit.broadcast(k, (*groups, positions[1], q.shape[-1]))
    v = emit.broadcast(v, groups + v.shape[-2:])

    def four_axes(x: Value) -> Value:
        heads = emit.count_along(x, range(1, x.rank - 2))
        return emit.reshape(x, (x.shape[0], heads, *x.shape[-2:]))

    causal = positions[0] == positions[1] and mask.shape[-2:] == positions and is_causal(mask)
    masked = mask.scalar != 0 and not causal
    if masked and v.dtype == F16:
        q, mask = for_f16(q, mask)
    operands = [*map(four_axes, (q, k, v))]
    if static(x.shape[axis] for x in operands for axis in (1, 3)) is None:
        return None
    if masked:
        heads = mask.shape[1:-2] if {*mask.shape[1:-2]} <= {1} else batch[1:]
        shape = (mask.shape[0], *heads, *mask.shape[-2:])
        operands.append(four_axes(emit.broadcast(emit.convert(mask, v.dtype), shape)))
    result = emit.op(n.ATTENTION, operands, (*operands[0].shape[:-1], v.shape[-1]), causal=causal)
    return emit.reshape(result, (*q.shape[:-1], v.shape[-1]))
