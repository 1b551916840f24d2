"""Clears the way between attention and the projections around it.

The fused kernel reads a product's result in place, and writes the next one's operand, only if
nothing lies between them. Otherwise each operand gets a kernel that copies it.
"""

from dataclasses import replace

import numpy as np

from hlo2trt_plan.graph import ops as o
from hlo2trt_plan.graph.ssa import Op, Value
from hlo2trt_plan.graph.types import F32, HALVES
from hlo2trt_plan.precision.attention import ABSORBING
from hlo2trt_plan.precision.rounding import exact_half
from hlo2trt_plan.raising.preconditions import adds_safely
from hlo2trt_plan.raising.scores import Attention, Step
from hlo2trt_plan.simplify import emit
from hlo2trt_plan.simplify.factors import before_moves, operands_in_place
from hlo2trt_plan.simplify.rules import Rules


def rules(*, rounds: bool) -> Rules:
    """With `rounds`, f32 attention will be made half precision."""
    found = Rules(_AFTER_ATTENTION)

    @found.on(o.Attention)
    def bare_operands(op: Op[o.Attention], *operands: Value) -> Value | None:
        old = Attention.of(op.kind, operands)
        new = _with_scales_as_steps(old)
        if not rounds and not exact_half(new.q, new.k):
            return None
        if (k := _projection(new.k)) and all(map(_ignores_shifts, new.steps)):
            new = replace(new, k=k[0])
        if not new.query_steps and (q := _projection(new.q)):
            new = replace(new, q=q[0], query_steps=[Step(o.Action.ADD, q[1].dtype, q[1])])
        if v := _projection(new.v):  # the weights of each row sum to 1
            return replace(new, v=v[0]).emit() + new.for_each_head(v[1])
        return None if new == old else new.emit()

    return found


def _with_scales_as_steps(found: Attention) -> Attention:
    """PyTorch scales both operands in f32, which hides that they are half-precision values."""
    (q, q_steps), (k, k_steps) = map(_unscaled, (found.q, found.k))
    if found.query_steps or not q_steps + k_steps:
        return found
    return replace(found, q=q, k=k, steps=[*q_steps, *k_steps, *found.steps])


def _unscaled(x: Value) -> tuple[Value, list[Step]]:
    if x.dtype == F32 and (product := operands_in_place(x, o.Multiply)):
        plain, factor = product[1]
        if 2**-8 <= (factor.scalar or 0) <= 1:
            return emit.broadcast(plain, x.shape), [Step(o.Action.MULTIPLY, F32, factor)]
    return x, []


def _projection(x: Value) -> tuple[Value, Value] | None:
    """A product's result and a bias that is the same at all positions, if `x` is their sum."""
    if not (total := operands_in_place(x, o.Add)):
        return None
    product, bias = total[1]
    start = before_moves(product)[0]
    while part := start.made_by(o.Slice):
        start = before_moves(part.operands[0])[0]
    if not start.made_by(o.MatMul) or product.shape != x.shape or bias.shape[2] != 1:
        return None
    if x.shape[2] == 1 and bias.array is None:  # it may as well be a residual
        return None
    return product, emit.broadcast(bias, (bias.shape[0], x.shape[1], 1, x.shape[3]))


def _ignores_shifts(step: Step) -> bool:
    """A bias of the keys adds one number to a whole row of scores, which the softmax undoes."""
    if step.test:
        return (step.operand.scalar or 0) <= ABSORBING
    return step.action is o.Action.ADD or step.operand.shape[3] == 1


_AFTER_ATTENTION = Rules()


@_AFTER_ATTENTION.on(o.Slice)
def bias_of_a_part(op: Op, x: Value) -> Value | None:
    """One product may give the queries, keys and values side by side."""
    if not (total := operands_in_place(x, o.Add)) or total[1][1].array is None:
        return None
    product, bias = total[1]
    if not before_moves(product)[0].made_by(o.MatMul) or product.shape != x.shape:
        return None
    parts = (emit.broadcast(y, x.shape) for y in (product, bias))
    first, second = (emit.op(op.kind, y) for y in parts)
    return first + second


@_AFTER_ATTENTION.on(o.MatMul)
def after_the_product(op: Op, a: Value, b: Value) -> Value | None:
    """What follows attention moves behind the next product, where it joins other kernels."""
    start = before_moves(a)[0]
    if b.array is None or not _follows_attention(start) or emit.is_shared(start):
        return None
    if not (found := operands_in_place(a, o.Select, o.Add)) or a.dtype not in (F32, *HALVES):
        return None
    if found[0].is_a(o.Select):
        empty, zero, rows = found[1]
        if zero.scalar != 0 or empty.shape[-1] != 1 or not np.isfinite(b.array).all():
            return None
        return emit.select(empty, 0, emit.op(op.kind, emit.broadcast(rows, a.shape), b))
    rows, bias = found[1]
    if bias.array is None or bias.type.size != bias.shape[-1] or bias.shape[-1] != a.shape[-1]:
        return None
    moved = (bias.array.astype(F32) @ b.array.astype(F32, copy=False)).astype(a.dtype)
    if not np.isfinite(moved).all():
        return None
    return emit.op(op.kind, emit.broadcast(rows, a.shape), b) + emit.constant(moved)


def _follows_attention(x: Value, steps: int = 2) -> bool:
    op = x.made_by(o.Select, o.Add)
    sources = [before_moves(y)[0] for y in op.operands] if op and steps else []
    return any(y.made_by(o.Attention) or _follows_attention(y, steps - 1) for y in sources)


@_AFTER_ATTENTION.on(o.Add)
def one_bias(op: Op, x: Value, second: Value) -> Value | None:
    inner = x.made_by(o.Add)
    if not inner or second.array is None or x.dtype != F32 or emit.is_shared(x):
        return None
    product, first = inner.operands
    rows = before_moves(product.op.operands[0])[0] if product.op and product.op.operands else x
    if first.array is None or first.shape != second.shape or not rows.made_by(o.Attention):
        return None
    return product + (first + second) if adds_safely(first, second) else None
