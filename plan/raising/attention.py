"""Attention: `softmax(q @ k * scale + mask) @ v`, masked, causal or grouped."""

import math
from collections.abc import Sequence

import numpy as np

from plan.analysis.expressions import static, substitute, symbols
from plan.graph import names as n
from plan.graph.bodies import plain_reduction
from plan.graph.ssa import Op, Value
from plan.graph.types import BF16, F16, F32, Array, is_float
from plan.raising.matching import counts_along, either_way, note_nan, scaled
from plan.simplify import emit, folding
from plan.simplify.builder import Rules, active
from plan.simplify.layout import unbroadcast

rules = Rules()
_ABSORBING = -1e30
"""Adding a score to this leaves it unchanged, so adding it is the same as selecting it."""
_MOST_STEPS, _MOST_ROWS = 12, 2**24

Step = tuple[Op, Value]
"""An op between the two products, and the operand through which the scores reach it."""


@rules.on(n.MATMUL)
def attention(op: Op, weights: Value, v: Value) -> Value | None:
    if v.dtype not in (F32, F16, BF16) or active.get().in_region or not 3 <= v.rank <= 5:
        return None
    path = _path(weights, _MOST_STEPS, after_softmax=True)
    first = path[0][1].op if path else None
    if not path or not first or first.result.dtype.itemsize < v.dtype.itemsize:
        return None
    moves = [step for step, _ in path if step.name in n.MOVES]
    if first.result.shape != weights.shape or not _keeps_batches(first.result, moves):
        return None

    (q, q_scale), (k, k_scale) = (_unscaled(x, v) for x in first.operands)
    scale, mask, empty_rows = q_scale * k_scale, emit.full((1,) * v.rank, 0, F32), None
    for step, scores in path:
        if step.name in n.MOVES:
            q = _moved(emit.broadcast(q, (*scores.shape[:-1], q.shape[-1])), step)
            mask = unbroadcast(_moved(emit.broadcast(mask, scores.shape), step))
            if empty_rows:
                empty_rows = _moved(emit.broadcast(empty_rows, (*scores.shape[:-1], 1)), step)
        elif factor := scaled(step.result):
            scale, mask = scale * factor[1], mask if mask.scalar == 0 else mask * factor[1]
        elif step.name == n.ADD:
            mask += emit.convert(next(x for x in step.operands if x is not scores), F32)
        elif step.name == n.SELECT and scores.made_by(n.SOFTMAX):
            empty_rows = emit.reduce(n.AND, mask.equals(-np.inf), [mask.rank - 1])
        elif step.name == n.SELECT:
            test, *sides = step.operands
            mask = emit.select(test, *(mask if x is scores else x.scalar for x in sides))
    if q.dtype != v.dtype or k.dtype != v.dtype or not math.isfinite(scale):
        return None
    if not (result := _layer(q * scale, emit.move_axis(k, -1, -2), v, mask, op.result)):
        return None
    note_nan("attention")
    return emit.select(empty_rows, 0, result) if empty_rows else result


def _path(x: Value, steps: int, *, after_softmax: bool) -> list[Step] | None:
    """The steps from the first product up to `x`."""
    op = x.op
    if not op or not steps or not is_float(x.dtype):
        return None
    if op.name == n.MATMUL:
        return None if after_softmax else []
    for source in _sources(op, after_softmax):
        if op.name in n.MOVES or source.shape == x.shape:
            later = after_softmax and op.name != n.SOFTMAX
            if (before := _path(source, steps - 1, after_softmax=later)) is not None:
                return [*before, (op, source)]
    return None


def _sources(op: Op, after_softmax: bool) -> Sequence[Value]:
    first, last = op.operands[0] if op.operands else op.result, op.result.rank - 1
    if op.name == n.CONVERT or (op.name == n.RESHAPE and first.shape[-1:] == op.result.shape[-1:]):
        return [first]
    if op.name == n.TRANSPOSE:
        return [first] if op.attrs["permutation"][-1] == last else []
    if after_softmax:
        if op.name == n.SELECT and _zeroes_empty_rows(op):
            return [op.operands[2]]
        return [first] if op.name == n.SOFTMAX and op.attrs["axis"] == last else []
    if factor := scaled(op.result):
        return [factor[0]] if factor[1] > 0 else []
    if op.name == n.SELECT:
        sides = op.operands[1:]
        return [x for x, y in (sides, sides[::-1]) if (y.scalar or 0) <= _ABSORBING]
    return [a for a, b in either_way(op.result, n.ADD) if a is not b]


def _zeroes_empty_rows(op: Op) -> bool:
    """PyTorch's guard: `where(all(scores == -inf), 0, softmax(scores))`."""
    test, zero, weights = op.operands
    softmax, each = weights.made_by(n.SOFTMAX), plain_reduction(test.made_by(n.REDUCE), n.AND)
    comparison = each.made_by(n.COMPARE) if each else None
    return bool(
        softmax and comparison and test.op and zero.scalar == 0
        and test.op.attrs["axes"] == (test.rank - 1,)
        and comparison.attrs["direction"] == "EQ"
        and comparison.operands[0] is softmax.operands[0]
        and comparison.operands[1].scalar == -np.inf
    )  # fmt: skip


def _unscaled(x: Value, like: Value) -> tuple[Value, float]:
    x, factor = scaled(x) or (x, 1.0)
    widening = x.made_by(n.CONVERT)
    if x.dtype != like.dtype and widening and widening.operands[0].dtype == like.dtype:
        x = widening.operands[0]
    return x, factor


def _moved(x: Value, move: Op) -> Value:
    """The move, which leaves the last axis alone, made on a tensor with another last axis."""
    if move.name == n.TRANSPOSE:
        return emit.transpose(x, move.attrs["permutation"])
    return emit.reshape(x, (*move.result.shape[:-1], x.shape[-1]))


def _keeps_batches(scores: Value, moves: Sequence[Op]) -> bool:
    """Whether the moves only shuffle rows within each batch. Variables take distinct sizes."""
    if not moves:
        return True
    used = symbols(size for move in moves for size in move.result.shape + scores.shape)
    point = {name: 3 + 2 * index for index, name in enumerate(sorted(x.text for x in used))}

    def rows(x: Value) -> tuple[int, ...]:
        return static(substitute(size, point) for size in x.shape[:-1]) or ()

    shape = rows(scores)
    if not 0 < math.prod(shape) <= _MOST_ROWS or min(shape) < 1:
        return False
    start = moved = np.arange(math.prod(shape)).reshape(shape) // shape[-1]
    for move in moves:
        if move.name == n.TRANSPOSE:
            moved = moved.transpose(move.attrs["permutation"][:-1])
        elif math.prod(rows(move.result)) == moved.size:
            moved = moved.reshape(rows(move.result))
        else:
            return False
    return np.array_equal(start, moved)


def _layer(q: Value, k: Value, v: Value, mask: Value, result: Value) -> Value | None:
    """The op itself, whose operands are [batch, heads, positions, width]."""
    batch = result.shape[:-2]
    shared = batch if len(batch) < 3 else (*batch[:2], 1)
    if q.shape[:-2] != batch or k.shape[:-2] != v.shape[:-2] or k.shape[:-2] not in (batch, shared):
        return None
    positions = (q.shape[-2], k.shape[-2])

    def four_axes(x: Value) -> Value:
        return emit.reshape(
            x, (x.shape[0], emit.count_along(x, range(1, x.rank - 2)), *x.shape[-2:])
        )

    operands = [*map(four_axes, (q, k, v))]
    if static(x.shape[axis] for x in operands for axis in (1, 3)) is None:
        return None
    causal = positions[0] == positions[1] and mask.shape[-2:] == positions and _is_causal(mask)
    if mask.scalar != 0 and not causal:
        if v.dtype == F16 and not (mask.made_by(n.CONVERT) or mask.array is not None):
            mask = emit.maximum(mask, -65504 / 2)  # finite in f32 must stay finite
        heads = mask.shape[1:-2] if {*mask.shape[1:-2]} <= {1} else batch[1:]
        mask = emit.broadcast(
            emit.convert(mask, v.dtype), (mask.shape[0], *heads, *mask.shape[-2:])
        )
        operands.append(four_axes(mask))
    shape = (*operands[0].shape[:-1], v.shape[-1])
    return emit.reshape(emit.op(n.ATTENTION, operands, shape, causal=causal), result.shape)


def _is_causal(mask: Value) -> bool:
    if mask.type.size != mask.shape[-1] * mask.shape[-1]:
        return False
    if (numbers := _evaluated(mask)) is not None:
        square = numbers.reshape(numbers.shape[-2:])
        seen = np.tri(len(square), dtype=bool)
        return bool((square[seen] == 0).all() and (square[~seen] <= _ABSORBING).all())
    while step := mask.made_by(n.RESHAPE):
        mask = step.operands[0]
    choice = mask.made_by(n.SELECT)
    test = choice.operands[0].made_by(n.COMPARE) if choice else None
    if not choice or not test or test.attrs["direction"] not in ("LE", "GE"):
        return False
    column, row = test.operands[:: 1 if test.attrs["direction"] == "LE" else -1]
    hides = choice.operands[1].scalar == 0 and (choice.operands[2].scalar or 0) <= _ABSORBING
    return hides and counts_along(column, mask.rank - 1) and counts_along(row, mask.rank - 2)


def _evaluated(x: Value, steps: int = 4) -> Array | None:
    """A mask that was too large to fold."""
    if (
        x.array is not None
        or not steps
        or not x.op
        or not 0 < math.prod(static(x.shape) or [0]) <= _MOST_ROWS
    ):
        return x.array
    arrays = [found for y in x.op.operands if (found := _evaluated(y, steps - 1)) is not None]
    if len(arrays) < len(x.op.operands):
        return None
    if x.op.name == n.RESHAPE:
        return arrays[0].reshape(static(x.shape) or ())
    return folding.evaluate(x.op, arrays) if x.op.name in n.ELEMENTWISE else None
